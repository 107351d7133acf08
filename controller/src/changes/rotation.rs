//! Takes a rotation of the cluster's keys from one stage to the next. Each stage is one commit.

use std::sync::Arc;

use anyhow::{Result, bail};
use muster_proto::v1::{RotateRequest, Rotation, RotationStage};

use super::master_key;
use crate::{
    audit::{Actor, AuditEvent, EventKind},
    core::{Core, Keys, handover, seal_cluster_keys},
    failure::refusal,
    identity::{ClusterKeys, Scope, ssh},
    model::{DirectoryRow, HostKeyRow, Snapshot},
    queries::rotation::{awaited_nodes, rotation},
    rules::rotation::{is_due, require_no_bastion, require_no_obstacle, require_way_back},
    store::Transaction,
    threads::heavy,
};

pub async fn rotate(core: &Arc<Core>, actor: Actor, request: RotateRequest) -> Result<Rotation> {
    core.exclusively(move |core| async move {
        let (scope, from, snapshot) = (request.keys.parse::<Scope>()?, request.stage(), core.snapshot());
        let event = |detail| actor.event(EventKind::Rotate, scope.word(), detail);
        if scope == Scope::Master {
            master_key::replace(&core, snapshot.keys.clone(), event("done")).await?;
        } else if is_due(snapshot.keys.rotation(), scope, from)? && may_go_on(&core, &snapshot, scope, &request).await?
        {
            // No controller may be more than one stage behind.
            handover::tell_all(&core, None).await?;
            leave_stage(&core, &snapshot, scope, event).await?;
        }
        rotation(&core).await
    })
    .await
}

async fn may_go_on(core: &Core, snapshot: &Snapshot, scope: Scope, request: &RotateRequest) -> Result<bool> {
    snapshot.require_readable()?;
    if core.read().await?.has_enrolled_nodes().await? {
        core.require_serving("take its nodes through a rotation")?;
    }
    let awaited = awaited_nodes(core, snapshot, scope).await?;
    if !request.allow_stragglers {
        require_no_obstacle(&awaited)?;
    }
    if !request.allow_bastion {
        let left_behind = awaited.iter().filter(|(_, obstacle)| request.has_timed_out || obstacle.is_some());
        require_no_bastion(snapshot, scope, left_behind.map(|(name, _)| name))?;
    }
    let is_first = request.stage() == RotationStage::Done;
    if is_first && scope.includes(Scope::Root) && !request.allow_stragglers {
        let mut db = core.read().await?;
        require_way_back(snapshot, &db.nodes().await?, &db.operators().await?, core.clock.now())?;
    }
    Ok(is_first || request.has_timed_out || awaited.iter().all(|(_, obstacle)| obstacle.is_some()))
}

async fn leave_stage(
    core: &Core,
    snapshot: &Snapshot,
    scope: Scope,
    event: impl Fn(&'static str) -> AuditEvent,
) -> Result<()> {
    let (keys, cluster, now) = (&snapshot.keys, &snapshot.inventory().cluster, core.clock.now());
    let stored = core.read().await?.directory().await?;
    let mut directory = stored.clone();
    directory.raise_serial(core.clock.now_ms().max(keys.key_serial() + 1));
    let next = Arc::new(match keys.stage() {
        RotationStage::Done => keys.trusting(scope, cluster, now)?,
        RotationStage::Trusting => keys.issuing(cluster, directory.serial)?,
        RotationStage::Issuing => keys.dropping(now)?,
        RotationStage::Dropping => keys.done()?,
    });
    let (stage, event) = (next.stage(), event(next.stage().word()));
    let derived = match (scope, stage) {
        // So that the old master key never opens the new keys.
        (Scope::All, RotationStage::Trusting) => return master_key::replace(core, next, event).await,
        (Scope::All, RotationStage::Issuing) => {
            Some(Derived::prepare(core, snapshot, &next, [stored, directory]).await?)
        }
        _ => None,
    };
    let (was_sealed, sealed) = (snapshot.sealed_keys.clone(), seal_cluster_keys(&core.masters.current(), &next)?);
    let write = core.commit(move |db| {
        Box::pin(async move {
            if db.cluster().await?.sealed_keys != was_sealed {
                bail!(refusal("the keys have just changed; try again"));
            }
            if stage == RotationStage::Issuing && scope.includes(Scope::Root) {
                db.mark_operators_roots_old().await?;
            }
            // Until the old deploy key is gone from the bastion, it leads to every new value too.
            if (scope, stage) == (Scope::All, RotationStage::Done) {
                db.mark_secrets_in_old_state().await?;
            }
            if let Some(derived) = derived {
                derived.write(db, &next).await?;
            }
            db.put_keys(&sealed).await?;
            db.record(&event).await
        })
    });
    write.await
}

/// What takes the place of all that derived from the old cluster key.
struct Derived {
    host_keys: Vec<HostKeyRow>,
    /// As it is stored, and as it is to be.
    directory: [DirectoryRow; 2],
}

impl Derived {
    async fn prepare(
        core: &Core,
        snapshot: &Snapshot,
        next: &Arc<ClusterKeys>,
        mut directory: [DirectoryRow; 2],
    ) -> Result<Self> {
        // Nobody would think to reset the password of a user who is gone, and the user may return.
        let (present, serial) = (&snapshot.known_nodes().directory.users, next.key_serial());
        let removed =
            directory[1].accounts.iter_mut().filter(|(name, row)| !row.is_group && !present.contains_key(*name));
        removed.for_each(|(_, row)| row.password_serial = serial);

        let (old, keys) = (core.read().await?.all_host_keys().await?, Keys::new(core.masters.current(), next.clone()));
        let mut rsa_keys = heavy(|| ssh::generate_rsa(old.values().filter(|row| row.sealed_rsa.is_some()).count()))?;
        let replace = |HostKeyRow { owner, sealed_rsa, .. }| {
            let rsa = sealed_rsa.and_then(|_| rsa_keys.pop());
            let sealed_rsa = rsa.map(|key| keys.seal_rsa_key(&owner, &key)).transpose()?;
            Ok(HostKeyRow { owner, seed: keys.new_seed()?, sealed_rsa })
        };
        Ok(Self { host_keys: old.into_values().map(replace).collect::<Result<_>>()?, directory })
    }

    /// The old host keys need no revocation, since they go with the CA that certified them.
    async fn write(self, db: &mut Transaction, keys: &ClusterKeys) -> Result<()> {
        for row in &self.host_keys {
            db.delete_host_keys(&row.owner).await?;
            db.fill_host_keys(row).await?;
        }
        db.retire_tokens().await?;
        let nodes = db.nodes().await?.into_iter().map(|row| row.name.to_string());
        for name in nodes.chain(db.pool_seeds().await?.into_keys()) {
            db.replace_seed(&name, &keys.new_seed()?).await?;
        }
        db.put_directory_accounts(&self.directory[0], &self.directory[1]).await
    }
}
