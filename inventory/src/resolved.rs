//! All that follows from an inventory for one node.

use muster_proto::{AbsolutePath, NodeName, Spec, spec::Upgrade};

use crate::model::{EnrolPolicy, HostKeyPolicy};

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
