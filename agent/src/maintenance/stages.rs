//! The stages of a reboot or a patch, and what moves a node from one to the next. It does no I/O.

use muster_proto::v1::{MaintenanceOrder, MaintenanceReport, MaintenanceStage as Stage};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Job {
    Drain,
    Patch,
    Reboot,
    Undo,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum JobEnding {
    Done,
    NeedsReboot,
    Cancelled,
    Failed(String),
}

#[derive(Clone, Copy, Default)]
pub struct Situation<'a> {
    /// Whether a controller has said, since the agent started, if there is an order.
    pub has_heard: bool,
    pub order: Option<MaintenanceOrder>,
    pub is_ready: bool,
    /// A step is applying a new spec, and a reboot would cut that short.
    pub is_changing: bool,
    /// It gives its order up, and stays drained.
    pub is_held: bool,
    pub boot_id: &'a str,
    /// The spec's `drain.undo`.
    pub undo: &'a [String],
}

impl Situation<'_> {
    pub fn wants(&self, record: &MaintenanceReport) -> bool {
        self.order.is_some_and(|order| (order.id, order.attempt) == (record.id, record.attempt))
            && record.failure.is_empty()
            && !self.is_held
    }
}

/// For a node that runs no job. The record must be stored before the job is begun.
pub fn advance(record: &mut Option<MaintenanceReport>, now: &Situation<'_>) -> Option<Job> {
    if let Some(record) = record.as_mut().filter(|record| record.boot_id != now.boot_id) {
        notice_reboot(record, now.boot_id);
    }
    if let Some(order) = now.order.filter(|_| !now.is_held) {
        take_order(record, order, now.boot_id);
    }
    let record = record.as_mut()?;
    if now.is_held {
        record.set_stage(if record.stage() < Stage::Done { Stage::Returning } else { record.stage() });
        return None;
    } else if record.stage() != Stage::Done && !now.undo.is_empty() {
        record.undo = now.undo.to_vec();
    }
    let is_wanted = now.wants(record);
    let go_ahead = now.order.filter(|order| is_wanted && order.may_change);
    let is_given_up = !is_wanted && (now.has_heard || !record.failure.is_empty());
    loop {
        let next = match (record.stage(), go_ahead) {
            (Stage::Draining | Stage::Drained, _) if is_given_up => Stage::Undraining,
            (Stage::Patching | Stage::Rebooting, _) if is_given_up => Stage::Returning,
            (Stage::Draining, _) => return is_wanted.then_some(Job::Drain),
            (Stage::Drained, Some(order)) if order.patches => Stage::Patching,
            (Stage::Drained, Some(_)) => Stage::Rebooting,
            (Stage::Patching, Some(_)) => return Some(Job::Patch),
            (Stage::Rebooting, Some(_)) => return (!now.is_changing).then_some(Job::Reboot),
            (Stage::Returning, _) if now.is_ready => Stage::Undraining,
            (Stage::Undraining, _) => return Some(Job::Undo),
            _ => return None,
        };
        record.set_stage(next);
    }
}

fn notice_reboot(record: &mut MaintenanceReport, boot_id: &str) {
    match record.stage() {
        Stage::Rebooting => (record.stage, record.changed, record.rebooted) = (Stage::Returning.into(), true, true),
        // Someone else has rebooted it, and a drain need not outlast that.
        Stage::Drained | Stage::Patching => record.set_stage(Stage::Draining),
        Stage::Undraining => record.set_stage(Stage::Returning),
        Stage::Draining | Stage::Returning => {}
        Stage::Done | Stage::StillDrained => return,
    }
    record.boot_id = boot_id.to_owned();
}

fn take_order(record: &mut Option<MaintenanceReport>, order: MaintenanceOrder, boot_id: &str) {
    let MaintenanceOrder { id, attempt, .. } = order;
    match record {
        Some(record) if record.id == id && record.changed => {
            if record.attempt != attempt && record.stage() == Stage::StillDrained {
                (record.stage, record.failure) = (Stage::Returning.into(), String::new());
            }
            record.attempt = attempt;
        }
        // One that was given up without a failure, as under a hold, begins again.
        Some(record)
            if (record.id, record.attempt) == (id, attempt)
                && (record.stage() <= Stage::Rebooting || !record.failure.is_empty()) => {}
        _ => {
            let undo = record.take().filter(MaintenanceReport::is_drained).map(|it| it.undo).unwrap_or_default();
            *record = Some(MaintenanceReport { id, attempt, boot_id: boot_id.to_owned(), undo, ..Default::default() });
        }
    }
}

pub fn finish(record: &mut MaintenanceReport, job: Job, ending: JobEnding) {
    let next = match (job, &ending) {
        (Job::Drain, JobEnding::Done) => Stage::Drained,
        (Job::Drain, _) => Stage::Undraining,
        (Job::Patch, JobEnding::NeedsReboot) | (Job::Reboot, JobEnding::Done) => Stage::Rebooting,
        // Half an upgrade may break jobs, though every step is done.
        (Job::Patch, JobEnding::Failed(_)) if record.is_drained() => Stage::StillDrained,
        (Job::Patch | Job::Reboot, _) => Stage::Returning,
        (Job::Undo, JobEnding::Done) => Stage::Done,
        (Job::Undo, JobEnding::Cancelled) => Stage::Returning,
        (Job::Undo, _) => Stage::StillDrained,
    };
    record.set_stage(next);
    record.changed |= job == Job::Patch && ending == JobEnding::Done;
    if let JobEnding::Failed(why) = ending {
        record.failure = if record.failure.is_empty() { why } else { format!("{}; then {why}", record.failure) };
    }
}

