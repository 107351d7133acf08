//! Plans files and directories. Each method compares with the machine, and adds an action only for a difference.

use std::path::Path;

use anyhow::{Result, bail};
use muster_proto::StepName;

use super::{Action, Block, Plan, Position, Undo, block, edits};
use crate::{
    host::{Access, Entry, systemd::UNIT_DIRECTORY},
    state::Left,
};

/// Opens each configuration file that is wholly Muster's.
pub const HEADER: &str = "# Written by muster-agent, which undoes edits.\n";

pub fn parent(path: &str) -> &str {
    Path::new(path).parent().and_then(Path::to_str).unwrap_or("/")
}

impl Plan<'_> {
    pub fn file(&mut self, path: &str, content: impl Into<Vec<u8>>, access: Access, undo: Undo) -> Result<()> {
        self.put(path, Entry::File { content: content.into(), access }, undo)
    }

    /// A file of Muster's own that everyone may read.
    pub fn config(&mut self, path: &str, text: &str) -> Result<()> {
        self.file(path, format!("{HEADER}{text}"), Access::root(0o644), Undo::Restore)
    }

    /// As [`Self::config`], for a path whose earlier content is not to come back.
    pub fn config_unkept(&mut self, path: &str, text: &str) -> Result<()> {
        self.file(path, format!("{HEADER}{text}"), Access::root(0o644), Undo::Remove)
    }

    pub fn link(&mut self, path: &str, target: &str) -> Result<()> {
        self.put(path, Entry::Link { target: target.to_owned() }, Undo::Restore)
    }

    /// A systemd unit, and the link that starts it with `target`.
    pub fn unit(&mut self, name: &str, text: &str, target: &str) -> Result<()> {
        let path = format!("{UNIT_DIRECTORY}/{name}");
        self.config(&path, &format!("{text}\n[Install]\nWantedBy={target}\n"))?;
        self.link(&format!("{UNIT_DIRECTORY}/{target}.wants/{name}"), &path)
    }

    pub fn block(&mut self, path: &str, block: &Block) -> Result<()> {
        self.block_and_ending(path, block, "")
    }

    /// `ending` goes in a second block, at the very end of the file.
    pub fn block_and_ending(&mut self, path: &str, block: &Block, ending: &str) -> Result<()> {
        let path = self.host.resolve(path)?;
        let (content, access) = match self.host.read(&path)? {
            Some(Entry::File { content, access }) => (content, access),
            Some(Entry::Link { .. }) => bail!("read {path}: it changed while it was read"),
            None => (Vec::new(), Access::root(0o644)),
        };
        let edited = block.put_in(&content);
        let edited = if ending.is_empty() { edited } else { block::with_block(edited, ending) };
        self.file(&path, edited, access, Undo::RemoveBlock)
    }

    /// Puts the inventory's own block in a file, or takes it out. A file that is then empty goes if `removes_empty`.
    pub fn operators_block(
        &mut self,
        path: &str,
        text: Option<&[u8]>,
        position: Position,
        removes_empty: bool,
    ) -> Result<()> {
        let path = self.host.resolve(path)?;
        let found = self.host.read(&path)?;
        let (content, access) = match &found {
            Some(Entry::File { content, access }) => (block::with_operators_block(content, text, position), *access),
            Some(Entry::Link { .. }) => bail!("read {path}: it changed while it was read"),
            None if text.is_none() => return Ok(()),
            None => (block::with_operators_block(&[], text, position), Access::root(0o644)),
        };
        if content.is_empty() && removes_empty {
            self.files_changed = true;
            self.actions.push(Action::Release { path, entry: None, found });
            return Ok(());
        }
        self.file(&path, content, access, Undo::ByNote)
    }

    pub fn absent(&mut self, path: &str, found: Option<Entry>) {
        self.keep(path, found.is_some());
        if found.is_none() {
            self.context.ledger.drift.leave(path, Some(Left::Nothing));
        }
        self.actions.extend(found.is_some().then(|| Action::Remove { path: path.to_owned(), found }));
    }

    pub fn creates(&self, wanted: &str) -> bool {
        self.actions.iter().any(|action| matches!(action, Action::Write { path, found: None, .. } if path == wanted))
    }

    /// Names a file that one of the plan's calls writes, or that is to stay as it is.
    pub fn keep(&mut self, path: &str, changes: bool) {
        self.named_files.insert(path.to_owned());
        self.files_changed |= changes;
    }

    fn put(&mut self, path: &str, entry: Entry, undo: Undo) -> Result<()> {
        self.keep(path, false);
        if self.is_the_operators(path) {
            return Ok(());
        }
        let found = self.host.read(path)?;
        if found.as_ref().is_some_and(|found| found.satisfies(&entry)) {
            self.context.ledger.drift.leave(path, Some(edits::left(Some(&entry), undo.is_for_block())));
        } else {
            self.scaffold(parent(path))?;
            self.actions.push(Action::Write { path: path.to_owned(), entry, found, undo });
            self.files_changed = true;
        }
        Ok(())
    }

    /// What the inventory puts under `files` wins, or two steps would overwrite each other for ever.
    fn is_the_operators(&self, path: &str) -> bool {
        let by_files = |step| step == StepName::Files;
        !by_files(self.key.step)
            && (self.spec.owns_file(path)
                || self.context.ledger.read(|records| records.owner(path).is_some_and(|key| by_files(key.step))))
    }

    /// Makes the directories of `path` that are missing. They go again once they are empty and unused.
    pub fn scaffold(&mut self, path: &str) -> Result<()> {
        for path in self.host.missing_directories(path)? {
            let makes_it = |action: &Action| matches!(action, Action::MakeDirectory { path: made, .. } if made == path);
            if !self.actions.iter().any(makes_it) {
                self.actions.push(Action::MakeDirectory {
                    path: path.into(),
                    access: Access::mode(0o755),
                    scaffold: true,
                });
            }
        }
        Ok(())
    }

    pub fn remove_scaffold(&mut self, path: &str) {
        self.actions.push(Action::Prune(path.to_owned()));
    }

    /// Makes a directory scaffold, which goes as soon as it is empty.
    pub fn remove_if_empty(&mut self, path: &str) {
        let owned = path.to_owned();
        self.call(format!("remove {path} if it is empty"), move |context| {
            context.ledger.change(|records| records.directories.insert(owned))
        });
        self.remove_scaffold(path);
    }

    /// A directory for data, which is never removed.
    pub fn directory(&mut self, path: &str, access: Access) -> Result<()> {
        if !self.host.directory(path)?.is_some_and(|found| found.satisfies(access)) {
            self.scaffold(parent(path))?;
            self.actions.push(Action::MakeDirectory { path: path.to_owned(), access, scaffold: false });
        }
        Ok(())
    }

    /// Undoes the item's files that this plan has not named.
    pub fn release_other_files(&mut self) -> Result<()> {
        let ledger = &self.context.ledger;
        for path in ledger.read(|records| records.files_of(self.key)) {
            if !self.named_files.insert(path.clone()) || self.is_the_operators(&path) {
                continue;
            }
            let found = self.host.read(&path)?;
            let entry = if ledger.read(|records| records.is_shared(&path)) {
                found.clone().and_then(block::removed_from)
            } else if self.host.missing_directories(parent(&path))?.is_empty() {
                ledger.original(&path)?
            } else {
                None
            };
            self.files_changed |= entry != found;
            self.actions.push(Action::Release { path, entry, found });
        }
        Ok(())
    }

    /// Returns whether `add` changes any file.
    pub fn changes_files(&mut self, add: impl FnOnce(&mut Self) -> Result<()>) -> Result<bool> {
        let before = std::mem::take(&mut self.files_changed);
        let changes = add(self).map(|()| self.files_changed);
        self.files_changed |= before;
        changes
    }

    /// Whether an earlier plan has changed files, and ended before it told their service.
    pub fn is_owed(&self) -> bool {
        self.context.ledger.read(|records| records.owed.contains(self.key))
    }

    /// Ends the list of the item's files. Returns whether the service that reads them must be told, which stays true
    /// in later plans until one has been carried out to its end.
    pub fn finish_files(&mut self) -> Result<bool> {
        self.release_other_files()?;
        self.notifies = true;
        Ok(self.files_changed || self.is_owed())
    }
}
