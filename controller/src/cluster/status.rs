//! How the cluster stands: the store's rows and reports, with who is online.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
    time::Duration,
};

use anyhow::Result;
use muster_proto::{
    NodeName,
    v1::{ClusterStatus, NodeState, NodeStatus, PoolStatus, Span, StatusRequest},
};
use tokio::{task::JoinSet, time::timeout};

use super::{
    Cluster, LONG_POLL, causes,
    diagnosis::{Diagnosis, Evidence, diagnose},
    presence::PROBE_TIMEOUT,
    selection::{Chosen, Selected},
    start_command, timeline,
    world::World,
};
use crate::{
    clock,
    inventory::Pool,
    store::{NodeRow, RefusalRow, ReportRow},
    sync::lock,
    words,
};

/// How many nodes' timelines make the typical one.
const BOOT_SAMPLE: usize = 500;

pub struct Records {
    pub reports: HashMap<String, ReportRow>,
    pub refusals: HashMap<String, RefusalRow>,
    /// They have a stream, and did not answer a probe.
    pub silent: HashSet<NodeName>,
    /// Whether a connected node's lag is worth rendering its spec for.
    pub is_exact: bool,
}

/// A node's status, and the node of the inventory that it waits for.
type Standing = (NodeStatus, Option<NodeName>);

impl Cluster {
    pub async fn status(self: &Arc<Self>, request: StatusRequest) -> Result<ClusterStatus> {
        let mut versions = self.version.subscribe();
        if self.serving.is_some() {
            let _ = timeout(LONG_POLL, versions.wait_for(|now| Some(*now) != request.unless_version)).await;
        }
        let version = *versions.borrow();
        let selection = request.selection.unwrap_or_default();
        let mut silent = HashSet::new();
        if let Some(patience) = request.probe_ms {
            let names = Selected::new(&self.inventory(), &selection)?.names(|_| true);
            silent = self.silent_among(names, Duration::from_millis(patience.into())).await;
        }
        let (rows, mut records) = self.all_records(silent).await?;
        // After the reports, so that none is judged by a world that is older than its spec.
        let world = self.world();
        let selected = Selected::new(world.inventory(), &selection)?;
        let typical_boot = typical_boot(&selected, &records);
        let mut standings = Vec::new();
        for chosen in &selected.nodes {
            let is_free =
                |row: &NodeRow| row.pool.is_some() && row.standing.key.is_none() && row.standing.revoked_at.is_none();
            if let Some(row) = rows.get(&chosen.node.name).filter(|row| chosen.is_named || !is_free(row)) {
                let (mut status, diagnosis) = self.node_status(&world, chosen, row, &mut records);
                status.steps.retain(|_| !request.without_steps);
                standings.push((status, awaited(&world, &diagnosis)));
            }
        }
        let nodes = self.with_root_causes(&world, standings).await?;
        Ok(ClusterStatus {
            cluster: world.inventory().cluster.to_string(),
            generation: world.generation,
            serving: self.serving.is_some(),
            paused: world.paused,
            moved_to: world.moved.as_ref().map(|moved| moved.node.clone()).unwrap_or_default(),
            pools: selected.pools.iter().map(|pool| pool_status(pool, &nodes, &records)).collect(),
            nodes,
            version,
            rollout: world.rollout.as_ref().map(super::rollout::describe),
            agent_upgrade: lock(&self.upgrades).summary(),
            typical_boot,
            fault: self.unstored.fault().unwrap_or_default(),
            start_command: start_command(&self.directory).into(),
            unreadable: world.unreadable.clone().unwrap_or_default(),
        })
    }

    pub(super) async fn all_records(&self, silent: HashSet<NodeName>) -> Result<(HashMap<NodeName, NodeRow>, Records)> {
        let mut db = self.store.read().await?;
        let rows = db.nodes().await?.into_iter().map(|row| (row.name.clone(), row)).collect();
        let (reports, refusals) = (db.reports(None).await?, db.refusals(None).await?);
        Ok((rows, Records { reports, refusals, silent, is_exact: false }))
    }

    /// A machine that loses its power or freezes leaves its stream open for most of a minute. An answer also shows that
    /// all which the node said before it is stored.
    pub(super) async fn silent_among(self: &Arc<Self>, names: Vec<NodeName>, patience: Duration) -> HashSet<NodeName> {
        let mut probes = JoinSet::new();
        for name in names.into_iter().filter(|name| self.presence.is_online(name)) {
            let cluster = self.clone();
            probes.spawn(async move {
                let answer = timeout(patience.min(PROBE_TIMEOUT), cluster.answers_anywhere(&name)).await;
                (answer != Ok(true)).then_some(name)
            });
        }
        probes.join_all().await.into_iter().flatten().collect()
    }

    /// The nodes that these wait for need not be among them.
    pub(super) async fn with_root_causes(&self, world: &World, mut all: Vec<Standing>) -> Result<Vec<NodeStatus>> {
        let asked_for = all.len();
        let mut index: HashMap<_, _> = all.iter().zip(0..).map(|((node, _), at)| (node.name.clone(), at)).collect();
        let mut next = 0;
        while let Some((_, server)) = all.get(next) {
            next += 1;
            let server = server.as_ref().filter(|name| !index.contains_key(name.as_str()));
            let Some(node) = server.and_then(|name| world.inventory().node(name.as_str())) else { continue };
            let Some((row, mut records)) = self.records_of(&node.name).await? else { continue };
            let (status, diagnosis) = self.node_status(world, &Chosen { node, is_named: true }, &row, &mut records);
            index.insert(status.name.clone(), all.len());
            all.push((status, awaited(world, &diagnosis)));
        }
        let link = |at: usize| (&all[at].0, all[at].1.as_ref().map(NodeName::as_str));
        let find = |name: &str| index.get(name).copied().map(link);
        let roots: Vec<_> = (0..asked_for).map(|at| causes::trace(link(at), find)).collect();
        Ok(all.into_iter().zip(roots).map(|((status, _), root_cause)| NodeStatus { root_cause, ..status }).collect())
    }

