//! Who goes in which wave, and when a wave has passed. A change is judged by what gets worse.

use std::{
    collections::{HashMap, HashSet},
    time::Duration,
};

use anyhow::{Result, bail};
use muster_proto::{
    NodeName,
    v1::{Batch, NodeState, NodeStatus, StepReport, StepState},
};

use super::{apply::Proposal, comparison::Comparison, diagnosis::subject, rollouts::paced};
use crate::{
    failure::bad_input,
    model::{Baseline, Phase, RolloutRow, Turn, selection::fold},
};

/// How long a wave must stay well. The first is the only one with nothing before it to go by.
const FIRST_SETTLE: Duration = Duration::from_secs(5);
const SETTLE: Duration = Duration::from_secs(2);
/// An agent that restarts is back well within this.
const LONGEST_SILENCE: Duration = Duration::from_secs(15);
/// For a node to replace an error that is from before its wave.
const TIME_TO_ANSWER: Duration = Duration::from_secs(5);

/// How one node stands.
#[derive(Default)]
pub struct NodeSample {
    pub status: NodeStatus,
    /// Its report speaks of the spec that is meant for it.
    pub is_current: bool,
    /// It is offline, and has had its time to connect.
    pub is_absent: bool,
    /// Its agent is sent no spec, and takes no orders.
    pub is_too_old: bool,
    /// It is held, or is being rebooted or patched.
    pub is_out_of_service: bool,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Health {
    Well,
    /// The wave goes on without it.
    Excused,
    /// It does long work that has a deadline of its own, such as a drain.
    Busy,
    /// It has yet to take up its order. That is late in the end, and no fault of a node whose waves have halted.
    Waiting,
    Late(String),
    Quiet,
    /// It cannot take its spec at all.
    Broken(String),
    Worse(String),
}

/// What a new rollout takes over from the one that it replaces.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Inherited {
    /// It carries that change on, so every node that the change harmed must recover first.
    Harm,
    /// It undoes that change. Nodes that are gone do not hold it up.
    Failures,
    Nothing,
}

impl Inherited {
    pub fn new(carries_change: bool, forgives: bool) -> Self {
        match (forgives, carries_change) {
            (true, _) => Self::Nothing,
            (false, true) => Self::Harm,
            (false, false) => Self::Failures,
        }
    }
}

impl NodeSample {
    pub fn is_enrolled(&self) -> bool {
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

    /// For the waves of a generation.
    pub fn health(&self, before: &Baseline) -> Health {
        if self.is_out_of_service { Health::Well } else { self.compared_with(before) }
    }

    pub fn compared_with(&self, before: &Baseline) -> Health {
        let NodeStatus { online, cause, pool, .. } = &self.status;
        match self.status.state() {
            // A pool frees the name of a member that stays away.
            NodeState::Pending if pool.is_some() => return Health::Quiet,
            // An operator has reset or revoked it since.
            NodeState::Pending | NodeState::Revoked => return Health::Well,
            _ if self.is_broken() => return Health::Broken(cause.clone()),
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
            return Health::Worse(told(failed));
        }
        if self.is_absent && (self.is_current || !before.was_offline) {
            return Health::Quiet;
        }
        if !online || !self.is_current || self.status.steps.is_empty() {
            return Health::Late(if cause.is_empty() { "offline".into() } else { cause.clone() });
        }
        open.iter().find(|item| !item.optional).map_or(Health::Well, |item| Health::Late(told(item)))
    }
}

/// A node that an apply finds.
struct Candidate<'a> {
    name: &'a NodeName,
    sample: &'a NodeSample,
    changes: bool,
    /// Others mount from it.
    is_server: bool,
    /// The one that it is given now.
    generation: u64,
    /// From before the rollout that is being replaced, if that one has reached it.
    earlier: Option<&'a Baseline>,
}

pub fn check_batch(batch: &Batch) -> Result<()> {
    if batch.size == 0 || batch.is_percent && batch.size > 100 || batch.timeout_seconds == 0 {
        bail!(bad_input("a batch is at least 1 node or 1 to 100%, with a timeout"));
    }
    Ok(())
}

