//! All that is known of one node, and what to do about it.

use anyhow::{Context, Result};
use muster_inventory::Node;
use muster_proto::v1::{NodeDetail, NodeState};

use super::{secrets::unset_secrets, status::with_root_causes};
use crate::{
    core::{View, observations::Observations},
    model::{
        Snapshot,
        selection::{Chosen, find_node},
    },
    rules::{
        status::{Precision, node_status, waiter},
        timeline,
    },
    words,
};

const REFUSALS_SHOWN: u32 = 5;

pub async fn node_detail(view: &View, name: &str) -> Result<NodeDetail> {
    view.require_here()?;
    let snapshot = view.snapshot();
    let node = find_node(snapshot.inventory(), name)?;
    let name = node.name.as_str();
    let mut observations = Observations::of_one(view, &node.name).await?;
    let observed = observations.take(view, &node.name).context("the inventory is being applied")?;
    let (row, refusal) = (observed.row, observed.refusal);
    let mut db = view.read().await?;
    let (last_error, last_error_at) = db.last_error(name).await?.unzip();
    let refusals = db.refusal_events(name, REFUSALS_SHOWN).await?;
    drop(db);

    let report = observed.report.as_ref();
    let reported_at = report.map(|row| row.reported_at);
    let spans = report.map(|row| timeline::spans(&row.report)).unwrap_or_default();
    let length_ms = report.and_then(|row| timeline::length_ms(&row.report));
    let (status, diagnosis) = node_status(&snapshot, Chosen { node, is_named: true }, observed, Precision::Quick);
    let waiter = waiter(&snapshot, status, &diagnosis);
    let server = waiter.waits_for.clone();
    let status = with_root_causes(view, &snapshot, vec![waiter]).await?.pop().unwrap_or_default();

    let mut advice = Vec::from_iter(view.unstored.fault().map(|fault| format!("Mend the controller: {fault}.")));
    advice.extend(secrets_to_set(view, &snapshot, node).await?);
    match status.root_cause.as_ref().map(|root| root.node.clone()).or(server.map(|name| name.to_string())) {
        Some(server) => advice.push(format!("Run `muster show {server}`.")),
        None => advice.extend(diagnosis.advice(row, status.online, &view.how_to_start())),
    }
    let is_unspent = row.pool.is_none() && status.state() == NodeState::Pending;
    let expires_at = row.enrolment.expires_at(&snapshot.resolver.access(node).enrol).filter(|_| is_unspent);
    let from = reported_at.zip(length_ms).map(|(at, length)| at.saturating_sub_unsigned(length / 1000));
    // A node that is stuck sends nothing new, and time goes on.
    let silence_ms = reported_at.filter(|_| status.online).map_or(0, |at| (view.clock.now() - at).max(0) * 1000);
    Ok(NodeDetail {
        fqdn: snapshot.inventory().fqdn(node),
        current_generation: snapshot.generation,
        enrolled_at: row.enrolment.key.and(row.enrolled_at).map(words::timestamp),
        reported_at: reported_at.map(words::timestamp),
        token_expires_at: expires_at.map(words::timestamp),
        refusal: refusal.map(ToString::to_string),
        refused_at: refusal.map(|refusal| words::timestamp(refusal.refused_at)),
        advice,
        timeline_from: from.map(words::timestamp),
        timeline_ms: match spans.iter().find(|span| span.name == "ready") {
            Some(ready) => ready.began_ms,
            None => length_ms.map_or(0, |length| length.saturating_add_signed(silence_ms)),
        },
        timeline: spans,
        last_error,
        last_error_at: last_error_at.map(words::timestamp),
        refusals,
        tpm_key: row.tpm.as_ref().map(|tpm| tpm.key.to_string()),
        status: Some(status),
    })
}

async fn secrets_to_set(view: &View, snapshot: &Snapshot, node: &Node) -> Result<Vec<String>> {
    let Ok(resolved) = snapshot.resolve_assigned(node) else { return Ok(Vec::new()) };
    let mut used = resolved.spec.secrets();
    used.extend(snapshot.inventory().join_secret().filter(|_| resolved.spec.directory.is_some()));
    let unset = unset_secrets(view, snapshot.inventory()).await?;
    let needed = unset.iter().filter(|unset| used.iter().any(|name| name.as_str() == *unset));
    Ok(needed.map(|secret| format!("Run `muster secret set {secret}`.")).collect())
}
