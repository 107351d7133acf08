//! What machines that are no longer trusted still know.

use std::{collections::BTreeSet, sync::Arc};

use anyhow::Result;
use muster_proto::{NodeName, SecretName, v1::Exposure};

use super::{Cluster, compute, host_keys::Owners, selection::fold, world::World};
use crate::store::{Db, Holding};

/// The write that ends the trust in a name's machines calls this.
pub async fn expose_secrets(db: &mut Db, name: &NodeName) -> Result<()> {
    let given = db.secrets_of(Holding::Given, name).await?;
    db.add_holder(Holding::Exposed, name, &given).await?;
    db.drop_holder(Holding::Given, name).await?;
    db.drop_holder(Holding::Lost, name).await
}

impl Cluster {
    /// Comes before the secrets are sent.
    pub(super) async fn note_given(&self, name: &NodeName, secrets: BTreeSet<String>) -> Result<()> {
        if secrets.is_empty() || secrets.is_subset(&self.store.read().await?.secrets_of(Holding::Given, name).await?) {
            return Ok(());
        }
        let name = name.clone();
        self.store.write(move |db| Box::pin(async move { db.add_holder(Holding::Given, &name, &secrets).await })).await
    }

    /// Comes before the trust ends. It counts what these nodes' specs name as given, since a restored or upgraded state
    /// does not know all that was.
    pub(super) async fn presume_given(&self, world: &Arc<World>, names: Vec<NodeName>) -> Result<()> {
        let mut db = self.store.read().await?;
        let (set, mut enrolled) = (db.secret_times().await?, Vec::new());
        for name in names {
            enrolled.extend(db.node(&name).await?.and_then(|row| row.standing.key).map(|_| name));
        }
        drop(db);
        let world = world.clone();
        let named = compute(move || {
            let secrets_of = |name: NodeName| {
                let spec = world.resolve_assigned(world.inventory().node(name.as_str())?).ok()?.spec;
                let secrets = spec.secrets().into_iter().map(ToString::to_string);
                Some((name, secrets.filter(|secret| set.contains_key(secret)).collect()))
            };
            Ok(enrolled.into_iter().filter_map(secrets_of).collect::<Vec<_>>())
        })
        .await?;
        let write = self.store.write(move |db| {
            Box::pin(async move {
                for (name, secrets) in &named {
                    db.add_holder(Holding::Given, name, secrets).await?;
                }
                Ok(())
            })
        });
        write.await
    }

    /// The nodes that were revoked again after a restore, and may have the value of a secret that it lost. Which value
    /// they had is lost too, so it is any that had the backup's, or all if the backup has none.
    pub(super) async fn may_have_lost_value(
        &self,
        world: &World,
        secret: &SecretName,
        has_value: bool,
    ) -> Result<Vec<NodeName>> {
        let lost = self.lost_secrets(world).await?;
        let is_lost = lost.holders.contains_key(secret.as_str()) || !has_value && lost.may_be_more;
        let Some((_, restored_at)) = world.lost_time.filter(|_| is_lost) else { return Ok(Vec::new()) };
        let mut db = self.store.read().await?;
        let exposed = db.holders(Holding::Exposed).await?.remove(secret.as_str()).unwrap_or_default();
        let revoked = db.nodes().await?.into_iter().filter(|row| row.standing.revoked_at >= Some(restored_at));
        Ok(revoked.map(|row| row.name).filter(|name| !has_value || exposed.contains(name)).collect())
    }

    /// Follows the end of the trust in these nodes. `world` is from before it.
    pub(super) async fn exposure(&self, world: &Arc<World>, names: &[NodeName]) -> Result<Exposure> {
        let sharers = Owners::of(world, names).await?.sharers(world).await?;
        let (mut db, mut secrets) = (self.store.read().await?, BTreeSet::new());
        for name in names {
            secrets.extend(db.secrets_of(Holding::Exposed, name).await?);
        }
        Ok(Exposure { secrets: secrets.into_iter().collect(), shared_host_keys: fold(&sharers) })
    }
}
