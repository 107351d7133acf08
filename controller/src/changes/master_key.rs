//! Seals the whole store under a new master key.

use std::sync::Arc;

use anyhow::{Result, ensure};

use crate::{
    audit::AuditEvent,
    core::{Core, Keys, handover, seal_cluster_keys},
    identity::{ClusterKeys, MasterKey},
};

/// `cluster` takes the place of the cluster's keys in the same commit. The caller runs exclusively.
pub(super) async fn replace(core: &Core, cluster: Arc<ClusterKeys>, event: AuditEvent) -> Result<()> {
    let (old, was_sealed) = (core.keys(), core.snapshot().sealed_keys.clone());
    let (sealed, new) = {
        let master = Arc::new(MasterKey::generate()?);
        (seal_cluster_keys(&master, &cluster)?, Keys::new(master, cluster))
    };
    core.masters.prepare(new.master.clone())?;
    handover::tell_all(core, Some(&new.master)).await?;
    let write = core.commit(move |db| {
        Box::pin(async move {
            // An earlier attempt whose reply was lost may have landed after all.
            ensure!(db.cluster().await?.sealed_keys == was_sealed, "the keys have just changed; try again");
            for (name, value) in db.sealed_secrets().await? {
                db.reseal_secret(&name, &new.seal_secret(&name, &old.open_secret(&name, &value)?)?).await?;
            }
            for (owner, row) in db.all_host_keys().await? {
                let Some(rsa) = row.sealed_rsa else { continue };
                db.reseal_rsa_key(&owner, &new.seal_rsa_key(&owner, &old.open_rsa_key(&owner, &rsa)?)?).await?;
            }
            db.put_keys(&sealed).await?;
            db.record(&event).await
        })
    });
    write.await?;
    core.reload().await?;
    // SQLite's log still has what the old key opens. A busy one is overwritten soon enough.
    if !core.store.is_shared()
        && let Err(error) = core.store.checkpoint().await
    {
        tracing::warn!("empty the database's log: {error:#}");
    }
    handover::tell_all(core, None).await
}
