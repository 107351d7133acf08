//! A spec: the merged, rendered configuration of one node. Its JSON has the keys of a role.
//!
//! Agents store specs, so a new field needs a default. One that an older agent must not ignore also needs a capability.

mod accounts;
mod capabilities;
mod directory;
mod expect;
mod files;
mod firewall;
mod kernel;
mod order;
mod packages;
mod programs;
mod storage;
mod system;

use std::{
    collections::{BTreeMap, BTreeSet},
    net::IpAddr,
};

pub use accounts::{Group, Password, User};
pub use capabilities::CAPABILITIES;
pub use directory::{ActiveDirectory, Bind, Directory, FreeIpa, Ldap, LdapUrl, Provider, domain_dn};
pub use expect::{Expect, ExpectMode};
pub use files::{Content, File, Part};
pub use firewall::{PortRange, Protocol, Rule};
pub use kernel::{Kernel, Limit, Module};
pub use order::{After, Order};
pub use packages::{AgentUpgrade, PackageState, PackageUpgrade, Repository, RepositoryKind, Upgrade};
pub use programs::{Check, Hook, Program, Service, ServiceState, When};
use serde::{Deserialize, Serialize};
pub use storage::{
    Blank, Credentials, DevicePattern, Disk, Export, Filesystem, Layout, LustreSource, Mount, MountOptions, NfsSource,
    Size, SmbSource, Source,
};
pub use system::{Admin, Dns, MetadataGuard, Ssh, Time, TrustedHosts};

use crate::{AbsolutePath, DnsName, Endpoint, Label, LocalName, NodeName, PackageName, SecretName, StepName, UnitName};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Spec {
    pub name: NodeName,
    pub cluster: NodeName,
    /// Every node is `NAME.domain`.
    pub domain: DnsName,
    pub ip: Option<IpAddr>,
    /// These are tried before the addresses in the node's user data.
    pub controllers: Vec<Endpoint>,
    #[serde(default)]
    pub admin: Option<Admin>,
    #[serde(default)]
    pub metadata_guard: Option<MetadataGuard>,
    #[serde(default)]
    pub ssh: Ssh,
    #[serde(default)]
    pub dns: Option<Dns>,
    #[serde(default)]
    pub time: Option<Time>,
    #[serde(default)]
    pub groups: BTreeMap<LocalName, Group>,
    #[serde(default)]
    pub users: BTreeMap<LocalName, User>,
    #[serde(default)]
    pub repositories: BTreeMap<Label, Repository>,
    #[serde(default)]
    pub upgrade: Upgrade,
    #[serde(default)]
    pub packages: BTreeMap<PackageName, PackageState>,
    #[serde(default)]
    pub directory: Option<Directory>,
    #[serde(default)]
    pub disks: BTreeMap<AbsolutePath, Disk>,
    #[serde(default)]
    pub exports: BTreeMap<AbsolutePath, Export>,
    #[serde(default)]
    pub mounts: BTreeMap<AbsolutePath, Mount>,
    #[serde(default)]
    pub files: BTreeMap<AbsolutePath, File>,
    #[serde(default)]
    pub kernel: Kernel,
    /// With any rule, all else that comes in is dropped.
    #[serde(default)]
    pub firewall: BTreeMap<Label, Rule>,
    /// Those of a controller on this node, which the firewall leaves open.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub controller_ports: BTreeSet<u16>,
    #[serde(default)]
    pub services: BTreeMap<UnitName, Service>,
    #[serde(default)]
    pub hooks: BTreeMap<Label, Hook>,
    #[serde(default)]
    pub checks: BTreeMap<Label, Check>,
    #[serde(default)]
    pub expect: Option<Expect>,
    #[serde(default)]
    pub held: Vec<Hold>,
}

/// An item that cannot be rendered until another node's address is known.
///
/// It is missing from its step's part of the spec, and whatever the node has for it stays as it is.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Hold {
    pub step: StepName,
    /// Empty when the whole step is held.
    pub item: String,
    pub node: NodeName,
}

impl Spec {
    pub fn fqdn(&self) -> String {
        format!("{}.{}", self.name, self.domain)
    }

    pub fn secrets(&self) -> BTreeSet<&SecretName> {
        let mut secrets: BTreeSet<_> = self.files.values().flat_map(|file| file.content.secrets()).collect();
        secrets.extend(self.users.values().flat_map(|user| &user.password).map(|password| &password.secret));
        secrets.extend(self.directory.as_ref().and_then(Directory::secret));
        secrets.extend(self.mounts.values().flat_map(|mount| &mount.credentials).map(|account| &account.secret));
        secrets.extend(self.hooks.values().flat_map(|hook| hook.env.values()).flat_map(Content::secrets));
        secrets
    }
}
