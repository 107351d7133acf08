//! From an inventory, and what is known of its nodes, to each node's spec.

use std::{cell::RefCell, collections::BTreeMap, sync::Arc};

use anyhow::{Result, anyhow};
use muster_proto::{AbsolutePath, spec::Disk};

use crate::{
    model::{Inventory, Node},
    problem::Findings,
    resolved::{Access, Resolved},
    resolver::Resolver,
    role::{RoleReader, read_access},
};

impl Inventory {
    /// Without one, the port is the image's.
    pub fn ssh_port(&self, node: &Node) -> Option<u16> {
        node.profile.config.get("ssh")?.get("port")?;
        Resolver::new(self.clone(), Arc::default()).access(node).ssh_port
    }
}

impl Resolver {
    /// After `check`, this fails only where a template goes wrong on an address that was learned later.
    pub fn resolve(&self, node: &Node) -> Result<Resolved> {
        let findings = RefCell::<Findings>::default();
        let resolved = RoleReader::new(self, Some(node), &findings).read(&node.profile.config);
        match findings.into_inner().into_problems("", "").0.first() {
            Some(problem) => Err(anyhow!("line {} of the inventory: {}", problem.line, problem.message)),
            None => resolved.ok_or_else(|| anyhow!("{} has no spec", node.name)),
        }
    }

    /// The cheap part of `resolve`.
    pub fn access(&self, node: &Node) -> Access {
        read_access(&RoleReader::new(self, Some(node), &RefCell::default()), &node.profile.config)
    }

    pub fn disks(&self, node: &Node) -> BTreeMap<AbsolutePath, Disk> {
        RoleReader::new(self, Some(node), &RefCell::default()).disks(&node.profile.config)
    }
}
