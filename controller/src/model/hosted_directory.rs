//! What the store knows of a hosted directory.

use std::collections::{BTreeMap, BTreeSet};

use muster_inventory::{DeclaredUser, Inventory, KnownDirectory};
use muster_proto::{
    LocalName, NodeName,
    parts::Shared,
    spec::{HostedGroup, HostedUser},
};

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct DirectoryRow {
    pub founding: String,
    pub serial: i64,
    pub last_id: u32,
    /// With those that have been removed.
    pub accounts: BTreeMap<LocalName, AccountRow>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct AccountRow {
    pub is_group: bool,
    pub id: u32,
    pub is_locked: bool,
    pub lock_serial: i64,
    pub password_serial: i64,
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Domain {
    pub name: String,
    /// Empty until a server has made it.
    pub founding: String,
    /// The servers whose present machines have it.
    pub holders: BTreeSet<NodeName>,
    /// Nodes that had it when they left `servers`.
    pub outdated: BTreeSet<NodeName>,
}

impl DirectoryRow {
    /// It follows the clock, so that a restored controller gives out none that the servers have seen.
    pub fn raise_serial(&mut self, now_ms: i64) {
        self.serial = now_ms.max(self.serial + 1);
    }

    /// The inventory's accounts, as the servers are to have them.
    pub fn known(&self, inventory: &Inventory, key_serial: i64) -> KnownDirectory {
        let Some((_, hosted)) = inventory.hosted_directory() else { return KnownDirectory::default() };
        let groups = hosted.groups.iter().filter_map(|(name, group)| {
            Some((name.clone(), HostedGroup { gid: self.accounts.get(name)?.id, is_pinned: group.gid.is_some() }))
        });
        let users = hosted.users.iter().filter_map(|(name, user)| {
            let AccountRow { id, is_locked, lock_serial, password_serial, .. } = *self.accounts.get(name)?;
            let DeclaredUser { uid, group, groups, shell, ssh_keys, expires, .. } = user.clone();
            let is_pinned = uid.is_some();
            let user = HostedUser {
                uid: id,
                is_pinned,
                group,
                groups,
                shell,
                ssh_keys,
                expires,
                is_locked,
                lock_serial,
                password_serial,
            };
            Some((name.clone(), user))
        });
        let (groups, users) = (Shared::new(groups.collect()), Shared::new(users.collect()));
        KnownDirectory { founding: self.founding.clone(), serial: self.serial, key_serial, groups, users }
    }
}
