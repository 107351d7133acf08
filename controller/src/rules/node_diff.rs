//! Which stored names a new inventory keeps and removes.

use std::collections::HashSet;

use muster_inventory::Inventory;
use muster_proto::NodeName;

use crate::model::{NodeRow, selection::fold};

/// A name that passes between pools, or in or out of one, is removed and added.
pub struct NodeDiff {
    pub kept: HashSet<NodeName>,
    pub enrolled: HashSet<NodeName>,
    pub removed: Vec<NodeRow>,
    /// Nodes and pools that go, with a token that was printed and could still be used.
    pub removed_printed: Vec<NodeName>,
}

impl NodeDiff {
    pub fn new(inventory: &Inventory, rows: Vec<NodeRow>, pools: &[String], printed: &HashSet<NodeName>) -> Self {
        let enrolled = rows.iter().filter(|row| row.enrolment.key.is_some()).map(|row| row.name.clone()).collect();
        let stays = |row: &NodeRow| {
            let pool = inventory.node(row.name.as_str()).map(|node| node.pool.as_ref().map(|pool| pool.name.as_str()));
            pool == Some(row.pool.as_deref())
        };
        let (kept, removed): (Vec<_>, Vec<_>) = rows.into_iter().partition(stays);
        let unspent = removed.iter().filter(|row| row.enrolment.key.is_none() && row.enrolment.revoked_at.is_none());
        let pools = pools.iter().map(String::as_str).filter(|name| !inventory.pools.contains_key(*name));
        let going = unspent.map(|row| row.name.as_str()).chain(pools);
        let removed_printed = going.filter_map(|name| printed.get(name).cloned()).collect();
        Self { kept: kept.into_iter().map(|row| row.name).collect(), enrolled, removed, removed_printed }
    }

    pub fn added(&self, inventory: &Inventory) -> String {
        fold(inventory.nodes.iter().map(|node| &node.name).filter(|name| !self.kept.contains(*name)))
    }

    pub fn removed_names(&self) -> impl Iterator<Item = &NodeName> {
        self.removed.iter().map(|row| &row.name)
    }

    pub fn removed_enrolled(&self) -> impl Iterator<Item = &NodeName> {
        self.removed.iter().filter(|row| row.enrolment.key.is_some()).map(|row| &row.name)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::rules::testing::{inventory, rows, snapshot};

    #[test]
    fn a_name_that_moves_into_a_pool_is_removed_and_added() {
        let after = inventory("nodes: {n1: {}}\npools: {p: {names: 'n[2-3]', allow_from: anywhere}}");
        let printed = ["n1", "n2"].map(|name| name.parse().unwrap()).into();
        let diff = NodeDiff::new(&after, rows(&snapshot("nodes: {'n[1-2]': {}}")), &[], &printed);
        assert_eq!(
            [diff.added(&after), fold(diff.removed_names()), fold(&diff.removed_printed)],
            ["n[2-3]", "n2", "n2"]
        );
    }
}
