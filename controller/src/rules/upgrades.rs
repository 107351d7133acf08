//! Whose turn it is to try a new agent. It does no I/O, and learns all that must outlast a restart from reports.

use std::{
    collections::{BTreeMap, HashMap},
    time::{Duration, Instant},
};

use muster_proto::{
    NodeName, Progress,
    v1::{AgentOffer, AgentProgram, AgentRollout, Report},
};

use crate::model::selection::fold;

/// Beyond its trial, a node needs time to finish its steps, to download, and to come back.
const SLACK: Duration = Duration::from_secs(600);

pub struct Situation<'a> {
    pub is_automatic: &'a dyn Fn(&NodeName) -> bool,
    pub is_online: &'a dyn Fn(&NodeName) -> bool,
    pub may_start: bool,
    pub trial: Duration,
    pub now: Instant,
}

#[derive(Default)]
pub struct AgentUpgrades {
    /// Digests, by architecture.
    handed_out: HashMap<&'static str, String>,
    nodes: BTreeMap<NodeName, NodeUpgrade>,
    summary: Option<AgentRollout>,
}

#[derive(Default)]
struct NodeUpgrade {
    program: AgentProgram,
    is_ready: bool,
    /// It has no spec, and can be sent none, so a new agent cannot make it worse.
    is_stuck: bool,
    /// The attempt that an operator has asked for.
    requested: Option<u64>,
    turn: Option<Turn>,
    /// A digest with which it did not come back in time.
    lost_with: Option<String>,
}

struct Turn {
    offer: AgentOffer,
    was_ready: bool,
    deadline: Instant,
}

impl NodeUpgrade {
    fn runs(&self, sha256: &str) -> bool {
        self.program.sha256 == sha256 && !self.program.on_trial
    }

    fn failure(&self, sha256: &str) -> Option<String> {
        if self.lost_with.as_deref() == Some(sha256) && !(self.runs(sha256) && self.is_ready) {
            return Some("did not turn ready again".into());
        }
        let failed = self.program.failed_offer.as_ref().filter(|offer| offer.sha256 == sha256 && !self.runs(sha256))?;
        let is_retried = self.requested.is_some_and(|attempt| attempt != failed.attempt);
        (!is_retried).then(|| format!("fell back: {}", self.program.failure))
    }

    /// An image may bring a newer agent than the controller has, and that is no reason to replace it.
    fn is_newer(&self) -> bool {
        let numbers = |version: &str| version.split('.').map_while(|part| part.parse().ok()).collect::<Vec<u64>>();
        numbers(&self.program.version) > numbers(env!("CARGO_PKG_VERSION"))
    }

    fn give_turn(&mut self, offer: AgentOffer, now: Instant) {
        let deadline = now + Duration::from_secs(offer.trial_seconds) + SLACK;
        self.turn = Some(Turn { offer, was_ready: self.is_ready, deadline });
    }

    /// Returns whether the turn has just ended badly.
    fn judge_turn(&mut self, wanted: Option<&String>, now: Instant) -> bool {
        let Some(turn) = self.turn.take().filter(|turn| Some(&turn.offer.sha256) == wanted) else { return false };
        let sha256 = &turn.offer.sha256;
        if self.runs(sha256) && (self.is_ready || !turn.was_ready) {
            self.requested = None;
        } else if self.failure(sha256).is_none() && now < turn.deadline {
            self.turn = Some(turn);
        } else {
            self.lost_with = self.failure(sha256).is_none().then(|| sha256.clone());
            return true;
        }
        false
    }
}

impl AgentUpgrades {
    pub fn note(&mut self, name: &NodeName, report: &Report) {
        let Some(program) = &report.agent else { return self.forget(name) };
        let enrolment = self.nodes.entry(name.clone()).or_default();
        (enrolment.program, enrolment.is_ready) = (program.clone(), report.progress() == Progress::Ready);
        enrolment.is_stuck = report.needs_upgrade && report.generation == 0;
    }

    fn forget(&mut self, name: &NodeName) {
        self.nodes.remove(name);
    }

    pub fn has_architecture(&self, architecture: &str) -> bool {
        self.nodes.values().any(|node| node.program.architecture == architecture)
    }

    pub fn hand_out(&mut self, architecture: &'static str, sha256: Option<String>) {
        self.handed_out.remove(architecture);
        self.handed_out.extend(sha256.map(|sha256| (architecture, sha256)));
    }

    pub fn digests(&self) -> Vec<String> {
        let mut digests: Vec<_> = self.handed_out.values().cloned().collect();
        digests.sort();
        digests
    }

