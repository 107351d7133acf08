//! What an apply does with an inventory that has passed its checks.

use std::{collections::HashSet, sync::Arc};

use anyhow::{Result, bail};
use muster_inventory::{Inventory, Resolver, Source};
use muster_proto::{
    nodeset,
    v1::{ApplyReply, ApplyRequest},
};

use super::{
    node_diff::NodeDiff,
    refusals::{Allow, Review},
};
use crate::{
    failure::{bad_input, refusal},
    model::{RolloutRow, Snapshot, selection::fold},
};

/// How far ahead of a restored controller a node may claim to be. Nodes are not trusted with the counter's range.
const MAX_LOST_GENERATIONS: u64 = 1_000_000;

/// A new inventory, and all that `plan` and `apply` know about it.
pub struct Proposal {
    /// What it would replace.
    pub snapshot: Arc<Snapshot>,
    pub source: Source,
    pub resolver: Resolver,
    pub nodes: NodeDiff,
    pub review: Review,
    /// `None` when there is nothing to store.
    pub generation: Option<u64>,
    /// The earlier generation whose inventory it has.
    pub repeats: Option<u64>,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Decision {
    /// A script that applies the same file again joins the waves under way.
    FollowRollout,
    /// With a batch any rollout goes on, and without one it lets every node go.
    ResumeRollout,
    /// The operator must first agree to the removal of these.
    Confirm(String),
    /// Only the names in `confirmed` may be enrolled when they are removed.
    Store { generation: u64, confirmed: HashSet<String> },
}

/// A reported generation above this one is a lie.
pub fn highest_believable_generation(snapshot: &Snapshot) -> u64 {
    snapshot.generation + snapshot.lost_time.map_or(0, |_| MAX_LOST_GENERATIONS)
}

/// `None` when there is nothing to store. After a restore, nodes may be ahead, and would ignore a lower number.
pub fn next_generation(snapshot: &Snapshot, is_same_source: bool, highest_reported: u64) -> Option<u64> {
    let is_repeat = is_same_source && snapshot.unreadable.is_none();
    let is_due = !is_repeat || snapshot.paused || highest_reported > snapshot.generation;
    is_due.then_some(highest_reported.max(snapshot.generation) + 1)
}

impl Proposal {
    pub fn inventory(&self) -> &Inventory {
        &self.resolver.inventory
    }

    pub fn decide(&self, request: &ApplyRequest) -> Result<Decision> {
        let current = self.snapshot.generation;
        if let Some(expected) = request.if_generation.filter(|expected| *expected != current) {
            bail!(refusal(format!(
                "the current generation is {current}, not {expected}; `muster history` shows what came between"
            )));
        }
        let is_under_way = self.snapshot.rollout.as_ref().is_some_and(|rollout| rollout.halted.is_none());
        if self.generation.is_none() && is_under_way && request.batch.is_none() && !Allow::Halted.is_in(request) {
            return Ok(Decision::FollowRollout);
        }
        self.review.enforce(request)?;
        let Some(generation) = self.generation else { return Ok(Decision::ResumeRollout) };
        let confirmed: HashSet<_> = if request.remove_any {
            self.nodes.removed_names().chain(&self.nodes.removed_printed).map(ToString::to_string).collect()
        } else {
            nodeset::expand(&request.remove_confirmed).map_err(bad_input)?.into_iter().collect()
        };
        let in_use = || self.nodes.removed_enrolled().chain(&self.nodes.removed_printed);
        if in_use().any(|name| !confirmed.contains(name.as_str())) {
            return Ok(Decision::Confirm(fold(in_use())));
        }
        Ok(Decision::Store { generation, confirmed })
    }
}

/// What the operator should know about the waves that were planned, or were not.
pub fn note_on_waves(snapshot: &Snapshot, request: &ApplyRequest, rollout: Option<&RolloutRow>) -> Option<String> {
    let Some(rollout) = rollout else {
        return request.batch.map(|_| {
            let nodes = if snapshot.holds.is_empty() { "enrolled node" } else { "enrolled node that is not held" };
            format!("no {nodes} changes, so there are no waves")
        });
    };
    let unjudged = rollout.turns.iter().filter(|(_, turn)| !turn.is_judged).map(|(name, _)| name);
    let unjudged = fold(unjudged.filter(|name| !snapshot.holds.contains_key(*name)));
    (!unjudged.is_empty()).then(|| {
        format!("these are offline, silent, rebooting or not enrolled, so they go in a last wave that is not checked: {unjudged}")
    })
}

/// For the audit log.
pub fn summary(request: &ApplyRequest, reply: &ApplyReply) -> String {
    let allowed = request.allow.join(",");
    let parts = [
        ("", &request.note),
        ("", &request.message),
        ("added ", &reply.added),
        ("removed ", &reply.removed),
        ("allowed ", &allowed),
    ];
    let parts = parts.iter().filter(|(_, text)| !text.is_empty()).map(|(label, text)| format!("{label}{text}"));
    parts.collect::<Vec<_>>().join("; ")
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::rules::testing::{inventory, rows, snapshot};

    #[test]
    fn the_same_file_is_stored_again_only_to_end_a_pause_or_to_overtake_nodes() {
        let mut snapshot = snapshot("");
        assert_eq!([next_generation(&snapshot, true, 1), next_generation(&snapshot, false, 0)], [None, Some(2)]);
        assert_eq!(next_generation(&snapshot, true, 7), Some(8));
        snapshot.paused = true;
        assert_eq!(next_generation(&snapshot, true, 1), Some(2));
    }

    #[test]
    fn printed_user_data_is_removed_only_by_name_or_with_yes() {
        let (before, after) = (snapshot("nodes: {'n[1-3]': {}}"), inventory("nodes: {n1: {}}"));
        let proposal = Proposal {
            nodes: NodeDiff::new(&after, rows(&before), &[], &["n2".parse().unwrap()].into()),
            snapshot: before.into(),
            source: Source::new(String::new(), String::new(), Default::default()),
            resolver: Resolver::new(after, Arc::default()),
            review: Review::default(),
            generation: Some(2),
            repeats: None,
        };
        let store = |names: &[&str]| Decision::Store {
            generation: 2,
            confirmed: names.iter().map(|it| it.to_string()).collect(),
        };
        let confirming = |names: &str| ApplyRequest { remove_confirmed: names.into(), ..ApplyRequest::default() };
        assert_eq!(proposal.decide(&confirming("n3")).unwrap(), Decision::Confirm("n2".into()));
        assert_eq!(proposal.decide(&confirming("n2")).unwrap(), store(&["n2"]));
        assert_eq!(
            proposal.decide(&ApplyRequest { remove_any: true, ..confirming("") }).unwrap(),
            store(&["n2", "n3"])
        );
        assert!(proposal.decide(&ApplyRequest { if_generation: Some(7), ..confirming("n2") }).is_err());
    }
}
