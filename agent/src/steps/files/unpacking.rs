//! Puts a download's members in place, and takes them away. A download that is no archive has one member.
//!
//! Every member is checked before the first is written. No member is written through a link.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs::File,
    io::{self, Read},
    path::Path,
};

use anyhow::{Context as _, Result, bail, ensure};
use muster_proto::{AGENT_STATE, spec::Download};

use crate::{
    engine::Key,
    host::{
        Access, Entry, Found,
        archive::{self, Kind},
    },
    plan::{Context, parent},
    state::Installed,
};

const MAX_MEMBERS: usize = 500_000;

pub struct Unpacking<'a> {
    context: &'a Context,
    key: &'a Key,
    download: &'a Download,
    /// Of the file, or of the directory. Every member gets its owner.
    access: Access,
    fetched: File,
    before: Installed,
    after: Installed,
}

impl<'a> Unpacking<'a> {
    /// Reads all of it, and changes nothing.
    pub fn survey(
        context: &'a Context,
        key: &'a Key,
        download: &'a Download,
        access: Access,
        fetched: File,
        before: Installed,
    ) -> Result<Self> {
        let mut this = Self { context, key, download, access, fetched, before, after: Installed::default() };
        let mut kinds = BTreeMap::new();
        this.each_member(&mut |path, kind, content| {
            ensure!(kinds.len() < MAX_MEMBERS, "it has more than {MAX_MEMBERS} members");
            if let Kind::HardLink(target) = &kind {
                let target = format!("{}/{target}", key.item);
                let is_file = matches!(kinds.get(&target), Some(Kind::File { .. }));
                ensure!(is_file, "{path} would be a hard link to what is not a file of the archive");
            }
            let is_directory = kind == Kind::Directory;
            let earlier = kinds.insert(path.clone(), kind);
            ensure!(earlier.is_none_or(|it| (it == Kind::Directory) == is_directory), "it holds {path} twice");
            // So that damage shows now.
            if download.unpack {
                io::copy(content, &mut io::sink()).with_context(|| format!("read {path} in it"))?;
            }
            Ok(())
        })?;
        ensure!(!kinds.is_empty(), "it holds nothing, once each path has lost {} parts", download.strip);
        this.after = this.layout(&kinds)?;
        Ok(this)
    }

    fn each_member(&self, visit: &mut dyn FnMut(String, Kind, &mut dyn Read) -> Result<()>) -> Result<()> {
        let top = &self.key.item;
        if !self.download.unpack {
            return visit(top.clone(), Kind::File { mode: self.access.mode, modified: None }, &mut &self.fetched);
        }
        archive::each_member(&self.fetched, self.download.strip, &mut |member, content| {
            // An archive cannot make a program run as its owner, or let others change a file.
            let kind = match member.kind {
                Kind::File { mode, modified } => Kind::File { mode: mode & 0o755, modified },
                other => other,
            };
            visit(format!("{top}/{}", member.path), kind, content)
        })
        .with_context(|| format!("unpack {}", self.download.url))
    }

    fn layout(&self, kinds: &BTreeMap<String, Kind>) -> Result<Installed> {
        let (host, top, mut layout) = (&self.context.host, self.key.item.as_str(), Installed::default());
        for (path, kind) in kinds {
            ensure!(!Path::new(path).starts_with(AGENT_STATE), "{AGENT_STATE} is the agent's own");
            let ancestors = Path::new(path).ancestors().skip(usize::from(*kind != Kind::Directory));
            for directory in ancestors.filter_map(Path::to_str).take_while(|directory| directory.len() >= top.len()) {
                let is_usable = kinds.get(directory).is_none_or(|kind| *kind == Kind::Directory);
                ensure!(
                    is_usable,
                    "the archive would write {path} through {directory}, which is a link or a file in it"
                );
                layout.directories.insert(directory.to_owned());
            }
            layout.members.extend((*kind != Kind::Directory).then(|| (path.clone(), None)));
        }
        let is_replaced =
            |path: &str| Path::new(path).ancestors().any(|it| self.before.members.contains_key(&*it.to_string_lossy()));
        for directory in &layout.directories {
            let found = match directory == top {
                true => host.directory(top)?.map(|_| Found::Directory),
                false if is_replaced(directory) => None,
                false => host.look_at(directory)?,
            };
            ensure!(
                matches!(found, None | Some(Found::Directory)),
                "{directory} must be a directory, and is a link or a file"
            );
            layout.made.extend((found.is_none() || self.before.made.contains(directory)).then(|| directory.clone()));
        }
        for path in layout.members.keys().filter(|path| !is_replaced(path) && !self.before.made.contains(*path)) {
            if let Some(Found::Directory | Found::Other) = host.look_at(path)? {
                bail!("{path} must be a file, and is a directory or a device");
            }
        }
        Ok(layout)
    }