    pub(super) async fn records_of(&self, name: &NodeName) -> Result<Option<(NodeRow, Records)>> {
        let mut db = self.store.read().await?;
        let Some(row) = db.node(name).await? else { return Ok(None) };
        let only = Some(name.as_str());
        let (reports, refusals) = (db.reports(only).await?, db.refusals(only).await?);
        Ok(Some((row, Records { reports, refusals, silent: HashSet::new(), is_exact: false })))
    }

    pub(super) fn node_status(
        &self,
        world: &World,
        chosen: &Chosen<'_>,
        row: &NodeRow,
        records: &mut Records,
    ) -> (NodeStatus, Diagnosis) {
        let Chosen { node, is_named } = *chosen;
        let live = row.standing.key.and_then(|key| self.presence.online(&node.name, key));
        let is_silent = records.silent.contains(&node.name);
        let live = live.filter(|_| !is_silent);
        let online = live.is_some();
        let policy = (!online && node.pool.is_none()).then(|| world.resolver.access(node).enrol);
        let latest = self.unstored.report(&node.name, row.standing.key).or(records.reports.remove(node.name.as_str()));
        let (report, reported_at) = latest.map(|row| (row.report, row.reported_at)).unzip();
        let (given, as_given) = world.assigned(node);
        let lag = report.as_ref().filter(|report| report.generation == given.generation).and_then(|report| {
            self.lag(given, as_given, row.revision, report.revision.into(), records.is_exact || !online)
        });
        let diagnosis = diagnose(&Evidence {
            row,
            report: report.as_ref(),
            reported_at,
            refusal: records.refusals.get(node.name.as_str()),
            token_fault: policy.as_ref().and_then(|policy| row.standing.unusable(policy, clock::now())),
            is_fresh: live.as_ref().is_some_and(|live| live.has_reported),
            spec_fault: live.and_then(|live| live.fault),
            online,
            lag,
            generation: given.generation,
            awaits_wave: world.rollout.as_ref().is_some_and(|rollout| rollout.awaited_turn(&node.name).is_some()),
            paused: world.paused,
            serving: self.serving.is_some(),
        });
        let may_be_off = policy.is_none_or(|policy| policy.reuse);
        // One that has just enrolled, or is finding a restarted controller, is not off.
        let is_off = !online && (row.standing.key.is_none() || is_silent || self.absence(row).is_some());
        let last_seen_at =
            row.standing.key.and(reported_at.max(self.presence.left_at(&node.name)).max(row.enrolled_at));
        let report = report.unwrap_or_default();
        let status = NodeStatus {
            name: node.name.to_string(),
            roles: node.roles().to_vec(),
            ip: node.ip.or(row.address).map(|ip| ip.to_string()),
            state: diagnosis.state.into(),
            online,
            sandbox: report.sandbox,
            generation: report.generation,
            steps: report.steps,
            agent: report.agent,
            cause: diagnosis.cause.clone(),
            step: diagnosis.step.clone(),
            root_cause: None,
            last_seen_at: last_seen_at.filter(|_| !online).map(words::timestamp),
            contested: diagnosis.is_contested,
            pool: row.pool.clone(),
            expected: is_named || diagnosis.state != NodeState::Revoked && !(may_be_off && is_off),
        };
        (status, diagnosis)
    }
}

/// A mount may name its server by a full name or an address.
pub fn awaited(world: &World, diagnosis: &Diagnosis) -> Option<NodeName> {
    let host = Some(&diagnosis.waits_for).filter(|host| !host.is_empty())?.parse().ok()?;
    Some(world.inventory().node_at(&host)?.name.clone())
}

fn typical_boot(selected: &Selected<'_>, records: &Records) -> Vec<Span> {
    let reports = selected.nodes.iter().filter_map(|chosen| records.reports.get(chosen.node.name.as_str()));
    let booted: Vec<_> = reports.filter(|row| row.report.timeline.is_some_and(|it| it.ready_ms.is_some())).collect();
    timeline::typical(booted.iter().step_by(booted.len() / BOOT_SAMPLE + 1).map(|row| timeline::spans(&row.report)))
}

pub fn describe(refusal: &RefusalRow) -> String {
    format!("{} (from {})", refusal.reason, refusal.source)
}

fn pool_status(pool: &Pool, nodes: &[NodeStatus], records: &Records) -> PoolStatus {
    let is_member =
        |node: &&NodeStatus| node.pool.as_deref() == Some(pool.name.as_str()) && node.state() != NodeState::Pending;
    let members = nodes.iter().filter(is_member);
    let ready = members.clone().filter(|node| node.online && node.state() == NodeState::Ready).count();
    let narrow = |number: usize| number.try_into().unwrap_or(u32::MAX);
    let refusal = records.refusals.get(pool.name.as_str());
    PoolStatus {
        name: pool.name.to_string(),
        members: narrow(members.count()),
        ready: narrow(ready),
        min: narrow(pool.min),
        max: narrow(pool.max),
        fault: if ready < pool.min { format!("{ready} ready, and `min` is {}", pool.min) } else { String::new() },
        refusal: refusal
            .map(|row| format!("{} at {}", describe(row), words::timestamp(row.refused_at)))
            .unwrap_or_default(),
    }
}
