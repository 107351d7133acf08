//! Stores a generation, all or nothing, with the rows, keys and secrets that it needs.

use std::{
    collections::{BTreeSet, HashMap, HashSet},
    net::IpAddr,
    sync::Arc,
};

use anyhow::{Result, bail};
use muster_inventory::{AccountIds, Inventory, Pool, Source};
use muster_proto::{
    NodeName, SecretName, nodeset, plain_text,
    v1::{ApplyReply, ApplyRequest, Commit},
};

use super::{
    REEXPORT, holds,
    host_keys::make_host_keys,
    rollouts,
    secrets::{Replacement, generate_missing},
};
use crate::{
    audit::{Actor, AuditEvent, EventKind},
    core::{Core, Keys, revocation},
    model::{DirectoryRow, GenerationRow, HostKeyRow, NodeRow, RolloutKind, RolloutRow, selection::fold},
    queries::{
        proposal,
        secrets::{exposure, new_values, presumed_given, unset_secrets},
    },
    rules::{
        apply::{Decision, Proposal, note_on_waves, summary},
        cautions::{cautions, readdressed, returning_users},
        comparison::Comparison,
        domain,
        holds::note_on_held,
        host_keys::Owners,
        refusals::Allow,
    },
    store::Transaction,
    threads::heavy,
};

/// One apply, ready to be written.
struct Change {
    generation: GenerationRow,
    source: Source,
    event: AuditEvent,
    inventory: Inventory,
    rollout: Option<RolloutRow>,
    removed: Vec<NodeName>,
    /// Those of `removed` that may be enrolled.
    confirmed: HashSet<String>,
    /// The secrets that the removed nodes count as having.
    given: Vec<(NodeName, BTreeSet<String>)>,
    /// Shared host keys whose last nodes go.
    orphaned_keys: Vec<String>,
    host_keys: Vec<HostKeyRow>,
    sealed_secrets: Vec<(SecretName, Vec<u8>)>,
    ids: AccountIds,
    /// As it is stored, and as it is to be.
    directory: [DirectoryRow; 2],
    /// Nodes whose `ip` changes, each with the one that it had.
    readdressed: Vec<(NodeName, IpAddr)>,
    secrets: SecretChanges,
}

/// What an apply does to secrets, whether or not it stores a generation.
struct SecretChanges {
    /// From their `env` or `file`.
    replacements: Vec<Replacement>,
    gives_up_lost: Option<AuditEvent>,
}

pub async fn apply(core: &Arc<Core>, actor: Actor, request: ApplyRequest) -> Result<ApplyReply> {
    core.exclusively(|core| async move {
        let proposal = proposal::read(&core, &request).await?;
        let (snapshot, inventory) = (proposal.snapshot.clone(), proposal.inventory());
        let values = new_values(&core, inventory, &request.secrets).await?;
        let mut unset_secrets = unset_secrets(&core, inventory).await?;
        unset_secrets.retain(|name| !values.contains_key(name.as_str()));
        let reply = ApplyReply {
            cluster: inventory.cluster.to_string(),
            generation: snapshot.generation,
            node_count: inventory.nodes.iter().filter(|node| node.pool.is_none()).count().try_into()?,
            unset_secrets,
            ..ApplyReply::default()
        };
        let decision = proposal.decide(&request)?;
        if let Decision::Confirm(unconfirmed) = decision {
            return Ok(ApplyReply { unconfirmed, ..reply });
        }
        let reply = ApplyReply { stored_secrets: values.keys().map(ToString::to_string).collect(), ..reply };
        let gives_up_lost = (Allow::NewSecrets.is_in(&request) && snapshot.secrets_in_doubt)
            .then(|| actor.event(EventKind::Restore, "", "gave up the secrets that it lost"));
        let mut secrets = SecretChanges { replacements: Vec::new(), gives_up_lost };
        let detail = format!("with an apply; {}", plain_text(&request.message, 500));
        for (name, value) in values {
            let event = actor.event(EventKind::SecretSet, &name, detail.trim_end_matches([';', ' ']));
            secrets.replacements.push(Replacement::prepare(&core, event, name, value).await?);
        }
        if let Decision::Store { generation, confirmed } = decision {
            let reply = ApplyReply { generation, changed: true, ..reply };
            return store(&core, &actor, &request, proposal, confirmed, secrets, reply).await;
        }
        if !secrets.replacements.is_empty() || secrets.gives_up_lost.is_some() {
            core.commit(move |db| Box::pin(secrets.write(db))).await?;
        }
        let Some(rollout) = &snapshot.rollout else { return Ok(reply) };
        if decision == Decision::FollowRollout {
            return Ok(ApplyReply { rollout: Some(rollout.describe()), ..reply });
        }
        let (rollout, note) = rollouts::resume(&core, &actor, &snapshot, rollout, &request).await?;
        Ok(ApplyReply { rollout, notes: vec![note], ..reply })
    })
    .await
}

