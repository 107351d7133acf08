//! Fills an empty directory: with a new cluster, or with one that was copied elsewhere.

use std::{
    io::{self, Read},
    path::Path,
};

use anyhow::Result;
use muster_inventory::Inventory;
use muster_proto::v1::{ApplyReply, ApplyRequest};

use crate::{
    audit::{Actor, EventKind},
    changes::apply::apply,
    clock::Clock,
    core::{Core, open_files, prove_loadable, seal_cluster_keys},
    failure::bad_input,
    identity::{ClusterKeys, MasterKey},
    model::ClusterRow,
    state::{DATABASE, MASTER_KEY, archive::Head, write_private},
    words,
};

pub async fn create(directory: &Path, inventory: Inventory, first: ApplyRequest) -> Result<ApplyReply> {
    write_private(&directory.join(MASTER_KEY), MasterKey::generate()?.expose())?;
    write_private(&directory.join(DATABASE), &[])?;
    let (files, name) = (open_files(directory, &Clock::default()).await?, inventory.cluster.clone());
    let keys = ClusterKeys::generate(&name)?;
    let sealed = seal_cluster_keys(&files.1.current(), &keys)?;
    let core = Core::before_first_apply(directory, files, keys, inventory);
    core.commit(move |db| Box::pin(async move { db.create_cluster(&name, &sealed).await })).await?;
    let reply = apply(&core, Actor::here(), first).await?;
    core.store.checkpoint().await?;
    core.close().await;
    Ok(reply)
}

/// Unpacks an archive and proves that it opens. A backup leaves the controller paused. Also returns when it was made.
pub async fn receive(directory: &Path, archive: impl Read, is_backup: bool) -> Result<(ClusterRow, i64)> {
    let is_the_systems = |error: &anyhow::Error| error.downcast_ref().and_then(io::Error::raw_os_error).is_some();
    let Head { master_key, taken_at } = Head::unpack(archive, &directory.join(DATABASE))
        .map_err(|error| if is_the_systems(&error) { error } else { bad_input(format!("{error:#}")) })?;
    write_private(&directory.join(MASTER_KEY), &master_key)?;
    let (store, masters) = open_files(directory, &Clock::default()).await?;
    masters.open_store(&store.reader).await?;
    prove_loadable(&store.reader).await?;
    // Nothing has this store in memory, so its effects need no applying.
    let write = store.writer.write(
        move |db| {
            Box::pin(async move {
                if is_backup {
                    let (now, detail) = (db.now(), format!("from a backup of {}", words::timestamp(taken_at)));
                    db.mark_restored(taken_at, now).await?;
                    let sealed_keys = db.cluster().await?.sealed_keys;
                    db.note_backup(&sealed_keys).await?;
                    db.record(&Actor::here().event(EventKind::Restore, "", detail)).await?;
                }
                db.set_move(None).await?;
                db.cluster().await
            })
        },
        |_| (),
    );
    let (cluster, ()) = write.await?;
    store.reader.checkpoint().await?;
    store.close().await;
    Ok((cluster, taken_at))
}
