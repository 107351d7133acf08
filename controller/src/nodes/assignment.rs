//! Builds what one node is given: its spec, the secrets that the spec names, and its host keys.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result};
use muster_inventory::{Node, Resolved};
use muster_proto::{
    StepName,
    v1::{Assignment, Stamp, Wait},
};

use crate::{
    core::View,
    identity::{digest, ssh},
    model::Snapshot,
    rules::host_keys::{owner_name, principals},
    words::secret_not_set,
};

pub struct Built {
    /// `None` when the node holds it already.
    pub assignment: Option<Assignment>,
    /// For what only an operator can supply.
    pub waits: Vec<Wait>,
    /// Those that have a value.
    pub secrets: BTreeSet<String>,
    /// No earlier than anything that it was built from.
    pub stamp: Stamp,
}

/// The digest covers sealed values only, so an unchanged assignment costs no decryption and no signature.
pub async fn build(view: &View, snapshot: &Snapshot, node: &Node, resolved: &Resolved, held: &[u8]) -> Result<Built> {
    let Resolved { spec, access, .. } = resolved;
    let mut db = view.read().await?;
    let mut sealed = BTreeMap::new();
    for name in spec.secrets() {
        sealed.extend(db.sealed_secret(name).await?.map(|value| (name, value)));
    }
    let mut waits = Vec::new();
    if let Some(secret) = snapshot.inventory().join_secret().filter(|_| spec.directory.is_some())
        && db.sealed_secret(secret).await?.is_none()
    {
        let reason = secret_not_set(secret);
        waits.push(Wait { step: StepName::Directory.to_string(), reason, ..Wait::default() });
    }
    let row = db.host_keys(&owner_name(node, &access.host_keys)).await?.context("the node has no host keys")?;
    let stamp = db.stamp().await?;
    drop(db);
    let built = Built { assignment: None, waits, secrets: sealed.keys().map(ToString::to_string).collect(), stamp };

    let (json, principals) = (serde_json::to_string(spec)?, principals(snapshot, node, &access.host_keys));
    let rsa = row.sealed_rsa.as_deref().filter(|_| access.host_keys.rsa).unwrap_or_default();
    let parts = [json.as_bytes(), &row.seed, rsa].into_iter().chain(sealed.values().map(Vec::as_slice));
    let digest = digest(parts.chain(principals.iter().map(String::as_bytes)));
    if digest == held {
        return Ok(built);
    }
    let secrets = sealed.iter().map(|(name, value)| Ok((name.to_string(), view.keys.open_secret(name, value)?)));
    let keys = view.keys.open_host_keys(&row, access.host_keys.rsa)?;
    let host_keys = keys.iter().map(|key| ssh::certify(key, &view.keys.ssh_ca, &spec.fqdn(), &principals));
    let assignment = Assignment {
        digest,
        capabilities: spec.capabilities(),
        spec: json,
        secrets: secrets.collect::<Result<_>>()?,
        host_keys: host_keys.collect::<Result<_>>()?,
        ssh_ca: ssh::public_text(&view.keys.ssh_ca.key)?,
    };
    Ok(Built { assignment: Some(assignment), ..built })
}