/// `reply` has the new generation.
async fn store(
    core: &Core,
    actor: &Actor,
    request: &ApplyRequest,
    proposal: Proposal,
    confirmed: HashSet<String>,
    secrets: SecretChanges,
    mut reply: ApplyReply,
) -> Result<ApplyReply> {
    let rollout = rollouts::plan(&core.view, &proposal, request).await?;
    let Proposal { snapshot, source, resolver, nodes, review, repeats, .. } = proposal;
    let inventory = &resolver.inventory;
    let exposed: Vec<_> =
        nodes.removed.iter().filter(|row| row.enrolled_at.is_some()).map(|row| row.name.clone()).collect();
    let leaving: HashSet<_> = nodes.removed_names().map(NodeName::as_str).collect();
    let (owners, mut orphaned) = heavy(|| {
        reply.added = nodes.added(inventory);
        reply.removed = fold(nodes.removed_names());
        reply.rollout = rollout.as_ref().map(RolloutRow::describe);
        reply.notes.extend(note_on_waves(&snapshot, request, rollout.as_ref()));
        let is_changed = |node: &&_| Comparison::new(&snapshot, &resolver, node).is_ok_and(|it| it.changes_machine());
        let held = inventory.nodes.iter().filter(|node| snapshot.holds.contains_key(&node.name));
        reply.notes.extend(note_on_held(&snapshot, held.filter(is_changed).map(|node| &node.name)));
        if !exposed.is_empty() {
            reply.notes.push(REEXPORT.into());
        }
        reply.notes.extend(cautions(&snapshot, inventory, &nodes));
        (Owners::collect(&resolver, inventory.nodes.iter()), Owners::of(&snapshot, &exposed).0)
    });
    orphaned.retain(|name, owner| owner.is_shared && !owners.0.contains_key(name));
    let [stored, mut directory] = review.directory;
    // After a restore, the servers may have followed a serial that was lost.
    if resolver.known_nodes.directory != snapshot.known_nodes().directory || snapshot.paused && stored.serial > 0 {
        directory.raise_serial(core.clock.now_ms());
    }
    reply.notes.extend(returning_users(&snapshot, inventory, &stored));
    let event = actor.event(EventKind::Apply, format!("generation {}", reply.generation), summary(request, &reply));
    let is_hash = |commit: &Commit| commit.id.len() <= 64 && commit.id.bytes().all(|c| c.is_ascii_hexdigit());
    let change = Change {
        generation: GenerationRow {
            number: reply.generation,
            applied_at: core.clock.now(),
            note: plain_text(&request.note, 200),
            is_partial: false,
            repeats,
            who: event.actor.clone(),
            message: plain_text(&request.message, 500),
            commit: request.commit.clone().filter(is_hash),
        },
        event,
        host_keys: make_host_keys(core, &owners, |name, _| leaving.contains(name)).await?,
        sealed_secrets: generate_missing(core, inventory).await?,
        given: presumed_given(core, &snapshot, &exposed).await?,
        orphaned_keys: orphaned.into_keys().collect(),
        removed: nodes.removed_names().cloned().collect(),
        inventory: inventory.clone(),
        ids: review.ids,
        directory: [stored, directory],
        readdressed: readdressed(snapshot.inventory(), inventory).map(|(name, ip)| (name.clone(), ip)).collect(),
        confirmed,
        source,
        rollout,
        secrets,
    };
    let view = core.view.clone();
    core.commit(move |db| Box::pin(async move { write(db, &view.keys(), change).await })).await?;

    let mut exposure = exposure(core, &snapshot, &exposed).await?;
    exposure.secrets.retain(|name| inventory.secrets.contains_key(name.as_str()));
    let sharers = nodeset::expand(&exposure.shared_host_keys).unwrap_or_default();
    exposure.shared_host_keys =
        nodeset::fold(sharers.iter().map(String::as_str).filter(|name| !leaving.contains(name)));
    if !exposed.is_empty() {
        reply.notes.extend(holds::note_on_revocation(core, &snapshot).await?);
    }
    if snapshot.paused {
        reply.notes.push("the controller is no longer paused".into());
    }
    Ok(ApplyReply { exposure: Some(exposure), ..reply })
}

