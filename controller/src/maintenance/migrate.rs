//! Moves a cluster from the embedded database to a shared one, and points a state directory at that.

use std::{fs, os::unix::fs::MetadataExt, path::Path};

use anyhow::{Context, Result, bail};

use crate::{
    audit::{Actor, EventKind},
    clock::Clock,
    core::MasterKeys,
    failure::{bad_input, refusal},
    state::{DATABASE, FORMER_DATABASE, MASTER_KEY, store_url, stored_url},
    store::{DatabaseUrl, Destination, Store},
};

const COPY_KEY: &str = "copy it from another controller's state";

/// The URL is stored first, which freezes the embedded copy, and that copy is set aside last. So the two are never
/// both in use, and a move that was cut short can be run again.
pub async fn migrate(directory: &Path, url: &DatabaseUrl) -> Result<()> {
    let (embedded, begun) = (directory.join(DATABASE), stored_url(directory)?);
    if let Some(begun) = begun.as_ref().filter(|begun| begun.to_string() != url.to_string()) {
        bail!(refusal(format!(
            "the cluster is in {begun}, or on its way there; to move it again, restore a backup into a new directory"
        )));
    }
    if !embedded.exists() {
        return attach(directory, url).await;
    }
    let former = directory.join(FORMER_DATABASE);
    if former.symlink_metadata().is_ok() {
        bail!(refusal(format!("{} is left from an earlier move; move it elsewhere first", former.display())));
    }
    let (masters, store) = (MasterKeys::read(directory)?, Store::open(&embedded, &Clock::default()).await?);
    let ours = store.reader.read().await?.cluster().await?;
    masters.open(&ours.sealed_keys)?;
    if let Some(moved) = ours.moved {
        bail!(refusal(format!("the controller has moved to {}; run this there", moved.node)));
    }
    let mut destination = Destination::open(url).await?;
    match destination.sealed_keys().await? {
        Some(theirs) if begun.is_some() && theirs == ours.sealed_keys => {}
        Some(_) => bail!(refusal(format!("{url} holds a cluster already; give Muster an empty database"))),
        None => {
            let event = Actor::here().event(EventKind::Migrate, "", format_args!("to {url}"));
            destination.fill(&store.reader, &event).await.with_context(|| format!("write to {url}"))?;
            store_url(directory, url)?;
            destination.commit().await.with_context(|| format!("write to {url}; run this again"))?;
        }
    }
    store_url(directory, url)?;
    store.reader.checkpoint().await?;
    store.close().await;
    fs::rename(&embedded, &former).with_context(|| format!("write {}; run this again", former.display()))?;
    Ok(fs::File::open(directory)?.sync_all()?)
}

/// For a directory that has the cluster's master key, and may have nothing else.
pub async fn attach(directory: &Path, url: &DatabaseUrl) -> Result<()> {
    let shown = directory.display();
    if directory.join(DATABASE).exists() {
        bail!(bad_input(format!("the cluster is still in {shown}; `muster migrate --database URL` moves it")));
    }
    let Ok(key_file) = fs::metadata(directory.join(MASTER_KEY)) else {
        bail!(bad_input(format!("{shown} has no {MASTER_KEY}; {COPY_KEY}")));
    };
    if key_file.mode() & 0o007 != 0 {
        bail!(bad_input(format!("every user may read the {MASTER_KEY} in {shown}; give it mode 600")));
    }
    let (masters, store) = (MasterKeys::read(directory)?, Store::connect(url, &Clock::default()).await?);
    let sealed = store.reader.read().await?.cluster().await?.sealed_keys;
    store.close().await;
    if masters.open(&sealed).is_err() {
        bail!(bad_input(format!("the {MASTER_KEY} in {shown} is not that of the cluster in {url}; {COPY_KEY}")));
    }
    store_url(directory, url)
}