#[cfg(test)]
mod tests {
    use super::{Job::*, *};

    #[derive(Default)]
    struct Node {
        record: Option<MaintenanceReport>,
        now: Situation<'static>,
    }

    impl Node {
        fn ordered(patches: bool) -> Self {
            let order = Some(MaintenanceOrder { id: 7, patches, ..Default::default() });
            let now = Situation { has_heard: true, order, is_ready: true, boot_id: "first", ..Default::default() };
            Self { record: None, now }
        }

        fn order(&mut self) -> &mut MaintenanceOrder {
            self.now.order.as_mut().unwrap()
        }

        #[track_caller]
        fn does(&mut self, job: Job, ending: JobEnding) {
            assert_eq!(advance(&mut self.record, &self.now), Some(job));
            finish(self.record.as_mut().unwrap(), job, ending);
        }

        #[track_caller]
        fn rests_at(&mut self, stage: Stage) {
            assert_eq!(advance(&mut self.record, &self.now), None);
            assert_eq!(self.record.as_ref().unwrap().stage(), stage);
        }

        fn boots(&mut self) -> Option<MaintenanceOrder> {
            std::mem::replace(&mut self.now, Situation { boot_id: "second", ..Default::default() }).order
        }
    }

    #[test]
    fn a_node_reboots_once_and_is_undrained_when_ready_even_with_no_controller() {
        let mut node = Node::ordered(false);
        node.does(Drain, JobEnding::Done);
        node.rests_at(Stage::Drained);
        (node.order().may_change, node.now.is_changing) = (true, true);
        node.rests_at(Stage::Rebooting);
        node.now.is_changing = false;
        node.does(Reboot, JobEnding::Done);
        let order = node.boots();
        node.rests_at(Stage::Returning);
        node.now.is_ready = true;
        node.does(Undo, JobEnding::Done);
        (node.now.has_heard, node.now.order) = (true, order);
        node.rests_at(Stage::Done);
        node.order().attempt = 1;
        node.rests_at(Stage::Done);
        node.order().id = 8;
        node.does(Drain, JobEnding::Done);
    }

    #[test]
    fn a_failed_drain_is_undone_and_tried_again_only_for_a_new_attempt() {
        let mut node = Node::ordered(false);
        node.order().may_change = true;
        node.does(Drain, JobEnding::Failed("timed out".into()));
        node.does(Undo, JobEnding::Done);
        node.rests_at(Stage::Done);
        node.order().attempt = 1;
        node.does(Drain, JobEnding::Done);
        node.does(Reboot, JobEnding::Done);
    }

    #[test]
    fn a_withdrawn_order_reboots_nothing_and_silence_withdraws_none() {
        let mut node = Node::ordered(true);
        node.does(Drain, JobEnding::Done);
        node.order().may_change = true;
        node.does(Patch, JobEnding::NeedsReboot);
        let order = node.now.order.take();
        node.now.has_heard = false;
        node.rests_at(Stage::Rebooting);
        node.now.has_heard = true;
        node.does(Undo, JobEnding::Done);
        assert!(!node.record.as_ref().unwrap().changed);
        node.now.order = order;
        node.does(Drain, JobEnding::Done);
    }

    #[test]
    fn a_patch_that_needs_no_reboot_is_a_change_and_a_failed_undo_is_not_hidden() {
        let mut node = Node::ordered(true);
        node.order().may_change = true;
        node.does(Drain, JobEnding::Done);
        node.does(Patch, JobEnding::Done);
        node.does(Undo, JobEnding::Failed("no scheduler".into()));
        node.rests_at(Stage::StillDrained);
        node.order().attempt = 1;
        node.does(Undo, JobEnding::Done);
        assert!(node.record.is_some_and(|record| record.changed && record.failure.is_empty()));
    }

    #[test]
    fn a_failed_upgrade_and_a_hold_leave_the_node_drained_though_the_spec_drops_its_drain() {
        let mut node = Node::ordered(true);
        (node.order().may_change, node.now.undo) = (true, vec!["resume".to_owned()].leak());
        node.does(Drain, JobEnding::Done);
        node.does(Patch, JobEnding::Failed("dpkg".into()));
        node.now.undo = &[];
        node.rests_at(Stage::StillDrained);
        node.order().attempt = 1;
        node.does(Drain, JobEnding::Done);
        node.does(Patch, JobEnding::NeedsReboot);
        node.now.is_held = true;
        node.rests_at(Stage::Returning);
        (node.now.is_held, node.now.order) = (false, None);
        assert_eq!(advance(&mut node.record, &node.now), Some(Undo));
        assert_eq!(node.record.unwrap().undo, ["resume"]);
    }

    #[test]
    fn a_crash_while_it_is_patched_is_not_its_reboot() {
        let mut node = Node::ordered(true);
        node.order().may_change = true;
        node.does(Drain, JobEnding::Done);
        assert_eq!(advance(&mut node.record, &node.now), Some(Patch));
        (node.now.order, node.now.has_heard) = (node.boots(), true);
        node.does(Drain, JobEnding::Done);
        node.does(Patch, JobEnding::Done);
    }
}
