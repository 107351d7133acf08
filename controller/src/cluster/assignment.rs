//! Builds what one node is given: its spec, the secrets that the spec names, and its host keys.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::IpAddr,
};

use anyhow::{Context, Result};
use muster_proto::{
    Host, StepName,
    v1::{Assignment, Stamp, Wait},
};

use super::{Cluster, host_keys::owner_name, world::World};
use crate::{
    identity::{digest, ssh},
    inventory::{HostKeyPolicy, Node, Resolved},
    user_data,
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

impl Cluster {
    pub(super) fn resolve(&self, world: &World, node: &Node) -> Result<Resolved> {
        let mut resolved = world.resolver.resolve(node)?;
        if world.inventory().hosts_controller(node) {
            user_data::admit_deploy_key(&mut resolved.spec.admin, &self.keys)?;
        }
        Ok(resolved)
    }

    /// The digest covers sealed values only, so an unchanged assignment costs no decryption and no signature.
    pub(super) async fn build(&self, world: &World, node: &Node, resolved: &Resolved, held: &[u8]) -> Result<Built> {
        let Resolved { spec, access, .. } = resolved;
        let mut db = self.store.read().await?;
        let mut sealed = BTreeMap::new();
        for name in spec.secrets() {
            sealed.extend(db.sealed_secret(name).await?.map(|value| (name, value)));
        }
        let mut waits = Vec::new();
        if let Some(secret) = world.inventory().join_secret().filter(|_| spec.directory.is_some())
            && db.sealed_secret(secret).await?.is_none()
        {
            let reason = super::secrets::not_set(secret);
            waits.push(Wait { step: StepName::Directory.to_string(), reason, ..Wait::default() });
        }
        let row = db.host_keys(&owner_name(node, &access.host_keys)).await?.context("the node has no host keys")?;
        let stamp = db.stamp().await?;
        drop(db);
        let built = Built { assignment: None, waits, secrets: sealed.keys().map(ToString::to_string).collect(), stamp };

        let (json, principals) = (serde_json::to_string(spec)?, principals(world, node, &access.host_keys));
        let rsa = row.sealed_rsa.as_deref().filter(|_| access.host_keys.rsa).unwrap_or_default();
        let parts = [json.as_bytes(), &row.seed, rsa].into_iter().chain(sealed.values().map(Vec::as_slice));
        let digest = digest(parts.chain(principals.iter().map(String::as_bytes)));
        if digest == held {
            return Ok(built);
        }
        let secrets = sealed.iter().map(|(name, value)| Ok((name.to_string(), self.open_secret(name, value)?)));
        let keys = self.open_host_keys(&row, access.host_keys.rsa)?;
        let host_keys = keys.iter().map(|key| ssh::certify(key, &self.keys.ssh_ca, &spec.fqdn(), &principals));
        let assignment = Assignment {
            digest,
            capabilities: spec.capabilities(),
            spec: json,
            secrets: secrets.collect::<Result<_>>()?,
            host_keys: host_keys.collect::<Result<_>>()?,
            ssh_ca: ssh::public_text(&self.keys.ssh_ca.key)?,
        };
        Ok(Built { assignment: Some(assignment), ..built })
    }
}

/// The names that a node's host certificates vouch for.
pub fn principals(world: &World, node: &Node, policy: &HostKeyPolicy) -> Vec<String> {
    let inventory = world.inventory();
    // Behind NAT, a node calls from an address that is another machine's.
    let is_unclaimed = |ip: &IpAddr| {
        let host = Host::Ip(*ip);
        inventory.node_at(&host).is_none() && !inventory.controllers.iter().any(|endpoint| endpoint.host == host)
    };
    let addresses = node.declared_addresses().chain(world.resolver.census.address(node).filter(is_unclaimed));
    let names =
        [node.name.to_string(), inventory.fqdn(node)].into_iter().chain(policy.names.iter().map(ToString::to_string));
    names.chain(addresses.map(|ip| ip.to_string())).collect()
}
