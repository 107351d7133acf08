//! Carries a plan out. The ledger hears of each change first, so a crash at any point can be made good.

use std::{
    collections::BTreeSet,
    mem,
    path::Path,
    sync::{Mutex, MutexGuard},
};

use anyhow::{Context as _, Result, anyhow, ensure};
use muster_proto::{StepName, lock};

use super::{Action, Context, Plan, Undo, block, edits};
use crate::{
    engine::{Key, Outcome, Waiting},
    host::Entry,
    state::{Left, Purpose, Snapshot},
};

struct Run<'a> {
    context: &'a Context,
    key: &'a Key,
    /// What a failed guard puts back.
    before: Snapshot,
    guards_left: usize,
    /// Paths that stay in the ledger until no guard can bring them back.
    released: Vec<String>,
    /// The changes so far.
    made: Vec<String>,
    /// It has replaced a file that stood as the agent had left it, such as one that a failed service had got back.
    has_redone_own_work: bool,
}

impl Plan<'_> {
    /// Adds to `changes` as it goes, so that those before a failure count.
    pub fn apply(self, changes: &mut u32) -> Result<Outcome> {
        let (context, key) = (self.context, self.key);
        if self.notifies && self.files_changed {
            context.ledger.change(|records| records.owed.insert(key.clone()))?;
        }
        let mut run = Run::new(&self);
        if run.guards_left > 0 {
            run.take_snapshot(&self.actions)?;
        }
        let drift = &context.ledger.drift;
        let is_repair = !self.changes().is_empty() && drift.begin_change(key, self.basis);
        let noted = drift.latest_of(key);
        let performed = self.actions.into_iter().try_for_each(|action| {
            run.perform_and_count(action, changes)?;
            if run.guards_left == 0 { context.release(&mem::take(&mut run.released)) } else { Ok(()) }
        });
        // An edit of a file says more than the actions that followed from it.
        if is_repair && !run.has_redone_own_work && !run.made.is_empty() && drift.latest_of(key) == noted {
            context.note_repair(key, &run.made.join("; "), None);
        }
        performed?;
        if context.ledger.read(|records| records.owed.contains(key)) {
            context.ledger.change(|records| records.owed.remove(key))?;
        }
        self.checks.into_iter().try_for_each(|check| check(context))?;
        self.late_failure.map_or(Ok(Outcome { keeps: self.keeps, ..self.outcome }), Err)
    }

    /// For a held node: says what is due, or else tests the item as it is.
    pub fn look(self) -> Result<Outcome> {
        let changes = self.changes();
        if !changes.is_empty() || self.incomplete {
            let rest = self.incomplete.then(|| "plan the rest".to_owned());
            return Ok(Outcome::due(self.context.desired.redact(&[changes, Vec::from_iter(rest)].concat().join("; "))));
        }
        self.checks.into_iter().try_for_each(|check| check(self.context))?;
        self.late_failure.map_or(Ok(Outcome { keeps: self.keeps, ..self.outcome }), Err)
    }

    /// Carries out a plan that only gives up files, and leaves any other alone. Returns their paths, which stay in the
    /// ledger until [`Context::release`] is called. If it never is, the next plan finds them put back already.
    pub fn apply_releases(self, changes: &mut u32) -> Result<Vec<String>> {
        if self.notifies || !self.actions.iter().all(|action| matches!(action, Action::Release { .. })) {
            return Ok(Vec::new());
        }
        let mut run = Run::new(&self);
        self.actions.into_iter().try_for_each(|action| run.perform_and_count(action, changes))?;
        Ok(run.released)
    }
}

impl<'a> Run<'a> {
    fn new(plan: &Plan<'a>) -> Self {
        let guards_left = plan.actions.iter().filter(|action| matches!(action, Action::Guard { .. })).count();
        let (before, released, made, has_redone_own_work) = Default::default();
        Self { context: plan.context, key: plan.key, before, guards_left, released, made, has_redone_own_work }
    }

    /// One that an interrupted run left is older, and so is the one to go back to.
    fn take_snapshot(&mut self, actions: &[Action]) -> Result<()> {
        let ledger = &self.context.ledger;
        self.before = ledger.snapshot(self.key, Purpose::Untested)?;
        let last_guard = actions.iter().rposition(|action| matches!(action, Action::Guard { .. })).unwrap_or(0);
        for action in &actions[..last_guard] {
            if let Action::Write { path, found, .. }
            | Action::Release { path, found, .. }
            | Action::Remove { path, found } = action
            {
                self.before.entry(path.clone()).or_insert_with(|| found.clone());
            }
        }
        ledger.keep_snapshot(self.key, Purpose::Untested, &self.before)
    }

