//! Gathers what `export` writes in other programs' formats, and the way to one node for `muster ssh`.

use std::collections::HashMap;

use anyhow::{Result, bail};
use muster_inventory::Node;
use muster_proto::v1::{ExportRequest, Facts, SshLogin};

use super::known_hosts::known_hosts;
use crate::{
    core::View,
    export::{self, Hardware, Host, Listing, Needs},
    failure::refusal,
    model::{
        Snapshot,
        selection::{Selected, find_node},
    },
    rules::host_keys::owner_name,
    threads::heavy,
};

pub async fn export(view: &View, mut request: ExportRequest) -> Result<String> {
    view.require_here()?;
    let (snapshot, needs) = (view.snapshot(), Needs::of(request.format()));
    let known_nodes = &snapshot.known_nodes();
    let is_listed = |node: &Node| node.pool.is_none() || needs.free_names || known_nodes.address(node).is_some();
    let names = Selected::new(snapshot.inventory(), &request.selection.take().unwrap_or_default())?
        .names(|chosen| is_listed(chosen.node) && !known_nodes.is_revoked(chosen.node));

    let _turn = view.heavy_queries.acquire().await?;
    let mut db = view.read().await?;
    let facts = if needs.hardware { db.all_facts().await? } else { HashMap::new() };
    let keys = if needs.keys { db.all_host_keys().await? } else { HashMap::new() };
    drop(db);

    heavy(|| {
        let gather = |node| {
            let mut host = host(&snapshot, node);
            if let Some(row) = keys.get(&owner_name(node, &host.key_policy)) {
                let private = view.keys().open_host_keys(row, host.key_policy.rsa)?;
                host.keys = private.iter().map(|key| key.public_key().clone()).collect();
            }
            if needs.hardware {
                host.hardware =
                    facts.get(node.name.as_str()).map_or_else(|| expected_hardware(&snapshot, node), reported_hardware);
            }
            Ok(host)
        };
        let nodes = names.iter().filter_map(|name| snapshot.inventory().node(name.as_str()));
        export::render(&listing(&snapshot, nodes.map(gather).collect::<Result<_>>()?), &request)
    })
}

pub async fn ssh_login(view: &View, name: &str) -> Result<SshLogin> {
    view.require_here()?;
    let snapshot = view.snapshot();
    let inventory = snapshot.inventory();
    let node = find_node(inventory, name)?;
    let way: Vec<_> = [node].into_iter().chain(jump(&snapshot)).collect();
    if let Some(Node { name, .. }) = way.iter().find(|node| snapshot.known_nodes().is_revoked(node)) {
        bail!(refusal(format!("{name} is revoked, so its host keys are not trusted")));
    }
    if let Some(pool) = node.pool.as_ref().filter(|_| snapshot.known_nodes().address(node).is_none()) {
        bail!(refusal(format!("no machine of the pool {} holds the name {}", pool.name, node.name)));
    }
    let known_hosts = known_hosts(view, Some(way.iter().map(|node| node.name.clone()).collect())).await?;
    Ok(SshLogin { known_hosts, ..listing(&snapshot, Vec::new()).login(&host(&snapshot, node)) })
}

fn jump(snapshot: &Snapshot) -> Option<&Node> {
    snapshot.inventory().node(snapshot.inventory().jump.as_ref()?.as_str())
}

fn listing<'a>(snapshot: &'a Snapshot, hosts: Vec<Host<'a>>) -> Listing<'a> {
    let inventory = snapshot.inventory();
    Listing { inventory, hosts, jump: jump(snapshot).map(|node| host(snapshot, node).hop(inventory, false)) }
}

fn host<'a>(snapshot: &Snapshot, node: &'a Node) -> Host<'a> {
    let access = snapshot.resolver.access(node);
    // During a rollout, sshd listens where the node's own generation says.
    let (assigned, as_assigned) = snapshot.assigned(node);
    let is_current = assigned.generation == snapshot.generation;
    Host {
        node,
        fqdn: snapshot.inventory().fqdn(node),
        address: snapshot.known_nodes().address(node),
        ssh_port: if is_current { access.ssh_port } else { assigned.resolver.access(as_assigned).ssh_port },
        is_transient: node.pool.is_some() || access.enrol.reuse,
        key_policy: access.host_keys,
        keys: Vec::new(),
        hardware: Hardware::default(),
    }
}

fn reported_hardware(facts: &Facts) -> Hardware {
    Hardware { cpus: Some(facts.cpus), memory_bytes: Some(facts.memory_bytes), gpus: facts.gpus.len().try_into().ok() }
}

fn expected_hardware(snapshot: &Snapshot, node: &Node) -> Hardware {
    let expect = snapshot.resolver.resolve(node).ok().and_then(|resolved| resolved.spec.expect);
    expect.map(|it| Hardware { cpus: it.cpus, memory_bytes: it.memory_bytes, gpus: it.gpus }).unwrap_or_default()
}
