//! Carries a plan out. The ledger hears of each change first, so a crash at any point can be made good.

use std::path::Path;

use anyhow::{Context as _, Result, anyhow};

use super::{Action, Context, Plan, Undo, block};
use crate::{
    engine::{Key, Outcome},
    host::Entry,
    state::{Purpose, Snapshot},
};

struct Run<'a> {
    context: &'a Context,
    key: &'a Key,
    /// What a failed guard puts back.
    before: Snapshot,
    guards_left: usize,
    /// Paths that stay in the ledger until no guard can bring them back.
    released: Vec<String>,
}

impl Plan<'_> {
    /// Adds to `changes` as it goes, so that those before a failure count.
    pub fn apply(self, changes: &mut u32) -> Result<Outcome> {
        let (context, key) = (self.context, self.key);
        if self.notifies && self.files_changed {
            context.ledger.change(|records| records.owed.insert(key.clone()))?;
        }
        let guards_left = self.actions.iter().filter(|action| matches!(action, Action::Guard { .. })).count();
        let mut run = Run { context, key, before: Snapshot::new(), guards_left, released: Vec::new() };
        if guards_left > 0 {
            run.take_snapshot(&self.actions)?;
        }
        for action in self.actions {
            let description = action.describe().inspect(|description| tracing::info!("{key}: {description}"));
            run.perform(action)?;
            run.settle_releases()?;
            *changes += u32::from(description.is_some());
        }
        if context.ledger.read(|records| records.owed.contains(key)) {
            context.ledger.change(|records| records.owed.remove(key))?;
        }
        self.checks.into_iter().try_for_each(|check| check(context))?;
        self.late_failure.map_or(Ok(Outcome { keeps: self.keeps, ..self.outcome }), Err)
    }
}

impl Run<'_> {
    /// One that an interrupted run left is older, and so is the one to go back to.
    fn take_snapshot(&mut self, actions: &[Action]) -> Result<()> {
        let ledger = &self.context.ledger;
        self.before = ledger.snapshot(self.key, Purpose::Untested)?;
        let last_guard = actions.iter().rposition(|action| matches!(action, Action::Guard { .. })).unwrap_or(0);
        for action in &actions[..last_guard] {
            if let Action::Write { path, found, .. } | Action::Release { path, found, .. } = action {
                self.before.entry(path.clone()).or_insert_with(|| found.clone());
            }
        }
        ledger.keep_snapshot(self.key, Purpose::Untested, &self.before)
    }

    fn settle_releases(&mut self) -> Result<()> {
        while let Some(path) = self.released.pop_if(|_| self.guards_left == 0) {
            prune(self.context, super::files::parent(&path))?;
            self.context.ledger.release(&path)?;
        }
        Ok(())
    }

    fn perform(&mut self, action: Action) -> Result<()> {
        let (context @ Context { host, ledger, .. }, key) = (self.context, self.key);
        match action {
            Action::MakeDirectory { path, access, scaffold } => {
                if scaffold {
                    ledger.change(|records| records.directories.insert(path.clone()))?;
                }
                host.make_directory(&path, access)?;
                host.relabel(&path)
            }
            Action::Prune(path) => prune(context, &path),
            Action::Write { path, entry, found, undo } => {
                match undo {
                    Undo::Restore if ledger.read(|records| records.is_shared(&path)) => {
                        ledger.claim(key, &path, found.and_then(block::removed_from))?;
                    }
                    Undo::Restore => ledger.claim(key, &path, found)?,
                    Undo::Remove => ledger.claim(key, &path, None)?,
                    Undo::RemoveBlock => ledger.share(key, &path)?,
                    Undo::Never => {}
                }
                put(context, &path, Some(&entry))
            }
            Action::Release { path, entry, found } => {
                if entry != found {
                    put(context, &path, entry.as_ref())?;
                }
                self.released.push(path);
                Ok(())
            }
            Action::Run(command) => host.run(&command).map(drop),
            Action::Call { effect, .. } => effect(context),
            Action::Guard { test, recover, .. } => {
                let verdict = test(context);
                self.guards_left -= 1;
                if let Err(error) = &verdict {
                    context.restore(&self.before).with_context(|| format!("{error:#}; roll back"))?;
                }
                if verdict.is_err() || self.guards_left == 0 {
                    ledger.keep_snapshot(key, Purpose::Untested, &Snapshot::new())?;
                }
                match (verdict, recover) {
                    (Err(error), Some(recover)) => {
                        recover(context).with_context(|| format!("{error:#}; go back to the earlier settings"))?;
                        Err(context.undone(key, anyhow!("{error:#}; the change was undone")))
                    }
                    (verdict, _) => verdict,
                }
            }
            Action::Look(look) => {
                look(context);
                Ok(())
            }
            Action::Note(note) => ledger.change(|records| records.set_note(key, note)),
        }
    }
}

impl Context {
    pub fn restore(&self, snapshot: &Snapshot) -> Result<()> {
        for (path, entry) in snapshot {
            if self.host.read(path)? != *entry {
                put(self, path, entry.as_ref())?;
            }
        }
        Ok(())
    }
}

fn put(Context { host, .. }: &Context, path: &str, entry: Option<&Entry>) -> Result<()> {
    match entry {
        Some(entry) => host.write(path, entry).and_then(|()| host.relabel(path)),
        None => host.remove(path),
    }
}

fn prune(Context { host, ledger, .. }: &Context, path: &str) -> Result<()> {
    for directory in Path::new(path).ancestors().filter_map(Path::to_str) {
        if !ledger.read(|records| records.directories.contains(directory)) || !host.remove_directory_if_empty(directory)
        {
            break;
        }
        ledger.change(|records| records.directories.remove(directory))?;
    }
    Ok(())
}
