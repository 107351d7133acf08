//! The node's part of `muster reboot` and `muster patch`: it is drained, changed, and undrained once it is ready again.

mod jobs;
mod stages;

use std::{future, sync::Arc};

use muster_proto::v1::{MaintenanceOrder, MaintenanceReport, MaintenanceStage};
use tokio::task::JoinHandle;

pub use self::stages::Job;
use self::stages::{JobEnding, Situation};
use crate::{desired::Desired, engine::Cancellation, host::Host, state::Store};

pub struct Maintenance {
    host: Host,
    store: Store,
    boot_id: String,
    /// `None` until a controller has said whether there is one.
    order: Option<Option<MaintenanceOrder>>,
    record: Option<MaintenanceReport>,
    /// As it is on disk.
    stored: Option<MaintenanceReport>,
    running: Option<(Job, Cancellation, JoinHandle<JobEnding>)>,
    /// Nothing more is to be done in this boot.
    pub is_rebooting: bool,
}

/// How the rest of the agent stands.
pub struct Surroundings {
    pub desired: Option<Arc<Desired>>,
    pub is_held: bool,
    pub is_ready: bool,
    pub is_changing: bool,
}

impl Maintenance {
    pub fn new(host: &Host, store: &Store) -> Self {
        let stored = store.maintenance().inspect_err(|error| tracing::warn!("{error:#}")).ok().flatten();
        let (host, store, boot_id, record) = (host.clone(), store.clone(), host.boot_id(), stored.clone());
        Self { host, store, boot_id, order: None, record, stored, running: None, is_rebooting: false }
    }

    pub fn hear(&mut self, order: Option<MaintenanceOrder>) {
        self.order = Some(order);
    }

    pub fn report(&self) -> Option<MaintenanceReport> {
        self.record.clone()
    }

    pub fn is_busy(&self) -> bool {
        self.running.is_some() || self.is_rebooting
    }

    /// Whether [`Self::advance`] may have anything to do.
    pub fn is_under_way(&self) -> bool {
        self.order.flatten().is_some() || self.record.as_ref().is_some_and(|it| it.stage() < MaintenanceStage::Done)
    }

    /// Starts or cancels a job, if that is due. A held node stays as it is, drained or not.
    pub fn advance(&mut self, Surroundings { desired, is_held, is_ready, is_changing }: Surroundings) {
        let (has_heard, order) = (self.order.is_some(), self.order.flatten());
        let now = Situation { has_heard, order, is_ready, is_changing, boot_id: &self.boot_id };
        if let Some((job, cancellation, _)) = &self.running {
            if is_held || *job != Job::Undo && !self.record.as_ref().is_some_and(|record| now.wants(record)) {
                cancellation.cancel();
            }
            return;
        }
        let Some(desired) = desired.filter(|_| !is_held && !self.is_rebooting) else { return };
        let job = stages::advance(&mut self.record, &now);
        // Without its record, a node could reboot twice, or stay drained.
        let is_saved = self.save();
        let Some(job) = job.filter(|job| is_saved || *job == Job::Undo) else { return };
        let (host, cancellation) = (self.host.clone(), Cancellation::default());
        let token = cancellation.clone();
        let work = tokio::task::spawn_blocking(move || jobs::run(job, &host, &desired, &token));
        self.running = Some((job, cancellation, work));
    }

    /// Waits for a job to end. Nothing is lost if this is cancelled.
    pub async fn next(&mut self) -> Job {
        let Some((job, _, work)) = &mut self.running else { return future::pending().await };
        let (job, ending) = (*job, work.await.unwrap_or_else(|error| JobEnding::Failed(error.to_string())));
        (self.running, self.is_rebooting) = (None, job == Job::Reboot && ending == JobEnding::Done);
        if let Some(record) = &mut self.record {
            stages::finish(record, job, ending);
        }
        self.save();
        job
    }

    fn save(&mut self) -> bool {
        let Some(record) = self.record.as_mut().filter(|record| Some(&**record) != self.stored.as_ref()) else {
            return true;
        };
        if let Err(error) = self.store.save_maintenance(record) {
            if record.failure.is_empty() {
                record.failure = format!("{error:#}");
            }
            return false;
        }
        let colon = if record.failure.is_empty() { "" } else { ": " };
        tracing::info!("maintenance: {}{colon}{}", record.stage().word(), record.failure);
        self.stored = Some(record.clone());
        true
    }
}
