//! A state that has gone back in time, by a restore or with its disk: how that is noticed, and what its nodes give back.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use anyhow::Result;
use aws_lc_rs::digest::{SHA256, digest};
use muster_proto::{
    NodeName, SecretName,
    v1::{ApplyRequest, Hello, Stamp},
};
use prost::Message;

use super::{
    Allow, Cluster,
    lifecycle::{Released, record_release},
    selection::fold,
    world::World,
};
use crate::{
    audit::{Actor, Kind},
    clock, nodeset,
    store::{Db, Holding, NodeRow},
    sync::lock,
};

const STAMP_LABEL: &str = "a stamp";
/// Bounds what a lying node can make the store hold.
const MOST_SECRETS: usize = 1000;

/// Whether the state has never been where the stamp says. One from before the last restore is accounted for.
async fn is_forgotten(db: &mut Db, theirs: &Stamp) -> Result<bool> {
    let ours = db.stamp().await?;
    if theirs.restored_at != ours.restored_at {
        return Ok(theirs.restored_at > ours.restored_at);
    }
    let is_another = |time| time != theirs.happened_at;
    Ok(theirs.event > ours.event || db.time_of_event(theirs.event).await?.is_some_and(is_another))
}

pub fn how_to_recover(secret: &str, holder: &str) -> String {
    format!("`ssh {holder} sudo muster-agent secret {secret} | muster secret set {secret}`")
}

impl Cluster {
    /// Sealed, so that no node can pause the cluster with one of its own making.
    pub(super) fn sealed_stamp(&self, of_world: &Stamp, of_assignment: &Stamp) -> Result<Vec<u8>> {
        let age = |stamp: &Stamp| (stamp.restored_at, stamp.event);
        let newer = std::cmp::max_by_key(of_world, of_assignment, |stamp| age(stamp));
        let stamp = Stamp { revoked: of_world.revoked.clone(), ..*newer };
        let mut latest = lock(&self.stamp);
        if age(&stamp) >= age(&latest.0) && stamp != latest.0 {
            let sealed = self.master_key.seal(STAMP_LABEL, &stamp.encode_to_vec())?;
            *latest = (stamp, sealed);
        }
        Ok(latest.1.clone())
    }

    /// Comes before the node is sent anything.
    pub(super) async fn compare_pasts(self: &Arc<Self>, name: &NodeName, hello: &Hello) -> Result<()> {
        let opened = self.master_key.open(STAMP_LABEL, &hello.stamp).ok();
        let Some(stamp) = opened.and_then(|bytes| Stamp::decode(&*bytes).ok()) else { return Ok(()) };
        if is_forgotten(&mut self.store.read().await?, &stamp).await? {
            let detail = format!("{name} remembers more than this state, which has gone back in time; it is paused");
            let stamp = stamp.clone();
            let write = self.store.write(move |db| {
                Box::pin(async move {
                    if is_forgotten(db, &stamp).await? {
                        let latest = stamp.restored_at.max(db.stamp().await?.restored_at);
                        // When the copy was made is not known.
                        db.mark_restored(0, clock::now().max(latest + 1)).await?;
                        db.record(&Actor::Controller.did(Kind::Restore, "", detail)).await?;
                    }
                    Ok(())
                })
            });
            write.await?;
            self.reload().await?;
        }
        let world = self.world();
        let is_lost = |(from, to): &(i64, i64)| stamp.restored_at < *to && stamp.happened_at >= *from;
        let Some((_, restored_at)) = world.lost_time.filter(is_lost) else { return Ok(()) };
        self.revoke_again(name, &stamp).await?;
        if world.secrets_in_doubt {
            self.note_lost_secrets(name, &hello.secret_digests, restored_at).await?;
        }
        Ok(())
    }

    /// A name that has changed hands since the stamp is left alone.
    async fn revoke_again(self: &Arc<Self>, witness: &NodeName, stamp: &Stamp) -> Result<()> {
        let (world, time) = (self.world(), stamp.happened_at);
        let names = nodeset::expand(&stamp.revoked).unwrap_or_default();
        let nodes = names.iter().filter_map(|name| world.inventory().node(name));
        let trusted = nodes.filter(|node| !world.resolver.census.is_revoked(node));
        let names: Vec<_> = trusted.map(|node| node.name.clone()).collect();
        if names.is_empty() {
            return Ok(());
        }
        let (cluster, detail) = (self.clone(), format!("again, since {witness} remembers what the restore lost"));
        let write = self.store.write(move |db| {
            Box::pin(async move {
                let mut released = Released::new();
                for name in names {
                    let is_due = |row: &NodeRow| row.standing.revoked_at.is_none() && row.key_changed_at <= time;
                    if let Some(mut row) = db.node(&name).await?.filter(is_due) {
                        released.push((name, cluster.cast_out(db, &mut row).await?));
                        db.put_node(&row).await?;
                    }
                }
                record_release(db, &Actor::Controller, Kind::Revoke, &released, &detail).await?;
                Ok(released)
            })
        });
        let released = write.await?;
        self.dismiss(&released);
        if released.is_empty() { Ok(()) } else { self.reload().await }
    }

