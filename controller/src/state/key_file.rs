//! The file behind a master key that is in memory. If the file is damaged, memory may hold the only copy.

use std::{
    fs, io,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, ensure};

use super::{MASTER_KEY, StateDir, replace_private, stage_private};
use crate::identity::{MasterKey, random_bytes};

/// Starts the extension of a key that a rotation has prepared.
const NEXT: &str = "next-";

pub struct KeyFile {
    directory: PathBuf,
    /// Another state may take the directory's place while a daemon runs.
    inode: (u64, u64),
}

fn inode(directory: &Path) -> Result<(u64, u64)> {
    let found = fs::metadata(directory).with_context(|| format!("open {}", directory.display()))?;
    Ok((found.dev(), found.ino()))
}

fn read(path: &Path) -> Result<MasterKey> {
    let key = fs::read(path).map_err(Into::into).and_then(|bytes| MasterKey::new(&bytes));
    key.with_context(|| format!("read {}", path.display()))
}

impl KeyFile {
    pub fn in_directory(directory: &Path) -> Result<Self> {
        Ok(Self { directory: directory.to_owned(), inode: inode(directory)? })
    }

    pub fn path(&self) -> PathBuf {
        self.directory.join(MASTER_KEY)
    }

    pub fn read(&self) -> Result<MasterKey> {
        read(&self.path())
    }

    /// A link's target is where the key is meant to be kept.
    fn place(&self) -> PathBuf {
        fs::canonicalize(self.path()).unwrap_or_else(|_| self.path())
    }

    pub fn put_next(&self, key: &MasterKey) -> Result<()> {
        replace_private(&self.place().with_added_extension(format!("{NEXT}{}", &key.sha256()[..16])), key.expose())
    }

    fn next_files(&self) -> Vec<PathBuf> {
        let (place, entries) = (self.place(), fs::read_dir(self.place().with_file_name(".")));
        let is_next = |path: &PathBuf| {
            path.file_stem() == place.file_name()
                && path.extension().is_some_and(|it| it.to_string_lossy().starts_with(NEXT))
        };
        entries.into_iter().flatten().flatten().map(|entry| entry.path()).filter(is_next).collect()
    }

    pub fn next_keys(&self) -> Vec<MasterKey> {
        self.next_files().iter().filter_map(|path| read(path).ok()).collect()
    }

    /// The old key is kept, for a database that is taken back to a snapshot.
    pub fn replace(&self, old: &MasterKey, new: &MasterKey) -> Result<()> {
        replace_private(&self.place().with_added_extension("old"), old.expose())?;
        replace_private(&self.place(), new.expose())?;
        // From before the key moved elsewhere. It would pass for the last one.
        if self.path().is_symlink() && self.path().with_added_extension("old").exists() {
            fs::rename(self.path().with_added_extension("old"), self.path().with_added_extension("older"))?;
        }
        self.next_files()
            .iter()
            .try_for_each(|path| fs::remove_file(path).with_context(|| format!("remove {}", path.display())))
    }

    /// Why the next start would not find this key.
    pub fn fault(&self, key: &MasterKey) -> Option<String> {
        let path = self.path();
        match fs::read(&path) {
            Ok(bytes) if bytes == key.expose() => None,
            Ok(_) => Some(format!("{} is damaged", path.display())),
            Err(error) if error.kind() == io::ErrorKind::NotFound => Some(format!("{} is gone", path.display())),
            Err(error) => Some(format!("{} cannot be read: {error}", path.display())),
        }
    }

    /// Writes the key back if the file lacks it. What was there is kept, since it may be another cluster's key.
    pub fn repair(&self, key: &MasterKey) {
        let Some(fault) = self.fault(key) else { return };
        match self.rewrite(key) {
            Ok(()) => tracing::warn!("{fault}, so it was written again from memory"),
            Err(error) => tracing::error!("{fault}, and cannot be written again: {error:#}"),
        }
    }

    fn rewrite(&self, key: &MasterKey) -> Result<()> {
        let path = self.path();
        ensure!(inode(&self.directory)? == self.inode, "another directory has taken the place of the state's");
        ensure!(StateDir(self.directory.clone()).holds_state()?, "the database is gone too");
        ensure!(!path.is_symlink(), "it is a link, and so is meant to be kept elsewhere");
        let new = stage_private(&path, key.expose())?;
        if path.try_exists()? {
            fs::rename(&path, path.with_added_extension(format!("damaged-{}", hex::encode(random_bytes(4)?))))?;
        }
        new.persist_noclobber(&path)?;
        Ok(fs::File::open(&self.directory)?.sync_all()?)
    }
}
