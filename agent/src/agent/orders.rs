//! What the agent does when an operator holds the node, runs a command on it, or has it rebooted or patched.

use muster_proto::{
    Progress,
    v1::{CommandRequest, CommandResult, NodeHold, Orders},
};

use super::{Agent, commands::Reaction};
use crate::maintenance::{Job, Surroundings};

impl Agent {
    pub(super) fn hold(&self) -> Option<NodeHold> {
        self.received.borrow().hold.clone()
    }

    pub(super) fn obey(&mut self, Orders { hold, maintenance }: Orders) {
        self.maintenance.hear(maintenance);
        if hold != self.hold() {
            tracing::info!("{}", hold.as_ref().map_or("no longer held".into(), ToString::to_string));
            self.received.send_modify(|received| received.hold = hold.clone());
            self.save_hold();
            self.worker.set_hold(hold.is_some());
        }
    }

    pub(super) fn save_hold(&mut self) {
        let saved = self.store.save_hold(self.hold().as_ref());
        self.hold_error = saved.err().map(|error| format!("store the hold: {error:#}")).unwrap_or_default();
    }

    pub(super) fn hear_command(&mut self, request: CommandRequest) {
        let desired = self.worker.desired().or(self.dormant.clone());
        match self.commands.hear(request, desired.clone(), || self.maintenance.undo_by_hand(desired.as_deref())) {
            Reaction::Nothing => {}
            Reaction::Answer(result) => self.answer(result),
            Reaction::Recheck => self.recheck(),
        }
    }

    pub(super) fn finish_command(&mut self, result: CommandResult) {
        if self.commands.has_undrained(&result) {
            self.maintenance.note_undrained();
        }
        self.answer(result);
        self.reporter.facts_may_differ = true;
    }

    pub(super) fn finish_maintenance(&mut self, job: Job) {
        if job == Job::Patch {
            self.worker.start_afresh();
            self.reporter.facts_may_differ = true;
        }
    }

    /// If it is lost, the controller asks again.
    pub(super) fn answer(&self, result: CommandResult) {
        if let Some(session) = self.reporter.session() {
            session.send_command_result(result);
        }
    }

    pub(super) fn advance_maintenance(&mut self) {
        if !self.once && self.maintenance.is_under_way() {
            self.maintenance.advance(Surroundings {
                desired: self.worker.desired(),
                is_held: self.hold().is_some(),
                is_ready: self.report().progress() == Progress::Ready,
                is_changing: self.worker.is_changing(),
            });
        }
    }
}
