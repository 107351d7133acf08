//! The tasks that each controller runs for itself.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::{Duration, Instant},
};

use anyhow::Result;
use muster_proto::{
    lock,
    v1::{Event, EventsRequest},
};
use tokio::time::sleep;

use super::RETRY;
use crate::{
    agents::{ARCHITECTURES, Agents},
    changes::upgrades,
    core::{Core, View, WrongMasterKey},
    model::Snapshot,
    nodes::reports,
    queries::events::page_of_events,
    store::NewerSchema,
};

const LOG_PAUSE: Duration = Duration::from_millis(100);
const ROSTER_PAUSE: Duration = Duration::from_millis(250);
/// A few times what it costs to update one node and to store its report.
const ROSTER_PAUSE_PER_NODE: Duration = Duration::from_millis(2);

/// Ends once a newer controller has migrated the database. Writes are refused from that instant.
pub async fn require_known_schema(view: Arc<View>) -> Result<()> {
    loop {
        match async { view.read().await?.known_schema_version().await }.await {
            Err(error) if error.is::<NewerSchema>() => return Err(error),
            _ => sleep(RETRY).await,
        }
    }
}

/// Reads them back, so that only what was committed is logged.
pub async fn log_events(view: Arc<View>, mut last_id: u64) -> Result<()> {
    let mut changes = view.signals.audit_log.subscribe();
    loop {
        let request = EventsRequest { after_id: Some(last_id), ..EventsRequest::default() };
        let Ok(page) = page_of_events(&view, &request).await else {
            sleep(RETRY).await;
            continue;
        };
        last_id = page.last_id;
        if page.events.is_empty() {
            changes.changed().await?;
        }
        for Event { id, actor, source, kind, subject, detail, .. } in page.events {
            tracing::info!(
                event = id,
                kind,
                actor,
                source,
                subject,
                detail,
                "{kind} event={id} actor={actor} source={source:?} subject={subject:?} detail={detail:?}"
            );
            *lock(&view.event_counts).entry(kind).or_default() += 1;
        }
        sleep(LOG_PAUSE).await;
    }
}

pub async fn keep_snapshot_fresh(view: Arc<View>) -> Result<()> {
    let signals = &view.signals;
    loop {
        let started = Instant::now();
        if let Err(error) = view.reload_if_stale().await {
            // It has missed a rotation, and would go on with keys that the others have dropped.
            if error.is::<WrongMasterKey>() {
                return Err(error);
            }
            tracing::error!("read the store: {error:#}");
            sleep(RETRY).await;
            continue;
        }
        let pause = (started.elapsed() * 10).min(Duration::from_secs(5));
        tokio::select! {
            () = signals.reload_now.notified() => {}
            () = async { sleep(pause).await; signals.reload_soon.notified().await } => {}
        }
    }
}

/// Each announcement wakes every stream, so many changes are gathered into one.
pub async fn announce_rosters(view: Arc<View>) -> Result<()> {
    let mut snapshots = view.snapshots();
    let news = |snapshot: &Snapshot| [&snapshot.roster.digest()[..], &snapshot.known_nodes_digest].concat();
    let mut announced = news(&view.snapshot());
    loop {
        snapshots.changed().await?;
        let snapshot = snapshots.borrow_and_update().clone();
        if news(&snapshot) != announced {
            announced = news(&snapshot);
            drop(snapshot);
            let size = view.presence.each(|live| live.wake()).try_into().unwrap_or(u32::MAX);
            sleep(ROSTER_PAUSE.max(ROSTER_PAUSE_PER_NODE * size)).await;
        }
    }
}

pub async fn keep_reports_stored(core: Arc<Core>) -> Result<()> {
    loop {
        sleep(RETRY).await;
        // `status` and `/healthz` show the failure.
        let _ = reports::store_unstored(&core).await;
    }
}

pub async fn upgrade_agents(
    core: Arc<Core>,
    agents: Arc<Agents>,
    trial: Duration,
    is_leader: Arc<AtomicBool>,
) -> Result<()> {
    loop {
        for architecture in ARCHITECTURES {
            if lock(&core.upgrades).has_architecture(architecture) {
                let program = agents.load(architecture).await.ok().flatten();
                lock(&core.upgrades).hand_out(architecture, program.map(|program| program.sha256.clone()));
            }
        }
        let started = Instant::now();
        if let Err(error) = upgrades::review(&core, trial, is_leader.load(Ordering::SeqCst)).await {
            tracing::error!("plan agent upgrades: {error:#}");
        }
        sleep(RETRY.max(started.elapsed() * 50).min(Duration::from_secs(30))).await;
    }
}
