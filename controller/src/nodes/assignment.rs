//! Builds what one node is given: its spec, the secrets that the spec names, and its host keys.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result};
use muster_inventory::{ExportNeed, HostKeyPolicy, Node};
use muster_proto::{
    NodeName, SecretName, StepName,
    parts::{Digest, HOST_KEYS, Parts, assignment_digest},
    spec::Directory,
    v1::{Assignment, Stamp, Wait},
};

use crate::{
    core::View,
    identity::{digest, ssh},
    model::Snapshot,
    rules::{
        host_keys::{owner_name, principals},
        revision::spec_mark,
        tpm::ExpectedBoot,
    },
    words::secret_not_set,
};

/// All that follows from the snapshot alone.
pub struct Rendered {
    pub parts: Parts,
    pub spec_mark: u64,
    pub reads_known_nodes: bool,
    pub needs: Vec<ExportNeed>,
    /// Those of the hosted directory that it joins.
    pub directory_servers: Vec<NodeName>,
    pub has_exports: bool,
    pub boot: ExpectedBoot,
    secrets: Vec<SecretName>,
    joins_directory: bool,
    host_keys: HostKeyPolicy,
}

/// A template can take seconds.
pub fn render(snapshot: &Snapshot, name: &NodeName) -> Result<Rendered> {
    let node = snapshot.inventory().node(name.as_str()).context("the node is not in the inventory")?;
    let resolved = snapshot.resolve_to_send(node)?;
    let (spec, reads_known_nodes) = (resolved.spec, resolved.reads_known_nodes);
    let secrets = spec.secrets().into_iter().cloned().collect();
    let (has_exports, joins_directory) = (!spec.exports.is_empty(), spec.directory.is_some());
    let hosted = spec.directory.as_ref().and_then(Directory::hosted);
    let directory_servers = hosted.iter().flat_map(|it| &it.servers).map(|server| server.node.clone()).collect();
    let boot = ExpectedBoot::of(&spec);
    let parts = Parts::of_spec(spec)?;
    Ok(Rendered {
        spec_mark: spec_mark(&parts, reads_known_nodes),
        needs: resolved.needs,
        host_keys: resolved.access.host_keys,
        parts,
        reads_known_nodes,
        directory_servers,
        has_exports,
        boot,
        secrets,
        joins_directory,
    })
}

/// Spares a stream from deriving and certifying the same host keys again.
#[derive(Clone)]
pub struct MadeHostKeys {
    /// Of all that they were made from.
    inputs: Vec<u8>,
    part: Digest,
}

pub struct Built {
    /// Without the host keys, if those are as the node was last sent them.
    pub parts: Parts,
    pub digest: Vec<u8>,
    pub host_keys: MadeHostKeys,
    /// For what only an operator can supply.
    pub waits: Vec<Wait>,
    /// Those that have a value.
    pub secrets: BTreeSet<String>,
    /// No earlier than anything that it was built from.
    pub stamp: Stamp,
}

/// Takes the parts out of `rendered`, and adds those from the store.
pub async fn build(
    view: &View,
    snapshot: &Snapshot,
    node: &Node,
    rendered: &mut Rendered,
    sent_keys: Option<&MadeHostKeys>,
) -> Result<Built> {
    let (mut db, policy) = (view.read().await?, &rendered.host_keys);
    let mut sealed = BTreeMap::new();
    for name in &rendered.secrets {
        sealed.extend(db.sealed_secret(name).await?.map(|value| (name, value)));
    }
    let mut waits = Vec::new();
    if let Some(secret) = snapshot.inventory().join_secret().filter(|_| rendered.joins_directory)
        && db.sealed_secret(secret).await?.is_none()
    {
        let reason = secret_not_set(secret);
        waits.push(Wait { step: StepName::Directory.to_string(), reason, ..Wait::default() });
    }
    let row = db.host_keys(&owner_name(node, policy)).await?.context("the node has no host keys")?;
    let stamp = db.stamp().await?;
    drop(db);

    let (mut parts, keys) = (std::mem::take(&mut rendered.parts), view.masters.with(snapshot.keys.clone()));
    for (name, value) in &sealed {
        parts.put_secret(name.as_str(), keys.open_secret(name, value)?);
    }
    let principals = principals(snapshot, node, policy);
    let rsa = row.sealed_rsa.as_deref().filter(|_| policy.rsa).unwrap_or_default();
    let key_mark = snapshot.key_mark(&node.name);
    let inputs = digest(
        [&row.seed[..], rsa, &key_mark.to_be_bytes()].into_iter().chain(principals.iter().map(String::as_bytes)),
    );
    let host_keys = match sent_keys.filter(|sent| sent.inputs == inputs) {
        Some(sent) => sent.clone(),
        None => {
            let (own, fqdn) = (keys.open_host_keys(&row, policy.rsa)?, snapshot.inventory().fqdn(node));
            let certified = own.iter().map(|key| ssh::certify(key, &keys.ssh_ca, &fqdn, &principals));
            parts.put_host_keys(Assignment {
                host_keys: certified.collect::<Result<_>>()?,
                ssh_ca: ssh::public_text(&keys.ssh_ca.key)?,
                other_ssh_ca: keys.other_ssh_ca.as_ref().map(ssh::public_text).transpose()?.unwrap_or_default(),
                key_mark,
                ..Assignment::default()
            });
            MadeHostKeys { inputs, part: *parts.0[HOST_KEYS].digest() }
        }
    };
    let digest = assignment_digest(parts.digests().chain([(HOST_KEYS, &host_keys.part)]));
    Ok(Built { parts, digest, host_keys, waits, secrets: sealed.keys().map(ToString::to_string).collect(), stamp })
}