    async fn note_lost_secrets(
        &self,
        name: &NodeName,
        held: &BTreeMap<String, Vec<u8>>,
        restored_at: i64,
    ) -> Result<()> {
        let (mut db, mut lost) = (self.store.read().await?, BTreeSet::new());
        let times = db.secret_times().await?;
        for (secret, theirs) in held.iter().take(MOST_SECRETS) {
            let Ok(secret) = secret.parse::<SecretName>() else { continue };
            let ours = db.sealed_secret(&secret).await?.map(|sealed| self.open_secret(&secret, &sealed)).transpose()?;
            let is_set_since = times.get(secret.as_str()).is_some_and(|time| *time >= restored_at);
            if !is_set_since && ours.is_none_or(|value| digest(&SHA256, &value).as_ref() != theirs) {
                lost.insert(secret.to_string());
            }
        }
        let is_news = lost != db.secrets_of(Holding::Lost, name).await?;
        drop(db);
        if is_news {
            let name = name.clone();
            let write = self.store.write(move |db| {
                Box::pin(async move {
                    db.drop_holder(Holding::Lost, &name).await?;
                    db.add_holder(Holding::Lost, &name, &lost).await
                })
            });
            write.await?;
        }
        Ok(())
    }

    /// Why this node must not be sent its spec: it came back after the controller had resumed.
    pub(super) async fn lost_secret_of(&self, name: &NodeName) -> Result<Option<String>> {
        if !self.world().secrets_in_doubt {
            return Ok(None);
        }
        let lost = self.store.read().await?.secrets_of(Holding::Lost, name).await?;
        Ok(lost.first().map(|secret| {
            format!(
                "it has a value of the secret {secret} that the restore lost; keep that with {}, or give it up with \
                 `muster apply FILE --allow new-secrets`",
                how_to_recover(secret, "NODE")
            )
        }))
    }

    /// Does nothing unless the request allows it.
    pub(super) async fn give_up_lost_secrets(&self, actor: &Actor, request: &ApplyRequest) -> Result<()> {
        if !Allow::NewSecrets.is_in(request) || !self.world().secrets_in_doubt {
            return Ok(());
        }
        let deed = actor.did(Kind::Restore, "", "gave up the secrets that it lost");
        let write = self.store.write(move |db| {
            Box::pin(async move {
                db.give_up_lost_secrets().await?;
                db.record(&deed).await
            })
        });
        write.await
    }

    pub(super) async fn lost_secrets(&self, world: &World) -> Result<LostSecrets> {
        let Some((_, restored_at)) = world.lost_time.filter(|_| world.secrets_in_doubt) else {
            return Ok(LostSecrets::default());
        };
        let mut db = self.store.read().await?;
        let mut holders = db.holders(Holding::Lost).await?;
        holders.values_mut().for_each(|names| names.sort());
        Ok(LostSecrets { holders, may_be_more: world.paused || db.is_any_node_unheard_since(restored_at).await? })
    }
}

/// The values that nodes have, and a restored state lacks.
#[derive(Default)]
pub struct LostSecrets {
    pub holders: BTreeMap<String, Vec<NodeName>>,
    /// Not every node has told what it holds.
    pub may_be_more: bool,
}

impl LostSecrets {
    pub fn may_include(&self, secret: &str) -> bool {
        self.may_be_more || self.holders.contains_key(secret)
    }

    pub fn describe(&self, secret: &str) -> String {
        match self.holders.get(secret).and_then(|names| Some((fold(names), names.first()?))) {
            Some((all, one)) => {
                format!("{secret} has a value on {all} that the restore lost: {}", how_to_recover(secret, one.as_str()))
            }
            None => format!(
                "{secret} has no value in the restored state, and nodes may have one: {}",
                how_to_recover(secret, "NODE")
            ),
        }
    }
}
