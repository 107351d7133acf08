//! Which nodes have followed a rotation of the keys, and whether it may go on.

use anyhow::{Result, bail};
use muster_proto::{
    NodeName, StepName,
    spec::Samba,
    v1::{Report, RotationStage, StepReport},
};

use crate::{
    failure::refusal,
    identity::{Progress, ROTATIONS_BRIDGED, Scope, operators::Operator},
    model::{NodeRow, Snapshot, selection::fold},
};

pub fn has_followed(snapshot: &Snapshot, row: &NodeRow) -> bool {
    row.enrolment.key.is_none()
        || (row.root_mark, row.key_mark) == (snapshot.keys.root_mark(), snapshot.key_mark(&row.name))
}

/// The mark of a report in which all that holds the cluster's keys is done.
pub fn followed_mark(report: &Report) -> Option<u32> {
    let holds_keys = |step: &&StepReport| match StepName::named(&step.name) {
        Some(StepName::Ssh) => true,
        // The admin account's own authorized_keys.
        Some(StepName::Accounts) => step.item.is_empty(),
        Some(StepName::Samba) => step.item != Samba::REPLICATION,
        _ => false,
    };
    let mut steps = report.steps.iter().filter(holds_keys).peekable();
    report.key_mark.filter(|_| steps.peek().is_some() && steps.all(|step| step.state().is_done()))
}

/// Whether the rotation must not leave this node behind, although it is off. The operator's way in depends on it.
pub fn is_needed(snapshot: &Snapshot, scope: Scope, name: &NodeName) -> bool {
    let inventory = snapshot.inventory();
    scope != Scope::Root && inventory.node(name.as_str()).is_some_and(|node| inventory.hosts_controller(node))
}

/// Whether the request is for what comes next. One that has been overtaken changes nothing.
pub fn is_due(latest: Option<Progress>, scope: Scope, from: RotationStage) -> Result<bool> {
    match latest.filter(|latest| latest.stage != RotationStage::Done) {
        Some(Progress { scope: other, .. }) if other != scope => bail!(refusal(format!(
            "another rotation is under way; finish it first, with `muster rotate {}`",
            other.word()
        ))),
        latest => Ok(latest.map(|latest| latest.stage).unwrap_or_default() == from),
    }
}

/// Why waiting for a node is of no use.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Obstacle {
    AgentTooOld,
    Held,
}

pub fn obstacle(snapshot: &Snapshot, scope: Scope, name: &NodeName, has_old_agent: bool) -> Option<Obstacle> {
    if scope == Scope::Deploy && !is_needed(snapshot, scope, name) {
        return None;
    }
    // A held node still renews its certificate.
    let is_held = scope != Scope::Root && snapshot.holds.contains_key(name);
    has_old_agent.then_some(Obstacle::AgentTooOld).or(is_held.then_some(Obstacle::Held))
}

/// Before another rotation of the root.
pub fn require_way_back(snapshot: &Snapshot, rows: &[NodeRow], operators: &[Operator], now: i64) -> Result<()> {
    let is_last =
        |row: &&NodeRow| row.enrolment.key.is_some() && snapshot.keys.roots_behind(row.root_mark) == ROTATIONS_BRIDGED;
    let nodes = Some(fold(rows.iter().filter(is_last).map(|row| &row.name))).filter(|nodes| !nodes.is_empty());
    let operators =
        operators.iter().filter(|operator| operator.roots_behind == ROTATIONS_BRIDGED && now < operator.expires_at);
    let names =
        Vec::from_iter(nodes.into_iter().chain(operators.map(|operator| format!("the operator {}", operator.name))));
    if !names.is_empty() {
        bail!(refusal(format!(
            "these have missed {ROTATIONS_BRIDGED} rotations of the root, and one more would cut them off: {}; have them \
             connect first, or add `--allow stragglers`",
            names.join(", ")
        )));
    }
    Ok(())
}

/// For nodes that are about to be left behind.
pub fn require_no_bastion<'a>(
    snapshot: &Snapshot,
    scope: Scope,
    names: impl Iterator<Item = &'a NodeName>,
) -> Result<()> {
    let bastions = fold(names.filter(|name| is_needed(snapshot, scope, name)));
    if !bastions.is_empty() {
        bail!(refusal(format!(
            "{bastions} hosts the controller and cannot follow, so the old deploy key would still log in there, and `ssh://` \
             might not; mend or unhold it, or add `--allow stragglers,bastion` if that machine is gone"
        )));
    }
    Ok(())
}

pub fn require_no_obstacle(awaited: &[(NodeName, Option<Obstacle>)]) -> Result<()> {
    let with = |obstacle| fold(awaited.iter().filter(|(_, found)| *found == Some(obstacle)).map(|(name, _)| name));
    let (too_old, held) = (with(Obstacle::AgentTooOld), with(Obstacle::Held));
    let why = match (too_old.is_empty(), held.is_empty()) {
        (false, _) => format!("the agent of {too_old} is too old to follow; run `muster upgrade-agents '{too_old}'`"),
        (_, false) => format!("{held} is held, and takes no new key; run `muster unhold '{held}'`"),
        _ => return Ok(()),
    };
    Err(refusal(why + ", or add `--allow stragglers` to leave it behind"))
}

#[cfg(test)]
mod tests {
    use muster_proto::v1::StepState::{self, Failed, Ok, Pending};

    use super::*;

    #[test]
    fn a_node_has_followed_once_all_that_holds_a_key_is_done() {
        let followed = |key_mark, steps: &[(&str, &str, StepState)]| {
            let step = |&(name, item, state): &(&str, &str, StepState)| StepReport {
                name: name.into(),
                item: item.into(),
                state: state.into(),
                ..StepReport::default()
            };
            followed_mark(&Report { key_mark, steps: steps.iter().map(step).collect(), ..Report::default() })
        };
        let unrelated = [("ssh", "", Ok), ("accounts", "user ann", Failed), ("samba", Samba::REPLICATION, Failed)];
        assert_eq!(followed(Some(7), &unrelated), Some(7));
        assert_eq!(followed(None, &unrelated), None);
        assert_eq!(followed(Some(7), &[]), None);
        for (name, item) in [("ssh", ""), ("accounts", ""), ("samba", Samba::ACCOUNTS), ("samba", Samba::DOMAIN)] {
            assert_eq!(followed(Some(7), &[("ssh", "", Ok), (name, item, Pending)]), None, "{name} {item}");
        }
    }
}
