//! What the controller has learned of nodes, beside the inventory.

use std::{
    collections::{HashMap, HashSet},
    net::IpAddr,
};

use muster_proto::{Family, NodeName};

use crate::{hosted::KnownDirectory, model::Node};

#[derive(Debug, Default, Clone, PartialEq, Eq)]
pub struct KnownNodes {
    /// Where nodes with no declared `ip` call from.
    pub addresses: HashMap<NodeName, IpAddr>,
    /// As each node claims. Asked only of those whose roles have `os`.
    pub families: HashMap<NodeName, Family>,
    pub revoked: HashSet<NodeName>,
    pub directory: KnownDirectory,
}

impl KnownNodes {
    pub fn address(&self, node: &Node) -> Option<IpAddr> {
        node.ip.or_else(|| self.addresses.get(&node.name).copied())
    }

    /// `None` also for a node to which it makes no difference.
    pub fn family(&self, node: &Node) -> Option<Family> {
        self.families.get(&node.name).copied().filter(|_| node.differs_by_family())
    }

    pub fn is_revoked(&self, node: &Node) -> bool {
        self.revoked.contains(&node.name)
    }
}

/// For each role that has a revoked member: the indices of the others, and one that is revoked.
pub type RolesWithRevoked = HashMap<String, (Vec<usize>, NodeName)>;
