//! What each download has put on the machine, and the copy from which that is repaired.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::{DIRECTORY, Ledger, ledger::hashed};
use crate::host::Found;

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Installed {
    /// Each file and link, by its whole path, as it was written. `None` while it is being written, or is another item's.
    pub members: BTreeMap<String, Option<Found>>,
    /// The archive's directories.
    pub directories: BTreeSet<String>,
    /// Those of them that were not there before.
    pub made: BTreeSet<String>,
}

fn list_name(path: &str) -> String {
    format!("download-{}.json", hashed(path))
}

impl Ledger {
    pub fn installed(&self, path: &str) -> Result<Installed> {
        Ok(self.store.read_json(&list_name(path))?.unwrap_or_default())
    }

    pub fn keep_installed(&self, path: &str, installed: &Installed) -> Result<()> {
        self.store.write(&list_name(path), serde_json::to_vec(installed)?)
    }

    pub fn download_path(path: &str) -> String {
        format!("{DIRECTORY}/download-{}", hashed(path))
    }

    pub fn forget_download(&self, path: &str) -> Result<()> {
        self.store.host.remove(&Self::download_path(path)).and_then(|()| self.store.remove(&list_name(path)))
    }
}
