//! Who goes in which wave, and when a wave has passed. A change is judged by what gets worse.

use std::{collections::HashMap, time::Duration};

use muster_proto::{
    NodeName,
    v1::{Batch, NodeState, NodeStatus, StepReport, StepState},
};

use super::{diagnosis::subject, selection::fold};
use crate::store::{Baseline, RolloutRow, Turn};

/// How long a wave must stay well. The first is the only one with nothing before it to go by.
const FIRST_SETTLE: Duration = Duration::from_secs(5);
const SETTLE: Duration = Duration::from_secs(2);
/// An agent that restarts is back well within this.
const LONGEST_SILENCE: Duration = Duration::from_secs(15);
/// For a node to replace an error that is from before its wave.
const TIME_TO_ANSWER: Duration = Duration::from_secs(5);

/// How one node stands.
#[derive(Default)]
pub struct Sighting {
    pub status: NodeStatus,
    /// Its report speaks of the spec that is meant for it.
    pub is_current: bool,
    /// It is offline, and has had its time to connect.
    pub is_absent: bool,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Outlook {
    Well,
    Late(String),
    Quiet,
    /// It cannot take its spec at all.
    Broken(String),
    Worse(String),
}

/// What a new rollout takes over from the one that it replaces.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Legacy {
    /// It carries that change on, so every node that the change harmed must recover first.
    Harm,
    /// It undoes that change. Nodes that are gone do not hold it up.
    Failures,
    Nothing,
}

impl Legacy {
    pub fn new(carries_change: bool, forgives: bool) -> Self {
        match (forgives, carries_change) {
            (true, _) => Self::Nothing,
            (false, true) => Self::Harm,
            (false, false) => Self::Failures,
        }
    }
}

impl Sighting {
    fn is_enrolled(&self) -> bool {
        !matches!(self.status.state(), NodeState::Pending | NodeState::Revoked)
    }

    /// An item that only follows another says nothing of its own.
    fn items(&self) -> impl Iterator<Item = &StepReport> {
        self.status.steps.iter().filter(|item| !item.follows || item.state() == StepState::Failed)
    }

    fn is_broken(&self) -> bool {
        self.status.state() == NodeState::Failed && self.status.step.is_empty()
    }

    pub fn baseline(&self) -> Baseline {
        let having =
            |states: &[StepState]| self.items().filter(|it| states.contains(&it.state())).map(subject).collect();
        let (failed, waiting) = (having(&[StepState::Failed]), having(&[StepState::Waiting, StepState::Blocked]));
        Baseline { failed, waiting, was_offline: self.is_absent }
    }

    pub fn outlook(&self, before: &Baseline) -> Outlook {
        let NodeStatus { online, cause, pool, .. } = &self.status;
        match self.status.state() {
            // A pool frees the name of a member that stays away.
            NodeState::Pending if pool.is_some() => return Outlook::Quiet,
            // An operator has reset or revoked it since.
            NodeState::Pending | NodeState::Revoked => return Outlook::Well,
            _ if self.is_broken() => return Outlook::Broken(cause.clone()),
            _ => {}
        }
        let told = |item: &StepReport| {
            format!("{}: {}", subject(item), if item.detail.is_empty() { item.state().word() } else { &item.detail })
        };
        let new = self
            .items()
            .filter(|item| self.is_current && !item.state().is_done() && !before.failed.contains(&subject(item)));
        let is_held_as_before = |item: &StepReport| {
            matches!(item.state(), StepState::Waiting | StepState::Blocked) && before.waiting.contains(&subject(item))
        };
        let open: Vec<_> = new.filter(|item| !is_held_as_before(item)).collect();
        if let Some(failed) = open.iter().find(|item| item.state() == StepState::Failed) {
            return Outlook::Worse(told(failed));
        }
        if self.is_absent && (self.is_current || !before.was_offline) {
            return Outlook::Quiet;
        }
        if !online || !self.is_current || self.status.steps.is_empty() {
            return Outlook::Late(if cause.is_empty() { "offline".into() } else { cause.clone() });
        }
        open.iter().find(|item| !item.optional).map_or(Outlook::Well, |item| Outlook::Late(told(item)))
    }
}

