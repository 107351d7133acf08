//! Takes names away from machines: `reset` and `revoke`.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use anyhow::{Context, Result};
use muster_proto::{
    NodeName,
    v1::{NodeStream, Outcome, ResetRequest, Selection, news::Item},
};

use super::{
    Cluster,
    exposure::expose_secrets,
    host_keys::Owners,
    selection::{Selected, fold},
};
use crate::{
    audit::{Actor, Kind},
    clock,
    identity::{NodeKey, new_seed},
    inventory::Pool,
    store::{Db, NodeRow},
    words,
};

pub const REEXPORT: &str = "SSH clients refuse the old host keys only with a new `muster export known-hosts`";

/// Parts a name from its key and from all that its machine said. The caller stores the row.
pub async fn release(db: &mut Db, row: &mut NodeRow, ban: bool, now: i64) -> Result<Option<NodeKey>> {
    let key = row.standing.key.take();
    if let Some(key) = &key {
        db.tell(|| {
            Item::Released(NodeStream {
                name: row.name.to_string(),
                key: key.as_bytes().into(),
                ..NodeStream::default()
            })
        });
        db.forget_reports(row.name.as_str()).await?;
        if ban {
            db.ban(key, &row.name, now).await?;
        }
    }
    row.key_changed_at = now;
    row.address = None;
    Ok(key)
}

/// Names that were acted on, each with the key that it had.
pub type Released = Vec<(NodeName, Option<NodeKey>)>;

pub async fn record_release(db: &mut Db, actor: &Actor, kind: Kind, released: &Released, detail: &str) -> Result<()> {
    if released.is_empty() {
        return Ok(());
    }
    db.record(&actor.did(kind, fold(released.iter().map(|(name, _)| name)), detail)).await
}

impl Cluster {
    pub async fn reset(self: &Arc<Self>, actor: Actor, request: ResetRequest) -> Result<Outcome> {
        self.operate(move |cluster| async move { cluster.reset_alone(actor, request).await }).await
    }

    async fn reset_alone(self: Arc<Self>, actor: Actor, request: ResetRequest) -> Result<Outcome> {
        let ResetRequest { selection, new_token, request_id } = request;
        let world = self.world();
        let selected = Selected::explicit(world.inventory(), &selection.unwrap_or_default())?;
        // A pool stands for its token and its revoked names here, and its members stay.
        let names = selected.names(|chosen| {
            chosen.is_named || chosen.node.pool.is_none() || world.resolver.census.is_revoked(chosen.node)
        });
        let pools: Vec<_> = selected.named_pools().map(|pool| pool.name.clone()).collect();
        let mut notes = BTreeSet::new();
        if !pools.is_empty() && !new_token {
            notes.insert("a pool's token is always armed; add --new-token to replace it".to_owned());
        }
        // Whoever had a revoked node's machine has its user data.
        let is_stolen = |name: &&NodeName| {
            let node = world.inventory().node(name.as_str());
            node.is_some_and(|node| node.pool.is_none() && world.resolver.census.is_revoked(node))
        };
        let stolen: BTreeSet<_> = names.iter().filter(is_stolen).cloned().collect();
        let renewed = stolen.clone();
        if new_token {
            self.presume_given(&world, names.clone()).await?;
        }
        let owners = Owners::of(&world, &names).await?;
        let fresh = self
            .provide_host_keys(&owners, |name, owner| (new_token || stolen.contains(name)) && !owner.is_shared)
            .await?;
        let cluster = self.clone();
        let write = self.store.write(move |db| {
            Box::pin(async move {
                let (mut released, mut repeated) = (Released::new(), Vec::new());
                for name in names.into_iter().chain(pools.into_iter().filter(|_| new_token)) {
                    if request_id.is_empty() || db.record_reset(&name, &request_id).await? {
                        let key = cluster.rearm(db, &name, new_token || renewed.contains(&name)).await?;
                        released.push((name, key));
                    } else {
                        repeated.push(name);
                    }
                }
                for row in &fresh {
                    db.fill_host_keys(row).await?;
                }
                let (with_token, without) =
                    released.iter().cloned().partition(|(name, _)| new_token || renewed.contains(name));
                record_release(db, &actor, Kind::Reset, &with_token, "with a new token").await?;
                record_release(db, &actor, Kind::Reset, &without, "").await?;
                Ok((released, repeated))
            })
        });
        let (released, repeated) = write.await?;
        notes.extend(
            (!repeated.is_empty())
                .then(|| format!("{} was reset under this id before, and is left alone", fold(&repeated))),
        );
        let mut outcome = self.dismiss(&released);
        let stolen = fold(released.iter().map(|(name, _)| name).filter(|name| stolen.contains(*name)));
        if !new_token && !stolen.is_empty() {
            notes.insert(format!(
                "{stolen} was revoked, so it has a new token; the old user data is dead, and `muster user-data` prints the new"
            ));
        }
        if new_token {
            let is_reset = |pool: &Pool| released.iter().any(|(name, _)| *name == pool.name);
            notes.extend(released.iter().map(|(name, _)| {
                match world.inventory().node(name.as_str()).and_then(|node| node.pool.as_deref()) {
                    Some(pool @ Pool { name, .. }) if !is_reset(pool) => {
                        format!("the token of {name} is unchanged; `muster reset {name} --new-token` replaces it")
                    }
                    _ => "the old user data is dead; `muster user-data` prints the new".into(),
                }
            }));
            let held: Vec<_> = released.into_iter().filter_map(|(name, key)| key.map(|_| name)).collect();
            outcome.exposure = Some(self.exposure(&world, &held).await?);
        }
        Ok(Outcome { notes: notes.into_iter().collect(), ..outcome })
    }

