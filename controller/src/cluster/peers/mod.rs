//! Several controllers on one database. Each keeps in memory what it would keep alone, and tells the others of it.

mod hearing;
mod questions;

use std::{
    collections::HashMap,
    convert::Infallible,
    sync::{Arc, Mutex},
    time::{Duration, Instant},
};

use anyhow::Result;
pub use hearing::gist;
use muster_proto::v1::{AgentDigests, Member, news::Item};
use tokio::{
    sync::watch,
    time::{MissedTickBehavior, interval, sleep},
};

use super::Cluster;
use crate::{store::Feed, sync::lock};

const ROLL_CALL: Duration = Duration::from_millis(500);
/// How long a roll call vouches for who is online.
const FRESHNESS: Duration = Duration::from_secs(10);
/// News of streams is gathered for this long.
const GATHERING: Duration = Duration::from_millis(50);
/// A restart of the database that is shorter than this costs no node its stream.
const CUT_OFF: Duration = Duration::from_secs(10);

#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Contact {
    #[default]
    Lost,
    /// It hears the news, and has yet to learn the others' streams.
    Joining,
    InTouch,
    /// It would not hear of a revocation, so it serves nobody.
    CutOff,
}

#[derive(Default)]
pub struct Peers {
    contact: watch::Sender<Contact>,
    outbox: Mutex<Vec<Item>>,
    questions: questions::Questions,
    /// What each controller hands out, this one included.
    agents: Mutex<HashMap<u32, Vec<String>>>,
}

impl Cluster {
    /// Returns once it knows the other controllers' streams.
    pub(super) async fn join_peers(self: &Arc<Self>) {
        tokio::spawn(self.clone().keep_in_touch());
        let _ = self.peers.contact.subscribe().wait_for(|contact| *contact == Contact::InTouch).await;
    }

    pub fn is_cut_off(&self) -> bool {
        *self.peers.contact.borrow() == Contact::CutOff
    }

    /// With several controllers, the apply that an operator has just made may not have been heard of here yet.
    pub async fn catch_up(&self) -> Result<()> {
        if !self.store.is_shared() {
            return Ok(());
        }
        let (mut db, world) = (self.store.read().await?, self.world());
        let (row, revoked) = (db.cluster().await?, db.revoked_count().await?);
        drop(db);
        if (row.generation, row.paused, revoked)
            != (world.generation, world.paused, world.resolver.census.revoked.len() as u64)
        {
            self.reload().await?;
        }
        Ok(())
    }

    /// For what is not in the store. It is lost if the database is away.
    pub(super) fn tell(&self, item: Item) {
        if self.store.is_shared() {
            lock(&self.peers.outbox).push(item);
            self.presence.has_untold.notify_one();
        }
    }

    /// Returns whether every controller hands out the same.
    pub(super) fn compare_agents(&self, sha256: Vec<String>) -> bool {
        let mut agents = lock(&self.peers.agents);
        if agents.insert(self.store.controller, sha256.clone()).as_ref() != Some(&sha256) {
            self.tell(Item::Agents(AgentDigests { sha256: sha256.clone() }));
        }
        self.presence.other_controllers().iter().all(|other| agents.get(other) == Some(&sha256))
    }

    async fn keep_in_touch(self: Arc<Self>) {
        let mut lost_at = Instant::now();
        loop {
            let follow = self.follow();
            tokio::pin!(follow);
            let Err(error) = tokio::select! {
                outcome = &mut follow => outcome,
                () = tokio::time::sleep_until((lost_at + CUT_OFF).into()) => {
                    self.cut_off_unless_back();
                    follow.await
                }
            };
            self.presence.keep_watch(Duration::ZERO, true);
            if matches!(*self.peers.contact.borrow(), Contact::Joining | Contact::InTouch) {
                tracing::error!("lost the database: {error:#}");
                self.peers.contact.send_replace(Contact::Lost);
                lost_at = Instant::now();
            } else {
                tracing::debug!("reach the database: {error:#}");
            }
            sleep(ROLL_CALL).await;
        }
    }

    fn cut_off_unless_back(&self) {
        if *self.peers.contact.borrow() == Contact::Lost {
            tracing::error!("the database is still away, so this controller turns nodes away until it is back");
            self.peers.contact.send_replace(Contact::CutOff);
            self.presence.each(|live| live.ended.notify_one());
        }
    }

    async fn follow(self: &Arc<Self>) -> Result<Infallible> {
        let mut feed = self.store.feed().await?;
        self.peers.contact.send_replace(Contact::Joining);
        lock(&self.peers.outbox).clear();
        for other in self.presence.other_controllers() {
            self.presence.replace_elsewhere(other, None);
        }
        self.introduce(&feed, true).await?;
        self.read_afresh().await?;
        let mut roll_calls = interval(ROLL_CALL);
        roll_calls.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let mut may_tell_at = Instant::now();
        loop {
            let has_untold = async {
                tokio::time::sleep_until(may_tell_at.into()).await;
                self.presence.has_untold.notified().await;
            };
            tokio::select! {
                bulletin = feed.hear() => self.hear(&feed, bulletin?).await?,
                () = has_untold => {
                    self.tell_of_streams(&feed).await?;
                    may_tell_at = Instant::now() + GATHERING;
                }
                _ = roll_calls.tick() => self.call_roll(&mut feed).await?,
            }
        }
    }

    async fn introduce(&self, feed: &Feed, is_new: bool) -> Result<()> {
        let (streams, left) = self.presence.take_news(true);
        let sha256 = lock(&self.peers.agents).get(&self.store.controller).cloned().unwrap_or_default();
        let whole = [Item::Member(Member { streams, is_new }), Item::Agents(AgentDigests { sha256 })];
        feed.tell(whole.into_iter().chain(left.iter().map(|name| Item::Left(name.to_string()))).collect()).await
    }

    async fn tell_of_streams(&self, feed: &Feed) -> Result<()> {
        let (arrived, left) = self.presence.take_news(false);
        let mut items: Vec<_> = arrived.into_iter().map(Item::Arrived).collect();
        items.extend(left.iter().map(|name| Item::Left(name.to_string())));
        items.append(&mut lock(&self.peers.outbox));
        if items.is_empty() { Ok(()) } else { feed.tell(items).await }
    }

    async fn call_roll(self: &Arc<Self>, feed: &mut Feed) -> Result<()> {
        let members = feed.members().await?;
        for gone in self.presence.other_controllers().into_iter().filter(|other| !members.contains(other)) {
            tracing::warn!("another controller has gone");
            self.presence.replace_elsewhere(gone, None);
            self.peers.questions.give_up_on(gone);
            lock(&self.peers.agents).remove(&gone);
            self.status_changed();
        }
        for bulletin in feed.backlog()? {
            self.hear(feed, bulletin).await?;
        }
        let known = self.presence.other_controllers();
        if members.iter().all(|member| *member == self.store.controller || known.contains(member)) {
            let has_lapsed = self.peers.contact.send_replace(Contact::InTouch) != Contact::InTouch;
            self.presence.keep_watch(FRESHNESS, has_lapsed);
            if has_lapsed {
                tracing::info!(others = known.len(), "in touch with the database");
            }
        }
        Ok(())
    }

    /// Makes up for all news that was missed.
    async fn read_afresh(&self) -> Result<()> {
        self.reload().await?;
        self.note_stored_reports().await?;
        self.presence.each(|live| live.refresh());
        self.operator_removals.send_replace(());
        self.joins.has_doomed.notify_one();
        self.store.note_foreign_commit();
        Ok(())
    }
}
