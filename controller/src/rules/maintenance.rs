//! The waves of a reboot or a patch: who goes in which, how each node stands, and how far they have come.

use std::collections::{BTreeMap, HashMap, HashSet};

use muster_inventory::{Inventory, Resolved};
use muster_proto::{
    Host, NodeName, Spec,
    spec::Provider,
    v1::{Batch, Maintenance, MaintenanceReport, MaintenanceStage as Stage, NodeState},
};

use super::{
    rollouts,
    waves::{self, Health, NodeSample},
};
use crate::model::{Baseline, Job, Phase, RolloutKind, RolloutRow, Snapshot, selection::fold};

/// Why a node is left out. Each completes "these ...".
pub fn hindrance(sample: &NodeSample) -> Option<&'static str> {
    let is_too_old = sample.status.online && sample.is_too_old;
    let reasons = [
        (sample.status.hold.is_some(), "are held"),
        (sample.status.state() == NodeState::Revoked, "are revoked"),
        (!sample.is_enrolled(), "are not enrolled"),
        (sample.is_absent, "are offline"),
        (is_too_old, "have an agent that is too old"),
    ];
    reasons.into_iter().find_map(|(applies, reason)| applies.then_some(reason))
}

/// Those that get a wave to themselves: the nodes that others rely on, and those that ask for it.
pub fn servers(snapshot: &Snapshot) -> HashSet<NodeName> {
    let (inventory, mut servers) = (snapshot.inventory(), HashSet::new());
    for node in &inventory.nodes {
        let Ok(Resolved { spec, .. }) = snapshot.resolve_assigned(node) else { continue };
        let serves = !spec.exports.is_empty() || spec.samba.is_some() || spec.drain.as_ref().is_some_and(|it| it.alone);
        servers.extend(serves.then(|| node.name.clone()));
        servers.extend(relied_on(inventory, &spec).filter(|name| *name != node.name));
    }
    servers
}

fn relied_on(inventory: &Inventory, spec: &Spec) -> impl Iterator<Item = NodeName> {
    let mut hosts: Vec<Host> = spec.mounts.values().filter_map(|mount| mount.source.server()?.parse().ok()).collect();
    hosts.extend(spec.dns.iter().flat_map(|dns| &dns.servers).map(|address| Host::Ip(*address)));
    hosts.extend(spec.time.iter().flat_map(|time| time.servers.clone()));
    let proxy = spec.proxy.as_ref().and_then(|proxy| proxy.url.as_str().parse::<http::Uri>().ok());
    hosts.extend(proxy.and_then(|url| url.host()?.parse().ok()));
    match spec.directory.as_ref().map(|directory| &directory.provider) {
        Some(Provider::ActiveDirectory(it)) => hosts.extend(it.servers.iter().cloned().map(Host::Name)),
        Some(Provider::Freeipa(it)) => hosts.extend(it.servers.iter().cloned().map(Host::Name)),
        Some(Provider::Ldap(it)) => hosts.extend(it.servers.iter().map(|url| url.host.clone())),
        None => {}
    }
    hosts.into_iter().filter_map(|host| Some(inventory.node_at(&host)?.name.clone()))
}

/// Servers go first and alone, then the rest in batches, and last, also alone, the nodes that run a controller.
pub fn arrange(
    job: Job,
    names: &[NodeName],
    samples: &HashMap<NodeName, NodeSample>,
    [servers, controllers]: [&HashSet<NodeName>; 2],
    batch: &Batch,
) -> RolloutRow {
    let nodes = names.iter().filter_map(|name| Some((name.clone(), samples.get(name)?.baseline())));
    let (last, others): (Vec<_>, Vec<_>) = nodes.partition(|(name, _)| controllers.contains(name));
    let (first, mut rest): (Vec<_>, Vec<_>) = others.into_iter().partition(|(name, _)| servers.contains(name));
    // A node that is ready can show that the change keeps it so.
    rest.sort_by_key(|(name, _)| samples[name].status.state() != NodeState::Ready);
    let batches = rest.chunks(waves::batch_size(batch, rest.len()));
    rollouts::of_job(job, first.chunks(1).chain(batches).chain(last.chunks(1)).map(<[_]>::to_vec), batch)
}

