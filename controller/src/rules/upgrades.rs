//! Which nodes are due for another agent, in which waves they try it, and how a trial has gone.

use std::{
    collections::{BTreeMap, HashMap},
    time::Duration,
};

use muster_proto::{
    NodeName, Progress,
    v1::{AgentOffer, AgentProgram, AgentRollout, Batch, Report},
};

use super::{
    maintenance::still_well,
    rollouts,
    waves::{Health, NodeSample},
};
use crate::model::{Baseline, Job, RolloutRow, Snapshot, Task, selection::fold};

/// Beyond its trial, a node needs time to finish its steps, to download, and to come back.
const SLACK: Duration = Duration::from_secs(600);

pub struct Situation<'a> {
    pub is_automatic: &'a dyn Fn(&NodeName) -> bool,
    /// It is online, and not held.
    pub is_available: &'a dyn Fn(&NodeName) -> bool,
    pub rollout: Option<&'a RolloutRow>,
    pub trial: Duration,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Decision {
    Leave,
    /// The rollout is of an agent that is no longer handed out, or has halted for a node that is accounted for by now.
    End,
    Start(Vec<NodeName>),
}

/// What the nodes' reports say of their agents.
#[derive(Default)]
pub struct AgentUpgrades {
    /// Digests, by architecture.
    handed_out: BTreeMap<String, String>,
    nodes: BTreeMap<NodeName, NodeAgent>,
    /// For those that wait for no wave.
    direct_offers: HashMap<NodeName, AgentOffer>,
    summary: Option<AgentRollout>,
    trial: Duration,
}

struct NodeAgent {
    program: AgentProgram,
    is_ready: bool,
    /// It has no spec, and can be sent none, so a new agent cannot make it worse.
    is_stuck: bool,
}

fn runs(program: &AgentProgram, sha256: &str) -> bool {
    program.sha256 == sha256 && !program.on_trial
}

/// Why it has gone back from this offer, and will not try it again.
fn fallback(program: &AgentProgram, AgentOffer { sha256, attempt, .. }: &AgentOffer) -> Option<String> {
    let failed = program.failed_offer.as_ref().filter(|failed| failed.sha256 == *sha256 && !runs(program, sha256))?;
    (*attempt == 0 || *attempt == failed.attempt).then(|| format!("fell back: {}", program.failure))
}

/// An image may bring a newer agent than the controller has, and that is no reason to replace it.
fn is_newer(program: &AgentProgram) -> bool {
    let numbers = |version: &str| version.split('.').map_while(|part| part.parse().ok()).collect::<Vec<u64>>();
    numbers(&program.version) > numbers(env!("CARGO_PKG_VERSION"))
}

fn offer_of(job: &Job, program: &AgentProgram) -> Option<AgentOffer> {
    let Task::Agent { digests, is_requested, trial_seconds } = &job.task else { return None };
    let (sha256, attempt) = (digests.get(&program.architecture)?.clone(), if *is_requested { job.id } else { 0 });
    Some(AgentOffer { sha256, attempt, trial_seconds: *trial_seconds })
}

/// For a node of the open wave.
pub fn health(job: &Job, sample: &NodeSample, before: &Baseline) -> Health {
    let program = sample.status.agent.as_ref().filter(|_| sample.status.hold.is_none());
    let Some((program, offer)) = program.and_then(|it| Some((it, offer_of(job, it)?))) else { return Health::Excused };
    match fallback(program, &offer) {
        Some(why) => Health::Worse(why),
        None if runs(program, &offer.sha256) => still_well(sample, before),
        None if sample.status.online => Health::Late("the new agent has not passed its trial".into()),
        None => Health::Late("offline".into()),
    }
}

impl AgentUpgrades {
    pub fn note(&mut self, name: &NodeName, report: &Report) {
        let (is_ready, is_stuck) =
            (report.progress() == Progress::Ready, report.needs_upgrade && report.generation == 0);
        match report.agent.clone() {
            Some(program) => self.nodes.insert(name.clone(), NodeAgent { program, is_ready, is_stuck }),
            None => self.nodes.remove(name),
        };
    }

