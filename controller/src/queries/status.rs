//! How the cluster stands: the store's rows and reports, with who is online.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
    time::Duration,
};

use anyhow::Result;
use muster_proto::{
    NodeName, lock,
    v1::{ClusterStatus, NodeStatus, Span, StatusRequest},
};
use tokio::time::timeout;

use super::{LONG_POLL, rotation};
use crate::{
    core::{View, observations::Observations, streams::silent_among},
    model::{
        RolloutRow, Snapshot,
        selection::{Chosen, Selected},
    },
    rules::{
        causes::{self, Waiter},
        maintenance,
        status::{Precision, node_status, pool_status, waiter},
        timeline,
        waves::NodeSample,
    },
    state::start_command,
    threads::heavy,
};

/// How many nodes' timelines make the typical one.
const BOOT_SAMPLE: usize = 500;

pub async fn status(view: &Arc<View>, request: StatusRequest) -> Result<ClusterStatus> {
    let mut versions = view.signals.status.subscribe();
    if view.is_daemon() {
        let _ = timeout(LONG_POLL, versions.wait_for(|now| Some(*now) != request.unless_version)).await;
    }
    let version = *versions.borrow();
    let selection = request.selection.unwrap_or_default();
    let mut silent = HashSet::new();
    if let Some(patience) = request.probe_ms {
        let names = Selected::new(&view.inventory(), &selection)?.names(|_| true);
        silent = silent_among(view, names, Duration::from_millis(patience.into())).await;
    }
    let _turn = view.heavy_queries.acquire().await?;
    let mut observations = Observations::of_all(view, silent).await?;
    // After the reports, so that none is judged by a snapshot that is older than its spec.
    let snapshot = view.snapshot();
    let selected = Selected::new(snapshot.inventory(), &selection)?;
    let rotation = rotation::for_status(view, &snapshot, observations.rows.values()).await?;
    let maintenance = heavy(|| {
        let report_of = |name: &NodeName| observations.reports.get(name.as_str())?.unpack().report.maintenance;
        maintenance::describe(&snapshot, report_of)
    });
    let (typical_boot, waiters) = heavy(|| {
        let typical_boot = typical_boot(&selected, &observations);
        let waiter_of = |chosen: &Chosen<'_>| {
            let observed = observations
                .take(view, &chosen.node.name)
                .filter(|it| chosen.is_named || !it.row.is_free() || snapshot.holds.contains_key(&it.row.name))?;
            let (mut status, diagnosis) = node_status(&snapshot, *chosen, observed, Precision::Quick);
            if request.without_steps {
                status.steps = Vec::new();
            }
            Some(waiter(&snapshot, status, &diagnosis))
        };
        (typical_boot, selected.nodes.iter().filter_map(waiter_of).collect())
    });
    let nodes = with_root_causes(view, &snapshot, waiters).await?;
    let pools =
        selected.pools.iter().map(|pool| pool_status(pool, &nodes, observations.refusals.get(pool.name.as_str())));
    Ok(ClusterStatus {
        cluster: snapshot.inventory().cluster.to_string(),
        generation: snapshot.generation,
        serving: view.is_daemon(),
        paused: snapshot.paused,
        moved_to: snapshot.moved.as_ref().map(|moved| moved.node.clone()).unwrap_or_default(),
        pools: pools.collect(),
        nodes,
        version,
        rollout: snapshot.rollout.as_ref().map(RolloutRow::describe),
        agent_upgrade: lock(&view.upgrades).summary(),
        maintenance,
        rotation,
        typical_boot,
        fault: view.unstored.fault().unwrap_or_default(),
        start_command: start_command(&view.directory).into(),
        unreadable: snapshot.unreadable.clone().unwrap_or_default(),
    })
}

/// The nodes that these wait for need not be among them.
pub(super) async fn with_root_causes(
    view: &View,
    snapshot: &Snapshot,
    mut waiters: Vec<Waiter>,
) -> Result<Vec<NodeStatus>> {
    if waiters.iter().all(|waiter| waiter.waits_for.is_none()) {
        return Ok(waiters.into_iter().map(|waiter| waiter.status).collect());
    }
    let asked_for = waiters.len();
    let mut index: HashMap<_, _> =
        waiters.iter().zip(0..).map(|(waiter, at)| (waiter.status.name.clone(), at)).collect();
    let mut next = 0;
    while let Some(Waiter { waits_for, .. }) = waiters.get(next) {
        next += 1;
        let server = waits_for.as_ref().filter(|name| !index.contains_key(name.as_str()));
        let Some(node) = server.and_then(|name| snapshot.inventory().node(name.as_str())) else { continue };
        let mut observations = Observations::of_one(view, &node.name).await?;
        let Some(observed) = observations.take(view, &node.name) else { continue };
        let (status, diagnosis) = node_status(snapshot, Chosen { node, is_named: true }, observed, Precision::Quick);
        index.insert(status.name.clone(), waiters.len());
        waiters.push(waiter(snapshot, status, &diagnosis));
    }
    Ok(heavy(|| {
        let find = |name: &str| index.get(name).map(|at| &waiters[*at]);
        let roots: Vec<_> = waiters[..asked_for].iter().map(|waiter| causes::trace(waiter, find)).collect();
        waiters.into_iter().zip(roots).map(|(waiter, root_cause)| NodeStatus { root_cause, ..waiter.status }).collect()
    }))
}

/// How the wanted nodes stand, for planning and judging waves.
pub async fn samples(
    view: &View,
    snapshot: &Snapshot,
    silent: HashSet<NodeName>,
    is_wanted: impl Fn(&NodeName) -> bool,
) -> Result<HashMap<NodeName, NodeSample>> {
    let mut observations = Observations::of_all(view, silent).await?;
    let sample = |node| {
        let chosen = Chosen { node, is_named: true };
        let observed = observations.take(view, &node.name)?;
        // With no daemon, a node is taken to be there.
        let is_gone = observed.is_silent || observed.has_daemon && observed.absence.is_some();
        let is_too_old = observed.report.as_ref().is_some_and(|row| row.report.needs_upgrade);
        let (mut status, diagnosis) = node_status(snapshot, chosen, observed, Precision::Exact);
        // One item that is done shows that there are any. The rest would fill the memory.
        let mut done = 0..;
        status.steps.retain(|step| !step.state().is_done() || done.next() == Some(0));
        status.steps.shrink_to_fit();
        let is_absent = is_gone && !status.online;
        let (is_current, is_out_of_service) = (diagnosis.is_current, snapshot.is_out_of_service(&node.name));
        Some((node.name.clone(), NodeSample { status, is_current, is_absent, is_too_old, is_out_of_service }))
    };
    Ok(heavy(|| snapshot.inventory().nodes.iter().filter(|node| is_wanted(&node.name)).filter_map(sample).collect()))
}

fn typical_boot(selected: &Selected<'_>, observations: &Observations) -> Vec<Span> {
    let reports = selected.nodes.iter().filter_map(|chosen| observations.reports.get(chosen.node.name.as_str()));
    let sample = reports.clone().step_by(reports.count() / BOOT_SAMPLE + 1).map(|row| row.unpack().report);
    let booted = sample.filter(|report| report.timeline.is_some_and(|it| it.ready_ms.is_some()));
    timeline::typical(booted.map(|report| timeline::spans(&report)))
}
