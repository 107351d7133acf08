//! What the dashboard's first page draws, in few enough bytes to send 50,000 nodes each second.

use std::collections::HashMap;

use muster_proto::v1::{ClusterStatus, NodeState, NodeStatus, Span};
use serde::Serialize;

use crate::summary::{
    abbreviated,
    groups::{self, Group},
    notices,
};

const MOST_CAUSES: usize = 30;
const MOST_OFFLINE_CAUSES: usize = 10;
const OFFLINE: &str = "offline";
/// What needs attention comes first.
const ORDER: [&str; 6] = ["failed", OFFLINE, "converging", "pending", "revoked", "ready"];

#[derive(Serialize)]
pub struct Overview {
    cluster: String,
    generation: u64,
    /// That the controller is stopped, paused or elsewhere.
    caveat: Option<String>,
    /// Why the controller cannot tell how its nodes stand. Empty if it can.
    fault: String,
    /// What has halted, and waits for an operator.
    halts: Vec<String>,
    notices: Vec<String>,
    causes: Vec<Cause>,
    /// Each node's name, and its place in `causes`.
    nodes: Vec<(String, usize)>,
    /// How many ready nodes have one.
    warnings: usize,
    typical_boot: Vec<Span>,
}

#[derive(Serialize)]
struct Cause {
    state: &'static str,
    /// Differs from `state` for nodes that are offline.
    last_state: &'static str,
    /// The earliest and the latest among them.
    last_seen_at: Option<(String, String)>,
    count: usize,
    nodes: String,
    text: String,
    is_root: bool,
    warns: bool,
    /// The node whose page explains it best.
    example: String,
}

/// The state of an enrolled node that is not connected is only remembered, so it counts as offline and as nothing else.
pub fn shown_state(node: &NodeStatus) -> &'static str {
    let is_enrolled = !matches!(node.state(), NodeState::Pending | NodeState::Revoked);
    if is_enrolled && !node.online { OFFLINE } else { node.state().word() }
}

pub fn warns(node: &NodeStatus) -> bool {
    node.online && node.state() == NodeState::Ready && !node.cause.is_empty()
}

/// Leaves out what the shown state says already.
pub fn shown_cause(cause: &str) -> &str {
    if [OFFLINE, "revoked"].contains(&cause) { "" } else { cause.strip_prefix("offline; ").unwrap_or(cause) }
}

impl Overview {
    pub fn of(status: &ClusterStatus) -> Self {
        let groups = grouped(&status.nodes);
        let places =
            groups.iter().zip(0..).flat_map(|(group, place)| group.nodes.iter().map(move |node| (&node.name, place)));
        let places: HashMap<_, _> = places.collect();
        let cell = |node: &NodeStatus| (node.name.clone(), places.get(&node.name).copied().unwrap_or_default());
        Self {
            cluster: status.cluster.clone(),
            generation: status.generation,
            caveat: notices::caveat(status),
            fault: status.fault.clone(),
            halts: notices_of(status, true),
            notices: notices_of(status, false),
            causes: groups.iter().filter_map(Cause::of).collect(),
            nodes: status.nodes.iter().map(cell).collect(),
            warnings: status.nodes.iter().filter(|node| warns(node)).count(),
            typical_boot: status.typical_boot.clone(),
        }
    }
}

/// No group has both offline nodes and others.
fn grouped(nodes: &[NodeStatus]) -> Vec<Group<'_>> {
    let exact = groups::exact(nodes.iter());
    let mut groups = Vec::new();
    for (is_offline, most) in [(false, MOST_CAUSES), (true, MOST_OFFLINE_CAUSES)] {
        let mut part = exact.clone();
        for group in &mut part {
            group.nodes.retain(|node| (shown_state(node) == OFFLINE) == is_offline);
        }
        part.retain(|group| !group.nodes.is_empty());
        groups.extend(groups::fitted(part, most, |_| true));
    }
    let rank = |node: &&NodeStatus| ORDER.iter().position(|state| *state == shown_state(node));
    groups.sort_by_key(|group| group.nodes.first().and_then(rank));
    groups
}

fn notices_of(status: &ClusterStatus, is_halted: bool) -> Vec<String> {
    let is_wanted = |halted: &str| halted.is_empty() != is_halted;
    let part = ClusterStatus {
        rollout: status.rollout.clone().filter(|rollout| is_wanted(&rollout.halted)),
        agent_upgrade: status.agent_upgrade.clone().filter(|upgrade| is_wanted(&upgrade.halted)),
        maintenance: status.maintenance.clone().filter(|it| it.has_halted() == is_halted),
        pools: if is_halted { Vec::new() } else { status.pools.clone() },
        ..ClusterStatus::default()
    };
    notices::notices(&part, true)
}

impl Cause {
    fn of(group: &Group<'_>) -> Option<Self> {
        let first = group.nodes.first()?;
        // RFC 3339 in UTC sorts as text.
        let times = || group.nodes.iter().filter_map(|node| node.last_seen_at.as_ref());
        Some(Self {
            state: shown_state(first),
            last_state: first.state().word(),
            last_seen_at: times().min().cloned().zip(times().max().cloned()),
            count: group.nodes.len(),
            nodes: abbreviated(&group.nodeset(), 200),
            text: shown_cause(&group.cause).to_owned(),
            is_root: group.is_root,
            warns: group.nodes.iter().all(|node| warns(node)),
            example: first.root_cause.as_ref().map_or(&first.name, |root| &root.node).clone(),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn offline_nodes_are_never_merged_with_others_however_many_causes_there_are() {
        let node = |number: usize| NodeStatus {
            name: format!("n{number}"),
            state: NodeState::Failed.into(),
            online: number < 60,
            cause: format!("cause {number}"),
            ..NodeStatus::default()
        };
        let overview = Overview::of(&ClusterStatus { nodes: (0..100).map(node).collect(), ..Default::default() });
        let states: Vec<_> = overview.nodes.iter().map(|(_, place)| overview.causes[*place].state).collect();
        assert_eq!(states, [vec!["failed"; 60], vec![OFFLINE; 40]].concat());
        assert!(overview.causes.len() <= MOST_CAUSES + MOST_OFFLINE_CAUSES);
    }
}
