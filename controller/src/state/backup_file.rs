//! The place where a backup is written, and the earlier backup that may lie there.

use std::{
    fs,
    io::{self, Write},
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, bail, ensure};

use super::{StateDir, archive};
use crate::failure::bad_input;

pub struct BackupFile {
    /// With links followed, so that a link goes on leading to the latest backup.
    path: PathBuf,
    exists: bool,
    /// Encrypted.
    pub earlier: Option<Vec<u8>>,
}

impl BackupFile {
    /// Refuses whatever cannot be a backup.
    pub fn open(file: &Path) -> Result<Self> {
        let name = file.display();
        let read = || format!("read {name}");
        let found = match fs::metadata(file) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => None,
            found => Some(found.with_context(read)?),
        };
        let path = match &found {
            None if file.is_symlink() => bail!(bad_input(format!("{name} is a link that leads nowhere"))),
            None => std::path::absolute(file).with_context(read)?,
            Some(found)
                if found.is_file() && (found.len() == 0 || archive::is_encrypted(file).with_context(read)?) =>
            {
                fs::canonicalize(file).with_context(read)?
            }
            Some(_) => bail!(bad_input(format!("{name} exists, and is not an earlier backup"))),
        };
        if StateDir::reserves(&path) {
            bail!(bad_input(format!("{name} is one of the state's own files; choose another name")));
        }
        let earlier = found.as_ref().filter(|found| found.len() > 0).map(|_| fs::read(&path));
        Ok(Self { exists: found.is_some(), earlier: earlier.transpose().with_context(read)?, path })
    }

    /// What was there stays until the new file is whole and on disk.
    pub fn write(self, encrypted: &[u8]) -> Result<()> {
        let directory = self.path.parent().context("it has no directory")?;
        let handle = fs::File::open(directory)?;
        let mut new = tempfile::Builder::new().prefix(".muster-backup.").tempfile_in(directory)?;
        new.write_all(encrypted)?;
        new.as_file().sync_all()?;
        ensure!(fs::read(new.path())? == encrypted, "it reads back differently");
        if self.exists {
            let is_unchanged = fs::read(&self.path)? == self.earlier.unwrap_or_default();
            ensure!(is_unchanged, "another program has changed it meanwhile");
            new.persist(&self.path)?;
        } else {
            new.persist_noclobber(&self.path)?;
        }
        Ok(handle.sync_all()?)
    }
}
