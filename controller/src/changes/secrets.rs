//! Secrets' values: generated, set, rotated and read.

use std::sync::Arc;

use anyhow::{Result, bail};
use muster_inventory::{Inventory, SecretKind, spelling};
use muster_proto::{SecretName, Spec, plain_text, v1::Outcome};

use crate::{
    audit::{Actor, AuditEvent, EventKind},
    core::Core,
    failure::bad_input,
    identity::generate,
    model::selection::fold,
    queries::secrets::{lost_secrets, may_have_lost_value},
    store::Holding,
    threads::heavy,
    words::secret_not_set,
};

const MAX_BYTES: usize = 1 << 20;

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
            sealed.push((name.clone(), core.keys.seal_secret(name, &value)?));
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
    core.keys.open_secret(&name, &sealed)
}

pub async fn set(core: &Arc<Core>, actor: Actor, name: String, value: Vec<u8>) -> Result<Outcome> {
    core.exclusively(|core| async move {
        // A restored inventory does not declare what came after its backup.
        let lost = lost_secrets(&core, &core.snapshot()).await?;
        let name = match name.parse().ok().filter(|_| lost.may_include(&name)) {
            Some(name) => name,
            None => declared(&core.inventory(), &name)?.0,
        };
        // The directory would take it for a wrong password, and may lock the account.
        if core.inventory().directory_password() == Some(&name) && value.iter().any(|byte| b"\0\r\n".contains(byte)) {
            bail!(bad_input(format!("{name} is the directory's password, and must be a single line of UTF-8 text")));
        }
        match value.len() {
            0 => bail!(bad_input(format!("the value for {name} is empty"))),
            1..=MAX_BYTES => replace_secret(&core, actor.event(EventKind::SecretSet, &name, ""), name, &value).await,
            _ => bail!(bad_input(format!("the value for {name} is larger than {} MiB", MAX_BYTES >> 20))),
        }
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
    let before = core.read().await?.sealed_secret(&name).await?;
    let before = before.and_then(|sealed| core.keys.open_secret(&name, &sealed).ok());
    // Setting the join password again, even unchanged, is how an operator allows another try with it.
    if !is_join_password && before.as_deref() == Some(value) {
        // Or a secret could be guessed at, and leave no trace.
        core.record(AuditEvent { detail: "unchanged".into(), ..event }).await?;
        return Ok(Outcome::default());
    }
    let fingerprint = |value: &[u8]| core.keys.secret_fingerprint(name.as_str(), value);
    let (old, new) = (before.as_deref().map(fingerprint).transpose()?, fingerprint(value)?);
    let suspects = match event.kind {
        EventKind::SecretSet => may_have_lost_value(core, &snapshot, &name, old.is_some()).await?,
        _ => Vec::new(),
    };
    let sealed = core.keys.seal_secret(&name, value)?;
    let users = heavy(|| {
        let trusted = snapshot.inventory().nodes.iter().filter(|node| !snapshot.known_nodes().is_revoked(node));
        let specs = trusted.filter_map(|node| snapshot.resolve_assigned(node).ok());
        let uses = |spec: &Spec| spec.secrets().contains(&name) || is_join_password && spec.directory.is_some();
        specs.map(|resolved| resolved.spec).filter(uses).map(|spec| spec.name).collect::<Vec<_>>()
    });
    // They have been sent nothing, whether or not their specs still name it.
    let withheld = core.read().await?.holders(Holding::Lost).await?.remove(name.as_str()).unwrap_or_default();
    let (stored, raised) = (name.clone(), [&users[..], &withheld].concat());
    let write = core.commit(move |db| {
        Box::pin(async move {
            if let Some(old) = old {
                db.shelve_exposures(stored.as_str(), &old).await?;
            }
            let now = db.now();
            db.put_secret(&stored, &sealed, now).await?;
            db.revive_exposures(stored.as_str(), &new).await?;
            for name in &suspects {
                db.add_holder(Holding::Exposed, name, &[stored.to_string()].into()).await?;
            }
            db.record(&event).await?;
            db.raise_revisions(&raised).await
        })
    });
    write.await?;
    Ok(Outcome { nodes: if is_join_password { String::new() } else { fold(&users) }, ..Outcome::default() })
}
