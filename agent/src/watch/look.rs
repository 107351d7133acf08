//! Finds out how units and mounts stand now.

use std::collections::BTreeMap;

use anyhow::Result;

use super::health::{Observation, State};
use crate::{
    engine::Kept,
    host::{
        Host, clock, mounts, packages,
        systemd::{self, Unit},
    },
};

#[derive(Default)]
pub struct Look {
    pub observations: BTreeMap<Kept, Observation>,
    /// These are asked only if something is down.
    pub is_shutting_down: bool,
    pub is_installing: bool,
}

/// Each comes with the count of restarts that was last seen. It blocks.
pub fn look(host: &Host, wanted: BTreeMap<Kept, Option<u32>>) -> Result<Look> {
    let (mut look, mut names) = (Look::default(), Vec::new());
    for kept in wanted.keys() {
        let is_up = match kept {
            Kept::Unit(name) => {
                names.push(name.as_str());
                continue;
            }
            Kept::Mount(path) => mounts::mounted_at(host, path)?.is_some(),
            Kept::Automount(path) => mounts::mounted_at(host, path)?.is_some() || mounts::has_automount(host, path)?,
        };
        look.observations.insert(kept.clone(), Observation::of(if is_up { State::Up } else { State::Down }));
    }
    let units = if names.is_empty() { Vec::new() } else { Unit::find_all(host, &names)? };
    for (name, unit) in names.into_iter().zip(units) {
        let (kept, mut observation) = (Kept::Unit(name.into()), observation(&unit));
        let has_restarted = unit.restarts > wanted.get(&kept).copied().flatten().unwrap_or(0);
        if has_restarted || observation.has_failed && observation.state != State::Up {
            observation.last_words = systemd::last_run(host, name);
        }
        look.observations.insert(kept, observation);
    }
    if look.observations.values().any(|observation| observation.state != State::Up) {
        (look.is_shutting_down, look.is_installing) = (systemd::is_shutting_down(host), packages::is_at_work(host));
    }
    Ok(look)
}

fn observation(unit: &Unit) -> Observation {
    let state = match unit {
        _ if unit.state.active => State::Up,
        _ if unit.has_job => State::InJob,
        _ if unit.is_busy => State::Ending,
        _ => State::Down,
    };
    let age = unit.active_at.map(|at| clock::monotonic().saturating_sub(at));
    Observation { age, has_failed: unit.has_failed, restarts: unit.restarts, ..Observation::of(state) }
}