async fn write(db: &mut Transaction, keys: &Keys, change: Change) -> Result<()> {
    let now = db.now();
    db.add_given(&change.given).await?;
    for name in change.removed {
        let Some(mut row) = db.node(&name).await? else { continue };
        if row.enrolment.key.is_some() && !change.confirmed.contains(name.as_str()) {
            bail!("{name}, which this inventory removes, has just enrolled; nothing was stored");
        }
        revocation::revoke(db, keys, &mut row).await?;
        if row.enrolled_at.is_some() {
            revocation::revoke_first_boot_key(db, keys, &row).await?;
        }
        db.delete_node(&name).await?;
        db.clear_refusal(name.as_str()).await?;
    }
    for owner in &change.orphaned_keys {
        revocation::retire_host_keys(db, keys, owner, true).await?;
    }
    store_names(db, keys, &change.inventory, now).await?;
    for row in &change.host_keys {
        db.fill_host_keys(row).await?;
    }
    for (name, sealed) in &change.sealed_secrets {
        db.put_secret(name, sealed, now).await?;
    }
    for (name, former) in change.readdressed {
        if let Some(row) = db.node(&name).await?.filter(|row| row.enrolment.key.is_some()) {
            db.put_node(&NodeRow { address: Some(former), ..row }).await?;
        }
    }
    db.put_account_ids(&change.ids).await?;
    if change.inventory.hosted_directory().is_some() {
        let ([stored, directory], mut domain) = (&change.directory, db.domain().await?);
        db.put_directory_accounts(stored, directory).await?;
        domain::follow(&mut domain, &change.inventory, |_| true);
        db.put_domain(&domain).await?;
    }
    db.add_generation(&change.generation, &change.source).await?;
    db.record(&change.event).await?;
    change.secrets.write(db).await?;
    db.put_rollout(RolloutKind::Apply, change.rollout.as_ref()).await
}

impl SecretChanges {
    async fn write(self, db: &mut Transaction) -> Result<()> {
        for replacement in self.replacements {
            replacement.write(db).await?;
        }
        let Some(event) = self.gives_up_lost else { return Ok(()) };
        db.give_up_lost_secrets().await?;
        db.record(&event).await
    }
}

/// Gives each new node and pool a seed of its own, so that a name which comes back revives no old user data.
async fn store_names(db: &mut Transaction, keys: &Keys, inventory: &Inventory, now: i64) -> Result<()> {
    let mut rows: HashMap<_, _> = db.nodes().await?.into_iter().map(|row| (row.name.clone(), row)).collect();
    let mut names_given = HashMap::<_, i64>::new();
    for node in &inventory.nodes {
        let pool = node.pool.as_ref().map(|pool| pool.name.to_string());
        let position =
            pool.clone().map_or(0, |pool| *names_given.entry(pool).and_modify(|count| *count += 1).or_default());
        let row = match rows.remove(&node.name) {
            Some(row) if row.claimed_at.is_some() && node.claim_pool().is_none() => NodeRow { claimed_at: None, ..row },
            Some(row) if row.position == position => continue,
            Some(row) => row,
            None => NodeRow::new(node.name.clone(), keys.new_seed()?, Some(now)),
        };
        db.put_node(&NodeRow { pool, position, ..row }).await?;
    }
    let seeds = db.pool_seeds().await?;
    let with_tokens = BTreeSet::from_iter(Pool::with_tokens(inventory.pools.values().map(|pool| &**pool)));
    for name in seeds.keys().filter(|name| !with_tokens.iter().any(|pool| pool.as_str() == *name)) {
        db.delete_pool(name).await?;
        db.clear_refusal(name).await?;
    }
    for name in with_tokens.into_iter().filter(|name| !seeds.contains_key(name.as_str())) {
        db.put_pool(name, &keys.new_seed()?).await?;
    }
    Ok(())
}
