//! Secrets' values: generated, set, rotated and read.

use std::sync::Arc;

use anyhow::{Result, bail};
use muster_inventory::{Inventory, Resolved, SecretKind, spelling};
use muster_proto::{
    NodeName, SecretName, plain_text,
    v1::{BastionAccess, Outcome},
};

use crate::{
    audit::{Actor, AuditEvent, EventKind},
    core::Core,
    failure::bad_input,
    identity::generate,
    model::selection::fold,
    queries::{
        bastion,
        secrets::{check_value, lost_secrets, may_have_lost_value, stored_value},
    },
    store::{Holding, Transaction},
    threads::heavy,
    words::secret_not_set,
};

fn declared(inventory: &Inventory, name: &str) -> Result<(SecretName, SecretKind)> {
    let found = inventory.secrets.get_key_value(name).map(|(name, kind)| (name.clone(), *kind));
    found.ok_or_else(|| {
        let hint = spelling::hint(name, inventory.secrets.keys().map(SecretName::as_str));
        bad_input(format!("the inventory declares no secret `{}`{hint}", plain_text(name, 128)))
    })
}

pub(super) async fn generate_missing(core: &Core, inventory: &Inventory) -> Result<Vec<(SecretName, Vec<u8>)>> {
    let set = core.read().await?.secret_times().await?;
    let mut sealed = Vec::new();
    for (name, kind) in inventory.secrets.iter().filter(|(name, _)| !set.contains_key(name.as_str())) {
        if let Some(value) = generate::secret(*kind)? {
            sealed.push((name.clone(), core.keys().seal_secret(name, &value)?));
        }
    }
    Ok(sealed)
}

/// It is a change only to the audit log.
pub async fn read(core: &Core, actor: &Actor, name: &str) -> Result<Vec<u8>> {
    core.require_here()?;
    let (name, _) = declared(&core.inventory(), name)?;
    let Some(sealed) = core.read().await?.sealed_secret(&name).await? else { bail!(secret_not_set(&name)) };
    core.record(actor.event(EventKind::SecretRead, &name, "")).await?;
    core.keys().open_secret(&name, &sealed)
}

/// The same for the deploy key.
pub async fn read_bastion_access(core: &Core, actor: &Actor) -> Result<BastionAccess> {
    core.require_here()?;
    let access = bastion::access(core)?;
    core.record(actor.event(EventKind::SecretRead, "the deploy key", "")).await.map(|()| access)
}

pub async fn set(core: &Arc<Core>, actor: Actor, name: String, value: Vec<u8>) -> Result<Outcome> {
    core.exclusively(|core| async move {
        // A restored inventory does not declare what came after its backup.
        let lost = lost_secrets(&core, &core.snapshot()).await?;
        let name = match name.parse().ok().filter(|_| lost.may_include(&name)) {
            Some(name) => name,
            None => declared(&core.inventory(), &name)?.0,
        };
        check_value(&core.inventory(), &name, &value)?;
        replace_secret(&core, actor.event(EventKind::SecretSet, &name, ""), name, &value).await
    })
    .await
}

pub async fn rotate(core: &Arc<Core>, actor: Actor, name: String) -> Result<Outcome> {
    core.exclusively(|core| async move {
        let (name, kind) = declared(&core.inventory(), &name)?;
        let Some(value) = generate::secret(kind)? else {
            bail!(bad_input(format!("{name} is not generated; give it a new value with `muster secret set {name}`")));
        };
        replace_secret(&core, actor.event(EventKind::SecretRotate, &name, ""), name, &value).await
    })
    .await
}

async fn replace_secret(core: &Core, event: AuditEvent, name: SecretName, value: &[u8]) -> Result<Outcome> {
    let snapshot = core.snapshot();
    snapshot.require_readable()?;
    let is_join_password = snapshot.inventory().join_secret() == Some(&name);
    // Setting the join password again, even unchanged, is how an operator allows another try with it.
    if !is_join_password && stored_value(core, &name).await?.as_deref() == Some(value) {
        // Or a secret could be guessed at, and leave no trace.
        core.record(AuditEvent { detail: "unchanged".into(), ..event }).await?;
        return Ok(Outcome::default());
    }
    let replacement = Replacement::prepare(core, event, name, value).await?;
    let nodes = if is_join_password { String::new() } else { fold(&replacement.users) };
    core.commit(move |db| Box::pin(replacement.write(db))).await?;
    Ok(Outcome { nodes, ..Outcome::default() })
}

/// A secret's new value, ready to be written.
pub(super) struct Replacement {
    name: SecretName,
    sealed: Vec<u8>,
    /// Fingerprints.
    old: Option<String>,
    new: String,
    /// Nodes that are no longer trusted, and may know the new value.
    suspects: Vec<NodeName>,
    users: Vec<NodeName>,
    /// They have been sent nothing, whether or not their specs still name it.
    withheld: Vec<NodeName>,
    event: AuditEvent,
}

impl Replacement {
    pub async fn prepare(core: &Core, event: AuditEvent, name: SecretName, value: &[u8]) -> Result<Self> {
        let (snapshot, before) = (core.snapshot(), stored_value(core, &name).await?);
        let is_join_password = snapshot.inventory().join_secret() == Some(&name);
        let fingerprint = |value: &[u8]| core.keys().secret_fingerprint(name.as_str(), value);
        let (old, new) = (before.as_deref().map(fingerprint).transpose()?, fingerprint(value)?);
        let suspects = match event.kind {
            EventKind::SecretSet => may_have_lost_value(core, &snapshot, &name, old.is_some()).await?,
            _ => Vec::new(),
        };
        let users = heavy(|| {
            let trusted = snapshot.inventory().nodes.iter().filter(|node| !snapshot.known_nodes().is_revoked(node));
            let uses =
                |it: &Resolved| it.spec.secrets().contains(&name) || is_join_password && it.spec.directory.is_some();
            let resolved = trusted.filter_map(|node| snapshot.resolve_assigned(node).ok());
            resolved
                .filter(|it| uses(it) || it.on_red_hat.as_deref().is_some_and(uses))
                .map(|it| it.spec.name)
                .collect()
        });
        let withheld = core.read().await?.holders(Holding::Lost).await?.remove(name.as_str()).unwrap_or_default();
        Ok(Self { sealed: core.keys().seal_secret(&name, value)?, name, old, new, suspects, users, withheld, event })
    }

    pub async fn write(self, db: &mut Transaction) -> Result<()> {
        let (name, now) = (&self.name, db.now());
        if let Some(old) = &self.old {
            db.shelve_exposures(name.as_str(), old).await?;
        }
        db.put_secret(name, &self.sealed, now).await?;
        if self.old.as_ref() != Some(&self.new) {
            db.clear_in_old_state(name).await?;
        }
        db.revive_exposures(name.as_str(), &self.new).await?;
        for suspect in &self.suspects {
            db.add_holder(Holding::Exposed, suspect, &[name.to_string()].into()).await?;
        }
        db.record(&self.event).await?;
        db.raise_revisions(&[self.users, self.withheld].concat()).await
    }
}
