//! A change that goes out in waves: which node is in which wave, and how far it has come.

use std::{
    collections::{BTreeSet, HashMap},
    time::Duration,
};

use muster_proto::{NodeName, v1::Rollout};
use serde::{Deserialize, Serialize};

use super::selection::fold;

#[derive(Clone)]
pub struct RolloutRow {
    /// The latest that has started, counted from 1.
    pub wave: u32,
    pub timeout: Duration,
    pub settle: Option<Duration>,
    pub halted: Option<String>,
    pub turns: HashMap<NodeName, Turn>,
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

impl RolloutRow {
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
        self.turns.values().map(|turn| turn.wave).max().unwrap_or(0)
    }
}
