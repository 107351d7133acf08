//! Secrets' values: generated, set, rotated and read.

use std::sync::Arc;

use anyhow::{Result, bail};
use muster_proto::{
    SecretName, plain_text,
    v1::{Outcome, SecretInfo, SecretList},
};

use super::{Cluster, compute, selection::fold};
use crate::{
    audit::{Actor, Deed, Kind},
    clock,
    failure::bad_input,
    identity::generate,
    inventory::{Inventory, SecretKind},
    spelling,
    store::Holding,
    words,
};

const MAX_BYTES: usize = 1 << 20;

pub fn not_set(name: &SecretName) -> String {
    format!("the secret {name} is not set; run `muster secret set {name}`")
}

fn label(name: &SecretName) -> String {
    format!("the secret {name}")
}

fn declared(inventory: &Inventory, name: &str) -> Result<(SecretName, SecretKind)> {
    let found = inventory.secrets.get_key_value(name).map(|(name, kind)| (name.clone(), *kind));
    found.ok_or_else(|| {
        let hint = spelling::hint(name, inventory.secrets.keys().map(SecretName::as_str));
        bad_input(format!("the inventory declares no secret `{}`{hint}", plain_text(name, 128)))
    })
}

impl Cluster {
    pub(super) fn open_secret(&self, name: &SecretName, sealed: &[u8]) -> Result<Vec<u8>> {
        self.master_key.open(&label(name), sealed)
    }

    /// Those that an operator has yet to supply.
    pub(super) async fn unset_secrets(&self, inventory: &Inventory) -> Result<Vec<String>> {
        let set = self.store.read().await?.secret_times().await?;
        let supplied = inventory.secrets.iter().filter(|(_, kind)| **kind == SecretKind::Supplied);
        Ok(supplied.map(|(name, _)| name.to_string()).filter(|name| !set.contains_key(name)).collect())
    }

    pub(super) async fn generate_missing_secrets(&self, inventory: &Inventory) -> Result<Vec<(SecretName, Vec<u8>)>> {
        let set = self.store.read().await?.secret_times().await?;
        let mut sealed = Vec::new();
        for (name, kind) in inventory.secrets.iter().filter(|(name, _)| !set.contains_key(name.as_str())) {
            if let Some(value) = generate::secret(*kind)? {
                sealed.push((name.clone(), self.master_key.seal(&label(name), &value)?));
            }
        }
        Ok(sealed)
    }

    pub async fn list_secrets(&self) -> Result<SecretList> {
        let mut db = self.store.read().await?;
        let (times, exposed) = (db.secret_times().await?, db.holders(Holding::Exposed).await?);
        let info = |(name, kind): (&SecretName, &SecretKind)| {
            let changed_at = times.get(name.as_str()).copied().map(words::timestamp);
            let exposed_to = fold(exposed.get(name.as_str()).into_iter().flatten());
            SecretInfo {
                name: name.to_string(),
                kind: kind.word().into(),
                set: changed_at.is_some(),
                changed_at,
                exposed_to,
            }
        };
        Ok(SecretList { secrets: self.inventory().secrets.iter().map(info).collect() })
    }

    pub async fn secret(&self, actor: &Actor, name: &str) -> Result<Vec<u8>> {
        self.require_here()?;
        let (name, _) = declared(&self.inventory(), name)?;
        let Some(sealed) = self.store.read().await?.sealed_secret(&name).await? else { bail!(not_set(&name)) };
        self.record(actor.did(Kind::SecretRead, &name, "")).await?;
        self.open_secret(&name, &sealed)
    }

