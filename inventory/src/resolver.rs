//! An inventory with what is known of its nodes, and the results that many nodes' specs share.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex},
};

use ipnet::IpNet;
use muster_proto::{
    lock, nodeset,
    parts::Shared,
    spec::{Content, TrustedHosts},
};

use crate::{
    known_nodes::{KnownNodes, RolesWithRevoked},
    memo::{Memo, Reads},
    model::{Inventory, Node, Role},
    render::{Job, Outcome, Scope},
    resolved::{Accounts, Expanded},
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
    texts: Memo<Arc<str>, Outcome<Content>>,
    data: Memo<Arc<str>, Outcome<Yaml>>,
    /// By the identities of the key in each layer, as the next.
    pub(crate) expanded: Memo<(&'static str, Vec<usize>), Arc<Expanded>>,
    pub(crate) accounts: Memo<Vec<usize>, Arc<Accounts>>,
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
        let (texts, data, expanded, accounts, groups) = Default::default();
        Self { inventory, known_nodes, with_revoked, texts, data, expanded, accounts, groups }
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

    pub(crate) fn text(&self, job: Job<'_>, node: &Node) -> (Outcome<Content>, Arc<Reads>) {
        self.texts.get(job.template.name.clone(), node, || job.text(self.scope(node)))
    }

    pub(crate) fn data(&self, job: Job<'_>, node: &Node) -> (Outcome<Yaml>, Arc<Reads>) {
        self.data.get(job.template.name.clone(), node, || job.data(self.scope(node)))
    }

    fn scope(&self, node: &Node) -> Scope {
        Scope {
            inventory: self.inventory.clone(),
            known_nodes: self.known_nodes.clone(),
            with_revoked: self.with_revoked.clone(),
            node: self.inventory.index_by_name[&node.name],
            profile: node.profile.clone(),
            is_in_expect: false,
        }
    }
}
