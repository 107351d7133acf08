//! Copies the whole state, proves that a copy opens, and judges whether it may take the place of an earlier one.

use std::{
    fs::{self, File},
    io::Read,
    sync::Arc,
};

use anyhow::{Context, Result, bail};
use tempfile::TempDir;

use crate::{
    audit::AuditEvent,
    core::{Core, open_cluster_keys},
    failure::{bad_input, refusal},
    identity::MasterKey,
    state::{DATABASE, MASTER_KEY, SNAPSHOT, archive::Head, write_private},
    store::{AdvisoryLock, Outline},
    threads::heavy,
    words,
};

/// The whole state at one instant, as an archive that holds its key in the clear. That is the key in memory, which is
/// known to open the database.
pub async fn archive(core: &Arc<Core>, event: AuditEvent) -> Result<impl Read + Send + use<>> {
    core.masters.repair();
    let core = core.clone();
    let task = async move {
        // No controller may replace the master key between the copy and the reading of that key.
        let _alone = (core.between_changes().await, core.store.lock(AdvisoryLock::Change).await?);
        core.catch_up().await?;
        core.record(event).await?;
        let (copy, taken_at) = (core.directory.join(SNAPSHOT), core.clock.now());
        let _ = fs::remove_file(&copy);
        write_private(&copy, &[])?;
        // SQLite copies in one call that does not yield.
        let copied = heavy(|| tokio::runtime::Handle::current().block_on(core.store.copy_to(&copy)));
        heavy(|| {
            let database = copied.and_then(|()| Ok(File::open(&copy)?));
            fs::remove_file(&copy)?;
            Head { master_key: core.masters.current().expose().to_vec(), taken_at }.pack(database?)
        })
    };
    tokio::spawn(task).await?.context("copy the state")
}

/// Ends the reminder that follows a rotation, unless the keys have changed again.
pub async fn confirm(core: &Core, sealed_keys: Vec<u8>) -> Result<()> {
    core.commit(move |db| Box::pin(async move { db.note_backup(&sealed_keys).await })).await?;
    core.status_changed();
    Ok(())
}

/// An archive whose database is sound, and whose key opens the cluster's keys.
pub struct CheckedArchive {
    outline: Outline,
    /// Unlike the name, no other cluster has it.
    fingerprint: String,
    head: Head,
    /// Holds the database.
    scratch: TempDir,
}

impl CheckedArchive {
    /// It reads no inventory, so any release can judge another's archive. The key does not touch the disk.
    pub async fn open(archive: impl Read) -> Result<Self> {
        let scratch = tempfile::Builder::new().prefix("muster-backup.").tempdir()?;
        let copy = scratch.path().join(DATABASE);
        let head = heavy(|| Head::unpack(archive, &copy))?;
        let outline = Outline::read(&copy).await.context("read its database")?;
        let master_key = MasterKey::new(&head.master_key).with_context(|| format!("read its {MASTER_KEY}"))?;
        let keys = open_cluster_keys(&master_key, &outline.sealed_keys)?;
        Ok(Self { outline, fingerprint: keys.fingerprint(), head, scratch })
    }

    pub fn pack(&self) -> Result<impl Read> {
        self.head.pack(File::open(self.scratch.path().join(DATABASE))?)
    }

    pub fn sealed_keys(&self) -> &[u8] {
        &self.outline.sealed_keys
    }

    /// Set if it is of the copy that `deploy` left behind.
    pub fn moved_to(&self) -> Option<&str> {
        self.outline.moved_to.as_deref()
    }

    /// Fails unless this is a later state of the cluster that `earlier` holds.
    pub fn require_successor_of(&self, earlier: &Self, file: &str) -> Result<()> {
        let (ours, theirs) = (&self.outline, &earlier.outline);
        if self.fingerprint != earlier.fingerprint {
            let which = if ours.name == theirs.name { "also called" } else { "called" };
            bail!(bad_input(format!(
                "{file} is a backup of another cluster, {which} {}; choose another name",
                theirs.name
            )));
        }
        // Each backup is in the audit log of every state that descends from it.
        let remembers = |backup: &(u64, i64)| backup.0 < ours.first_event_id || ours.backups.contains(backup);
        if ours.generation < theirs.generation || !theirs.backups.last().is_none_or(remembers) {
            bail!(refusal(format!(
                "{file} holds history that this state lacks, up to generation {} at {}; choose another name",
                theirs.generation,
                words::timestamp(earlier.head.taken_at)
            )));
        }
        Ok(())
    }
}
