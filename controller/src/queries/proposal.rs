//! Checks a new inventory, and reads all that `plan` and `apply` need to know about it.

use anyhow::{Result, bail};
use muster_inventory::{Inventory, KnownNodes, Resolver, Source};
use muster_proto::v1::{ApplyRequest, PlanReply};

use super::{
    history::stored_source,
    secrets::{lost_secrets, new_values},
};
use crate::{
    core::View,
    failure::bad_input,
    model::Snapshot,
    rules::{
        self,
        apply::{Proposal, highest_believable_generation, next_generation},
        node_diff::NodeDiff,
        refusals::{Past, review},
    },
    threads::heavy,
};

pub async fn plan(view: &View, request: ApplyRequest) -> Result<PlanReply> {
    view.require_here()?;
    let proposal = read(view, &request).await?;
    let secrets =
        new_values(view, proposal.inventory(), &request.secrets).await?.keys().map(ToString::to_string).collect();
    Ok(PlanReply { secrets, ..heavy(|| rules::plan::plan(&proposal, &request))? })
}

pub async fn read(view: &View, request: &ApplyRequest) -> Result<Proposal> {
    let (source, inventory, rollback_to) = checked(view, request).await?;
    let snapshot = view.snapshot();
    let past = past(view, &snapshot, &source).await?;
    let mut db = view.read().await?;
    let pools: Vec<_> = db.pool_seeds().await?.into_keys().collect();
    let (rows, printed) = (db.nodes().await?, db.printed_tokens().await?);
    let is_same = snapshot.generation > 0 && db.source(snapshot.generation).await?.has_same_content(&source);
    let highest_reported = db.highest_reported_generation(highest_believable_generation(&snapshot)).await?;
    drop(db);
    heavy(|| {
        let nodes = NodeDiff::new(&inventory, rows, &pools, &printed);
        let resolver = Resolver::new(inventory, snapshot.known_nodes().clone());
        let review = review(&snapshot, &resolver, &nodes, past)?;
        let resolver = if resolver.inventory.hosted_directory().is_some() {
            let directory = review.directory[1].known(&resolver.inventory, snapshot.keys.key_serial());
            Resolver::new(
                resolver.inventory,
                KnownNodes { directory, ..KnownNodes::clone(snapshot.known_nodes()) }.into(),
            )
        } else {
            resolver
        };
        Ok(Proposal {
            review,
            generation: next_generation(&snapshot, is_same, highest_reported),
            repeats: rollback_to.or(is_same.then_some(snapshot.generation)),
            snapshot,
            source,
            resolver,
            nodes,
        })
    })
}

/// Also returns the generation that the request rolls back to, if it really has that one's inventory.
async fn checked(view: &View, request: &ApplyRequest) -> Result<(Source, Inventory, Option<u64>)> {
    let mut source = Source::new(request.file_name.clone(), request.text.clone(), request.files.clone());
    source.executables.extend(request.executables.iter().cloned());
    let mut rollback_to = None;
    // A rollback must work, even to a generation that today's rules would refuse.
    if let Some(generation) = request.stored_as {
        let stored = stored_source(view, generation).await?;
        if stored.has_same_content(&source) {
            (source.edition, rollback_to) = (stored.edition, Some(generation));
        }
    }
    let inventory = heavy(|| source.check())?;
    let (ours, theirs) = (&view.inventory().cluster, &inventory.cluster);
    if ours != theirs {
        bail!(bad_input(format!("{} is for the cluster {theirs}, and this state is {ours}'s", source.name)));
    }
    Ok((source, inventory, rollback_to))
}

async fn past(view: &View, snapshot: &Snapshot, source: &Source) -> Result<Past> {
    let lost = lost_secrets(view, snapshot).await?;
    let mut db = view.read().await?;
    let generations = db.generations().await?;
    let last_whole = generations.iter().rfind(|row| !row.is_partial).map_or(0, |row| row.number);
    let mut undone = Vec::new();
    let since_last_change = generations.iter().rev().take_while(|row| row.is_partial || row.repeats.is_some());
    for row in since_last_change.filter(|row| row.is_partial && row.number != snapshot.generation) {
        undone.push((row.number, db.source(row.number).await?));
    }
    let goes_back =
        snapshot.rollout.is_some() && last_whole > 0 && db.source(last_whole).await?.has_same_content(source);
    let (domain, mut online_servers) = (db.domain().await?, Vec::new());
    for name in &domain.holders {
        let key = db.node(name).await?.and_then(|row| row.enrolment.key);
        online_servers.extend(key.and_then(|key| view.presence.online(name, key)).map(|_| name.clone()));
    }
    Ok(Past {
        ids: db.account_ids().await?,
        directory: db.directory().await?,
        domain,
        online_servers,
        secret_times: db.secret_times().await?,
        lost,
        last_whole,
        goes_back,
        undone,
    })
}
