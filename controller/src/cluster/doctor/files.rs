//! The state's two halves: the master key and the database.

use std::path::Path;

use anyhow::Result;
use muster_proto::v1::{Checkup, Finding};

use super::{
    Verdict::{Fail, Good, Warn},
    machine, or_failure,
};
use crate::{
    cluster::{Cluster, KEYS_LABEL, open_files, read_master_key},
    state::MASTER_KEY,
};

impl Cluster {
    pub(super) fn check_key(&self) -> Finding {
        match self.key_file.fault(&self.master_key) {
            None => Good.of("key", format!("{} opens the database", self.key_file.path().display())),
            Some(fault) => Fail.of(
                "key",
                format!(
                    "{fault}, and the running controller may have the only copy; run `muster backup FILE` now, \
                     which also writes the key back"
                ),
            ),
        }
    }

    pub(super) async fn check_store(&self) -> Result<Finding> {
        let Some(url) = self.store.url() else { return machine::disk(&self.directory) };
        let detail = format!("{url}; controllers that serve it: {}", self.store.member_count().await?);
        Ok(match self.store.admits_everyone().await? {
            true => Warn
                .of("database", detail + "; any account may connect, so run REVOKE CONNECT ON DATABASE … FROM PUBLIC"),
            false => Good.of("database", detail),
        })
    }

    /// The report on a state that did not open, for the reason `error`. The caller holds the directory's lock.
    pub async fn doctor_unopened(directory: &Path, error: &anyhow::Error) -> Checkup {
        let cause = match check_files(directory).await {
            Ok(()) => Fail.of("controller", format!("{error:#}")),
            Err(finding) => finding,
        };
        Checkup { findings: vec![cause, or_failure("state", machine::privacy(directory))] }
    }
}

async fn check_files(directory: &Path) -> Result<(), Finding> {
    let bad_key = |error: anyhow::Error| {
        let cure = format!("run `muster --state spare restore BACKUP`, and copy spare/{MASTER_KEY} here");
        Fail.of("key", format!("{error:#}; {cure}"))
    };
    let bad_database = |error: anyhow::Error| Fail.of("database", format!("{error:#}"));
    read_master_key(directory).map_err(bad_key)?;
    let (store, master_key) = open_files(directory).await.map_err(bad_database)?;
    let row = async { store.read().await?.cluster().await }.await;
    store.close().await;
    master_key.open(KEYS_LABEL, &row.map_err(bad_database)?.sealed_keys).map(drop).map_err(bad_key)
}
