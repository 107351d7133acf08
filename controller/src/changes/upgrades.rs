//! Brings each node the agent that the controller hands out.

use std::time::Duration;

use anyhow::Result;
use muster_proto::{
    NodeName, lock,
    spec::AgentUpgrade,
    v1::{Outcome, Selection, UpgradeRequest, UpgradeWave, news::Item},
};

use crate::{
    audit::{Actor, EventKind},
    core::{Core, View},
    model::selection::{Selected, fold},
    rules::upgrades::Situation,
};

pub async fn upgrade_agents(core: &Core, actor: &Actor, selection: &Selection) -> Result<Outcome> {
    core.require_here()?;
    let names = Selected::explicit(&core.inventory(), selection)?.names(|_| true);
    core.require_daemon("upgrade agents")?;
    let (online, offline): (Vec<_>, Vec<_>) = names.into_iter().partition(|name| core.presence.is_online(name));
    core.record(actor.event(EventKind::UpgradeAgents, fold(&online), "")).await?;
    let mut waves = lock(&core.upgrades);
    let offline = fold(offline.iter().filter(|name| waves.is_behind(name)));
    let attempt = core.clock.now_ms().unsigned_abs();
    let requested = waves.request(online, attempt);
    let (nodes, names) = (fold(&requested), requested.iter().map(ToString::to_string).collect());
    core.peers.tell(Item::UpgradeRequest(UpgradeRequest { names, attempt }));
    let left_out = (!offline.is_empty()).then(|| format!("these are offline, and are left out: {offline}"));
    Ok(Outcome { nodes, notes: left_out.into_iter().collect(), ..Outcome::default() })
}

/// Only the leader starts a wave.
pub fn advance(view: &View, trial: Duration, is_leader: bool) {
    let snapshot = view.snapshot();
    let is_automatic = |name: &NodeName| {
        let assigned = snapshot.inventory().node(name.as_str()).map(|node| snapshot.assigned(node));
        assigned.is_some_and(|(snapshot, node)| snapshot.resolver.access(node).upgrade.agent == AgentUpgrade::Auto)
    };
    let digests = lock(&view.upgrades).digests();
    // A node must be able to fetch its offer from any controller.
    let is_in_charge =
        view.peers.compare_agents(view.store.controller, &view.presence.other_controllers(), digests) && is_leader;
    let situation = Situation {
        is_automatic: &is_automatic,
        is_online: &|name| view.presence.is_online(name),
        // One change at a time, so that a failure has one suspect.
        may_start: is_in_charge
            && !snapshot.paused
            && snapshot.rollout.as_ref().is_none_or(|rollout| rollout.halted.is_some()),
        trial,
        now: view.clock.instant(),
    };
    let mut waves = lock(&view.upgrades);
    let before = waves.summary();
    let wave = waves.advance(&situation);
    wave.iter().filter_map(|name| view.presence.live(name)).for_each(|live| live.wake());
    if !wave.is_empty() {
        let offers = wave.iter().filter_map(|name| Some((name.to_string(), waves.offer(name)?))).collect();
        view.peers.tell(Item::UpgradeWave(UpgradeWave { offers }));
    }
    match waves.summary() {
        summary if summary == before => return,
        Some(summary) if !summary.trying.is_empty() => {
            tracing::info!(nodes = summary.trying, "upgrading the agents of {}", summary.trying)
        }
        Some(summary) if !summary.halted.is_empty() => tracing::error!("agent upgrades halt: {}", summary.halted),
        _ => {}
    }
    view.status_changed();
}
