//! A directory that the cluster's own nodes serve, as the inventory declares it and as the controller completes it.

use std::collections::BTreeMap;

use indexmap::IndexMap;
use muster_proto::{
    AbsolutePath, Line, LocalName,
    parts::Shared,
    spec::{Day, HostedGroup, HostedServer, HostedUser},
};

use crate::problem::Position;

/// Accounts are in the order of the file, which is the order in which they get their ids.
#[derive(Debug, Clone, Default)]
pub struct HostedDirectory {
    pub servers: Vec<HostedServer>,
    pub groups: IndexMap<LocalName, DeclaredGroup>,
    pub users: IndexMap<LocalName, DeclaredUser>,
}

#[derive(Debug, Clone)]
pub struct DeclaredGroup {
    pub gid: Option<u32>,
    pub(crate) at: Position,
}

#[derive(Debug, Clone)]
pub struct DeclaredUser {
    pub uid: Option<u32>,
    pub group: Option<LocalName>,
    pub groups: Vec<LocalName>,
    pub shell: Option<AbsolutePath>,
    pub ssh_keys: Vec<Line>,
    pub expires: Option<Day>,
    pub(crate) at: Position,
}

/// The accounts with what only the controller knows: their ids, locks and resets.
#[derive(Debug, Default, Clone, PartialEq, Eq)]
pub struct KnownDirectory {
    pub founding: String,
    pub serial: i64,
    pub key_serial: i64,
    pub groups: Shared<BTreeMap<LocalName, HostedGroup>>,
    pub users: Shared<BTreeMap<LocalName, HostedUser>>,
}

impl HostedDirectory {
    pub const MAX_USERS: usize = 20_000;

    pub fn is_server(&self, node: &str) -> bool {
        self.servers.iter().any(|server| server.node.as_str() == node)
    }
}
