//! How a rollout of any kind is made, how it moves from wave to wave, and which kind waits for which.

use std::{collections::HashMap, time::Duration};

use muster_proto::{NodeName, nodeset, v1::Batch};

use crate::model::{Baseline, Job, Phase, RolloutKind, RolloutRow, Snapshot, Turn};

/// Running, with the batch's times.
pub fn paced(rollout: RolloutRow, batch: &Batch) -> RolloutRow {
    let (timeout, settle) = (Duration::from_secs(batch.timeout_seconds), batch.settle_ms.map(Duration::from_millis));
    RolloutRow { timeout, settle, halted: None, ..rollout }
}

/// A job's waves, each of which lists its nodes with what is wrong with them already.
pub fn of_job(job: Job, waves: impl IntoIterator<Item = Vec<(NodeName, Baseline)>>, batch: &Batch) -> RolloutRow {
    let mut turns = HashMap::new();
    for (nodes, wave) in waves.into_iter().zip(1..) {
        let turn = |(name, baseline)| (name, Turn { wave, generation: 0, is_judged: true, baseline });
        turns.extend(nodes.into_iter().map(turn));
    }
    paced(RolloutRow { job: Some(job), wave: 1, timeout: Duration::ZERO, settle: None, halted: None, turns }, batch)
}

/// The rollout after a verdict, without its turns. `None` once nothing of it is to be kept.
pub fn moved_on(rollout: &RolloutRow, halted: Option<String>, excused: &[NodeName]) -> Option<RolloutRow> {
    let is_last = rollout.wave >= rollout.waves();
    let (wave, phase) = match (rollout.kind(), rollout.phase()) {
        _ if halted.is_some() => (rollout.wave, rollout.phase()),
        (RolloutKind::Maintenance, Phase::Closed) => (rollout.wave, Phase::Draining),
        (_, Phase::Closed | Phase::Draining) => (rollout.wave, Phase::Changing),
        (RolloutKind::Maintenance, _) if is_last => (rollout.wave, Phase::Done),
        _ if is_last => return None,
        _ => (rollout.wave + 1, Phase::Closed),
    };
    let job = rollout.job.clone().map(|job| Job { phase, passed_over: adding(&job.passed_over, excused), ..job });
    Some(RolloutRow { job, wave, halted, timeout: rollout.timeout, settle: rollout.settle, turns: HashMap::new() })
}

/// A nodeset with more names.
pub fn adding(set: &str, names: &[NodeName]) -> String {
    let earlier = if set.is_empty() { Vec::new() } else { nodeset::expand(set).unwrap_or_default() };
    nodeset::fold(earlier.iter().map(String::as_str).chain(names.iter().map(NodeName::as_str)))
}

/// The rollout for whose sake a closed wave stays closed. A generation never waits.
pub fn in_the_way(snapshot: &Snapshot, kind: RolloutKind) -> Option<&RolloutRow> {
    let running = |kind| snapshot.rollout_of(kind).filter(|rollout| rollout.is_running());
    match kind {
        RolloutKind::Apply => None,
        RolloutKind::Maintenance => {
            running(RolloutKind::Apply).or(running(RolloutKind::Agent).filter(|it| it.is_open()))
        }
        RolloutKind::Agent => running(RolloutKind::Apply).or(running(RolloutKind::Maintenance)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::Task;

    #[test]
    fn only_a_reboot_drains_and_only_its_end_is_kept() {
        let path = |task| {
            let waves = ["n1", "n2"].map(|name| vec![(name.parse().unwrap(), Baseline::default())]);
            let first = of_job(Job::new(1, task, String::new(), String::new()), waves, &Batch::default());
            let next = |it: &RolloutRow| {
                let moved = moved_on(it, None, &[]).filter(|_| !it.is_over())?;
                Some(RolloutRow { turns: it.turns.clone(), ..moved })
            };
            std::iter::successors(Some(first), next)
                .map(|it| format!("{}{:?} ", it.wave, it.phase()))
                .collect::<String>()
        };
        assert_eq!(path(Task::Patch), "1Closed 1Draining 1Changing 2Closed 2Draining 2Changing 2Done ");
        let agent = Task::Agent { digests: Default::default(), is_requested: false, trial_seconds: 1 };
        assert_eq!(path(agent), "1Closed 1Changing 2Closed 2Changing ");
    }
}
