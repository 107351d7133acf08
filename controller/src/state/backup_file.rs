//! The place where a backup is written, and the earlier backup that may lie there.

use std::{
    fs::{self, File},
    io,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, bail, ensure};

use super::{StateDir, archive};
use crate::failure::bad_input;

pub struct BackupFile {
    /// With links followed, so that a link goes on leading to the latest backup.
    path: PathBuf,
    /// Of the file that is there, if any.
    checksum: Option<Vec<u8>>,
    /// Encrypted.
    pub earlier: Option<File>,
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
        let checksum = found.as_ref().map(|_| File::open(&path).and_then(archive::checksum)).transpose();
        let earlier = found.filter(|found| found.len() > 0).map(|_| File::open(&path)).transpose();
        Ok(Self { checksum: checksum.with_context(read)?, earlier: earlier.with_context(read)?, path })
    }

    /// What was there stays until the new file is whole and on disk, and `prove` has read it back.
    pub fn write(self, fill: impl FnOnce(&File) -> Result<()>, prove: impl FnOnce(File) -> Result<()>) -> Result<()> {
        let directory = self.path.parent().context("it has no directory")?;
        let handle = File::open(directory)?;
        let new = tempfile::Builder::new().prefix(".muster-backup.").tempfile_in(directory)?;
        fill(new.as_file())?;
        new.as_file().sync_all()?;
        prove(new.reopen()?)?;
        if let Some(before) = self.checksum {
            ensure!(archive::checksum(File::open(&self.path)?)? == before, "another program has changed it meanwhile");
            new.persist(&self.path)?;
        } else {
            new.persist_noclobber(&self.path)?;
        }
        Ok(handle.sync_all()?)
    }
}