    /// With `only`, the other members are in place already. `sets_directory` is for a directory that was there before.
    pub fn install(mut self, only: Option<&BTreeSet<String>>, sets_directory: bool) -> Result<()> {
        let (Context { host, ledger, desired, .. }, top) = (self.context, self.key.item.as_str());
        remove(self.context, self.key, &self.before, &self.after)?;
        let is_due = |path: &String| {
            only.is_none_or(|only| only.contains(path))
                && (path == top || !desired.spec.files.contains_key(path.as_str()))
        };
        let mut due = BTreeSet::new();
        for (path, written) in &mut self.after.members {
            let earlier = self.before.members.get(path);
            if !is_due(path) {
                *written = earlier.cloned().flatten();
            } else if due.insert(path.clone()) && earlier.is_some() {
                keep_if_edited(self.context, self.key, path, earlier.and_then(Option::as_ref))?;
            } else if let Some(found) =
                host.look_at(path)?.filter(|found| *found != Found::Directory).and_then(|_| host.read(path).transpose())
            {
                ledger.claim(self.key, path, Some(found?))?;
            }
        }
        ledger.keep_installed(top, &self.after)?;

        for directory in host.missing_directories(parent(top))? {
            ledger.change(|records| records.directories.insert(directory.to_owned()))?;
            host.make_directory(directory, Access::mode(0o755))?;
        }
        for directory in &self.after.directories {
            let is_ours = self.after.made.contains(directory) && !desired.spec.files.contains_key(directory.as_str());
            let access = if directory == top { self.access } else { Access { mode: 0o755, ..self.access } };
            if is_ours || directory == top && sets_directory || host.directory(directory)?.is_none() {
                host.make_directory(directory, access)?;
            }
        }
        self.each_member(&mut |path, kind, content| {
            if due.contains(&path) { self.write(&path, kind, content) } else { Ok(()) }
        })?;
        host.relabel_tree(top)?;
        host.sync_filesystem(if self.download.unpack { top } else { parent(top) })?;
        for path in due {
            self.after.members.insert(path.clone(), host.look_at(&path)?);
        }
        ledger.keep_installed(top, &self.after)
    }

    fn write(&self, path: &str, kind: Kind, content: &mut dyn Read) -> Result<()> {
        let host = &self.context.host;
        match kind {
            Kind::File { mode, modified } => host.write_stream(path, content, Access { mode, ..self.access }, modified),
            Kind::Link(target) => host.write_for_this_boot(path, &Entry::Link { target }),
            // A copy, so that repairing or editing one name leaves the other alone.
            Kind::HardLink(target) => {
                let target = format!("{}/{target}", self.key.item);
                let Some(Found::File(_, access)) = host.look_at(&target)? else { bail!("{target} is not a file") };
                let mut original = host.open(&target)?.with_context(|| format!("{target} has vanished"))?;
                let modified = original.metadata()?.modified().ok();
                host.write_stream(path, &mut original, Access { mode: access.mode, ..self.access }, modified)
            }
            Kind::Directory => Ok(()),
        }
    }
}

/// `written` is `None` for one that an interrupted attempt may have written.
fn keep_if_edited(context: &Context, key: &Key, path: &str, written: Option<&Found>) -> Result<()> {
    let is_edited = match (context.host.look_at(path)?, written) {
        (Some(Found::File(now, _)), Some(Found::File(then, _))) => now != *then,
        (Some(Found::File(..)), Some(_)) => true,
        _ => false,
    };
    if let Some(mut file) = context.host.open(path).ok().flatten().filter(|_| is_edited) {
        let kept = context.ledger.drift.keep_stream(path, &mut file)?;
        context.note_repair(key, &format!("{path} was edited"), Some(kept));
    }
    Ok(())
}

/// Takes away what `before` has and `after` lacks, and puts back what that had replaced.
pub fn remove(context: &Context, key: &Key, before: &Installed, after: &Installed) -> Result<()> {
    let Context { host, ledger, desired, .. } = context;
    // Outermost first, so that nothing is looked for behind a link that has taken a directory's place.
    let mut gone: Vec<&str> = Vec::new();
    for directory in before.directories.iter().filter(|directory| **directory != key.item) {
        let is_lost = gone.iter().any(|outer| Path::new(directory).starts_with(outer));
        gone.extend((!is_lost && host.look_at(directory)? != Some(Found::Directory)).then_some(&**directory));
    }
    let is_reachable = |path: &str| !gone.iter().any(|directory| Path::new(path).starts_with(directory));
    let mut released = Vec::new();
    for (path, written) in before.members.iter().filter(|(path, _)| !after.members.contains_key(*path)) {
        let owner = ledger.read(|records| records.owner(path).cloned());
        let is_anothers = *path != key.item && desired.spec.files.contains_key(path.as_str());
        if is_reachable(path)
            && !is_anothers
            && matches!(host.look_at(path)?, None | Some(Found::File(..) | Found::Link(_)))
        {
            keep_if_edited(context, key, path, written.as_ref())?;
            match ledger.original(path)?.filter(|_| owner.as_ref() == Some(key)) {
                Some(original) => host.write(path, &original).and_then(|()| host.relabel(path))?,
                None => host.remove(path)?,
            }
        }
        released.extend((owner.as_ref() == Some(key)).then(|| path.clone()));
    }
    for directory in before.made.iter().rev().filter(|it| !after.directories.contains(*it) && is_reachable(it)) {
        host.remove_directory_if_empty(directory);
    }
    ledger.release(&released, &BTreeSet::new())
}