    pub fn has_architecture(&self, architecture: &str) -> bool {
        self.nodes.values().any(|node| node.program.architecture == architecture)
    }

    pub fn hand_out(&mut self, architecture: &str, sha256: Option<String>) {
        self.handed_out.remove(architecture);
        self.handed_out.extend(sha256.map(|sha256| (architecture.to_owned(), sha256)));
    }

    pub fn digests(&self) -> Vec<String> {
        let mut digests: Vec<_> = self.handed_out.values().cloned().collect();
        digests.sort();
        digests
    }

    pub fn offer(&self, snapshot: &Snapshot, name: &NodeName) -> Option<AgentOffer> {
        let job = snapshot.agent_upgrade.as_ref().and_then(|rollout| rollout.job_for(name));
        let of_wave = job.and_then(|job| offer_of(job, &self.nodes.get(name)?.program));
        of_wave.or_else(|| self.direct_offers.get(name).cloned()).filter(|_| !snapshot.holds.contains_key(name))
    }

    pub fn summary(&self) -> Option<AgentRollout> {
        self.summary.clone()
    }

    fn wanted(&self, node: &NodeAgent) -> Option<&String> {
        self.handed_out.get(&node.program.architecture)
    }

    pub fn has_agent_for(&self, name: &NodeName) -> bool {
        self.nodes.get(name).is_some_and(|node| self.wanted(node).is_some())
    }

    pub fn is_behind(&self, name: &NodeName) -> bool {
        self.nodes.get(name).is_some_and(|node| self.wanted(node).is_some_and(|sha256| !runs(&node.program, sha256)))
    }

    pub fn on_trial(&self) -> impl Iterator<Item = &NodeName> {
        self.nodes.iter().filter(|(_, node)| node.program.on_trial).map(|(name, _)| name)
    }

    /// Brings the summary up to date. Also returns the nodes that have just been offered an agent outside any wave.
    pub fn review(&mut self, situation: &Situation<'_>) -> (Decision, Vec<NodeName>) {
        let Situation { is_automatic, is_available, rollout, trial } = *situation;
        let job = rollout.and_then(|rollout| rollout.job.as_ref());
        let turn = |name: &NodeName| rollout.filter(|it| it.is_running()).and_then(|it| it.turns.get(name));
        let (mut failures, mut due, mut trying, mut direct) = (Vec::new(), Vec::new(), Vec::new(), HashMap::new());
        for (name, node) in self.nodes.iter().filter(|(name, _)| self.is_behind(name)) {
            let sha256 = self.wanted(node).cloned().unwrap_or_default();
            let plain = AgentOffer { sha256, attempt: 0, trial_seconds: trial.as_secs() };
            let offer = turn(name).and(job).and_then(|job| offer_of(job, &node.program)).unwrap_or(plain);
            match fallback(&node.program, &offer) {
                Some(why) => failures.push((name, why)),
                None if rollout.is_some_and(|it| it.job_for(name).is_some()) => trying.push(name),
                None if turn(name).is_some() => due.push(name),
                None if is_newer(&node.program) || !is_automatic(name) => {}
                None if node.is_stuck => drop(direct.insert(name.clone(), offer)),
                None => due.push(name),
            }
        }
        let is_halted = failures.iter().any(|(name, _)| is_automatic(name));
        if is_halted {
            due.extend(self.nodes.keys().filter(|name| direct.remove(*name).is_some()));
        }
        let fallen = failures.first().map(|(_, why)| format!("{} {why}", fold(failures.iter().map(|(name, _)| *name))));
        let summary = AgentRollout {
            trying: fold(trying.into_iter().chain(direct.keys())),
            waiting: fold(due.iter().copied()),
            halted: fallen.or(rollout.and_then(|rollout| rollout.halted.clone())).unwrap_or_default(),
        };
        let available: Vec<_> = due.into_iter().filter(|name| is_available(name)).cloned().collect();
        let decision = match rollout {
            Some(rollout) if self.is_spent(rollout) => Decision::End,
            None if !is_halted && !available.is_empty() => Decision::Start(available),
            _ => Decision::Leave,
        };
        let offered = direct.iter().filter(|(name, offer)| self.direct_offers.get(*name) != Some(offer));
        let offered = offered.map(|(name, _)| name.clone()).collect();
        (self.summary, self.direct_offers) = (Some(summary).filter(|it| *it != AgentRollout::default()), direct);
        self.trial = trial;
        (decision, offered)
    }

