//! A plan: what must be done to bring one item into line. Making one reads the machine and changes nothing.

mod action;
mod apply;
mod block;
mod context;
mod edits;
mod failed_trials;
mod files;
#[cfg(test)]
mod tests;

use std::{
    collections::BTreeSet,
    sync::{Mutex, MutexGuard},
};

pub use action::Undo;
use anyhow::{Result, ensure};
pub use block::{Block, DISPLACED, Position};
pub use context::{Contact, Context};
pub use edits::left;
pub use failed_trials::FailedTrials;
pub use files::{HEADER, parent};
use muster_proto::Spec;
use serde::{Serialize, de::DeserializeOwned};

use self::action::{Action, Effect};
use crate::{
    engine::{Kept, Key, Outcome},
    host::{Command, Host, systemd},
};

pub struct Plan<'a> {
    pub context: &'a Context,
    pub host: &'a Host,
    pub spec: &'a Spec,
    pub key: &'a Key,
    /// What the item shows if all goes well.
    pub outcome: Outcome,
    /// The rest can be planned only once this much is done.
    pub incomplete: bool,
    /// A digest of all that the item is done for. Changes for the same one as before are repairs.
    pub basis: Option<String>,
    keeps: Vec<Kept>,
    actions: Vec<Action>,
    checks: Vec<Effect>,
    late_failure: Option<anyhow::Error>,
    named_files: BTreeSet<String>,
    files_changed: bool,
    /// A service reads the item's files, and the actions tell it of changes.
    notifies: bool,
    login_turn: Option<MutexGuard<'static, ()>>,
}

impl<'a> Plan<'a> {
    pub fn new(context: &'a Context, key: &'a Key) -> Self {
        Self {
            context,
            host: &context.host,
            spec: &context.desired.spec,
            key,
            outcome: Outcome::ok(),
            incomplete: false,
            basis: None,
            keeps: Vec::new(),
            actions: Vec::new(),
            checks: Vec::new(),
            late_failure: None,
            named_files: BTreeSet::new(),
            files_changed: false,
            notifies: false,
            login_turn: None,
        }
    }

    /// Waits until no other plan tests or changes logins, and keeps them waiting until this one has ended. A login that
    /// fails for another plan's reason would undo a good change, or excuse a bad one.
    pub fn take_login_turn(&mut self) {
        static TURN: Mutex<()> = Mutex::new(());
        self.login_turn.get_or_insert_with(|| muster_proto::lock(&TURN));
    }

    pub fn run(&mut self, command: Command) {
        self.actions.push(Action::Run(command));
    }

    /// A change that is neither a file nor one command.
    pub fn call(&mut self, description: impl Into<String>, effect: impl FnOnce(&Context) -> Result<()> + 'static) {
        self.actions.push(Action::Call { description: description.into(), effect: Box::new(effect) });
    }

    /// Runs before all actions, to see what a guard will compare with.
    pub fn look_first(&mut self, look: impl FnOnce(&Context) + 'static) {
        self.actions.insert(0, Action::Look(Box::new(look)));
    }

    /// A test at this point of the plan. If it fails, the files written so far are put back as they were.
    pub fn guard(&mut self, test: impl FnOnce(&Context) -> Result<()> + 'static) {
        self.actions.push(Action::Guard { description: None, test: Box::new(test), recover: None });
    }

    /// A guard whose test is itself a change, and leaves nothing behind when it fails.
    pub fn described_guard(&mut self, description: String, test: impl FnOnce(&Context) -> Result<()> + 'static) {
        self.actions.push(Action::Guard { description: Some(description), test: Box::new(test), recover: None });
    }

    /// A guard that puts the files to use. If it fails they are put back, `recover` puts those to use, and the item
    /// is not tried again until the spec changes or the agent next looks for drift.
    pub fn trial(
        &mut self,
        description: impl Into<String>,
        test: impl FnOnce(&Context) -> Result<()> + 'static,
        recover: impl FnOnce(&Context) -> Result<()> + 'static,
    ) {
        let (description, recover) = (Some(description.into()), Some(Box::new(recover) as Effect));
        self.actions.push(Action::Guard { description, test: Box::new(test), recover });
    }

    /// A test of the result, which runs last. A failure neither undoes nor repeats the actions.
    pub fn check(&mut self, test: impl FnOnce(&Context) -> Result<()> + 'static) {
        self.checks.push(Box::new(test));
    }

    /// The item fails with this error, once all that can be done has been.
    pub fn late_failure(&mut self, error: anyhow::Error) {
        self.late_failure.get_or_insert(error);
    }

    /// What the item last asked to remember.
    pub fn note(&self) -> Option<String> {
        self.context.ledger.read(|records| records.note(self.key))
    }

    pub fn remember(&mut self, note: Option<String>) {
        self.actions.push(Action::Note(note));
    }

    /// The note, for an item that keeps it with [`Self::memorise`].
    pub fn recall<T: DeserializeOwned>(&self) -> Option<T> {
        serde_json::from_str(&self.note()?).ok()
    }

    pub fn memorise(&mut self, value: &impl Serialize) -> Result<()> {
        self.remember(Some(serde_json::to_string(value)?));
        Ok(())
    }

    /// This settles the item's files, so that an item that keeps failing does not reload each time: whatever else reads
    /// them must be told first.
    pub fn reload_systemd(&mut self) {
        let key = self.key.clone();
        self.call(format!("run `{}`", systemd::systemctl("daemon-reload", &[])), move |context| {
            systemd::reload(&context.host)?;
            context.ledger.change(|records| records.owed.remove(&key))
        });
    }

    /// Keeps a unit running, now and after a reboot.
    pub fn service(&mut self, unit: &str, restart: bool) -> Result<()> {
        let state = systemd::state(self.host, unit)?;
        if !state.enabled {
            self.run(systemd::systemctl("enable", &[unit]));
        }
        if restart || !state.active {
            self.start(if restart { "restart" } else { "start" }, unit);
        }
        self.watch(Kept::Unit(unit.to_owned()));
        Ok(())
    }

    /// Keeps a unit running, and leaves it to the machine whether it starts at boot.
    pub fn running(&mut self, unit: &str, is_active: bool) {
        if !is_active {
            self.start("start", unit);
        }
        self.watch(Kept::Unit(unit.to_owned()));
    }

    fn start(&mut self, verb: &'static str, unit: &str) {
        let (started, unit) = (unit.to_owned(), unit.to_owned());
        self.call(format!("run `{}`", systemd::systemctl(verb, &[&unit])), move |Context { host, .. }| {
            // Failures in a row would otherwise use up the starts that systemd allows.
            host.output(&systemd::systemctl("reset-failed", &[&started]))?;
            systemd::act(host, verb, &started)
        });
        // A condition that does not hold makes a start succeed and do nothing.
        self.check(move |Context { host, .. }| {
            ensure!(systemd::state(host, &unit)?.active, "{unit} does not run: {}", systemd::last_run(host, &unit));
            Ok(())
        });
    }

    /// Once the item is done, it is planned again whenever this goes down. That plan must bring it back.
    pub fn watch(&mut self, kept: Kept) {
        self.keeps.push(kept);
    }

    /// One line for each change. None holds a file's content.
    pub fn changes(&self) -> Vec<String> {
        self.actions.iter().filter_map(Action::describe).collect()
    }
}
