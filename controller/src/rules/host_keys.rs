//! Who owns which SSH host keys, and the names that their certificates vouch for.

use std::{collections::BTreeMap, net::IpAddr};

use muster_inventory::{HostKeyPolicy, Node, Resolver};
use muster_proto::{Host, NodeName};

use crate::model::Snapshot;

#[derive(Default)]
pub struct Owner {
    pub is_shared: bool,
    pub wants_rsa: bool,
}

/// By the name under which the store keeps their keys.
pub struct Owners(pub BTreeMap<String, Owner>);

pub fn owner_name(node: &Node, policy: &HostKeyPolicy) -> String {
    if policy.shared_by_prefix { format!("prefix:{}", node.prefix) } else { node.name.to_string() }
}

impl Owners {
    pub fn collect<'a>(resolver: &Resolver, nodes: impl Iterator<Item = &'a Node>) -> Self {
        let mut owners = BTreeMap::<_, Owner>::new();
        for node in nodes {
            let policy = resolver.access(node).host_keys;
            let owner = owners.entry(owner_name(node, &policy)).or_default();
            owner.is_shared = policy.shared_by_prefix;
            owner.wants_rsa |= policy.rsa;
        }
        Self(owners)
    }

    pub fn of(snapshot: &Snapshot, names: &[NodeName]) -> Self {
        Self::collect(&snapshot.resolver, names.iter().filter_map(|name| snapshot.inventory().node(name.as_str())))
    }

    /// Every node that has one of these owners' shared keys.
    pub fn sharers(&self, snapshot: &Snapshot) -> Vec<NodeName> {
        if !self.0.values().any(|owner| owner.is_shared) {
            return Vec::new();
        }
        let shares = |node: &&Node| {
            let owner = self.0.get(&owner_name(node, &snapshot.resolver.access(node).host_keys));
            owner.is_some_and(|owner| owner.is_shared)
        };
        snapshot.inventory().nodes.iter().filter(shares).map(|node| node.name.clone()).collect()
    }
}

/// The names that a node's host certificates vouch for.
pub fn principals(snapshot: &Snapshot, node: &Node, policy: &HostKeyPolicy) -> Vec<String> {
    let inventory = snapshot.inventory();
    // Behind NAT, a node calls from an address that is another machine's.
    let is_unclaimed = |ip: &IpAddr| {
        let host = Host::Ip(*ip);
        inventory.node_at(&host).is_none() && !inventory.controllers.iter().any(|endpoint| endpoint.host == host)
    };
    let addresses = node.declared_addresses().chain(snapshot.known_nodes().address(node).filter(is_unclaimed));
    let names =
        [node.name.to_string(), inventory.fqdn(node)].into_iter().chain(policy.names.iter().map(ToString::to_string));
    names.chain(addresses.map(|ip| ip.to_string())).collect()
}