/// `None` if no enrolled node changes.
pub fn plan(
    Proposal { snapshot, resolver, nodes, .. }: &Proposal,
    samples: &HashMap<NodeName, NodeSample>,
    batch: &Batch,
    inherited: Inherited,
) -> Result<Option<RolloutRow>> {
    let (mut changed, mut servers) = (HashSet::new(), HashSet::new());
    for comparison in Comparison::all(snapshot, resolver, nodes) {
        let comparison = comparison?;
        if comparison.changes_machine() {
            changed.insert(&comparison.after.node.name);
            servers.extend(comparison.after.resolved.needs.into_iter().map(|need| need.server));
        }
    }
    let candidate = |name| {
        Some(Candidate {
            name,
            sample: samples.get(name)?,
            changes: changed.contains(name),
            is_server: servers.contains(name),
            generation: snapshot.for_node(name).generation,
            earlier: snapshot.rollout.as_ref().and_then(|old| Some(&old.judged_turn(name.as_str())?.baseline)),
        })
    };
    let candidates: Vec<_> = resolver.inventory.nodes.iter().map(|node| &node.name).filter_map(candidate).collect();
    Ok(arrange(&candidates, batch, inherited))
}

/// Those that the last rollout harmed go first, then servers, then those that are ready. Nodes that can show nothing
/// form a last wave that is not judged, unless there are no others.
fn arrange(candidates: &[Candidate<'_>], batch: &Batch, inherited: Inherited) -> Option<RolloutRow> {
    let harm = |node: &Candidate<'_>| {
        let counts = |before: &&Baseline| match node.sample.health(before) {
            Health::Well => false,
            _ if inherited == Inherited::Harm => true,
            _ => inherited == Inherited::Failures && node.changes && node.sample.status.online,
        };
        node.earlier.filter(counts).filter(|_| node.sample.is_enrolled()).cloned()
    };
    let nodes = candidates.iter().map(|node| (node, harm(node))).filter(|(node, harm)| node.changes || harm.is_some());
    let takes_part = |node: &Candidate<'_>| node.sample.is_enrolled() && !node.sample.is_out_of_service;
    let can_show = |node: &Candidate<'_>| takes_part(node) && !node.sample.is_absent && !node.sample.is_broken();
    let is_any_there = candidates.iter().any(|node| node.changes && can_show(node));
    let (mut judged, rest): (Vec<_>, Vec<_>) =
        nodes.partition(|(node, harm)| harm.is_some() || can_show(node) || !is_any_there && takes_part(node));
    judged
        .sort_by_key(|(node, harm)| (harm.is_none(), !node.is_server, node.sample.status.state() != NodeState::Ready));

    let size = batch_size(batch, judged.len());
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
            let baseline = harm.clone().unwrap_or_else(|| node.sample.baseline());
            turns.insert(node.name.clone(), Turn { wave, generation: node.generation, is_judged, baseline });
        }
    }
    Some(paced(RolloutRow { job: None, wave: 1, timeout: Duration::ZERO, settle: None, halted: None, turns }, batch))
}

pub fn batch_size(batch: &Batch, nodes: usize) -> usize {
    let size = batch.size as usize;
    if batch.is_percent { (nodes * size).div_ceil(100).max(1) } else { size }
}

