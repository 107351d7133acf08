//! All that follows from an inventory for one node.

use std::collections::BTreeMap;

use muster_proto::{
    AbsolutePath, LocalName, NodeName, Spec,
    parts::Shared,
    spec::{Group, Upgrade, User},
};

use crate::{
    model::{EnrolPolicy, HostKeyPolicy},
    problem::Position,
};

#[derive(Debug)]
pub struct Resolved {
    pub spec: Spec,
    pub access: Access,
    pub needs: Vec<ExportNeed>,
    /// Whether a learned address or a revocation can change the spec.
    pub reads_known_nodes: bool,
}

/// The parts of a role that the controller acts on itself.
#[derive(Debug)]
pub struct Access {
    pub enrol: EnrolPolicy,
    pub host_keys: HostKeyPolicy,
    pub ssh_port: Option<u16>,
    pub upgrade: Upgrade,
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

#[derive(Debug, Default)]
pub struct Accounts<Users = Shared<BTreeMap<LocalName, User>>> {
    pub users: Users,
    pub groups: BTreeMap<LocalName, Group>,
    pub ids: Vec<Id>,
}