/// A node that an apply finds.
pub struct Candidate<'a> {
    pub name: &'a NodeName,
    pub sighting: &'a Sighting,
    pub changes: bool,
    /// Others mount from it.
    pub is_server: bool,
    /// The one that it is given now.
    pub generation: u64,
    /// From before the rollout that is being replaced, if that one has reached it.
    pub earlier: Option<&'a Baseline>,
}

/// Those that the last rollout harmed go first, then servers, then those that are ready. Nodes that can show nothing
/// form a last wave that is not judged, unless there are no others.
pub fn plan(candidates: &[Candidate<'_>], batch: &Batch, legacy: Legacy) -> Option<RolloutRow> {
    let harm = |node: &Candidate<'_>| {
        let counts = |before: &&Baseline| match node.sighting.outlook(before) {
            Outlook::Well => false,
            _ if legacy == Legacy::Harm => true,
            _ => legacy == Legacy::Failures && node.changes && node.sighting.status.online,
        };
        node.earlier.filter(counts).filter(|_| node.sighting.is_enrolled()).cloned()
    };
    let nodes = candidates.iter().map(|node| (node, harm(node))).filter(|(node, harm)| node.changes || harm.is_some());
    let can_show =
        |node: &Candidate<'_>| node.sighting.is_enrolled() && !node.sighting.is_absent && !node.sighting.is_broken();
    let is_any_there = candidates.iter().any(|node| node.changes && can_show(node));
    let (mut judged, rest): (Vec<_>, Vec<_>) = nodes
        .partition(|(node, harm)| harm.is_some() || can_show(node) || !is_any_there && node.sighting.is_enrolled());
    judged.sort_by_key(|(node, harm)| {
        (harm.is_none(), !node.is_server, node.sighting.status.state() != NodeState::Ready)
    });

    let size = batch.size as usize;
    let size = if batch.is_percent { (judged.len() * size).div_ceil(100).max(1) } else { size };
    // What is harmed and does not change takes a wave alone, so that no other node goes before it has recovered.
    let stuck = judged.iter().filter(|(node, _)| !node.changes).cloned().collect::<Vec<_>>();
    judged.retain(|(node, _)| node.changes);
    if judged.is_empty() && stuck.is_empty() {
        return None;
    }
    let waves =
        [&stuck[..]].into_iter().chain(judged.chunks(size)).map(|nodes| (nodes, true)).chain([(&rest[..], false)]);
    let mut turns = HashMap::new();
    for ((nodes, is_judged), wave) in waves.filter(|(nodes, _)| !nodes.is_empty()).zip(1..) {
        for (node, harm) in nodes {
            let baseline = harm.clone().unwrap_or_else(|| node.sighting.baseline());
            turns.insert(node.name.clone(), Turn { wave, generation: node.generation, is_judged, baseline });
        }
    }
    let (timeout, settle) = (Duration::from_secs(batch.timeout_seconds), batch.settle_ms.map(Duration::from_millis));
    Some(RolloutRow { wave: 1, timeout, settle, halted: None, turns })
}