    /// For a wave that another controller has started.
    pub fn give_turn(&mut self, name: &NodeName, offer: AgentOffer, now: Instant) {
        if let Some(node) = self.nodes.get_mut(name) {
            node.give_turn(offer, now);
        }
    }

    pub fn offer(&self, name: &NodeName) -> Option<AgentOffer> {
        Some(self.nodes.get(name)?.turn.as_ref()?.offer.clone())
    }

    pub fn summary(&self) -> Option<AgentRollout> {
        self.summary.clone()
    }

    pub fn is_behind(&self, name: &NodeName) -> bool {
        let wanted = |node: &NodeUpgrade| self.handed_out.get(node.program.architecture.as_str());
        self.nodes.get(name).is_some_and(|node| wanted(node).is_some_and(|sha256| !node.runs(sha256)))
    }

    /// Returns those that have another agent.
    pub fn request(&mut self, mut names: Vec<NodeName>, attempt: u64) -> Vec<NodeName> {
        names.retain(|name| self.is_behind(name));
        for name in &names {
            if let Some(node) = self.nodes.get_mut(name).filter(|node| node.turn.is_none()) {
                (node.requested, node.lost_with) = (Some(attempt), None);
            }
        }
        names
    }

    /// Returns the nodes whose turn has just come.
    pub fn advance(&mut self, situation: &Situation<'_>) -> Vec<NodeName> {
        let Self { handed_out, nodes, .. } = self;
        let wanted = |node: &NodeUpgrade| handed_out.get(node.program.architecture.as_str());
        let bad_endings = nodes.values_mut().map(|node| node.judge_turn(wanted(node), situation.now));
        if bad_endings.filter(|is_bad| *is_bad).count() > 0 {
            nodes.values_mut().filter(|node| node.turn.is_none()).for_each(|node| node.requested = None);
        }

        let (mut proven, mut failures, mut due) = (0, Vec::new(), Vec::new());
        for (name, node) in nodes.iter().filter(|(_, node)| node.turn.is_none()) {
            let Some(sha256) = wanted(node) else { continue };
            match node.failure(sha256) {
                Some(failure) => failures.push((name, failure, (situation.is_automatic)(name))),
                None if node.runs(sha256) => proven += usize::from(node.is_ready),
                None if node.requested.is_some() || !node.is_newer() && (situation.is_automatic)(name) => {
                    due.push((name, node));
                }
                None => {}
            }
        }
        let is_halted = failures.iter().any(|(.., is_automatic)| *is_automatic);
        let failed = fold(failures.iter().map(|(name, ..)| *name));
        let halted = failures.first().map(|(_, why, _)| format!("{failed} {why}")).unwrap_or_default();

        // A node that is ready can show that the new agent keeps it so.
        due.sort_by_key(|(_, node)| (node.requested.is_none(), !node.is_ready));
        let is_trying = |(name, node): (&NodeName, &NodeUpgrade)| {
            node.turn.is_some() || node.program.on_trial && (situation.is_online)(name)
        };
        let is_quiet = situation.may_start && !nodes.iter().any(is_trying);
        let size = if is_quiet { proven.min(nodes.len() / 10).max(1) } else { 0 };
        let can_go = |(name, node): &&(&NodeName, &NodeUpgrade)| {
            (node.requested.is_some() || !is_halted) && (situation.is_online)(name)
        };
        let (stuck, working): (Vec<_>, Vec<_>) = due.iter().filter(can_go).partition(|(_, node)| node.is_stuck);
        let stuck = stuck.into_iter().filter(|_| situation.may_start);
        let wave: Vec<_> = stuck.chain(working.into_iter().take(size)).map(|(name, _)| (*name).clone()).collect();
        let due: Vec<_> = due.into_iter().map(|(name, _)| name.clone()).collect();
        for name in &wave {
            let Some(node) = nodes.get_mut(name) else { continue };
            let offer = AgentOffer {
                sha256: wanted(node).cloned().unwrap_or_default(),
                attempt: node.requested.unwrap_or_default(),
                trial_seconds: situation.trial.as_secs(),
            };
            node.give_turn(offer, situation.now);
        }

        let trying = fold(nodes.iter().filter(|(_, node)| node.turn.is_some()).map(|(name, _)| name));
        let waiting = fold(due.iter().filter(|name| nodes.get(*name).is_some_and(|node| node.turn.is_none())));
        self.summary = Some(AgentRollout { trying, waiting, halted }).filter(|it| *it != AgentRollout::default());
        wave
    }
}

#[cfg(test)]
mod tests {
    use muster_proto::v1::{StepReport, StepState};

    use super::*;