    async fn rearm(&self, db: &mut Db, name: &NodeName, new_token: bool) -> Result<Option<NodeKey>> {
        let now = clock::now();
        db.clear_refusal(name.as_str()).await?;
        let Some(mut row) = db.node(name).await? else { return db.put_pool(name, &new_seed()?).await.map(|()| None) };
        let key = release(db, &mut row, true, now).await?;
        row.standing.revoked_at = None;
        row.standing.armed_at = Some(now);
        if new_token {
            self.revoke_first_boot_key(db, &row).await?;
            self.retire_host_keys(db, name.as_str(), row.enrolled_at.is_some()).await?;
            row.seed = new_seed()?;
            db.forget_printed(name.as_str()).await?;
            expose_secrets(db, name).await?;
        }
        db.put_node(&row).await?;
        Ok(key)
    }

    pub async fn revoke(self: &Arc<Self>, actor: Actor, selection: Selection) -> Result<Outcome> {
        self.operate(move |cluster| async move {
            let world = cluster.world();
            let selected = Selected::explicit(world.inventory(), &selection)?;
            let chosen: Vec<_> =
                selected.nodes.iter().map(|chosen| (chosen.node.name.clone(), chosen.is_named)).collect();
            cluster.presume_given(&world, selected.names(|_| true)).await?;
            let inner = cluster.clone();
            let write = cluster.store.write(move |db| {
                Box::pin(async move {
                    let (mut released, mut exposed) = (Released::new(), Vec::new());
                    for (name, is_named) in chosen {
                        let mut row = db.node(&name).await?.context("a node has no row")?;
                        // A pool's free names stay free, unless they are named one by one.
                        if row.pool.is_none() || row.standing.key.is_some() || is_named {
                            exposed.extend(row.enrolled_at.map(|_| name.clone()));
                            released.push((name, inner.cast_out(db, &mut row).await?));
                            db.put_node(&row).await?;
                        }
                    }
                    record_release(db, &actor, Kind::Revoke, &released, "").await?;
                    Ok((released, exposed))
                })
            });
            let (released, exposed) = write.await?;
            let mut outcome = cluster.dismiss(&released);
            let pools = released.iter().filter_map(|(name, _)| world.inventory().node(name.as_str())?.pool.as_ref());
            let notes: BTreeSet<_> = pools
                .map(|pool| {
                    format!(
                        "a revoked machine is still inside {}, which exports admit, and knows the token of {name}: \
                         destroy it, and run `muster reset {name} --new-token`",
                        words::list(&pool.allow_from),
                        name = pool.name
                    )
                })
                .collect();
            outcome.notes.extend(notes);
            outcome.notes.extend((!exposed.is_empty()).then(|| REEXPORT.to_owned()));
            Ok(Outcome { exposure: Some(cluster.exposure(&world, &exposed).await?), ..outcome })
        })
        .await
    }

    /// Ends all trust in a node's machine. The caller stores or deletes the row.
    pub(super) async fn cast_out(&self, db: &mut Db, row: &mut NodeRow) -> Result<Option<NodeKey>> {
        let now = clock::now();
        row.standing.revoked_at.get_or_insert(now);
        self.retire_host_keys(db, row.name.as_str(), row.enrolled_at.is_some()).await?;
        db.doom_computer_account(&row.name).await?;
        expose_secrets(db, &row.name).await?;
        release(db, row, true, now).await
    }

    /// Follows the write that released these names.
    pub(super) fn dismiss(&self, released: &Released) -> Outcome {
        released.iter().for_each(|(name, key)| self.dismiss_one(name, key.as_ref()));
        self.joins.has_doomed.notify_one();
        Outcome { nodes: fold(released.iter().map(|(name, _)| name)), ..Outcome::default() }
    }

    pub(super) fn dismiss_one(&self, name: &NodeName, key: Option<&NodeKey>) {
        self.note_report(name, &Default::default());
        key.inspect(|key| self.presence.dismiss(name, key));
    }

    /// How long the machine that holds a name has been offline. `None` if it is online, or may yet turn out to be.
    pub(super) fn absence(&self, row: &NodeRow) -> Option<Duration> {
        let absence = self.presence.offline_for(&row.name)?;
        if !self.store.is_shared() {
            return Some(absence);
        }
        // It may have enrolled with another controller an instant ago.
        let held_for = u64::try_from(clock::now() - row.key_changed_at - 1).ok()?;
        Some(absence.min(Duration::from_secs(held_for).checked_sub(self.presence.grace)?))
    }
}