    fn perform_and_count(&mut self, action: Action, changes: &mut u32) -> Result<()> {
        let description = action.describe().inspect(|description| tracing::info!("{}: {description}", self.key));
        self.perform(action)?;
        *changes += u32::from(description.is_some());
        self.made.extend(description);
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
            Action::Prune(path) => ledger.release(&[], &prune(context, [path.as_str()])),
            Action::Remove { path, found } => {
                let edit = context.keep_edit(&path, None)?;
                ledger.claim(key, &path, found)?;
                put(context, &path, None, false).map(|()| context.note_edit(key, edit))
            }
            Action::Write { path, entry, found, undo } => {
                let _turn = is_edited_by_two(context, &path, &found, undo)
                    .then(|| take_turn_to_edit(context, &path, &found))
                    .transpose()?;
                let edit = context.keep_edit(&path, Some(&entry))?;
                self.has_redone_own_work |= edit.is_none() && found.is_some() && !undo.is_for_block();
                match undo {
                    Undo::Restore if ledger.read(|records| records.is_shared(&path)) => {
                        ledger.claim(key, &path, found.and_then(block::removed_from))?;
                    }
                    Undo::Restore => ledger.claim(key, &path, found)?,
                    Undo::Remove => ledger.claim(key, &path, None)?,
                    Undo::RemoveBlock => ledger.share(key, &path)?,
                    Undo::ByNote | Undo::Never => {}
                }
                put(context, &path, Some(&entry), undo.is_for_block()).map(|()| context.note_edit(key, edit))
            }
            Action::Release { path, entry, found } => {
                if entry != found {
                    let is_shared = ledger.read(|records| records.is_shared(&path));
                    let is_contested = is_shared && is_edited_by_two(context, &path, &found, Undo::RemoveBlock);
                    let _turn = is_contested.then(|| take_turn_to_edit(context, &path, &found)).transpose()?;
                    let edit = context.keep_edit(&path, entry.as_ref())?;
                    put(context, &path, entry.as_ref(), is_shared)?;
                    context.note_edit(key, edit);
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
            Action::Note(note) if ledger.read(|records| records.note(key)) == note => Ok(()),
            Action::Note(note) => ledger.change(|records| records.set_note(key, note)),
        }
    }
}

impl Context {
    /// Forgets files that have been put back, and removes the scaffold that they leave empty.
    pub fn release(&self, paths: &[String]) -> Result<()> {
        self.ledger.release(paths, &prune(self, paths.iter().map(|path| super::files::parent(path))))
    }

    pub fn restore(&self, snapshot: &Snapshot) -> Result<()> {
        for (path, entry) in snapshot {
            if self.host.read(path)? != *entry {
                self.keep_edit(path, entry.as_ref())?;
                put(self, path, entry.as_ref(), matches!(self.ledger.drift.left_at(path), Some(Left::Block(_))))?;
            }
        }
        Ok(())
    }
}

/// A step and the inventory may each have a block in one file.
fn is_edited_by_two(context: &Context, path: &str, found: &Option<Entry>, undo: Undo) -> bool {
    let has_note = || context.ledger.read(|records| records.note(&Key::new(StepName::Files, path)).is_some());
    // The inventory's block may have been removed, with its note, since this was planned.
    let had_block = || matches!(found, Some(Entry::File { content, .. }) if block::has_operators_block(content));
    let is_named = || context.desired.spec.files.contains_key(path);
    undo == Undo::ByNote || undo == Undo::RemoveBlock && (is_named() || has_note() || had_block())
}

/// Fails if an edit that was made since the plan would be lost.
fn take_turn_to_edit(context: &Context, path: &str, planned_from: &Option<Entry>) -> Result<MutexGuard<'static, ()>> {
    static TURN: Mutex<()> = Mutex::new(());
    let turn = lock(&TURN);
    ensure!(context.host.read(path)? == *planned_from, Waiting::because(format!("{path} changed while it was edited")));
    Ok(turn)
}

fn put(Context { host, ledger, .. }: &Context, path: &str, entry: Option<&Entry>, is_block: bool) -> Result<()> {
    entry.map_or_else(|| host.remove(path), |entry| host.write(path, entry))?;
    ledger.drift.leave(path, Some(edits::left(entry, is_block)));
    entry.map_or(Ok(()), |_| host.relabel(path))
}

/// Removes the empty scaffold at and above each path, and returns what is gone.
fn prune<'a>(Context { host, ledger, .. }: &Context, paths: impl IntoIterator<Item = &'a str>) -> BTreeSet<String> {
    let goes = |directory: &&str| {
        ledger.read(|records| records.directories.contains(*directory)) && host.remove_directory_if_empty(directory)
    };
    let emptied = |path| Path::new(path).ancestors().filter_map(Path::to_str).take_while(goes);
    paths.into_iter().flat_map(emptied).map(str::to_owned).collect()
}
