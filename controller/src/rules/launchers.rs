//! Which names may be claimed and released, and how little a launcher is shown.

use anyhow::{Result, bail};
use muster_inventory::{Inventory, Pool, spelling};
use muster_proto::{
    NodeName, nodeset, plain_text,
    v1::{ClusterStatus, NodeDetail, NodeStatus, Selection},
};

use crate::{
    failure::{bad_input, refusal},
    model::{
        NodeRow, Snapshot,
        selection::{Selected, fold},
    },
    words,
};

pub fn claim_pool<'a>(inventory: &'a Inventory, name: &str) -> Result<&'a Pool> {
    let hint = || spelling::hint(name, inventory.pools.keys().map(NodeName::as_str));
    match inventory.pools.get(name) {
        Some(pool) if pool.has_token() => {
            bail!(bad_input(format!("the pool {name} needs `name_from: claim` for this")))
        }
        Some(pool) => Ok(pool),
        None => bail!(bad_input(format!("`{}` is not a pool{}", plain_text(name, 80), hint()))),
    }
}

/// The answer is the same whether a name outside the pools exists or not. No names at all stand for the pools.
pub fn confine(inventory: &Inventory, pools: &[NodeName], mut selection: Selection) -> Result<Selection> {
    let is_own = |name: &String| {
        let pool = inventory.pools.get(name.as_str()).or_else(|| inventory.node(name)?.pool.as_ref());
        pool.is_some_and(|pool| pools.contains(&pool.name) && !pool.has_token())
    };
    if selection.sets.is_empty() {
        selection.sets = pools.iter().map(ToString::to_string).collect();
    }
    let is_within = |set: &str| nodeset::expand(&set.to_ascii_lowercase()).is_ok_and(|names| names.iter().all(is_own));
    if pools.is_empty() || !selection.sets.iter().all(|sets| !sets.contains('@') && is_within(sets)) {
        bail!(refusal(format!("this launcher may use only the names that can be claimed in {}", words::list(pools))));
    }
    Ok(selection)
}

/// Takes out what speaks of other nodes.
pub fn for_launcher(status: ClusterStatus) -> ClusterStatus {
    let nodes = status.nodes.into_iter().map(|node| NodeStatus { root_cause: None, ..node }).collect();
    let (rollout, agent_upgrade, maintenance, rotation) = Default::default();
    let unreadable = if status.unreadable.is_empty() { "" } else { "an operator can see why" }.into();
    ClusterStatus { nodes, rollout, agent_upgrade, maintenance, rotation, unreadable, ..status }
}

/// The same for one node.
pub fn detail_for_launcher(detail: NodeDetail) -> NodeDetail {
    let status = detail.status.map(|status| NodeStatus { root_cause: None, ..status });
    NodeDetail { status, advice: Vec::new(), ..detail }
}

/// Only names that are written out count, so that a slip cannot release a whole pool.
pub fn claimable_names(inventory: &Inventory, selection: &Selection) -> Result<Vec<NodeName>> {
    let selected = Selected::explicit(inventory, selection)?;
    if selected.nodes.is_empty() || selected.nodes.iter().any(|chosen| !chosen.is_named) {
        bail!(bad_input("give the names themselves, such as `burst[01-04]`, and not a pool or a role"));
    }
    let others = selected.names(|chosen| chosen.node.claim_pool().is_none());
    if !others.is_empty() {
        bail!(bad_input(format!("{} is not in a pool with `name_from: claim`", fold(&others))));
    }
    Ok(selected.names(|_| true))
}

/// Whoever holds a node means to keep its machine.
pub fn require_not_held(snapshot: &Snapshot, names: &[NodeName]) -> Result<()> {
    let held = fold(names.iter().filter(|name| snapshot.holds.contains_key(*name)));
    if !held.is_empty() {
        bail!(refusal(format!("{held} is held; run `muster unhold '{held}'` first")));
    }
    Ok(())
}

/// A claim that no machine has used may be made again.
pub fn require_claimable(rows: &[NodeRow]) -> Result<()> {
    let those = |has: fn(&NodeRow) -> bool| fold(rows.iter().filter(|row| has(row)).map(|row| &row.name));
    match (those(|row| row.enrolment.revoked_at.is_some()), those(|row| row.enrolment.key.is_some())) {
        (set, _) if !set.is_empty() => bail!(refusal(format!("{set} is revoked; run `muster reset '{set}'` first"))),
        (_, set) if !set.is_empty() => {
            bail!(refusal(format!("a machine has the name {set}; destroy it, and run `muster release '{set}'` first")))
        }
        _ => Ok(()),
    }
}
