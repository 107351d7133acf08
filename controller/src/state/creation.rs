//! Makes new state, all or nothing, and never over anything that was there before.

use std::{
    fs::{self, DirBuilder, Permissions},
    io,
    os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt, lchown},
    path::Path,
};

use anyhow::{Context, Result, bail};

use super::{DATABASE, Lock, MASTER_KEY, StateDir};
use crate::failure::bad_input;

const STAGING: &str = "staging";
const IGNORE_FILE: &str = ".gitignore";
const IGNORE_ALL: &str = "*\n";

impl StateDir {
    /// `fill` writes the key and then the database to a directory of its own. `None` if there is state already.
    pub async fn create<T>(&self, fill: impl AsyncFnOnce(&Path) -> Result<T>) -> Result<Option<T>> {
        let is_new = !self.0.exists();
        let made = DirBuilder::new().recursive(true).mode(0o700).create(&self.0);
        made.with_context(|| format!("make {}", self.0.display()))?;
        let lock = loop {
            let lock = self.try_lock()?;
            match lock {
                _ if self.holds_state()? => return Ok(None),
                Some(lock) => break lock,
                None => tokio::time::sleep(std::time::Duration::from_millis(20)).await,
            }
        };
        let (shown, staging) = (self.0.display(), self.0.join(STAGING));
        self.require_not_deployed()?;
        // The directory is made private, which must not happen to one that has another use.
        if !self.holds_only_leftovers().with_context(|| format!("read {shown}"))? {
            bail!(bad_input(format!("{shown} holds other files; give Muster a directory of its own")));
        }
        let result = async {
            lock.clear_staging().with_context(|| format!("remove {}", staging.display()))?;
            DirBuilder::new().mode(0o700).create(&staging).with_context(|| format!("make {}", staging.display()))?;
            let value = fill(&staging).await?;
            let has_key = self.0.join(MASTER_KEY).symlink_metadata().is_ok();
            if has_key && fs::read(self.0.join(MASTER_KEY)).ok() != Some(fs::read(staging.join(MASTER_KEY))?) {
                bail!(bad_input(format!(
                    "{shown} holds a cluster's {MASTER_KEY}, which cannot be made again; put its database back, \
                     restore that cluster's backup, or name another directory with --state"
                )));
            }
            lock.adopt(&staging, has_key).with_context(|| format!("write {shown}"))?;
            Ok(Some(value))
        }
        .await;
        let _ = lock.clear_staging();
        if result.is_err() && is_new {
            let _ = fs::remove_dir(&self.0);
        }
        result
    }

    /// For the way to a bastion alone.
    pub fn make_for_bastion(&self) -> Result<()> {
        let shown = self.0.display();
        DirBuilder::new().recursive(true).mode(0o700).create(&self.0).with_context(|| format!("make {shown}"))?;
        if !self.holds_only_leftovers().with_context(|| format!("read {shown}"))? {
            bail!(bad_input(format!("{shown} holds other files; name a new directory with --state")));
        }
        fs::write(self.0.join(IGNORE_FILE), IGNORE_ALL).with_context(|| format!("write {shown}"))
    }

    fn holds_only_leftovers(&self) -> io::Result<bool> {
        for entry in fs::read_dir(&self.0)? {
            let entry = entry?;
            let is_leftover = match entry.file_name().to_str() {
                Some(MASTER_KEY | "lost+found") => true,
                Some(IGNORE_FILE) => {
                    entry.file_type()?.is_file() && IGNORE_ALL.as_bytes().starts_with(&fs::read(entry.path())?)
                }
                Some(STAGING) => entry.file_type()?.is_dir() && is_staging(&entry.path())?,
                _ => false,
            };
            if !is_leftover {
                return Ok(false);
            }
        }
        Ok(true)
    }
}

/// Someone's own directory may have that name too.
fn is_staging(directory: &Path) -> io::Result<bool> {
    let names = fs::read_dir(directory)?.map(|entry| Ok(entry?.file_name())).collect::<io::Result<Vec<_>>>()?;
    Ok(names.iter().all(|name| {
        let suffix = name.to_str().and_then(|name| name.strip_prefix(DATABASE));
        name == MASTER_KEY || matches!(suffix, Some("" | "-wal" | "-shm" | "-journal"))
    }))
}

impl Lock {
    /// The database goes last, since state exists from the moment that it does.
    fn adopt(&self, staging: &Path, has_key: bool) -> io::Result<()> {
        self.handle.set_permissions(Permissions::from_mode(0o700))?;
        fs::write(self.dir.0.join(IGNORE_FILE), IGNORE_ALL)?;
        for name in if has_key { &[DATABASE][..] } else { &[MASTER_KEY, DATABASE] } {
            // Root may make the state that the service's own user is to serve.
            lchown(staging.join(name), Some(self.handle.metadata()?.uid()), None)?;
            fs::rename(staging.join(name), self.dir.0.join(name))?;
            self.handle.sync_all()?;
        }
        Ok(())
    }

    /// Undoes a creation that did not finish. Staging has a database and no key only between the two moves of `adopt`,
    /// and then the key outside it has never been used. So the database is removed first here.
    fn clear_staging(&self) -> io::Result<()> {
        let staging = self.dir.0.join(STAGING);
        let (key, database) = (staging.join(MASTER_KEY), staging.join(DATABASE));
        if database.try_exists()? {
            if !key.try_exists()? && self.dir.0.join(MASTER_KEY).try_exists()? {
                fs::rename(self.dir.0.join(MASTER_KEY), key)?;
            }
            fs::remove_file(database)?;
        }
        if staging.try_exists()? { fs::remove_dir_all(staging) } else { Ok(()) }
    }
}
