//! Brings each node the agent that the controller hands out.

mod waves;

use std::{
    sync::{Arc, atomic::Ordering},
    time::{Duration, Instant},
};

use anyhow::Result;
use muster_proto::{
    NodeName,
    spec::AgentUpgrade,
    v1::{Outcome, Selection, UpgradeRequest, UpgradeWave, news::Item},
};
pub use waves::Waves;

use self::waves::Situation;
use super::{
    Cluster,
    selection::{Selected, fold},
};
use crate::{
    agents::{ARCHITECTURES, Agents},
    audit::{Actor, Kind},
    clock,
    sync::lock,
};

const PAUSE: Duration = Duration::from_secs(1);

impl Cluster {
    pub async fn upgrade_agents(&self, actor: &Actor, selection: &Selection) -> Result<Outcome> {
        self.require_here()?;
        let names = Selected::explicit(&self.inventory(), selection)?.names(|_| true);
        self.require_daemon("upgrade agents")?;
        let (online, offline): (Vec<_>, Vec<_>) = names.into_iter().partition(|name| self.presence.is_online(name));
        self.record(actor.did(Kind::UpgradeAgents, fold(&online), "")).await?;
        let mut waves = lock(&self.upgrades);
        let offline = fold(offline.iter().filter(|name| waves.is_behind(name)));
        let attempt = clock::now_ms().unsigned_abs();
        let requested = waves.request(online, attempt);
        let (nodes, names) = (fold(&requested), requested.iter().map(ToString::to_string).collect());
        self.tell(Item::UpgradeRequest(UpgradeRequest { names, attempt }));
        let left_out = (!offline.is_empty()).then(|| format!("these are offline, and are left out: {offline}"));
        Ok(Outcome { nodes, notes: left_out.into_iter().collect(), ..Outcome::default() })
    }

    pub(super) async fn keep_agents_current(self: Arc<Self>, agents: Arc<Agents>, trial: Duration) {
        loop {
            for architecture in ARCHITECTURES {
                if lock(&self.upgrades).has_architecture(architecture) {
                    let program = agents.load(architecture).await.ok().flatten();
                    lock(&self.upgrades).hand_out(architecture, program.map(|program| program.sha256.clone()));
                }
            }
            let now = Instant::now();
            self.advance_upgrades(trial, now);
            tokio::time::sleep(PAUSE.max(now.elapsed() * 50).min(Duration::from_secs(30))).await;
        }
    }

    fn advance_upgrades(&self, trial: Duration, now: Instant) {
        let world = self.world();
        let is_automatic = |name: &NodeName| {
            let assigned = world.inventory().node(name.as_str()).map(|node| world.assigned(node));
            assigned.is_some_and(|(world, node)| world.resolver.access(node).upgrade.agent == AgentUpgrade::Auto)
        };
        let digests = lock(&self.upgrades).digests();
        // A node must be able to fetch its offer from any controller.
        let is_in_charge = self.compare_agents(digests) && self.is_leading.load(Ordering::SeqCst);
        let situation = Situation {
            is_automatic: &is_automatic,
            is_online: &|name| self.presence.is_online(name),
            // One change at a time, so that a failure has one suspect.
            may_start: is_in_charge
                && !world.paused
                && world.rollout.as_ref().is_none_or(|rollout| rollout.halted.is_some()),
            trial,
            now,
        };
        let mut waves = lock(&self.upgrades);
        let before = waves.summary();
        let wave = waves.advance(&situation);
        wave.iter().filter_map(|name| self.presence.live(name)).for_each(|live| live.wake());
        if !wave.is_empty() {
            let offers = wave.iter().filter_map(|name| Some((name.to_string(), waves.offer(name)?))).collect();
            self.tell(Item::UpgradeWave(UpgradeWave { offers }));
        }
        match waves.summary() {
            summary if summary == before => return,
            Some(summary) if !summary.trying.is_empty() => tracing::info!(nodes = summary.trying, "upgrading agents"),
            Some(summary) if !summary.halted.is_empty() => tracing::error!("agent upgrades halt: {}", summary.halted),
            _ => {}
        }
        self.status_changed();
    }
}
