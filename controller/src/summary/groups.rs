//! Folds nodes by state and cause, as coarsely as the room demands.

use std::{cmp::Reverse, collections::HashSet};

use indexmap::IndexMap;
use muster_proto::{
    nodeset,
    v1::{NodeState, NodeStatus, RootCause},
};

use crate::{clock, words};

/// What needs attention comes first.
pub const ORDER: [NodeState; 5] =
    [NodeState::Failed, NodeState::Converging, NodeState::Pending, NodeState::Revoked, NodeState::Ready];

#[derive(Clone)]
pub struct Group<'a> {
    pub state: NodeState,
    pub nodes: Vec<&'a NodeStatus>,
    pub cause: String,
    /// Other nodes wait for one of these.
    pub is_root: bool,
}

impl Group<'_> {
    pub fn nodeset(&self) -> String {
        nodeset::fold(self.nodes.iter().map(|node| node.name.as_str()))
    }

    fn rank(&self) -> Option<usize> {
        ORDER.iter().position(|state| *state == self.state)
    }
}

/// "nfs1, which has failed: ...".
pub fn culprit(RootCause { node, trouble, through }: &RootCause) -> String {
    let between: String = through.iter().map(|node| format!("{node}, which waits for ")).collect();
    format!("{between}{node}, which {trouble}")
}

/// All that is said of it is remembered.
pub fn is_offline(node: &NodeStatus) -> bool {
    !node.online && !matches!(node.state(), NodeState::Pending | NodeState::Revoked)
}

/// "last seen 5m ago".
pub fn last_seen(time: &str) -> Option<String> {
    Some(format!("last seen {} ago", words::age(clock::now() - words::seconds_of(time)?)))
}

fn cause(node: &NodeStatus) -> String {
    let is_settled = matches!(node.state(), NodeState::Ready | NodeState::Failed);
    match node.cause.as_str() {
        "" if !node.online => "offline".to_owned(),
        "revoked" => String::new(),
        cause if is_settled && !node.online => format!("offline; {cause}"),
        cause => cause.to_owned(),
    }
}

/// The age of a group's oldest memory.
fn remembered(nodes: &[&NodeStatus]) -> String {
    let oldest = nodes.iter().filter_map(|node| node.last_seen_at.as_ref()).min();
    oldest.and_then(|time| last_seen(time)).map(|age| format!(" ({age})")).unwrap_or_default()
}

/// One group for each state and cause. Within a state, roots come first, and then the largest.
pub fn exact<'a>(nodes: impl Iterator<Item = &'a NodeStatus> + Clone) -> Vec<Group<'a>> {
    let roots: HashSet<_> = nodes.clone().filter_map(|node| Some(node.root_cause.as_ref()?.node.as_str())).collect();
    let mut folded = IndexMap::<_, Vec<_>>::new();
    for node in nodes {
        let root = node.root_cause.as_ref().filter(|_| node.online).map(culprit);
        let own = if root.is_some() { String::new() } else { cause(node) };
        // Of a hundred nodes that are not enrolled, the one that others wait for gets its own row.
        folded.entry((node.state(), root, own, roots.contains(node.name.as_str()))).or_default().push(node);
    }
    let group = |((state, root, own, is_root), nodes): ((_, Option<String>, _, _), Vec<&'a NodeStatus>)| Group {
        state,
        cause: root.map_or([own, remembered(&nodes)].concat(), |root| {
            format!("{} for {root}", if nodes.len() == 1 { "waits" } else { "wait" })
        }),
        is_root,
        nodes,
    };
    let mut groups: Vec<_> = folded.into_iter().map(group).collect();
    groups.sort_by_key(|group| (group.rank(), !group.is_root, Reverse(group.nodes.len())));
    groups
}

/// Keeps as many of the weightiest groups as `fits` allows, and merges the rest by step, or at worst by state.
pub fn fitted<'a>(groups: Vec<Group<'a>>, most: usize, fits: impl Fn(&[Group<'a>]) -> bool) -> Vec<Group<'a>> {
    if groups.len() <= most && fits(&groups) {
        return groups;
    }
    let mut by_weight = groups;
    by_weight.sort_by_key(|group| (!group.is_root, Reverse(group.nodes.len()), group.rank()));
    let attempt = |kept: usize, by_step: bool| {
        let mut groups = [by_weight[..kept].to_vec(), merged(&by_weight[kept..], by_step)].concat();
        groups.sort_by_key(Group::rank);
        groups
    };
    // Half of the room is enough for examples; a wall of single nodes says no more.
    let sizes = || (0..=by_weight.len().min(most / 2)).rev();
    let mut attempts = [true, false].into_iter().flat_map(|by_step| sizes().map(move |kept| attempt(kept, by_step)));
    attempts.find(|groups| groups.len() <= most && fits(groups)).unwrap_or_else(|| attempt(0, false))
}

fn merged<'a>(groups: &[Group<'a>], by_step: bool) -> Vec<Group<'a>> {
    let mut alike = IndexMap::<_, Vec<_>>::new();
    for group in groups {
        let step = group.nodes.first().filter(|_| by_step).map(|node| node.step.as_str());
        alike.entry((group.state, step)).or_default().push(group);
    }
    let example = |groups: &[&Group<'a>]| {
        groups.iter().find(|it| !it.cause.is_empty()).map(|it| it.cause.clone()).unwrap_or_default()
    };
    let merge = |groups: Vec<&Group<'a>>| match groups[..] {
        [only] => only.clone(),
        _ => Group {
            nodes: groups.iter().flat_map(|group| group.nodes.iter().copied()).collect(),
            cause: format!("{}, such as {}", words::count(groups.len(), "cause"), example(&groups)),
            ..groups[0].clone()
        },
    };
    alike.into_values().map(merge).collect()
}

pub fn counts<'a>(nodes: impl Iterator<Item = &'a NodeStatus> + Clone) -> Vec<(NodeState, usize)> {
    let count = |state| (state, nodes.clone().filter(|node| node.state() == state).count());
    ORDER.into_iter().rev().map(count).filter(|(_, count)| *count > 0).collect()
}

/// "3 ready, 1 failed".
pub fn tally<'a>(nodes: impl Iterator<Item = &'a NodeStatus> + Clone) -> String {
    let list = words::list(counts(nodes.clone()).iter().map(|(state, count)| format!("{count} {}", state.word())));
    if list.is_empty() { "no such nodes".into() } else { list + &offline_tally(nodes) }
}

/// "; 2 offline", to follow a tally.
pub fn offline_tally<'a>(nodes: impl Iterator<Item = &'a NodeStatus>) -> String {
    match nodes.filter(|node| is_offline(node)).count() {
        0 => String::new(),
        count => format!("; {count} offline"),
    }
}
