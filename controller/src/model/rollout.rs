//! A change that goes out in waves: which node is in which wave, and how far it has come. The change is a generation, a
//! reboot or patch, or an agent. There is at most one rollout of each of these three kinds.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    time::Duration,
};

use muster_proto::{
    NodeName,
    v1::{MaintenanceOrder, Rollout},
};
use serde::{Deserialize, Serialize};

use super::selection::fold;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum RolloutKind {
    Apply,
    Maintenance,
    Agent,
}

#[derive(Clone)]
pub struct RolloutRow {
    /// Absent for a generation.
    pub job: Option<Job>,
    /// The latest that has started, counted from 1.
    pub wave: u32,
    pub timeout: Duration,
    pub settle: Option<Duration>,
    pub halted: Option<String>,
    pub turns: HashMap<NodeName, Turn>,
}

/// What waves do, if they carry no generation.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Job {
    pub id: u64,
    pub task: Task,
    /// As the audit log names them.
    pub who: String,
    /// The nodeset that it was asked for.
    pub selection: String,
    /// Rises when it is resumed after a halt.
    pub attempt: u32,
    pub phase: Phase,
    /// A nodeset.
    pub passed_over: String,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Task {
    Reboot,
    Patch,
    Agent {
        /// By architecture.
        digests: BTreeMap<String, String>,
        /// An operator has asked for it, so a node that fell back tries again.
        is_requested: bool,
        trial_seconds: u64,
    },
}

/// Of the current wave. The last two are of the whole job, whose row is kept for those who follow it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Phase {
    /// Its nodes have heard nothing yet. One change goes out at a time, so that a failure has one suspect.
    Closed,
    /// No node is changed until all of the wave are drained.
    Draining,
    Changing,
    Done,
    Cancelled,
}

#[derive(Clone)]
pub struct Turn {
    pub wave: u32,
    /// What the node keeps until then.
    pub generation: u64,
    pub is_judged: bool,
    pub baseline: Baseline,
}

/// What was wrong with a node before a change. Items are named as "STEP ITEM".
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Baseline {
    pub failed: BTreeSet<String>,
    pub waiting: BTreeSet<String>,
    pub was_offline: bool,
}

impl RolloutKind {
    pub const ALL: [Self; 3] = [Self::Apply, Self::Maintenance, Self::Agent];
}

impl Task {
    pub fn word(&self) -> &'static str {
        match self {
            Self::Reboot => "reboot",
            Self::Patch => "patch",
            Self::Agent { .. } => "agent upgrade",
        }
    }
}

impl Job {
    pub fn new(id: u64, task: Task, who: String, selection: String) -> Self {
        Self { id, task, who, selection, attempt: 0, phase: Phase::Closed, passed_over: String::new() }
    }
}

impl RolloutRow {
    pub fn kind(&self) -> RolloutKind {
        match self.job.as_ref().map(|job| &job.task) {
            None => RolloutKind::Apply,
            Some(Task::Reboot | Task::Patch) => RolloutKind::Maintenance,
            Some(Task::Agent { .. }) => RolloutKind::Agent,
        }
    }

    pub fn phase(&self) -> Phase {
        self.job.as_ref().map_or(Phase::Changing, |job| job.phase)
    }

    pub fn is_over(&self) -> bool {
        matches!(self.phase(), Phase::Done | Phase::Cancelled)
    }

    pub fn is_running(&self) -> bool {
        self.halted.is_none() && !self.is_over()
    }

    /// Whether the nodes of the current wave have their orders.
    pub fn is_open(&self) -> bool {
        self.is_running() && self.phase() != Phase::Closed
    }

    /// Equal for as long as the rollout stands still.
    pub fn position(&self) -> (u32, bool, Option<(u64, u32, Phase)>) {
        (self.wave, self.halted.is_some(), self.job.as_ref().map(|job| (job.id, job.attempt, job.phase)))
    }

    pub fn is_in_current_wave(&self, name: &NodeName) -> bool {
        self.turns.get(name).is_some_and(|turn| turn.is_judged && turn.wave == self.wave)
    }

    pub fn current_wave(&self) -> impl Iterator<Item = &NodeName> {
        self.turns.iter().filter(|(_, turn)| turn.is_judged && turn.wave == self.wave).map(|(name, _)| name)
    }

    /// The job, if it is this node's turn.
    pub fn job_for(&self, name: &NodeName) -> Option<&Job> {
        self.job.as_ref().filter(|_| self.is_open() && self.is_in_current_wave(name))
    }

    pub fn order_for(&self, name: &NodeName) -> Option<MaintenanceOrder> {
        let Job { id, task, attempt, phase, .. } = self.job_for(name)?;
        let (patches, may_change) = (*task == Task::Patch, *phase == Phase::Changing);
        Some(MaintenanceOrder { id: *id, attempt: *attempt, patches, may_change })
    }

    pub fn describe(&self) -> Rollout {
        let nodes = self.turns.iter().filter(|(_, turn)| turn.wave == self.wave).map(|(name, _)| name);
        let halted = self.halted.clone().unwrap_or_default();
        Rollout { wave: self.wave, waves: self.waves(), nodes: fold(nodes), halted }
    }

    pub fn awaited_turn(&self, name: &NodeName) -> Option<&Turn> {
        self.turns.get(name).filter(|turn| turn.wave > self.wave)
    }

    /// The turn of a node that has been given the change, and must show that it is no worse for it.
    pub fn judged_turn(&self, name: &str) -> Option<&Turn> {
        self.turns.get(name).filter(|turn| turn.is_judged && turn.wave <= self.wave)
    }

    pub fn kept_generations(&self) -> BTreeSet<u64> {
        self.turns.values().filter(|turn| turn.wave > self.wave).map(|turn| turn.generation).collect()
    }

    pub fn waves(&self) -> u32 {
        self.turns.values().map(|turn| turn.wave).max().unwrap_or(self.wave)
    }
}
