//! Which nodes and pools an operator means by nodesets, `@role` and pools' names, and names as a nodeset again.

use std::collections::HashSet;

use anyhow::{Result, bail};
use muster_inventory::{Inventory, Node, Pool, spelling};
use muster_proto::{NodeName, nodeset, plain_text, v1::Selection};

use super::NodeRow;
use crate::failure::bad_input;

#[derive(Clone, Copy)]
pub struct Chosen<'a> {
    pub node: &'a Node,
    /// By its own name, and not through a role, a pool or the whole cluster.
    pub is_named: bool,
}

/// In the inventory's order. A pool brings every name that it can give.
pub struct Selected<'a> {
    pub nodes: Vec<Chosen<'a>>,
    pub pools: Vec<&'a Pool>,
    named_pools: HashSet<&'a NodeName>,
}

impl<'a> Selected<'a> {
    /// For a change, which never takes the whole cluster by default.
    pub fn explicit(inventory: &'a Inventory, selection: &Selection) -> Result<Self> {
        if selection.sets.is_empty() {
            bail!(bad_input("name the nodes; `@all` is every one"));
        }
        Self::new(inventory, selection)
    }

    pub fn new(inventory: &'a Inventory, selection: &Selection) -> Result<Self> {
        let mut roles: Vec<_> = selection.sets.is_empty().then_some("all").into_iter().collect();
        let (mut named, mut named_pools) = (HashSet::new(), HashSet::new());
        for pattern in selection.sets.iter().flat_map(|set| nodeset::split(set)) {
            if let Some(role) = pattern.strip_prefix('@') {
                if !inventory.role_names().any(|known| known == role) {
                    let hint = spelling::hint(role, inventory.role_names());
                    bail!(bad_input(format!("unknown role `{}`{hint}", plain_text(role, 80))));
                }
                roles.push(role);
                continue;
            }
            for name in nodeset::expand(&pattern.to_ascii_lowercase()).map_err(bad_input)? {
                match inventory.pools.get_key_value(name.as_str()) {
                    Some((name, _)) => named_pools.extend([name]),
                    None => named.extend([&find_node(inventory, &name)?.name]),
                }
            }
        }
        let has_pool = |pool: &Pool| {
            named_pools.contains(&pool.name)
                || roles.iter().any(|role| *role == "all" || pool.roles.iter().any(|own| own == role))
        };
        let choose = |node: &'a Node| {
            let is_named = named.contains(&node.name);
            let is_chosen =
                is_named || roles.iter().any(|role| node.has_role(role)) || node.pool.as_deref().is_some_and(has_pool);
            is_chosen.then_some(Chosen { node, is_named })
        };
        let nodes = inventory.nodes.iter().filter_map(choose).collect();
        let pools = inventory.pools.values().map(|pool| &**pool).filter(|pool| has_pool(pool)).collect();
        Ok(Self { nodes, pools, named_pools })
    }

    pub fn names(&self, keep: impl Fn(&Chosen<'_>) -> bool) -> Vec<NodeName> {
        self.nodes.iter().filter(|chosen| keep(chosen)).map(|chosen| chosen.node.name.clone()).collect()
    }

    /// Those that a command reaches: not a revoked node or a pool's free name, unless it is named.
    pub fn machines(&self, rows: &[NodeRow]) -> Vec<NodeName> {
        let is_machine =
            |row: &&NodeRow| row.enrolment.revoked_at.is_none() && (row.pool.is_none() || row.enrolment.key.is_some());
        let machines: HashSet<_> = rows.iter().filter(is_machine).map(|row| &row.name).collect();
        self.names(|chosen| chosen.is_named || machines.contains(&chosen.node.name))
    }

    pub fn named_pools(&self) -> impl Iterator<Item = &'a Pool> {
        self.pools.iter().copied().filter(|pool| self.named_pools.contains(&pool.name))
    }
}

pub fn find_node<'a>(inventory: &'a Inventory, name: &str) -> Result<&'a Node> {
    let found = name.parse().ok().and_then(|host| inventory.node_at(&host));
    found.ok_or_else(|| {
        let shown = plain_text(name, 80);
        if inventory.pools.contains_key(name) {
            return bad_input(format!("{shown} is a pool; name one of its `names` instead"));
        }
        if inventory.role_names().any(|role| role == name) {
            return bad_input(format!("`{shown}` is not a node; did you mean the role, `@{shown}`?"));
        }
        let names = inventory.nodes.iter().map(|node| &node.name).chain(inventory.pools.keys());
        bad_input(format!("`{shown}` is not in the inventory{}", spelling::hint(name, names.map(NodeName::as_str))))
    })
}

pub fn fold<'a>(names: impl IntoIterator<Item = &'a NodeName>) -> String {
    nodeset::fold(names.into_iter().map(NodeName::as_str))
}