/// How long the wave has been under way, and since when in it every node has been well, or some node quiet.
#[derive(Default)]
pub struct Watch {
    well_from: Option<Duration>,
    quiet_from: Option<Duration>,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Verdict {
    Wait,
    Pass,
    Halt(String),
}

impl Watch {
    /// `outlooks` has the nodes of every wave so far, since a fault can take time to show.
    pub fn judge(&mut self, rollout: &RolloutRow, outlooks: &[(NodeName, Outlook)], elapsed: Duration) -> Verdict {
        let blame = |fault: &str, cause_of: &dyn Fn(&Outlook) -> Option<&str>| {
            let blamed: Vec<_> = outlooks.iter().filter_map(|(name, it)| Some((name, cause_of(it)?))).collect();
            let (_, cause) = blamed.iter().min()?;
            Some(Verdict::Halt(format!("{} {fault}: {cause}", fold(blamed.iter().map(|(name, _)| *name)))))
        };
        let failed = blame("failed", &|outlook| match outlook {
            Outlook::Worse(cause) => Some(cause),
            Outlook::Broken(cause) if elapsed >= TIME_TO_ANSWER.min(rollout.timeout) => Some(cause),
            _ => None,
        });
        let quiet =
            blame("went quiet", &|outlook| (*outlook == Outlook::Quiet).then_some("offline, or does not answer"));
        let too_late = format!("did not turn ready in {}", humantime::format_duration(rollout.timeout));
        let late = blame(&too_late, &|outlook| match outlook {
            Outlook::Late(cause) | Outlook::Broken(cause) => Some(cause),
            _ => None,
        });

        let is_well = outlooks.iter().all(|(_, outlook)| *outlook == Outlook::Well);
        self.well_from = is_well.then(|| self.well_from.unwrap_or(elapsed));
        self.quiet_from = quiet.as_ref().map(|_| self.quiet_from.unwrap_or(elapsed));
        let has_lasted = |from: Option<Duration>, time| from.is_some_and(|from| elapsed - from >= time);
        let settle = rollout.settle.unwrap_or(if rollout.wave == 1 { FIRST_SETTLE } else { SETTLE });
        let is_over = elapsed >= rollout.timeout;
        let halt = failed.or(quiet.filter(|_| is_over || has_lasted(self.quiet_from, LONGEST_SILENCE)));
        match halt.or(late.filter(|_| is_over)) {
            Some(halt) => halt,
            None if outlooks.is_empty() || has_lasted(self.well_from, settle) => Verdict::Pass,
            None => Verdict::Wait,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn sighting(items: &[(&str, StepState)]) -> Sighting {
        let item = |(name, state): &(&str, StepState)| StepReport {
            name: (*name).into(),
            state: (*state).into(),
            ..StepReport::default()
        };
        let (state, steps) = (NodeState::Converging.into(), items.iter().map(item).collect());
        Sighting {
            status: NodeStatus { state, steps, online: true, ..NodeStatus::default() },
            is_current: true,
            is_absent: false,
        }
    }

    #[test]
    fn a_node_is_judged_by_what_gets_worse() {
        use StepState::{Failed, Ok, Running, Waiting};
        let before = sighting(&[("files", Waiting), ("hooks", Failed), ("ssh", Ok)]).baseline();
        let after = |files, hooks, ssh| sighting(&[("files", files), ("hooks", hooks), ("ssh", ssh)]).outlook(&before);
        assert_eq!(after(Waiting, Failed, Ok), Outlook::Well);
        assert_eq!(after(Running, Failed, Ok), Outlook::Late("files: running".into()));
        assert_eq!(after(Waiting, Failed, Waiting), Outlook::Late("ssh: waiting".into()));
        assert_eq!(after(Failed, Ok, Ok), Outlook::Worse("files: failed".into()));
        assert_eq!(Sighting { is_absent: true, ..sighting(&[("ssh", Ok)]) }.outlook(&before), Outlook::Quiet);
        assert!(matches!(
            Sighting { is_current: false, ..sighting(&[("ssh", Failed)]) }.outlook(&before),
            Outlook::Late(_)
        ));
    }

    #[test]
    fn a_wave_passes_once_it_has_stayed_well_and_halts_once_it_has_stayed_quiet() {
        let rollout = RolloutRow {
            wave: 1,
            timeout: Duration::from_secs(900),
            settle: None,
            halted: None,
            turns: HashMap::new(),
        };
        let mut watch = Watch::default();
        let mut at =
            |seconds, outlook| watch.judge(&rollout, &[("n1".parse().unwrap(), outlook)], Duration::from_secs(seconds));
        assert_eq!([at(0, Outlook::Well), at(4, Outlook::Quiet), at(6, Outlook::Well)], [const { Verdict::Wait }; 3]);
        assert_eq!(at(11, Outlook::Well), Verdict::Pass);
        assert_eq!([at(12, Outlook::Quiet), at(26, Outlook::Quiet)], [const { Verdict::Wait }; 2]);
        assert_eq!(at(27, Outlook::Quiet), Verdict::Halt("n1 went quiet: offline, or does not answer".into()));
    }
}
