//! Proves that a snapshot opens, and judges whether it may take the place of an earlier one.

use anyhow::{Context, Result, bail};

use super::KEYS_LABEL;
use crate::{
    failure::{bad_input, refusal},
    identity::{ClusterKeys, MasterKey},
    state::{DATABASE, MASTER_KEY, archive::Parts, write_private},
    store::Outline,
    words,
};

/// A snapshot whose database is sound, and whose key opens the cluster's keys.
pub struct Proven {
    outline: Outline,
    /// Unlike the name, no other cluster has it.
    root_certificate: Vec<u8>,
    taken_at: i64,
}

impl Proven {
    /// It reads no inventory, so any release can judge another's snapshot. The key does not touch the disk.
    pub async fn open(snapshot: &[u8]) -> Result<Self> {
        let Parts { master_key, database, taken_at } = Parts::read(snapshot)?;
        let scratch = tempfile::Builder::new().prefix("muster-backup.").tempdir()?;
        let copy = scratch.path().join(DATABASE);
        write_private(&copy, &database)?;
        let outline = Outline::read(&copy).await.context("read its database")?;
        let master_key = MasterKey::new(&master_key).with_context(|| format!("read its {MASTER_KEY}"))?;
        let keys = ClusterKeys::from_bytes(&master_key.open(KEYS_LABEL, &outline.sealed_keys)?)?;
        Ok(Self { outline, root_certificate: keys.root.certificate().to_vec(), taken_at })
    }

    /// Set if it is of the copy that `deploy` left behind.
    pub fn moved_to(&self) -> Option<&str> {
        self.outline.moved_to.as_deref()
    }

    /// Fails unless this is a later state of the cluster that `earlier` holds.
    pub fn require_successor_of(&self, earlier: &Self, file: &str) -> Result<()> {
        let (ours, theirs) = (&self.outline, &earlier.outline);
        if self.root_certificate != earlier.root_certificate {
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
                words::timestamp(earlier.taken_at)
            )));
        }
        Ok(())
    }
}
