//! The node's part of `muster reboot` and `muster patch`: it is drained, changed, and undrained once it is ready again.

mod jobs;
mod stages;

use std::{future, sync::Arc};

use anyhow::{Result, ensure};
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
        let undo = desired.as_ref().and_then(|it| it.spec.drain.as_ref()).map_or(&[][..], |drain| &drain.undo);
        let now = Situation { has_heard, order, is_ready, is_changing, is_held, boot_id: &self.boot_id, undo };
        if let Some((job, cancellation, _)) = &self.running {
            if is_held || *job != Job::Undo && !self.record.as_ref().is_some_and(|record| now.wants(record)) {
                cancellation.cancel();
            }
            return;
        }
        let Some(desired) = desired.clone().filter(|_| !self.is_rebooting) else { return };
        let job = stages::advance(&mut self.record, &now);
        // Without its record, a node could reboot twice, or stay drained.
        let is_saved = self.save();
        let Some(job) = job.filter(|job| is_saved || *job == Job::Undo) else { return };
        let (host, cancellation) = (self.host.clone(), Cancellation::default());
        let (token, undo) = (cancellation.clone(), self.record.clone().unwrap_or_default().undo);
        let work = tokio::task::spawn_blocking(move || jobs::run(job, &host, &desired, &undo, &token));
        self.running = Some((job, cancellation, work));
    }

    /// For `muster undrain`: the program to run, which is empty if the node is not drained.
    pub fn undo_by_hand(&self, desired: Option<&Desired>) -> Result<Vec<String>> {
        let Some(record) = self.record.as_ref().filter(|record| record.is_drained()) else { return Ok(Vec::new()) };
        let is_in_wave = self.order.flatten().is_some() && record.failure.is_empty();
        ensure!(!self.is_busy() && !is_in_wave, "its reboot or patch is under way");
        let current =
            desired.and_then(|it| it.spec.drain.as_ref()).map(|drain| &drain.undo).filter(|it| !it.is_empty());
        Ok(current.unwrap_or(&record.undo).clone())
    }

    /// A wave that has begun meanwhile does its own undoing.
    pub fn note_undrained(&mut self) {
        let is_left = |record: &&mut MaintenanceReport| record.stage() >= MaintenanceStage::Returning;
        if let Some(record) = self.record.as_mut().filter(is_left).filter(|_| self.running.is_none()) {
            record.set_stage(MaintenanceStage::Done);
            // A node that was changed has then done all that its order asked.
            if record.changed {
                record.failure.clear();
            }
            self.save();
        }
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
