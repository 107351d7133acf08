//! Several controllers on one database. Each keeps in memory what it would keep alone, and tells the others of it.

use std::{
    convert::Infallible,
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::{Result, bail};
use muster_proto::{
    lock,
    v1::{AgentDigests, Bulletin, Member, news::Item},
};
use tokio::time::{MissedTickBehavior, interval, sleep};

use super::{hearing, supervisor::Supervisor};
use crate::{
    core::{View, catch_up_on_missed_effects, peers::Contact},
    store::Feed,
};

const ROLL_CALL: Duration = Duration::from_millis(500);
/// How long a roll call vouches for who is online.
const FRESHNESS: Duration = Duration::from_secs(10);
/// News of streams is gathered for this long.
const GATHERING: Duration = Duration::from_millis(50);
/// A restart of the database that is shorter than this costs no node its stream.
const CUT_OFF: Duration = Duration::from_secs(10);

/// Returns once it knows the other controllers' streams.
pub async fn join(tasks: &mut Supervisor, view: &Arc<View>) -> Result<()> {
    tasks.spawn("follow the other controllers", keep_in_touch(view.clone()));
    let mut contact = view.peers.contact.subscribe();
    tokio::select! {
        joined = contact.wait_for(|contact| *contact == Contact::InTouch) => Ok(joined.map(drop)?),
        failure = tasks.failure() => Err(failure),
    }
}

async fn keep_in_touch(view: Arc<View>) -> Result<()> {
    let mut lost_at = Instant::now();
    loop {
        let follow = follow(&view);
        tokio::pin!(follow);
        let Err(error) = tokio::select! {
            outcome = &mut follow => outcome,
            () = tokio::time::sleep_until((lost_at + CUT_OFF).into()) => {
                cut_off_unless_back(&view);
                follow.await
            }
        };
        view.presence.extend_coverage(Duration::ZERO, true);
        if matches!(*view.peers.contact.borrow(), Contact::Joining | Contact::InTouch) {
            tracing::error!("lost the database: {error:#}");
            view.peers.contact.send_replace(Contact::Lost);
            lost_at = Instant::now();
        } else {
            tracing::debug!("reach the database: {error:#}");
        }
        sleep(ROLL_CALL).await;
    }
}

fn cut_off_unless_back(view: &View) {
    if *view.peers.contact.borrow() == Contact::Lost {
        tracing::error!("the database is still away, so this controller turns nodes away until it is back");
        view.peers.contact.send_replace(Contact::CutOff);
        view.presence.each(|live| live.ended.notify_one());
    }
}

async fn follow(view: &Arc<View>) -> Result<Infallible> {
    let mut feed = view.store.feed().await?;
    view.peers.contact.send_replace(Contact::Joining);
    lock(&view.peers.outbox).clear();
    for other in view.presence.other_controllers() {
        view.presence.replace_elsewhere(other, None);
    }
    introduce(view, &feed, true).await?;
    let mut doubts = view.store.commits_in_doubt();
    catch_up_on_missed_effects(view).await?;
    let mut roll_calls = interval(ROLL_CALL);
    roll_calls.set_missed_tick_behavior(MissedTickBehavior::Delay);
    let mut may_tell_at = Instant::now();
    loop {
        let has_untold = async {
            tokio::time::sleep_until(may_tell_at.into()).await;
            tokio::select! {
                () = view.presence.has_untold.notified() => {}
                () = view.peers.has_news.notified() => {}
            }
        };
        tokio::select! {
            bulletin = feed.hear() => hear(view, &feed, bulletin?).await?,
            () = has_untold => {
                tell_of_streams(view, &feed).await?;
                may_tell_at = Instant::now() + GATHERING;
            }
            // Its news may have been passed over as this controller's own. Joining again catches up.
            _ = doubts.changed() => bail!("a commit got no reply"),
            _ = roll_calls.tick() => call_roll(view, &mut feed).await?,
        }
    }
}

async fn hear(view: &Arc<View>, feed: &Feed, bulletin: Bulletin) -> Result<()> {
    if hearing::hear(view, bulletin)? { introduce(view, feed, false).await } else { Ok(()) }
}

async fn introduce(view: &View, feed: &Feed, is_new: bool) -> Result<()> {
    let (streams, left) = view.presence.take_news(true);
    let sha256 = lock(&view.peers.agents).get(&view.store.controller).cloned().unwrap_or_default();
    let whole = [Item::Member(Member { streams, is_new }), Item::Agents(AgentDigests { sha256 })];
    feed.tell(whole.into_iter().chain(left.iter().map(|name| Item::Left(name.to_string()))).collect()).await
}

async fn tell_of_streams(view: &View, feed: &Feed) -> Result<()> {
    let (arrived, left) = view.presence.take_news(false);
    let mut items: Vec<_> = arrived.into_iter().map(Item::Arrived).collect();
    items.extend(left.iter().map(|name| Item::Left(name.to_string())));
    items.append(&mut lock(&view.peers.outbox));
    if items.is_empty() { Ok(()) } else { feed.tell(items).await }
}

async fn call_roll(view: &Arc<View>, feed: &mut Feed) -> Result<()> {
    let members = feed.members().await?;
    for gone in view.presence.other_controllers().into_iter().filter(|other| !members.contains(other)) {
        tracing::warn!("another controller has gone");
        view.presence.replace_elsewhere(gone, None);
        view.peers.forget(gone);
        view.status_changed();
    }
    for bulletin in feed.backlog()? {
        hear(view, feed, bulletin).await?;
    }
    let known = view.presence.other_controllers();
    if members.iter().all(|member| *member == view.store.controller || known.contains(member)) {
        let has_lapsed = view.peers.contact.send_replace(Contact::InTouch) != Contact::InTouch;
        view.presence.extend_coverage(FRESHNESS, has_lapsed);
        if has_lapsed {
            tracing::info!("in touch with the database others={}", known.len());
        }
    }
    Ok(())
}
