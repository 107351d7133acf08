//! All that is known of one node, and what to do about it.

use anyhow::{Context, Result};
use muster_proto::v1::{NodeDetail, NodeState};

use super::{
    Cluster,
    selection::{Chosen, find_node},
    status::{awaited, describe},
    timeline,
    world::World,
};
use crate::{clock, inventory::Node, words};

const REFUSALS_SHOWN: u32 = 5;

impl Cluster {
    pub async fn node_detail(&self, name: &str) -> Result<NodeDetail> {
        self.require_here()?;
        let world = self.world();
        let node = find_node(world.inventory(), name)?;
        let name = node.name.as_str();
        let (row, mut records) = self.records_of(&node.name).await?.context("the inventory is being applied")?;
        let mut db = self.store.read().await?;
        let (last_error, last_error_at) = db.last_error(name).await?.unzip();
        let refusals = db.refusal_events(name, REFUSALS_SHOWN).await?;
        drop(db);

        let report = records.reports.get(name);
        let reported_at = report.map(|row| row.reported_at);
        let spans = report.map(|row| timeline::spans(&row.report)).unwrap_or_default();
        let length_ms = report.and_then(|row| timeline::length_ms(&row.report));
        let (status, diagnosis) = self.node_status(&world, &Chosen { node, is_named: true }, &row, &mut records);
        let server = awaited(&world, &diagnosis);
        let status = self.with_root_causes(&world, vec![(status, server.clone())]).await?.pop().unwrap_or_default();

        let mut advice = Vec::from_iter(self.unstored.fault().map(|fault| format!("Mend the controller: {fault}.")));
        advice.extend(self.secrets_to_set(&world, node).await?);
        match status.root_cause.as_ref().map(|root| root.node.clone()).or(server.map(|name| name.to_string())) {
            Some(server) => advice.push(format!("Run `muster show {server}`.")),
            None => advice.extend(diagnosis.advice(&row, status.online, &self.how_to_start())),
        }
        let refusal = records.refusals.get(name);
        let is_unspent = row.pool.is_none() && status.state() == NodeState::Pending;
        let expires_at = row.standing.expires_at(&world.resolver.access(node).enrol).filter(|_| is_unspent);
        let from = reported_at.zip(length_ms).map(|(at, length)| at.saturating_sub_unsigned(length / 1000));
        // A node that is stuck sends nothing new, and time goes on.
        let silence_ms = reported_at.filter(|_| status.online).map_or(0, |at| (clock::now() - at).max(0) * 1000);
        Ok(NodeDetail {
            fqdn: world.inventory().fqdn(node),
            current_generation: world.generation,
            enrolled_at: row.standing.key.and(row.enrolled_at).map(words::timestamp),
            reported_at: reported_at.map(words::timestamp),
            token_expires_at: expires_at.map(words::timestamp),
            refusal: refusal.map(describe),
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
            status: Some(status),
        })
    }

    async fn secrets_to_set(&self, world: &World, node: &Node) -> Result<Vec<String>> {
        let Ok(resolved) = world.resolve_assigned(node) else { return Ok(Vec::new()) };
        let mut used = resolved.spec.secrets();
        used.extend(world.inventory().join_secret().filter(|_| resolved.spec.directory.is_some()));
        let unset = self.unset_secrets(world.inventory()).await?;
        let needed = unset.iter().filter(|unset| used.iter().any(|name| name.as_str() == *unset));
        Ok(needed.map(|secret| format!("Run `muster secret set {secret}`.")).collect())
    }
}
