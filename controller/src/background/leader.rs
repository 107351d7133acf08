//! The tasks that one controller runs for all. Each is safe to cut short, and checks its reason again as it writes.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::{Duration, Instant},
};

use anyhow::Result;
use tokio::time::{sleep, timeout};

use super::{RETRY, supervisor::Supervisor};
use crate::{
    changes::{
        audit_log, holds, pools,
        wave_judge::{Pace, WaveJudge},
    },
    computer_accounts::ComputerAccounts,
    core::Core,
    model::RolloutKind,
    rules::retention::{self, SeenIds},
    store::AdvisoryLock,
};

const PRUNING_PERIOD: Duration = Duration::from_secs(3600);
const DIRECTORY_RETRY: Duration = Duration::from_secs(60);
const WAVE_PAUSE: Duration = Duration::from_millis(100);
const SLOW_WAVE_PAUSE: Duration = Duration::from_secs(5);

pub async fn lead(
    core: Arc<Core>,
    accounts: Arc<ComputerAccounts>,
    keep_events: Duration,
    is_leader: Arc<AtomicBool>,
) -> Result<()> {
    loop {
        if let Ok(lock) = core.store.lock(AdvisoryLock::Leader).await {
            if core.store.is_shared() {
                tracing::info!("this controller now does the background work");
            }
            is_leader.store(true, Ordering::SeqCst);
            let mut tasks = Supervisor::default();
            tasks.spawn("prune the audit log", prune_events(core.clone(), keep_events));
            tasks.spawn("free pool names", free_pool_names(core.clone()));
            tasks.spawn("disable computer accounts", disable_accounts(core.clone(), accounts.clone()));
            tasks.spawn("end holds", end_holds(core.clone()));
            RolloutKind::ALL.into_iter().for_each(|kind| tasks.spawn("judge waves", judge_waves(core.clone(), kind)));
            tokio::select! {
                () = lock.lost() => is_leader.store(false, Ordering::SeqCst),
                failure = tasks.failure() => return Err(failure),
            }
        }
        sleep(RETRY).await;
    }
}

async fn prune_events(core: Arc<Core>, keep: Duration) -> Result<()> {
    let mut seen = SeenIds::default();
    loop {
        if let Err(error) = audit_log::prune(&core, keep, &mut seen).await {
            tracing::error!("prune events: {error:#}");
        }
        sleep(PRUNING_PERIOD.min(retention::longest_gap(keep))).await;
    }
}

async fn free_pool_names(core: Arc<Core>) -> Result<()> {
    loop {
        let started = Instant::now();
        if let Err(error) = pools::forget_absent_members(&core).await {
            tracing::error!("free pool names: {error:#}");
        }
        sleep(RETRY.max(started.elapsed() * 50).min(Duration::from_secs(30))).await;
    }
}

async fn disable_accounts(core: Arc<Core>, accounts: Arc<ComputerAccounts>) -> Result<()> {
    loop {
        // The apply that brings a directory wakes this task before its snapshot is loaded.
        if let Err(error) = async { core.reload_if_stale().await.and(accounts.disable_queued().await) }.await {
            tracing::error!("disable computer accounts: {error:#}");
        }
        let _ = timeout(DIRECTORY_RETRY, core.signals.accounts_to_disable.notified()).await;
    }
}

async fn end_holds(core: Arc<Core>) -> Result<()> {
    loop {
        if let Err(error) = holds::end_expired(&core).await {
            tracing::error!("end holds: {error:#}");
        }
        sleep(RETRY).await;
    }
}

async fn judge_waves(core: Arc<Core>, kind: RolloutKind) -> Result<()> {
    let (mut judge, mut snapshots, mut status) =
        (WaveJudge::new(kind), core.snapshots(), core.signals.status.subscribe());
    loop {
        snapshots.mark_unchanged();
        status.mark_unchanged();
        let started = Instant::now();
        let pace = judge.look(&core).await.unwrap_or_else(|error| {
            tracing::error!("judge a wave: {error:#}");
            Pace::Quick
        });
        let pause = WAVE_PAUSE.max(started.elapsed() * 4);
        match pace {
            Pace::Idle => snapshots.changed().await?,
            Pace::Quick => sleep(pause.min(Duration::from_secs(2))).await,
            Pace::Slow => {
                sleep(pause.min(SLOW_WAVE_PAUSE)).await;
                let _ = timeout(SLOW_WAVE_PAUSE, status.changed()).await;
            }
        }
    }
}