    /// A fallback shows in the node's own reports. Only a node that is lost needs the halted rollout to say so.
    fn is_spent(&self, rollout: &RolloutRow) -> bool {
        let Some(job @ Job { task: Task::Agent { digests, .. }, .. }) = &rollout.job else { return true };
        let is_lost = |name: &NodeName| {
            let node = self.nodes.get(name).and_then(|node| Some((node, offer_of(job, &node.program)?)));
            node.is_some_and(|(NodeAgent { program, is_ready, .. }, offer)| {
                let was_ready = rollout.turns[name].baseline == Baseline::default();
                fallback(program, &offer).is_none() && !(runs(program, &offer.sha256) && (*is_ready || !was_ready))
            })
        };
        digests.iter().any(|(architecture, sha256)| self.handed_out.get(architecture) != Some(sha256))
            || rollout.halted.is_some() && !rollout.current_wave().any(is_lost)
    }

    /// Each wave is as large as all that run the new agent by then, up to a tenth of the cluster.
    pub fn arrange(
        &self,
        id: u64,
        who: String,
        is_requested: bool,
        mut nodes: Vec<(NodeName, Baseline)>,
    ) -> RolloutRow {
        // A node that is ready can show that the new agent keeps it so.
        nodes.sort_by_cached_key(|(name, _)| (!self.nodes.get(name).is_some_and(|node| node.is_ready), name.clone()));
        let is_proven =
            |node: &&NodeAgent| node.is_ready && self.wanted(node).is_some_and(|it| runs(&node.program, it));
        let (mut proven, mut waves, mut rest) = (self.nodes.values().filter(is_proven).count(), Vec::new(), &nodes[..]);
        while !rest.is_empty() {
            let wave;
            (wave, rest) = rest.split_at(proven.min(self.nodes.len() / 10).clamp(1, rest.len()));
            proven += wave.len();
            waves.push(wave.to_vec());
        }
        let task = Task::Agent { digests: self.handed_out.clone(), is_requested, trial_seconds: self.trial.as_secs() };
        // The trial has settled it already.
        let times = Batch { timeout_seconds: (self.trial + SLACK).as_secs(), settle_ms: Some(0), ..Batch::default() };
        rollouts::of_job(Job::new(id, task, who, fold(nodes.iter().map(|(name, _)| name))), waves, &times)
    }
}

#[cfg(test)]
mod tests {
    use muster_proto::v1::{StepReport, StepState};

    use super::*;
    use crate::model::Phase;

    fn program(sha256: &str) -> AgentProgram {
        AgentProgram { architecture: "x86_64".into(), sha256: sha256.into(), ..AgentProgram::default() }
    }

    fn report(agents: &mut AgentUpgrades, name: &NodeName, program: AgentProgram) {
        let steps = vec![StepReport { state: StepState::Ok.into(), ..StepReport::default() }];
        agents.note(name, &Report { agent: Some(program), steps, ..Report::default() });
    }

    fn node(number: usize) -> NodeName {
        format!("n{number:02}").parse().unwrap()
    }

    fn cluster(size: usize) -> AgentUpgrades {
        let mut agents = AgentUpgrades::default();
        (1..=size).for_each(|number| report(&mut agents, &node(number), program("old")));
        agents.hand_out("x86_64", Some("new".into()));
        agents
    }

    fn review(
        agents: &mut AgentUpgrades,
        is_automatic: bool,
        rollout: Option<&RolloutRow>,
    ) -> (Decision, Vec<NodeName>) {
        let trial = Duration::from_secs(60);
        agents.review(&Situation { is_automatic: &|_| is_automatic, is_available: &|_| true, rollout, trial })
    }

