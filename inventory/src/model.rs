//! An inventory that has been read: every name and address valid, every role merged, no template rendered yet.

use std::{
    borrow::Cow,
    collections::{BTreeMap, BTreeSet, HashMap},
    net::IpAddr,
    sync::{Arc, Mutex, OnceLock},
    time::Duration,
};

use ipnet::IpNet;
use muster_proto::{
    AbsolutePath, DnsName, Endpoint, Family, Host, Line, NodeName, SecretName,
    spec::{Admin, Content, Ldap},
};

use crate::{
    edition::Edition,
    file_names::FileNames,
    hosted::HostedDirectory,
    local_files::LocalFiles,
    problem::Position,
    template::Templates,
    yaml::{Map, Yaml},
};

#[derive(Debug, Clone)]
pub struct Inventory(pub(crate) Arc<Contents>);

impl std::ops::Deref for Inventory {
    type Target = Contents;

    fn deref(&self) -> &Contents {
        &self.0
    }
}

#[derive(Debug)]
pub struct Contents {
    pub cluster: NodeName,
    pub domain: DnsName,
    pub cloud: Cloud,
    pub controllers: Vec<Endpoint>,
    /// Who may connect to the controller. `None` is anyone.
    pub controller_allow_from: Option<Vec<IpNet>>,
    /// The secret that opens metrics and targets on the controller's port.
    pub metrics_token: Option<SecretName>,
    pub admin: Option<Admin>,
    /// The node that operators reach the others through.
    pub jump: Option<NodeName>,
    pub secrets: BTreeMap<SecretName, SecretKind>,
    /// For the secrets that `apply` reads.
    pub secret_sources: BTreeMap<SecretName, SecretSource>,
    pub directory: Option<DirectorySettings>,
    /// As it was typed, for `plan`.
    pub directory_section: Option<serde_json::Value>,
    /// Named nodes and every name that a pool can give, in natural order.
    pub nodes: Vec<Node>,
    pub pools: BTreeMap<NodeName, Arc<Pool>>,
    pub(crate) edition: Edition,
    pub(crate) file_names: FileNames,
    pub(crate) cloud_config: Option<Yaml>,
    pub(crate) index_by_name: HashMap<NodeName, usize>,
    pub(crate) index_by_address: HashMap<IpAddr, usize>,
    pub(crate) networks: BTreeMap<String, Vec<IpNet>>,
    pub(crate) roles: BTreeMap<String, Role>,
    pub(crate) templates: Templates,
    pub(crate) local_files: LocalFiles,
    /// Content that is no template, by its identity and whether it is in base64. All nodes share it.
    pub(crate) literals: Mutex<HashMap<(usize, bool), Content>>,
    /// Those that some node's `ssh.trust_hosts` may name.
    pub(crate) trusted_roles: OnceLock<BTreeSet<String>>,
    pub(crate) cloud_at: Position,
}

#[derive(Debug)]
pub(crate) struct Role {
    pub body: Yaml,
    /// Indices of its named nodes.
    pub members: Vec<usize>,
}

#[derive(Debug, Clone)]
pub struct Node {
    pub name: NodeName,
    pub prefix: Arc<str>,
    pub ip: Option<IpAddr>,
    pub public_ip: Option<IpAddr>,
    pub pool: Option<Arc<Pool>>,
    pub(crate) profile: Arc<Profile>,
}

/// What nodes with the same roles and `config` share.
#[derive(Debug)]
pub(crate) struct Profile {
    pub id: usize,
    pub roles: Vec<String>,
    /// The merged roles, with the inventory's `vars` beneath theirs.
    pub config: Yaml,
    /// What was merged, lowest first, each with its name.
    pub layers: Vec<(String, Yaml)>,
    /// The keys of `config` that must be merged again for each node, since a template or a directory gives a part.
    pub open_keys: Vec<&'static str>,
    /// The family whose `os` branches are among `layers`.
    pub family: Option<Family>,
    /// One for each family, if any of its roles has `os`.
    pub branches: Vec<Arc<Self>>,
}

impl Profile {
    pub fn vars(&self) -> Yaml {
        self.config.get("vars").cloned().unwrap_or_else(|| Yaml::map(self.config.at, Map::new()))
    }
}

