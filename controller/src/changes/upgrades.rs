//! Starts the waves that bring each node the agent which the controller hands out.

use std::{collections::HashSet, sync::Arc, time::Duration};

use anyhow::Result;
use muster_proto::{
    NodeName, lock,
    spec::AgentUpgrade,
    v1::{Outcome, Selection},
};

use super::rollouts;
use crate::{
    audit::{Actor, AuditEvent, EventKind},
    core::{Core, View},
    model::{
        RolloutKind, RolloutRow, Task,
        selection::{Selected, fold},
    },
    queries::status::samples,
    rules::{
        holds::note_on_held,
        upgrades::{Decision, Situation},
    },
    threads::heavy,
};

pub async fn upgrade_agents(core: &Arc<Core>, actor: Actor, selection: Selection) -> Result<Outcome> {
    core.exclusively(move |core| async move {
        let snapshot = core.snapshot();
        let mut names = Selected::explicit(snapshot.inventory(), &selection)?.names(|_| true);
        core.require_daemon("upgrade agents")?;
        let event =
            actor.event(EventKind::UpgradeAgents, fold(names.iter().filter(|it| core.presence.is_online(it))), "");
        let unserved =
            fold(names.iter().filter(|it| core.presence.is_online(it) && !lock(&core.upgrades).has_agent_for(it)));
        names.retain(|name| lock(&core.upgrades).is_behind(name));
        let mut notes = Vec::from_iter(note_on_held(&snapshot, &names));
        notes.extend((!unserved.is_empty()).then(|| {
            format!("these are left out, since they are sandboxes or the controller has no agent for their architecture: {unserved}")
        }));
        names.retain(|name| !snapshot.holds.contains_key(name));
        let (mut online, offline): (Vec<_>, Vec<_>) = names.into_iter().partition(|name| core.presence.is_online(name));
        notes.extend((!offline.is_empty()).then(|| format!("these are offline, and are left out: {}", fold(&offline))));
        let nodes = fold(&online);
        if online.is_empty() {
            core.record(event).await?;
        } else {
            let earlier = snapshot.agent_upgrade.iter().filter(|it| it.is_running() && is_requested(it));
            online.extend(
                earlier.flat_map(|it| it.turns.keys()).filter(|it| lock(&core.upgrades).is_behind(it)).cloned(),
            );
            start(&core, online, true, event).await?;
        }
        Ok(Outcome { nodes, notes, ..Outcome::default() })
    })
    .await
}

fn is_requested(rollout: &RolloutRow) -> bool {
    rollout.job.as_ref().is_some_and(|job| matches!(job.task, Task::Agent { is_requested: true, .. }))
}

async fn start(core: &Core, names: Vec<NodeName>, is_requested: bool, event: AuditEvent) -> Result<()> {
    let names: HashSet<_> = names.into_iter().collect();
    let samples = samples(core, &core.snapshot(), HashSet::new(), |name| names.contains(name)).await?;
    let nodes = samples.into_iter().map(|(name, sample)| (name, sample.baseline())).collect();
    let id = core.clock.now_ms().unsigned_abs();
    let rollout = lock(&core.upgrades).arrange(id, event.actor.clone(), is_requested, nodes);
    rollouts::store(core, RolloutKind::Agent, Some(rollout), event).await
}

/// Every controller keeps its summary up to date. Only the leader starts and ends waves.
pub async fn review(core: &Arc<Core>, trial: Duration, is_leader: bool) -> Result<()> {
    let (snapshot, digests) = (core.snapshot(), lock(&core.upgrades).digests());
    // A node must be able to fetch its offer from any controller.
    let do_all_agree = core.peers.compare_agents(core.store.controller, &core.presence.other_controllers(), digests);
    let decision = heavy(|| decide(core, trial));
    if !is_leader || !do_all_agree || snapshot.paused || decision == Decision::Leave {
        return Ok(());
    }
    let seen = snapshot.agent_upgrade.as_ref().map(RolloutRow::position);
    let change = core.exclusively(move |core| async move {
        let event = |detail: &str| Actor::Controller.event(EventKind::Rollout, "agent upgrade", detail);
        match decision {
            // An operator has acted meanwhile.
            _ if core.snapshot().agent_upgrade.as_ref().map(RolloutRow::position) != seen => Ok(()),
            Decision::Start(names) => {
                start(&core, names.clone(), false, event(&format!("is due on {}", fold(&names)))).await
            }
            _ => rollouts::store(&core, RolloutKind::Agent, None, event("its waves have ended early")).await,
        }
    });
    change.await
}

fn decide(view: &View, trial: Duration) -> Decision {
    let snapshot = view.snapshot();
    let is_automatic = |name: &NodeName| {
        let assigned = snapshot.inventory().node(name.as_str()).map(|node| snapshot.assigned(node));
        assigned.is_some_and(|(snapshot, node)| snapshot.resolver.access(node).upgrade.agent == AgentUpgrade::Auto)
    };
    let is_available = |name: &NodeName| view.presence.is_online(name) && !snapshot.holds.contains_key(name);
    let (mut agents, rollout) = (lock(&view.upgrades), snapshot.agent_upgrade.as_ref());
    let before = agents.summary();
    let (decision, offered) =
        agents.review(&Situation { is_automatic: &is_automatic, is_available: &is_available, rollout, trial });
    offered.iter().filter_map(|name| view.presence.live(name)).for_each(|live| live.wake());
    match agents.summary() {
        summary if summary == before => return decision,
        Some(summary) if !summary.trying.is_empty() => {
            tracing::info!(nodes = summary.trying, "upgrading the agents of {}", summary.trying)
        }
        Some(summary) if !summary.halted.is_empty() => tracing::error!("agent upgrades halt: {}", summary.halted),
        _ => {}
    }
    view.status_changed();
    decision
}
