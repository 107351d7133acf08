//! Inventories and snapshots for the rules' tests.

use muster_inventory::{Inventory, KnownNodes, Source};

use crate::model::{NodeRow, ReadInventory, Snapshot};

pub fn inventory(body: &str) -> Inventory {
    let text = format!("version: 1\ncluster: c\ncontroller: {{addresses: [10.0.0.4]}}\n{body}");
    Source::new("f".into(), text, Default::default()).check().expect("the test's inventory is valid")
}

/// At generation 1.
pub fn snapshot(body: &str) -> Snapshot {
    Snapshot::of_generation(
        1,
        ReadInventory { inventory: inventory(body), unreadable: None },
        KnownNodes::default(),
        &crate::identity::ClusterKeys::generate(&"c".parse().unwrap()).unwrap().into(),
    )
}

/// One for each node, none of them enrolled.
pub fn rows(snapshot: &Snapshot) -> Vec<NodeRow> {
    let row = |node: &muster_inventory::Node| NodeRow {
        pool: node.pool.as_ref().map(|pool| pool.name.to_string()),
        ..NodeRow::new(node.name.clone(), Vec::new(), Some(0))
    };
    snapshot.inventory().nodes.iter().map(row).collect()
}