#[derive(Debug)]
pub struct Pool {
    pub name: NodeName,
    /// A nodeset.
    pub names: String,
    pub name_from: NameFrom,
    pub min: usize,
    pub max: usize,
    pub roles: Vec<String>,
    pub allow_from: Vec<IpNet>,
    pub forget_after: Duration,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum NameFrom {
    Controller,
    Hostname,
    /// A launcher claims each name, and gets a token for it alone.
    Claim,
}

impl NameFrom {
    pub const fn word(self) -> &'static str {
        match self {
            Self::Controller => "controller",
            Self::Hostname => "hostname",
            Self::Claim => "claim",
        }
    }
}

impl Pool {
    /// One that all of its machines share.
    pub fn has_token(&self) -> bool {
        self.name_from != NameFrom::Claim
    }

    /// The names of those that have such a token.
    pub fn with_tokens<'a>(pools: impl IntoIterator<Item = &'a Self>) -> impl Iterator<Item = &'a NodeName> {
        pools.into_iter().filter(|pool| pool.has_token()).map(|pool| &pool.name)
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Cloud {
    pub name: &'static str,
    pub user_data_limit: Option<usize>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum SecretKind {
    Bytes(usize),
    Password(usize),
    Passphrase(usize),
    SshKey,
    /// An operator sets it.
    Supplied,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum SecretSource {
    Variable(String),
    /// Relative to the main file, unless it is absolute.
    File(String),
}

#[derive(Debug, Clone)]
pub struct DirectorySettings {
    pub backend: Backend,
    pub domain: DnsName,
    pub home: AbsolutePath,
    pub own_homes: bool,
    pub qualified_names: bool,
    pub sssd_options: BTreeMap<Line, Line>,
}

#[derive(Debug, Clone)]
pub enum Backend {
    Joinable(Joinable),
    Ldap(Ldap),
    Hosted(HostedDirectory),
}

/// A directory in which each node has an account of its own.
#[derive(Debug, Clone)]
pub struct Joinable {
    pub kind: JoinKind,
    /// Without any, DNS names them.
    pub servers: Vec<DnsName>,
    pub account: JoinAccount,
    /// PEM certificates that vouch for the servers.
    pub ca: Option<String>,
}

#[derive(Debug, Clone)]
pub enum JoinKind {
    ActiveDirectory { ou: Option<Line>, id_mapping: bool },
    FreeIpa { realm: String },
}

/// Its password never leaves the controller.
#[derive(Debug, Clone)]
pub struct JoinAccount {
    pub user: Line,
    pub secret: SecretName,
}

impl DirectorySettings {
    pub fn joinable(&self) -> Option<&Joinable> {
        match &self.backend {
            Backend::Joinable(join) => Some(join),
            Backend::Ldap(_) | Backend::Hosted(_) => None,
        }
    }
}

impl Joinable {
    pub fn is_freeipa(&self) -> bool {
        matches!(self.kind, JoinKind::FreeIpa { .. })
    }

    pub fn ou(&self) -> Option<&Line> {
        match &self.kind {
            JoinKind::ActiveDirectory { ou, .. } => ou.as_ref(),
            JoinKind::FreeIpa { .. } => None,
        }
    }
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct EnrolPolicy {
    /// `None` is never.
    pub expires: Option<Duration>,
    pub reuse: bool,
    /// `None` is wherever the controller admits.
    pub allow_from: Option<Vec<IpNet>>,
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct HostKeyPolicy {
    pub rsa: bool,
    pub shared_by_prefix: bool,
    /// Further names for the certificates.
    pub names: Vec<DnsName>,
}

/// Whether an `allow_from` lets an address in.
pub fn admits(allow_from: Option<&[IpNet]>, address: IpAddr) -> bool {
    allow_from.is_none_or(|networks| networks.iter().any(|network| network.contains(&address)))
}

impl Contents {
    pub fn node(&self, name: &str) -> Option<&Node> {
        self.index_by_name.get(name).map(|index| &self.nodes[*index])
    }

    /// The node that has this name, full name or declared address.
    pub fn node_at(&self, host: &Host) -> Option<&Node> {
        match host {
            Host::Ip(ip) => self.index_by_address.get(ip).map(|index| &self.nodes[*index]),
            Host::Name(name) => {
                let short = name.as_str().strip_suffix(self.domain.as_str()).and_then(|rest| rest.strip_suffix('.'));
                self.node(short.unwrap_or(name.as_str()))
            }
        }
    }

    pub fn fqdn(&self, node: &Node) -> String {
        format!("{}.{}", node.name, self.domain)
    }

    /// The password of the directory's `account`.
    pub fn join_secret(&self) -> Option<&SecretName> {
        Some(&self.directory.as_ref()?.joinable()?.account.secret)
    }

    /// That of its `account`, or of its `bind`.
    pub fn directory_password(&self) -> Option<&SecretName> {
        match &self.directory.as_ref()?.backend {
            Backend::Joinable(join) => Some(&join.account.secret),
            Backend::Ldap(ldap) => ldap.bind.as_ref().map(|bind| &bind.secret),
            Backend::Hosted(_) => None,
        }
    }

    /// With its domain.
    pub fn hosted_directory(&self) -> Option<(&DnsName, &HostedDirectory)> {
        let settings = self.directory.as_ref()?;
        if let Backend::Hosted(hosted) = &settings.backend { Some((&settings.domain, hosted)) } else { None }
    }

    pub fn serves_directory(&self, node: &NodeName) -> bool {
        self.hosted_directory().is_some_and(|(_, hosted)| hosted.is_server(node.as_str()))
    }

    /// As it is merged into user data, for `plan`.
    pub fn cloud_config(&self) -> Option<serde_json::Value> {
        self.cloud_config.as_ref().map(Yaml::to_json)
    }

    /// The path of the local file that `yaml` names.
    pub(crate) fn local_path(&self, yaml: &Yaml, typed: &str) -> String {
        self.file_names.local_path(yaml.at, typed)
    }

    pub fn role_names(&self) -> impl Iterator<Item = &str> {
        self.roles.keys().map(String::as_str)
    }

    /// Whether any node or pool has it.
    pub(crate) fn is_role_used(&self, name: &str) -> bool {
        self.roles.get(name).is_some_and(|role| !role.members.is_empty())
            || self.pools.values().any(|pool| name == "all" || pool.roles.iter().any(|role| role == name))
    }

    /// Whether `controller.addresses` points at this node.
    pub fn hosts_controller(&self, node: &Node) -> bool {
        !self.controller_ports(node).is_empty()
    }

    pub fn controller_ports(&self, node: &Node) -> BTreeSet<u16> {
        let is_there = |endpoint: &&Endpoint| self.node_at(&endpoint.host).is_some_and(|at| at.name == node.name);
        self.controllers.iter().filter(is_there).map(|endpoint| endpoint.port).collect()
    }
}

impl Node {
    pub fn roles(&self) -> &[String] {
        &self.profile.roles
    }

    pub fn has_role(&self, role: &str) -> bool {
        role == "all" || self.roles().iter().any(|own| own == role)
    }

    /// Its pool, if that has `name_from: claim`.
    pub fn claim_pool(&self) -> Option<&Pool> {
        self.pool.as_deref().filter(|pool| !pool.has_token())
    }

    pub fn declared_addresses(&self) -> impl Iterator<Item = IpAddr> {
        self.ip.into_iter().chain(self.public_ip)
    }

    pub fn vars(&self) -> serde_json::Value {
        self.profile.vars().to_json()
    }

    /// Whether any of its roles has `os`.
    pub fn differs_by_family(&self) -> bool {
        !self.profile.branches.is_empty()
    }

    /// With that family's branches laid over its roles.
    pub fn on(&self, family: Family) -> Cow<'_, Self> {
        let branch = self.profile.branches.iter().find(|branch| branch.family == Some(family));
        branch.map_or(Cow::Borrowed(self), |branch| Cow::Owned(Self { profile: branch.clone(), ..self.clone() }))
    }

    /// Itself, or itself on each family.
    pub(crate) fn variants(&self) -> impl Iterator<Item = Cow<'_, Self>> {
        Family::ALL.into_iter().take(self.profile.branches.len().max(1)).map(|family| self.on(family))
    }
}

impl SecretKind {
    /// Whether it can serve as a password.
    pub fn is_one_line(self) -> bool {
        !matches!(self, Self::Bytes(_) | Self::SshKey)
    }

    pub fn is_binary(self) -> bool {
        matches!(self, Self::Bytes(_))
    }

    pub const fn word(self) -> &'static str {
        match self {
            Self::Bytes(_) => "bytes",
            Self::Password(_) => "password",
            Self::Passphrase(_) => "passphrase",
            Self::SshKey => "ssh-key",
            Self::Supplied => "supplied",
        }
    }
}