/// How long the wave has been under way, and since when in it every node has been well, or some node quiet.
#[derive(Default)]
pub struct WaveTimer {
    well_from: Option<Duration>,
    quiet_from: Option<Duration>,
    /// The wave's timeout counts from here.
    busy_until: Duration,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Verdict {
    Wait,
    Pass,
    Halt(String),
}

impl WaveTimer {
    /// `healths` has the nodes of every wave so far, since a fault can take time to show.
    pub fn judge(&mut self, rollout: &RolloutRow, healths: &[(NodeName, Health)], elapsed: Duration) -> Verdict {
        let blame = |fault: &str, cause_of: &dyn Fn(&Health) -> Option<&str>| {
            let blamed: Vec<_> = healths.iter().filter_map(|(name, it)| Some((name, cause_of(it)?))).collect();
            let (_, cause) = blamed.iter().min()?;
            Some(Verdict::Halt(format!("{} {fault}: {cause}", fold(blamed.iter().map(|(name, _)| *name)))))
        };
        let failed = blame("failed", &|health| match health {
            Health::Worse(cause) => Some(cause),
            Health::Broken(cause) if elapsed >= TIME_TO_ANSWER.min(rollout.timeout) => Some(cause),
            _ => None,
        });
        let quiet = blame("went quiet", &|health| (*health == Health::Quiet).then_some("offline, or does not answer"));
        let too_late = format!("did not turn ready in {}", humantime::format_duration(rollout.timeout));
        let late = blame(&too_late, &|health| match health {
            Health::Late(cause) | Health::Broken(cause) => Some(cause),
            Health::Waiting => Some("its agent has not begun"),
            _ => None,
        });

        let is_well = healths.iter().all(|(_, health)| matches!(health, Health::Well | Health::Excused));
        if healths.iter().any(|(_, health)| *health == Health::Busy) {
            self.busy_until = elapsed;
        }
        self.well_from = is_well.then(|| self.well_from.unwrap_or(elapsed));
        self.quiet_from = quiet.as_ref().map(|_| self.quiet_from.unwrap_or(elapsed));
        let has_lasted = |from: Option<Duration>, time| from.is_some_and(|from| elapsed - from >= time);
        let settle = rollout.settle.unwrap_or(if rollout.wave == 1 { FIRST_SETTLE } else { SETTLE });
        let is_unchanged = rollout.phase() == Phase::Draining || rollout.current_wave().next().is_none();
        let settle = if is_unchanged { Duration::ZERO } else { settle };
        let is_over = elapsed - self.busy_until >= rollout.timeout;
        let halt = failed.or(quiet.filter(|_| is_over || has_lasted(self.quiet_from, LONGEST_SILENCE)));
        match halt.or(late.filter(|_| is_over)) {
            Some(halt) => halt,
            None if healths.is_empty() || has_lasted(self.well_from, settle) => Verdict::Pass,
            None => Verdict::Wait,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn sample(items: &[(&str, StepState)]) -> NodeSample {
        let item = |(name, state): &(&str, StepState)| StepReport {
            name: (*name).into(),
            state: (*state).into(),
            ..StepReport::default()
        };
        let (state, steps) = (NodeState::Converging.into(), items.iter().map(item).collect());
        NodeSample {
            status: NodeStatus { state, steps, online: true, ..NodeStatus::default() },
            is_current: true,
            ..NodeSample::default()
        }
    }

    #[test]
    fn a_node_is_judged_by_what_gets_worse() {
        use StepState::{Failed, Ok, Running, Waiting};
        let before = sample(&[("files", Waiting), ("hooks", Failed), ("ssh", Ok)]).baseline();
        let after = |files, hooks, ssh| sample(&[("files", files), ("hooks", hooks), ("ssh", ssh)]).health(&before);
        assert_eq!(after(Waiting, Failed, Ok), Health::Well);
        assert_eq!(after(Running, Failed, Ok), Health::Late("files: running".into()));
        assert_eq!(after(Waiting, Failed, Waiting), Health::Late("ssh: waiting".into()));
        assert_eq!(after(Failed, Ok, Ok), Health::Worse("files: failed".into()));
        assert_eq!(NodeSample { is_absent: true, ..sample(&[("ssh", Ok)]) }.health(&before), Health::Quiet);
        assert!(matches!(
            NodeSample { is_current: false, ..sample(&[("ssh", Failed)]) }.health(&before),
            Health::Late(_)
        ));
    }

    #[test]
    fn a_wave_passes_once_it_has_stayed_well_and_halts_once_it_has_stayed_quiet() {
        let rollout = RolloutRow {
            job: None,
            wave: 1,
            timeout: Duration::from_secs(900),
            settle: None,
            halted: None,
            turns: [(
                "n1".parse().unwrap(),
                Turn { wave: 1, generation: 1, is_judged: true, baseline: Baseline::default() },
            )]
            .into(),
        };
        let mut timer = WaveTimer::default();
        let mut at =
            |seconds, health| timer.judge(&rollout, &[("n1".parse().unwrap(), health)], Duration::from_secs(seconds));
        assert_eq!([at(0, Health::Well), at(4, Health::Quiet), at(6, Health::Well)], [const { Verdict::Wait }; 3]);
        assert_eq!(at(11, Health::Well), Verdict::Pass);
        assert_eq!([at(12, Health::Quiet), at(26, Health::Quiet)], [const { Verdict::Wait }; 2]);
        assert_eq!(at(27, Health::Quiet), Verdict::Halt("n1 went quiet: offline, or does not answer".into()));

        // A drain takes none of the wave's time.
        let late = || Health::Late("offline".into());
        assert_eq!([at(5000, Health::Busy), at(5899, late())], [const { Verdict::Wait }; 2]);
        assert_eq!(at(5900, late()), Verdict::Halt("n1 did not turn ready in 15m: offline".into()));
    }
}
