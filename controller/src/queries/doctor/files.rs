//! The state's two halves: the master key and the database.

use std::path::Path;

use anyhow::Result;
use muster_proto::v1::{Checkup, Finding};

use super::{
    Verdict::{Fail, Good, Warn},
    machine, or_failure,
};
use crate::{
    clock::Clock,
    core::{MasterKeys, View, open_files},
    state::MASTER_KEY,
};

pub fn check_key(view: &View) -> Finding {
    match view.masters.file.fault(&view.masters.current()) {
        None => Good.of("key", format!("{} opens the database", view.masters.file.path().display())),
        Some(fault) => Fail.of(
            "key",
            format!(
                "{fault}, and the running controller may have the only copy; run `muster backup FILE` now, \
                 which also writes the key back"
            ),
        ),
    }
}

pub async fn check_store(view: &View) -> Result<Finding> {
    let Some(url) = view.store.url() else { return machine::disk(&view.directory) };
    let detail = format!("{url}; controllers that serve it: {}", view.store.member_count().await?);
    Ok(match view.store.admits_everyone().await? {
        true => {
            Warn.of("database", detail + "; any account may connect, so run REVOKE CONNECT ON DATABASE … FROM PUBLIC")
        }
        false => Good.of("database", detail),
    })
}

/// The report on a state that did not open, for the reason `error`. The caller holds the directory's lock.
pub async fn unopened(directory: &Path, error: &anyhow::Error) -> Checkup {
    let cause = match check_files(directory).await {
        Ok(()) => Fail.of("controller", format!("{error:#}")),
        Err(finding) => finding,
    };
    Checkup { findings: vec![cause, or_failure("state", machine::privacy(directory))] }
}

async fn check_files(directory: &Path) -> Result<(), Finding> {
    let bad_key = |error: anyhow::Error| {
        let cause = Vec::from_iter(error.chain().skip(1).map(ToString::to_string)).join(": ");
        let cure = format!("run `muster --state spare restore BACKUP`, and copy spare/{MASTER_KEY} here");
        let rotated = format!(
            "If the key was rotated, take it from another controller or a later backup; for a database from before \
             that, use {MASTER_KEY}.old"
        );
        Fail.of("key", format!("{cause}; {cure}. {rotated}"))
    };
    let bad_database = |error: anyhow::Error| Fail.of("database", format!("{error:#}"));
    MasterKeys::read(directory).map_err(bad_key)?;
    let (store, masters) = open_files(directory, &Clock::default()).await.map_err(bad_database)?;
    let row = async { store.reader.read().await?.cluster().await }.await;
    store.close().await;
    masters.open(&row.map_err(bad_database)?.sealed_keys).map(drop).map_err(bad_key)
}