/// For a node of the open wave. A fault of a step is only late, since a boot may mend it by itself.
pub fn health(job: &Job, sample: &NodeSample, before: &Baseline) -> Health {
    let status = &sample.status;
    let report = status.maintenance.as_ref().filter(|report| report.id == job.id);
    let is_pooled = status.pool.is_some();
    match status.state() {
        _ if status.hold.is_some() => return Health::Excused,
        // A pool's members come and go.
        _ if job.phase == Phase::Draining && is_pooled && sample.is_absent => return Health::Excused,
        NodeState::Pending if is_pooled => return Health::Late("it has not come back, and its name is free".into()),
        NodeState::Pending | NodeState::Revoked => return Health::Excused,
        _ => {}
    }
    let current = report.filter(|report| report.attempt == job.attempt);
    if let Some(failed) = current.filter(|report| !report.failure.is_empty()) {
        return Health::Worse(failed.failure.clone());
    }
    match (job.phase, report.map(MaintenanceReport::stage)) {
        (_, Some(Stage::Rebooting)) | (Phase::Changing, _) if !status.online => {
            return Health::Late("it has not come back".into());
        }
        _ if sample.is_absent => return Health::Quiet,
        _ if !status.online => return Health::Late("offline".into()),
        _ => {}
    }
    let Some(report) = current else { return Health::Waiting };
    match (job.phase, report.stage()) {
        (_, Stage::Draining | Stage::Patching) => Health::Busy,
        (Phase::Draining, Stage::Drained) => Health::Well,
        (Phase::Draining, _) if report.changed => Health::Well,
        (_, Stage::Drained | Stage::Rebooting) => Health::Late("it has not gone down".into()),
        (_, Stage::Undraining) => Health::Busy,
        _ if !report.changed => Health::Waiting,
        // Even one that was not ready before, or a fault that all share would leave every node drained.
        (_, Stage::Returning) => {
            Health::Late(if status.cause.is_empty() { "not ready".into() } else { status.cause.clone() })
        }
        _ => still_well(sample, before),
    }
}

/// For a node that has been changed.
pub fn still_well(sample: &NodeSample, before: &Baseline) -> Health {
    match sample.compared_with(before) {
        Health::Quiet => Health::Late("offline".into()),
        Health::Worse(cause) | Health::Broken(cause) => Health::Late(cause),
        health => health,
    }
}

/// For a node of an earlier wave, since a fault can take time to show.
pub fn health_since(sample: &NodeSample, before: &Baseline) -> Health {
    let has_left = sample.status.pool.is_some() && !sample.status.online;
    if has_left || sample.status.hold.is_some() { Health::Well } else { still_well(sample, before) }
}

pub fn describe(
    snapshot: &Snapshot,
    report_of: impl Fn(&NodeName) -> Option<MaintenanceReport>,
) -> Option<Maintenance> {
    let rollout = snapshot.maintenance.as_ref()?;
    let job = rollout.job.as_ref()?;
    let mut stages = BTreeMap::<_, Vec<_>>::new();
    for name in rollout.current_wave().filter(|_| job.phase != Phase::Closed) {
        let report = report_of(name).filter(|report| (report.id, report.attempt) == (job.id, job.attempt));
        stages.entry(report.map_or("waiting", |report| report.word())).or_default().push(name);
    }
    let state = match job.phase {
        Phase::Done => Maintenance::DONE,
        Phase::Cancelled => Maintenance::CANCELLED,
        _ if rollout.halted.is_some() => Maintenance::HALTED,
        _ => Maintenance::RUNNING,
    };
    let other = rollouts::in_the_way(snapshot, RolloutKind::Maintenance).filter(|_| job.phase == Phase::Closed);
    let waits_for = other.map(|other| match other.kind() {
        RolloutKind::Apply => format!("the waves of generation {}", snapshot.generation),
        _ => "a wave of the agent upgrade".into(),
    });
    Some(Maintenance {
        id: job.id,
        task: job.task.word().into(),
        state: state.into(),
        who: job.who.clone(),
        selection: job.selection.clone(),
        rollout: Some(rollout.describe()),
        stages: stages.into_iter().map(|(stage, names)| (stage.to_owned(), fold(names))).collect(),
        passed_over: job.passed_over.clone(),
        waits_for: waits_for.unwrap_or_default(),
    })
}
