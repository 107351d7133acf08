//! What a daemon does unasked. Each chore paces itself, so that its share of the CPU does not grow with the cluster.

use std::{
    sync::{Arc, atomic::Ordering},
    time::{Duration, Instant},
};

use anyhow::Result;
use tokio::{
    task::JoinSet,
    time::{sleep, timeout},
};

use super::{
    Cluster,
    lifecycle::{record_release, release},
    world::World,
};
use crate::{
    agents::Agents,
    audit::{Actor, Kind},
    clock,
    store::{Duty, NodeRow},
};

const RETRY: Duration = Duration::from_secs(1);
const DIRECTORY_RETRY: Duration = Duration::from_secs(60);
const ROSTER_PAUSE: Duration = Duration::from_millis(250);
const ROSTER_PAUSE_PER_NODE: Duration = Duration::from_micros(500);

impl Cluster {
    pub async fn start_chores(self: &Arc<Self>, agents: Arc<Agents>, agent_trial: Duration) -> Result<()> {
        if self.store.is_shared() {
            self.join_peers().await;
        } else {
            self.note_stored_reports().await?;
        }
        let last_event = self.store.read().await?.last_event_id().await?;
        tokio::spawn(self.clone().log_events(last_event));
        tokio::spawn(self.clone().keep_world_fresh());
        tokio::spawn(self.clone().announce_rosters());
        tokio::spawn(self.clone().keep_reports_stored());
        tokio::spawn(self.clone().keep_agents_current(agents, agent_trial));
        tokio::spawn(self.clone().lead());
        Ok(())
    }

    /// One controller does these for all. Each is safe to cut short, and checks its reason again as it writes.
    async fn lead(self: Arc<Self>) {
        loop {
            if let Ok(duty) = self.store.hold(Duty::Chores).await {
                if self.store.is_shared() {
                    tracing::info!("this controller now does the background work");
                }
                self.is_leading.store(true, Ordering::SeqCst);
                let mut chores = JoinSet::new();
                chores.spawn(self.clone().keep_events_pruned());
                chores.spawn(self.clone().keep_pools_tidy());
                chores.spawn(self.clone().keep_directory_tidy());
                chores.spawn(self.clone().keep_rolling());
                duty.lost().await;
                self.is_leading.store(false, Ordering::SeqCst);
            }
            sleep(RETRY).await;
        }
    }

    async fn keep_world_fresh(self: Arc<Self>) {
        loop {
            self.world_is_stale.notified().await;
            let started = Instant::now();
            if let Err(error) = self.reload().await {
                tracing::error!("read the store: {error:#}");
                self.world_is_stale.notify_one();
                sleep(RETRY).await;
            }
            sleep((started.elapsed() * 4).min(Duration::from_secs(2))).await;
        }
    }

    /// Each announcement wakes every stream, so many changes are gathered into one.
    async fn announce_rosters(self: Arc<Self>) {
        let mut worlds = self.world.subscribe();
        let news = |world: &World| [world.roster.digest(), &world.census_digest].concat();
        let mut announced = news(&self.world());
        while worlds.changed().await.is_ok() {
            let world = worlds.borrow_and_update().clone();
            if news(&world) != announced {
                announced = news(&world);
                self.presence.each(|live| live.wake());
                let size = world.inventory().nodes.len().try_into().unwrap_or(u32::MAX);
                drop(world);
                sleep(ROSTER_PAUSE.max(ROSTER_PAUSE_PER_NODE * size)).await;
            }
        }
    }

    async fn keep_pools_tidy(self: Arc<Self>) {
        loop {
            let started = Instant::now();
            if let Err(error) = self.forget_absent_members().await {
                tracing::error!("free pool names: {error:#}");
            }
            sleep(RETRY.max(started.elapsed() * 50).min(Duration::from_secs(30))).await;
        }
    }

    fn is_forgotten(&self, row: &NodeRow) -> bool {
        let world = self.world();
        let pool = row.pool.as_deref().and_then(|pool| world.inventory().pools.get(pool));
        let absence = self.absence(row);
        !world.paused
            && world.unreadable.is_none()
            && pool.zip(absence).is_some_and(|(pool, absence)| absence >= pool.forget_after)
    }

    /// The key is not banned: a machine that was only asleep enrols again, under whatever name is free.
    async fn forget_absent_members(self: &Arc<Self>) -> Result<()> {
        if self.inventory().pools.is_empty() {
            return Ok(());
        }
        let mut absent = self.store.read().await?.pool_members().await?;
        absent.retain(|row| self.is_forgotten(row));
        if absent.is_empty() {
            return Ok(());
        }
        let cluster = self.clone();
        let write = self.store.write(move |db| {
            Box::pin(async move {
                let mut released = Vec::new();
                for NodeRow { name, .. } in absent {
                    if let Some(mut row) = db.node(&name).await?.filter(|row| cluster.is_forgotten(row)) {
                        db.doom_computer_account(&name).await?;
                        released.push((name, release(db, &mut row, false, clock::now()).await?));
                        db.put_node(&row).await?;
                    }
                }
                record_release(db, &Actor::Controller, Kind::Forget, &released, "offline for `forget_after`").await?;
                Ok(released)
            })
        });
        self.dismiss(&write.await?);
        self.world_is_stale.notify_one();
        Ok(())
    }

    async fn keep_directory_tidy(self: Arc<Self>) {
        loop {
            if let Err(error) = self.disable_doomed_accounts().await {
                tracing::error!("disable computer accounts: {error:#}");
            }
            let _ = timeout(DIRECTORY_RETRY, self.joins.has_doomed.notified()).await;
        }
    }
}
