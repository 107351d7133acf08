//! Prometheus metrics and the health check. No label comes from the inventory or a node, so the series are fixed.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::{Context, Result};
use muster_proto::{
    StepName, lock,
    v1::{ClusterStatus, Maintenance, NodeState, NodeStatus, StatusRequest},
};
use prometheus::{GaugeVec, IntCounterVec, Opts, Registry, TextEncoder};
use tokio::sync::Mutex;

use super::{doctor::machine, secrets::unset_secrets, status::status};
use crate::{audit::EventKind, core::View, words};

/// A large cluster's status is costly, however many scrape it.
const FRESH: Duration = Duration::from_secs(5);
const HEALTH_TIMEOUT: Duration = Duration::from_secs(10);

/// The last answer to a scrape, and when it was made.
pub type LastScrape = Mutex<Option<(Instant, String)>>;

struct Series(Registry);

impl Series {
    fn gauge(&self, name: &str, help: &str, value: f64) -> Result<()> {
        let gauge = GaugeVec::new(Opts::new(name, help), &[])?;
        gauge.with_label_values::<&str>(&[]).set(value);
        Ok(self.0.register(Box::new(gauge))?)
    }

    fn gauges(&self, name: &str, help: &str, label: &str, values: impl Iterator<Item = (String, f64)>) -> Result<()> {
        let gauges = GaugeVec::new(Opts::new(name, help), &[label])?;
        values.for_each(|(label, value)| gauges.with_label_values(&[label]).set(value));
        Ok(self.0.register(Box::new(gauges))?)
    }
}

/// Fails if the store cannot be read.
pub async fn health(view: &View) -> Result<()> {
    let read = async { view.read().await?.last_event_id().await.map(drop) };
    tokio::time::timeout(HEALTH_TIMEOUT, read).await.context("the store does not answer")?
}

pub async fn metrics(view: &Arc<View>, last: &LastScrape) -> Result<String> {
    let mut last = last.lock().await;
    if let Some((_, text)) = last.as_ref().filter(|(made, _)| made.elapsed() < FRESH) {
        return Ok(text.clone());
    }
    let series = Series(Registry::new_custom(Some("muster".into()), None)?);
    describe_nodes(
        &series,
        &status(view, StatusRequest { without_steps: true, ..Default::default() }).await?,
        view.clock.now(),
    )?;
    describe_controller(view, &series).await?;
    Ok(last.insert((Instant::now(), TextEncoder::new().encode_to_string(&series.0.gather())?)).1.clone())
}

async fn describe_controller(view: &View, series: &Series) -> Result<()> {
    let version = [(env!("CARGO_PKG_VERSION").to_owned(), 1.0)];
    series.gauges("build_info", "The controller's version.", "version", version.into_iter())?;
    let unset = unset_secrets(view, &view.inventory()).await?.len();
    series.gauge("secrets_unset", "Secrets that an operator has yet to supply.", unset as f64)?;
    let free = machine::free_bytes(&view.directory)?;
    series.gauge("state_free_bytes", "Free space where the state is kept.", free as f64)?;
    series.gauge("max_open_files", "The limit on open files. Each node takes one.", machine::file_limit() as f64)?;

    let events =
        IntCounterVec::new(Opts::new("events_total", "Audit events since the controller started."), &["kind"])?;
    let counts = lock(&view.event_counts);
    for kind in EventKind::WORDS {
        events.with_label_values(&[kind]).inc_by(counts.get(*kind).copied().unwrap_or(0));
    }
    Ok(series.0.register(Box::new(events))?)
}

fn describe_nodes(series: &Series, status: &ClusterStatus, now: i64) -> Result<()> {
    use NodeState::{Converging, Failed, Pending, Ready, Revoked};
    let count = |holds: &dyn Fn(&NodeStatus) -> bool| status.nodes.iter().filter(|node| holds(node)).count() as f64;
    let by_state = [Pending, Converging, Ready, Failed, Revoked]
        .map(|state| (state.word().to_owned(), count(&|node| node.state() == state)));
    series.gauges("nodes", "Nodes by state.", "state", by_state.into_iter())?;
    let remembered = [Converging, Ready, Failed]
        .map(|state| (state.word().to_owned(), count(&|node| node.state() == state && !node.online)));
    series.gauges(
        "nodes_offline",
        "Those of them that are offline, and so only remembered.",
        "state",
        remembered.into_iter(),
    )?;
    let by_step = StepName::ALL.iter().map(StepName::to_string);
    let by_step = by_step.map(|step| (step.clone(), count(&|node| node.state() == Failed && node.step == step)));
    series.gauges("nodes_failed", "Failed nodes, by the step that is the cause.", "step", by_step)?;

    let is_expected = |node: &NodeStatus| node.expected && node.hold.is_none();
    let is_missing = |node: &NodeStatus| is_expected(node) && !node.online && node.state() != Pending;
    let is_late = |node: &NodeStatus| is_expected(node) && (node.state() != Ready || !node.online);
    let missing = status.nodes.iter().filter(|node| is_missing(node));
    let oldest = missing.filter_map(|node| words::seconds_of(node.last_seen_at.as_ref()?)).min();
    let age = oldest.map_or(0, |time| (now - time).max(0));
    let short_pools = status.pools.iter().filter(|pool| !pool.fault.is_empty()).count();
    let has_halted = status.rollout.as_ref().is_some_and(|rollout| !rollout.halted.is_empty());
    let is_maintenance_halted = status.maintenance.as_ref().is_some_and(Maintenance::has_halted);
    let has_fallen_back = status.agent_upgrade.as_ref().is_some_and(|upgrade| !upgrade.halted.is_empty());
    for (name, help, value) in [
        ("nodes_online", "Nodes that are connected.", count(&|node| node.online)),
        ("nodes_missing", "Enrolled nodes that are offline, and not by design.", count(&is_missing)),
        ("nodes_missing_age_seconds", "How long ago the longest missing node was last heard.", age as f64),
        ("nodes_not_ready", "Nodes that `muster wait` would wait for.", count(&is_late)),
        ("nodes_held", "Nodes that an operator holds.", count(&|node| node.hold.is_some())),
        ("pools_below_min", "Pools with fewer ready members than their `min`.", short_pools as f64),
        ("generation", "The current generation.", status.generation as f64),
        ("paused", "1 after a restore, until the next apply.", status.paused.into()),
        ("reports_unstored", "1 while nodes' reports cannot be stored.", (!status.fault.is_empty()).into()),
        (
            "inventory_unreadable",
            "1 while this release cannot read the inventory.",
            (!status.unreadable.is_empty()).into(),
        ),
        ("rollout_halted", "1 while a rollout is halted.", has_halted.into()),
        ("maintenance_halted", "1 while a reboot or a patch is halted.", is_maintenance_halted.into()),
        ("agent_upgrade_halted", "1 while agent upgrades are halted.", has_fallen_back.into()),
    ] {
        series.gauge(name, help, value)?;
    }
    Ok(())
}
