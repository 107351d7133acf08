//! From an inventory, and what is known of its nodes, to each node's spec.

use std::{
    cell::RefCell,
    collections::{BTreeMap, HashMap, HashSet},
    net::IpAddr,
    sync::{Arc, Mutex},
};

use anyhow::{Result, anyhow};
use ipnet::IpNet;
use muster_proto::{
    AbsolutePath, NodeName, Spec, nodeset,
    spec::{Disk, TrustedHosts, Upgrade},
};

use super::{
    model::{EnrolPolicy, HostKeyPolicy, Inventory, Node, Role},
    problem::Findings,
    role::{RoleReader, read_access},
    template::{Rendered, Scope, Template, TemplateError, Templates},
    yaml::Yaml,
};
use crate::sync::lock;

/// What the controller knows of nodes that the inventory does not say.
#[derive(Debug, Default, Clone, PartialEq, Eq)]
pub struct Census {
    /// Where nodes with no declared `ip` call from.
    pub addresses: HashMap<NodeName, IpAddr>,
    pub revoked: HashSet<NodeName>,
}

impl Census {
    pub fn address(&self, node: &Node) -> Option<IpAddr> {
        node.ip.or_else(|| self.addresses.get(&node.name).copied())
    }

    pub fn is_revoked(&self, node: &Node) -> bool {
        self.revoked.contains(&node.name)
    }
}

#[derive(Debug)]
pub struct Resolved {
    pub spec: Spec,
    pub access: Access,
    pub needs: Vec<ExportNeed>,
    /// Whether a change of the census can change the spec.
    pub reads_census: bool,
}

#[derive(Debug)]
pub struct Access {
    pub enrol: EnrolPolicy,
    pub host_keys: HostKeyPolicy,
    pub ssh_port: Option<u16>,
    pub upgrade: Upgrade,
}

/// A mount that must wait until another node exports.
#[derive(Debug, Clone)]
pub struct ExportNeed {
    pub mount: AbsolutePath,
    pub server: NodeName,
    pub export: String,
}

/// For each role that has a revoked member: the indices of the others, and one that is revoked.
pub(super) type ThinnedRoles = HashMap<String, (Vec<usize>, NodeName)>;

/// A template, and the profile whose `vars` it read.
type SharedKey = (Arc<str>, Option<usize>);
/// Roles, and networks beside them.
type GroupKey = (Vec<String>, Vec<IpNet>);

#[derive(Debug)]
pub struct Resolver {
    pub inventory: Inventory,
    pub census: Arc<Census>,
    thinned: Arc<ThinnedRoles>,
    /// A template that does not read `node` is rendered once, however many nodes have it.
    shared: Mutex<HashMap<SharedKey, Result<Rendered, TemplateError>>>,
    groups: Mutex<HashMap<GroupKey, TrustedHosts>>,
}

impl Inventory {
    /// Without one, the port is the image's.
    pub fn ssh_port(&self, node: &Node) -> Option<u16> {
        node.profile.config.get("ssh")?.get("port")?;
        Resolver::new(self.clone(), Arc::default()).access(node).ssh_port
    }
}

impl Resolver {
    pub fn new(inventory: Inventory, census: Arc<Census>) -> Self {
        let thin = |(name, role): (&String, &Role)| {
            let (revoked, rest): (Vec<usize>, _) =
                role.members.iter().partition(|index| census.is_revoked(&inventory.nodes[**index]));
            Some((name.clone(), (rest, inventory.nodes[*revoked.first()?].name.clone())))
        };
        let roles = inventory.roles.iter().filter(|_| !census.revoked.is_empty());
        let thinned = Arc::new(roles.filter_map(thin).collect());
        Self { inventory, census, thinned, shared: Mutex::default(), groups: Mutex::default() }
    }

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

    /// The roles' nodes that are not revoked, and their addresses. A pool counts as all of its names and its networks,
    /// so that a member's coming or going changes no spec.
    pub(super) fn group(&self, roles: Vec<String>, networks: Vec<IpNet>) -> TrustedHosts {
        let gather = |(roles, networks): &GroupKey| {
            let is_in = |node: &&Node| roles.iter().any(|role| node.has_role(role)) && !self.census.is_revoked(node);
            let nodes: Vec<_> = self.inventory.nodes.iter().filter(is_in).collect();
            let named = nodes.iter().filter(|node| node.pool.is_none()).filter_map(|node| self.census.address(node));
            let pools = self.inventory.pools.values();
            let pools = pools.filter(|pool| roles.iter().any(|role| role == "all" || pool.roles.contains(role)));
            let from = named.map(IpNet::from).chain(pools.flat_map(|pool| &pool.allow_from).chain(networks).copied());
            TrustedHosts {
                nodes: nodeset::fold(nodes.iter().map(|node| node.name.as_str())),
                from: IpNet::aggregate(&from.collect()).into(),
            }
        };
        if roles.is_empty() {
            return TrustedHosts { nodes: String::new(), from: IpNet::aggregate(&networks).into() };
        }
        lock(&self.groups).entry((roles, networks)).or_insert_with_key(gather).clone()
    }

    pub(super) fn render(
        &self,
        templates: &Templates,
        template: &Template,
        yaml: &Yaml,
        node: &Node,
    ) -> Result<Rendered, TemplateError> {
        let render = || {
            let node = self.inventory.index_by_name[&node.name];
            let (inventory, census) = (self.inventory.clone(), self.census.clone());
            let scope =
                Scope { inventory, census, thinned: self.thinned.clone(), node, is_shared: !template.reads_node };
            templates.render(template, yaml, scope)
        };
        if template.reads_node {
            return render();
        }
        let key = (template.name.clone(), template.reads_vars.then_some(node.profile.id));
        lock(&self.shared).entry(key).or_insert_with(render).clone()
    }
}
