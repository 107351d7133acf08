//! All that follows from an inventory for one node.

use std::{collections::BTreeMap, sync::Arc};

use muster_proto::{
    AbsolutePath, Family, LocalName, NodeName, Spec,
    parts::Shared,
    spec::{Group, Upgrade, User},
};

use crate::{
    model::{EnrolPolicy, HostKeyPolicy},
    problem::Position,
    yaml::Yaml,
};

#[derive(Debug, Clone)]
pub struct Resolved {
    pub spec: Spec,
    pub access: Access,
    pub needs: Vec<ExportNeed>,
    /// Whether a learned address or a revocation can change the spec.
    pub reads_known_nodes: bool,
    /// The family whose `os` branches it follows, if the node's roles have any.
    pub family: Option<Family>,
    /// While the node's family is not known, this one is for Debian, and this is the other. Neither may be sent.
    pub on_red_hat: Option<Box<Self>>,
}

/// One key of a node's roles, merged after templates have given their lists and maps.
#[derive(Debug, Default)]
pub struct Expanded {
    pub value: Option<Yaml>,
    /// The places within it that rest on an address which is not known yet.
    pub waits: Vec<Waiting>,
    pub reads_known_nodes: bool,
}

#[derive(Debug, Clone)]
pub struct Waiting {
    /// From the role's own key down.
    pub path: Vec<Arc<str>>,
    pub at: Position,
    pub node: NodeName,
}

/// The parts of a role that the controller acts on itself.
#[derive(Debug, Clone)]
pub struct Access {
    pub enrol: EnrolPolicy,
    pub tpm: crate::TpmPolicy,
    pub host_keys: HostKeyPolicy,
    pub ssh_port: Option<u16>,
    pub upgrade: Upgrade,
    /// The pools for which the node is a launcher.
    pub launches: Vec<NodeName>,
}

/// A mount that must wait until another node exports.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct ExportNeed {
    pub mount: AbsolutePath,
    pub server: NodeName,
    pub export: String,
}

/// A name, and the number that the inventory gives it.
#[derive(Debug, Clone)]
pub struct Id {
    /// `uid` or `gid`.
    pub kind: &'static str,
    pub name: LocalName,
    pub number: u32,
    pub at: Position,
}

impl Id {
    /// Some programs take larger ids for negative ones.
    pub const MAX: u32 = i32::MAX as u32;

    /// It is not root's, `nobody`'s, or -1 in 16 bits.
    pub fn is_usable(number: u32) -> bool {
        (1..=Self::MAX).contains(&number) && ![65_534, 65_535].contains(&number)
    }
}

#[derive(Debug, Default)]
pub struct Accounts<Users = Shared<BTreeMap<LocalName, User>>> {
    pub users: Users,
    pub groups: BTreeMap<LocalName, Group>,
    pub ids: Vec<Id>,
}
