//! An inventory with what is known of its nodes, and the results that many nodes' specs share.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex},
};

use ipnet::IpNet;
use muster_proto::{lock, nodeset, parts::Shared, spec::TrustedHosts};

use crate::{
    known_nodes::{KnownNodes, RolesWithRevoked},
    memo::{Memo, Reads},
    model::{Inventory, Node, Role},
    render::{Rendered, Scope, render},
    resolved::Accounts,
    template::{Template, TemplateError, Templates},
    yaml::Yaml,
};

/// Roles, and networks beside them.
type GroupKey = (Vec<String>, Vec<IpNet>);

#[derive(Debug)]
pub struct Resolver {
    pub inventory: Inventory,
    pub known_nodes: Arc<KnownNodes>,
    with_revoked: Arc<RolesWithRevoked>,
    /// By the template's name.
    rendered: Memo<Arc<str>, Result<Rendered, TemplateError>>,
    /// By the identities of `users` and `groups`.
    pub(crate) accounts: Memo<[usize; 2], Arc<Accounts>>,
    groups: Mutex<HashMap<GroupKey, TrustedHosts>>,
}

impl Resolver {
    pub fn new(inventory: Inventory, known_nodes: Arc<KnownNodes>) -> Self {
        let thin = |(name, role): (&String, &Role)| {
            let (revoked, rest): (Vec<usize>, _) =
                role.members.iter().partition(|index| known_nodes.is_revoked(&inventory.nodes[**index]));
            Some((name.clone(), (rest, inventory.nodes[*revoked.first()?].name.clone())))
        };
        let roles = inventory.roles.iter().filter(|_| !known_nodes.revoked.is_empty());
        let with_revoked = Arc::new(roles.filter_map(thin).collect());
        let (rendered, accounts, groups) = Default::default();
        Self { inventory, known_nodes, with_revoked, rendered, accounts, groups }
    }

    /// The roles' nodes that are not revoked, and their addresses. A pool counts as all of its names and its networks,
    /// so that a member's coming or going changes no spec.
    pub(crate) fn group(&self, roles: Vec<String>, networks: Vec<IpNet>) -> TrustedHosts {
        let gather = |(roles, networks): &GroupKey| {
            let is_in =
                |node: &&Node| roles.iter().any(|role| node.has_role(role)) && !self.known_nodes.is_revoked(node);
            let nodes: Vec<_> = self.inventory.nodes.iter().filter(is_in).collect();
            let named =
                nodes.iter().filter(|node| node.pool.is_none()).filter_map(|node| self.known_nodes.address(node));
            let pools = self.inventory.pools.values();
            let pools = pools.filter(|pool| roles.iter().any(|role| role == "all" || pool.roles.contains(role)));
            let from = named.map(IpNet::from).chain(pools.flat_map(|pool| &pool.allow_from).chain(networks).copied());
            TrustedHosts {
                nodes: nodeset::fold(nodes.iter().map(|node| node.name.as_str())).as_str().into(),
                from: Shared::new(IpNet::aggregate(&from.collect())),
            }
        };
        if roles.is_empty() {
            return TrustedHosts { nodes: Shared::default(), from: Shared::new(IpNet::aggregate(&networks)) };
        }
        lock(&self.groups).entry((roles, networks)).or_insert_with_key(gather).clone()
    }

    pub(crate) fn render(
        &self,
        templates: &Templates,
        template: &Template,
        yaml: &Yaml,
        node: &Node,
    ) -> (Result<Rendered, TemplateError>, Arc<Reads>) {
        self.rendered.get(template.name.clone(), node, || {
            let node = self.inventory.index_by_name[&node.name];
            let (inventory, known_nodes) = (self.inventory.clone(), self.known_nodes.clone());
            render(
                templates,
                template,
                yaml,
                Scope { inventory, known_nodes, with_revoked: self.with_revoked.clone(), node },
            )
        })
    }
}