    pub async fn set_secret(self: &Arc<Self>, actor: Actor, name: String, value: Vec<u8>) -> Result<Outcome> {
        self.operate(|cluster| async move {
            // A restored inventory does not declare what came after its backup.
            let lost = cluster.lost_secrets(&cluster.world()).await?;
            let name = match name.parse().ok().filter(|_| lost.may_include(&name)) {
                Some(name) => name,
                None => declared(&cluster.inventory(), &name)?.0,
            };
            // The directory would take it for a wrong password, and may lock the account.
            if cluster.inventory().directory_password() == Some(&name)
                && value.iter().any(|byte| b"\0\r\n".contains(byte))
            {
                bail!(bad_input(format!(
                    "{name} is the directory's password, and must be a single line of UTF-8 text"
                )));
            }
            match value.len() {
                0 => bail!(bad_input(format!("the value for {name} is empty"))),
                1..=MAX_BYTES => cluster.replace_secret(actor.did(Kind::SecretSet, &name, ""), name, &value).await,
                _ => bail!(bad_input(format!("the value for {name} is larger than {} MiB", MAX_BYTES >> 20))),
            }
        })
        .await
    }

    pub async fn rotate_secret(self: &Arc<Self>, actor: Actor, name: String) -> Result<Outcome> {
        self.operate(|cluster| async move {
            let (name, kind) = declared(&cluster.inventory(), &name)?;
            let Some(value) = generate::secret(kind)? else {
                bail!(bad_input(format!(
                    "{name} is not generated; give it a new value with `muster secret set {name}`"
                )));
            };
            cluster.replace_secret(actor.did(Kind::SecretRotate, &name, ""), name, &value).await
        })
        .await
    }

    async fn replace_secret(&self, deed: Deed, name: SecretName, value: &[u8]) -> Result<Outcome> {
        let world = self.world();
        world.require_readable()?;
        let is_join_password = world.inventory().join_secret() == Some(&name);
        let before = self.store.read().await?.sealed_secret(&name).await?;
        let before = before.and_then(|sealed| self.open_secret(&name, &sealed).ok());
        // Setting the join password again, even unchanged, is how an operator allows another try with it.
        if !is_join_password && before.as_deref() == Some(value) {
            // Or a secret could be guessed at, and leave no trace.
            self.record(Deed { detail: "unchanged".into(), ..deed }).await?;
            return Ok(Outcome::default());
        }
        let fingerprint = |value: &[u8]| self.keys.secret_fingerprint(name.as_str(), value);
        let (old, new) = (before.as_deref().map(fingerprint).transpose()?, fingerprint(value)?);
        let suspects = match deed.kind {
            Kind::SecretSet => self.may_have_lost_value(&world, &name, old.is_some()).await?,
            _ => Vec::new(),
        };
        let (sealed, wanted) = (self.master_key.seal(&label(&name), value)?, name.clone());
        let users = compute(move || {
            let trusted = world.inventory().nodes.iter().filter(|node| !world.resolver.census.is_revoked(node));
            let specs = trusted.filter_map(|node| world.resolve_assigned(node).ok());
            let uses = |spec: &muster_proto::Spec| {
                spec.secrets().contains(&wanted) || is_join_password && spec.directory.is_some()
            };
            Ok(specs.map(|resolved| resolved.spec).filter(uses).map(|spec| spec.name).collect::<Vec<_>>())
        })
        .await?;
        // They have been sent nothing, whether or not their specs still name it.
        let withheld = self.store.read().await?.holders(Holding::Lost).await?.remove(name.as_str()).unwrap_or_default();
        let (stored, raised) = (name.clone(), [&users[..], &withheld].concat());
        let write = self.store.write(move |db| {
            Box::pin(async move {
                if let Some(old) = old {
                    db.shelve_exposures(stored.as_str(), &old).await?;
                }
                db.put_secret(&stored, &sealed, clock::now()).await?;
                db.revive_exposures(stored.as_str(), &new).await?;
                for name in &suspects {
                    db.add_holder(Holding::Exposed, name, &[stored.to_string()].into()).await?;
                }
                db.record(&deed).await?;
                db.raise_revisions(&raised).await
            })
        });
        write.await?;
        self.refresh(&users);
        self.refresh(&withheld);
        self.joins.has_doomed.notify_one();
        let reached = users.iter().filter(|_| !is_join_password);
        Ok(Outcome { nodes: fold(reached), ..Outcome::default() })
    }
}