    fn program(sha256: &str) -> AgentProgram {
        AgentProgram { architecture: "x86_64".into(), sha256: sha256.into(), ..AgentProgram::default() }
    }

    fn report(waves: &mut AgentUpgrades, name: &NodeName, program: AgentProgram) {
        let steps = vec![StepReport { state: StepState::Ok.into(), ..StepReport::default() }];
        waves.note(name, &Report { agent: Some(program), steps, ..Report::default() });
    }

    fn node(number: usize) -> NodeName {
        format!("n{number:02}").parse().unwrap()
    }

    fn cluster(size: usize) -> AgentUpgrades {
        let mut waves = AgentUpgrades::default();
        (1..=size).for_each(|number| report(&mut waves, &node(number), program("old")));
        waves.hand_out("x86_64", Some("new".into()));
        waves
    }

    fn advance(waves: &mut AgentUpgrades, is_automatic: bool, later: Duration) -> Vec<NodeName> {
        let (trial, now) = (Duration::from_secs(60), Instant::now() + later);
        waves.advance(&Situation { is_automatic: &|_| is_automatic, is_online: &|_| true, may_start: true, trial, now })
    }

    fn fall_back(waves: &mut AgentUpgrades, name: &NodeName) {
        let failed_offer = waves.offer(name);
        report(waves, name, AgentProgram { failed_offer, failure: "it crashed".into(), ..program("old") });
    }

    #[test]
    fn waves_double_up_to_a_tenth_and_each_waits_for_the_last() {
        let (mut waves, mut sizes) = (cluster(40), Vec::new());
        while let wave @ [_, ..] = &advance(&mut waves, true, Duration::ZERO)[..] {
            sizes.push(wave.len());
            wave.iter().for_each(|name| report(&mut waves, name, AgentProgram { on_trial: true, ..program("new") }));
            assert_eq!(advance(&mut waves, true, Duration::ZERO), []);
            wave.iter().for_each(|name| report(&mut waves, name, program("new")));
        }
        assert_eq!(sizes, [1, 1, 2, 4, 4, 4, 4, 4, 4, 4, 4, 4]);
        assert_eq!(waves.summary(), None);
    }

    #[test]
    fn a_fallback_halts_until_there_is_another_agent_or_a_request() {
        let mut waves = cluster(3);
        assert_eq!(advance(&mut waves, true, Duration::ZERO), [node(1)]);
        fall_back(&mut waves, &node(1));
        assert_eq!(advance(&mut waves, true, Duration::ZERO), []);
        let AgentRollout { halted, waiting, .. } = waves.summary().unwrap();
        assert_eq!((halted.as_str(), waiting.as_str()), ("n01 fell back: it crashed", "n[02-03]"));

        waves.request(vec![node(1), node(2)], 7);
        assert_eq!(advance(&mut waves, true, Duration::ZERO), [node(1)]);
        assert_eq!(advance(&mut waves, true, Duration::ZERO), []);
        assert_eq!(waves.offer(&node(1)).unwrap().attempt, 7);
        fall_back(&mut waves, &node(1));
        assert_eq!(advance(&mut waves, true, Duration::ZERO), []);

        waves.hand_out("x86_64", Some("mended".into()));
        assert_eq!(advance(&mut waves, true, Duration::ZERO), [node(1)]);
    }

    #[test]
    fn old_agents_with_no_spec_all_go_at_once() {
        let mut waves = cluster(5);
        for name in [node(4), node(5)] {
            waves.note(&name, &Report { agent: Some(program("old")), needs_upgrade: true, ..Report::default() });
        }
        assert_eq!(advance(&mut waves, true, Duration::ZERO), [node(4), node(5), node(1)]);
    }

    #[test]
    fn a_node_that_never_comes_back_halts_the_waves() {
        let mut waves = cluster(2);
        advance(&mut waves, true, Duration::ZERO);
        assert_eq!(advance(&mut waves, true, SLACK * 2), []);
        assert_eq!(waves.summary().unwrap().halted, "n01 did not turn ready again");
        report(&mut waves, &node(1), program("new"));
        assert_eq!(advance(&mut waves, true, SLACK * 2), [node(2)]);
    }

    #[test]
    fn manual_nodes_and_newer_agents_wait_to_be_asked() {
        let mut waves = cluster(1);
        assert_eq!(advance(&mut waves, false, Duration::ZERO), []);
        report(&mut waves, &node(1), AgentProgram { version: "999.0.0".into(), ..program("old") });
        assert_eq!(advance(&mut waves, true, Duration::ZERO), []);
        waves.request(vec![node(1)], 1);
        assert_eq!(advance(&mut waves, false, Duration::ZERO), [node(1)]);
    }
}