    fn opened(agents: &AgentUpgrades, is_requested: bool, count: usize) -> RolloutRow {
        let nodes = (1..=count).map(|number| (node(number), Baseline::default())).collect();
        let mut rollout = agents.arrange(7, String::new(), is_requested, nodes);
        rollout.job.as_mut().unwrap().phase = Phase::Changing;
        rollout
    }

    #[test]
    fn waves_double_up_to_a_tenth() {
        let rollout = opened(&cluster(40), false, 40);
        let size = |wave| rollout.turns.values().filter(|turn| turn.wave == wave).count();
        assert_eq!((1..=rollout.waves()).map(size).collect::<Vec<_>>(), [1, 1, 2, 4, 4, 4, 4, 4, 4, 4, 4, 4]);
    }

    #[test]
    fn a_fallback_halts_until_there_is_another_agent_or_a_request() {
        let mut agents = cluster(3);
        assert_eq!(review(&mut agents, true, None).0, Decision::Start((1..=3).map(node).collect()));
        let halted = RolloutRow { halted: Some("n01 failed".into()), ..opened(&agents, false, 3) };
        let failed_offer = offer_of(halted.job.as_ref().unwrap(), &program("old"));
        report(&mut agents, &node(1), AgentProgram { failed_offer, failure: "it crashed".into(), ..program("old") });
        assert_eq!(review(&mut agents, true, Some(&halted)).0, Decision::End);
        assert_eq!(review(&mut agents, true, None).0, Decision::Leave);
        let AgentRollout { halted, waiting, .. } = agents.summary().unwrap();
        assert_eq!((halted.as_str(), waiting.as_str()), ("n01 fell back: it crashed", "n[02-03]"));

        let requested = opened(&agents, true, 2);
        assert_eq!(review(&mut agents, true, Some(&requested)).0, Decision::Leave);
        let expected = AgentRollout { trying: "n01".into(), waiting: "n[02-03]".into(), halted: String::new() };
        assert_eq!(agents.summary(), Some(expected));

        agents.hand_out("x86_64", Some("mended".into()));
        assert_eq!(review(&mut agents, true, Some(&requested)).0, Decision::End);
        assert_eq!(review(&mut agents, true, None).0, Decision::Start((1..=3).map(node).collect()));
    }

    #[test]
    fn old_agents_with_no_spec_all_go_at_once() {
        let mut agents = cluster(3);
        for name in [node(2), node(3)] {
            agents.note(&name, &Report { agent: Some(program("old")), needs_upgrade: true, ..Report::default() });
        }
        let (decision, offered) = review(&mut agents, true, None);
        assert_eq!((decision, fold(&offered)), (Decision::Start(vec![node(1)]), "n[02-03]".into()));
        assert_eq!(review(&mut agents, true, None).1, []);
    }

    #[test]
    fn a_node_that_never_comes_back_keeps_the_waves_halted_until_it_does() {
        let mut agents = cluster(2);
        let halted = RolloutRow { halted: Some("n01 is lost".into()), ..opened(&agents, false, 2) };
        assert_eq!(review(&mut agents, true, Some(&halted)).0, Decision::Leave);
        assert_eq!(agents.summary().unwrap().halted, "n01 is lost");
        report(&mut agents, &node(1), program("new"));
        assert_eq!(review(&mut agents, true, Some(&halted)).0, Decision::End);
        assert_eq!(review(&mut agents, true, None).0, Decision::Start(vec![node(2)]));
    }

    #[test]
    fn manual_nodes_and_newer_agents_wait_to_be_asked() {
        let mut agents = cluster(1);
        assert_eq!(review(&mut agents, false, None).0, Decision::Leave);
        report(&mut agents, &node(1), AgentProgram { version: "999.0.0".into(), ..program("old") });
        assert_eq!(review(&mut agents, true, None).0, Decision::Leave);
        assert!(agents.is_behind(&node(1)));
    }
}
