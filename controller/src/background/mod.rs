//! Every lasting task of a daemon. Each paces itself, so that its share of the CPU does not grow with the cluster.
//!
//! A task logs a failure that may pass, and tries again. One that ends stops the daemon.

mod hearing;
mod leader;
mod local;
pub mod peers;
mod supervisor;

use std::{
    sync::{Arc, atomic::AtomicBool},
    time::Duration,
};

use anyhow::{Result, bail};
pub use local::keep_snapshot_fresh;
pub use supervisor::Supervisor;

use crate::{
    agents::Agents,
    computer_accounts::ComputerAccounts,
    core::{Core, load_reports},
};

const RETRY: Duration = Duration::from_secs(1);

pub struct Settings {
    pub keep_events: Duration,
    pub agent_trial: Duration,
}

/// Returns once the controller knows enough to serve nodes.
pub async fn start(
    tasks: &mut Supervisor,
    core: &Arc<Core>,
    accounts: Arc<ComputerAccounts>,
    agents: Arc<Agents>,
    settings: Settings,
) -> Result<()> {
    let (view, writing, is_leader) = (&core.view, core.clone(), Arc::new(AtomicBool::new(false)));
    tasks.spawn("write to the store", async move {
        writing.writer_stopped().await;
        bail!("the writer has stopped")
    });
    if core.store.is_shared() {
        tasks.spawn("use the database", local::require_known_schema(view.clone()));
        peers::join(tasks, view).await?;
    } else {
        load_reports(view).await?;
    }
    let last_event = core.read().await?.last_event_id().await?;
    tasks.spawn("log audit events", local::log_events(view.clone(), last_event));
    tasks.spawn("keep the snapshot fresh", keep_snapshot_fresh(view.clone()));
    tasks.spawn("announce addresses", local::announce_rosters(view.clone()));
    tasks.spawn("store reports", local::keep_reports_stored(core.clone()));
    tasks.spawn("upgrade agents", local::upgrade_agents(core.clone(), agents, settings.agent_trial, is_leader.clone()));
    tasks.spawn("lead", leader::lead(core.clone(), accounts, settings.keep_events, is_leader));
    Ok(())
}
