//! Stores a generation, all or nothing, with the rows, keys and secrets that it needs.

use std::{
    collections::{HashMap, HashSet},
    net::IpAddr,
    sync::Arc,
};

use anyhow::{Result, bail};
use muster_proto::{
    NodeName, SecretName, plain_text,
    v1::{ApplyReply, ApplyRequest},
};

use super::{
    Allow, Cluster, compute,
    host_keys::Owners,
    lifecycle::{REEXPORT, Released},
    plan::{cautions, readdressed},
    rollout,
    selection::fold,
    wave_rules::Legacy,
    world::World,
};
use crate::{
    audit::{Actor, Deed, Kind},
    clock,
    failure::{bad_input, refusal},
    identity::new_seed,
    inventory::{AccountIds, Inventory, Resolver, Source},
    nodeset,
    store::{Db, GenerationRow, HostKeyRow, NodeRow, RolloutRow},
};

/// How far ahead of a restored controller a node may claim to be. Nodes are not trusted with the counter's range.
const MAX_LOST_GENERATIONS: u64 = 1_000_000;

/// One apply, ready to be written.
struct Change {
    generation: GenerationRow,
    source: Source,
    deed: Deed,
    inventory: Inventory,
    rollout: Option<RolloutRow>,
    removed: Vec<NodeName>,
    /// Those of `removed` that may be enrolled.
    confirmed: HashSet<String>,
    /// Shared host keys whose last nodes go.
    orphaned_keys: Vec<String>,
    host_keys: Vec<HostKeyRow>,
    sealed_secrets: Vec<(SecretName, Vec<u8>)>,
    ids: AccountIds,
    /// Nodes whose `ip` changes, each with the one that it had.
    readdressed: Vec<(NodeName, IpAddr)>,
}

/// The stored names, as a new inventory sorts them. One that passes between pools, or in or out of one, is removed
/// and added.
pub struct Roll {
    pub kept: HashSet<NodeName>,
    pub enrolled: HashSet<NodeName>,
    pub removed: Vec<NodeRow>,
    /// Nodes and pools that go, with a token that was printed and could still be used.
    pub removed_printed: Vec<NodeName>,
}

impl Roll {
    pub async fn read(db: &mut Db, inventory: &Inventory) -> Result<Self> {
        let (rows, printed, pools) = (db.nodes().await?, db.printed_tokens().await?, db.pool_seeds().await?);
        let enrolled = rows.iter().filter(|row| row.standing.key.is_some()).map(|row| row.name.clone()).collect();
        let stays = |row: &NodeRow| {
            let pool = inventory.node(row.name.as_str()).map(|node| node.pool.as_ref().map(|pool| pool.name.as_str()));
            pool == Some(row.pool.as_deref())
        };
        let (kept, removed): (Vec<_>, Vec<_>) = rows.into_iter().partition(stays);
        let unspent = removed.iter().filter(|row| row.standing.key.is_none() && row.standing.revoked_at.is_none());
        let pools = pools.keys().map(String::as_str).filter(|name| !inventory.pools.contains_key(*name));
        let going = unspent.map(|row| row.name.as_str()).chain(pools);
        let removed_printed = going.filter_map(|name| printed.get(name).cloned()).collect();
        Ok(Self { kept: kept.into_iter().map(|row| row.name).collect(), enrolled, removed, removed_printed })
    }

    pub fn added(&self, inventory: &Inventory) -> String {
        fold(inventory.nodes.iter().map(|node| &node.name).filter(|name| !self.kept.contains(*name)))
    }

    pub fn removed_enrolled(&self) -> impl Iterator<Item = &NodeName> {
        self.removed.iter().filter(|row| row.standing.key.is_some()).map(|row| &row.name)
    }
}

impl Cluster {
    pub async fn apply(self: &Arc<Self>, actor: Actor, request: ApplyRequest) -> Result<ApplyReply> {
        self.operate(|cluster| async move { cluster.apply_alone(actor, request).await }).await
    }

    pub(super) async fn checked(&self, request: &ApplyRequest) -> Result<(Source, Inventory)> {
        let mut source = Source::new(request.file_name.clone(), request.text.clone(), request.files.clone());
        source.executables.extend(request.executables.iter().cloned());
        // A rollback must work, even to a generation that today's rules would refuse.
        if let Some(generation) = request.stored_as {
            let stored = self.stored_source(generation).await?;
            if stored.has_same_content(&source) {
                source.edition = stored.edition;
            }
        }
        let (inventory, source) = compute(move || Ok((source.check()?, source))).await?;
        let (ours, theirs) = (&self.inventory().cluster, &inventory.cluster);
        if ours != theirs {
            bail!(bad_input(format!("{} is for the cluster {theirs}, and this state is {ours}'s", source.name)));
        }
        Ok((source, inventory))
    }

    async fn apply_alone(self: Arc<Self>, actor: Actor, request: ApplyRequest) -> Result<ApplyReply> {
        let (source, inventory) = self.checked(&request).await?;
        let world = self.world();
        if let Some(expected) = request.if_generation.filter(|expected| *expected != world.generation) {
            let current = world.generation;
            bail!(refusal(format!(
                "the current generation is {current}, not {expected}; `muster history` shows what came between"
            )));
        }
        let mut reply = ApplyReply {
            cluster: inventory.cluster.to_string(),
            generation: world.generation,
            node_count: inventory.nodes.iter().filter(|node| node.pool.is_none()).count().try_into()?,
            unset_secrets: self.unset_secrets(&inventory).await?,
            ..ApplyReply::default()
        };
        let roll = Arc::new(Roll::read(&mut self.store.read().await?, &inventory).await?);
        let review = self.review(&world, &source, &inventory, &roll).await?;
        let Some(generation) = self.next_generation(&world, &source).await? else {
            // A script that applies the same file again joins the waves under way.
            let is_under_way = world.rollout.as_ref().is_some_and(|rollout| rollout.halted.is_none());
            if is_under_way && request.batch.is_none() && !Allow::Halted.is_in(&request) {
                self.give_up_lost_secrets(&actor, &request).await?;
                return Ok(ApplyReply { rollout: world.rollout.as_ref().map(rollout::describe), ..reply });
            }
            review.enforce(&request)?;
            self.give_up_lost_secrets(&actor, &request).await?;
            return self.resume_rollout(&actor, &world, &request, reply).await;
        };
        review.enforce(&request)?;

        let removed = &roll.removed;
        let confirmed: HashSet<_> = match request.remove_any {
            true => removed.iter().map(|row| &row.name).chain(&roll.removed_printed).map(ToString::to_string).collect(),
            false => nodeset::expand(&request.remove_confirmed).map_err(bad_input)?.into_iter().collect(),
        };
        let in_use = || roll.removed_enrolled().chain(&roll.removed_printed);
        if in_use().any(|name| !confirmed.contains(name.as_str())) {
            return Ok(ApplyReply { unconfirmed: fold(in_use()), ..reply });
        }
        reply.added = roll.added(&inventory);
        reply.removed = fold(removed.iter().map(|row| &row.name));
        let rollout = match &request.batch {
            Some(batch) => {
                let forgives = Allow::Halted.is_in(&request);
                self.plan_waves(&inventory, &roll, batch, Legacy::new(review.carries_rollout, forgives)).await?
            }
            None => None,
        };
        reply.rollout = rollout.as_ref().map(rollout::describe);
        let unjudged = rollout.iter().flat_map(|rollout| &rollout.turns).filter(|(_, turn)| !turn.is_judged);
        let unjudged = fold(unjudged.map(|(name, _)| name));
        reply.notes.extend(
            (!unjudged.is_empty())
                .then(|| format!("these can show nothing about the change, so they go last, unwatched: {unjudged}")),
        );
        if request.batch.is_some() && rollout.is_none() {
            reply.notes.push("no enrolled node changes, so there are no waves".into());
        }

        let exposed: Vec<_> =
            removed.iter().filter(|row| row.enrolled_at.is_some()).map(|row| row.name.clone()).collect();
        let resolver = Resolver::new(inventory.clone(), Arc::default());
        let owners = compute(move || Ok(Owners::collect(&resolver, resolver.inventory.nodes.iter()))).await?;
        let mut orphaned = Owners::of(&world, &exposed).await?.0;
        orphaned.retain(|name, owner| owner.is_shared && !owners.0.contains_key(name));
        let leaving: HashSet<_> = removed.iter().map(|row| row.name.as_str()).collect();
        let allowed = request.allow.join(",");
        let told =
            [("", &request.note), ("added ", &reply.added), ("removed ", &reply.removed), ("allowed ", &allowed)];
        let told: Vec<_> =
            told.iter().filter(|(_, text)| !text.is_empty()).map(|(label, text)| format!("{label}{text}")).collect();
        let change = Change {
            generation: GenerationRow {
                number: generation,
                applied_at: clock::now(),
                note: plain_text(&request.note, 200),
                is_partial: false,
                repeats: self.repeated_generation(&world, &request, &source).await?,
            },
            deed: actor.did(Kind::Apply, format!("generation {generation}"), told.join("; ")),
            host_keys: self.provide_host_keys(&owners, |name, _| leaving.contains(name)).await?,
            sealed_secrets: self.generate_missing_secrets(&inventory).await?,
            orphaned_keys: orphaned.into_keys().collect(),
            removed: removed.iter().map(|row| row.name.clone()).collect(),
            confirmed,
            inventory: inventory.clone(),
            source,
            rollout,
            ids: review.ids,
            readdressed: readdressed(world.inventory(), &inventory).map(|(name, ip)| (name.clone(), ip)).collect(),
        };
        reply.notes.extend((!exposed.is_empty()).then(|| REEXPORT.to_owned()));
        reply.notes.extend(cautions(&world, &inventory, &roll));
        self.presume_given(&world, exposed.clone()).await?;

        let cluster = self.clone();
        let released =
            self.store.write(move |db| Box::pin(async move { cluster.store_change(db, change).await })).await?;
        self.dismiss(&released);
        self.give_up_lost_secrets(&actor, &request).await?;
        let mut exposure = self.exposure(&world, &exposed).await?;
        exposure.secrets.retain(|name| inventory.secrets.contains_key(name.as_str()));
        let sharers = nodeset::expand(&exposure.shared_host_keys).unwrap_or_default();
        exposure.shared_host_keys =
            nodeset::fold(sharers.iter().map(String::as_str).filter(|name| !leaving.contains(name)));
        if world.paused {
            reply.notes.push("the controller is no longer paused".into());
        }
        Ok(ApplyReply { generation, changed: true, exposure: Some(exposure), ..reply })
    }

    async fn repeated_generation(&self, world: &World, request: &ApplyRequest, source: &Source) -> Result<Option<u64>> {
        for earlier in request.stored_as.into_iter().chain((world.generation > 0).then_some(world.generation)) {
            if self.store.read().await?.source(earlier).await?.has_same_content(source) {
                return Ok(Some(earlier));
            }
        }
        Ok(None)
    }

    /// `None` when there is nothing to store. After a restore, nodes may be ahead, and would ignore a lower number.
    pub(super) async fn next_generation(&self, world: &World, source: &Source) -> Result<Option<u64>> {
        if world.generation == 0 {
            return Ok(Some(1));
        }
        let mut db = self.store.read().await?;
        let reach = world.generation + world.lost_time.map_or(0, |_| MAX_LOST_GENERATIONS);
        let highest = db.highest_reported_generation(reach).await?.max(world.generation);
        let current = db.source(world.generation).await?;
        let is_repeat = current.has_same_content(source) && world.unreadable.is_none();
        Ok((!is_repeat || world.paused || highest > world.generation).then_some(highest + 1))
    }

    async fn store_change(&self, db: &mut Db, change: Change) -> Result<Released> {
        let now = clock::now();
        let mut released = Released::new();
        for name in change.removed {
            let Some(mut row) = db.node(&name).await? else { continue };
            if row.standing.key.is_some() && !change.confirmed.contains(name.as_str()) {
                bail!("{name}, which this inventory removes, has just enrolled; nothing was stored");
            }
            let key = self.cast_out(db, &mut row).await?;
            if row.enrolled_at.is_some() {
                self.revoke_first_boot_key(db, &row).await?;
            }
            db.delete_node(&name).await?;
            db.clear_refusal(name.as_str()).await?;
            released.push((name, key));
        }
        for owner in &change.orphaned_keys {
            self.retire_host_keys(db, owner, true).await?;
        }
        store_names(db, &change.inventory, now).await?;
        for row in &change.host_keys {
            db.fill_host_keys(row).await?;
        }
        for (name, sealed) in &change.sealed_secrets {
            db.put_secret(name, sealed, now).await?;
        }
        for (name, former) in change.readdressed {
            if let Some(row) = db.node(&name).await?.filter(|row| row.standing.key.is_some()) {
                db.put_node(&NodeRow { address: Some(former), ..row }).await?;
            }
        }
        db.put_account_ids(&change.ids).await?;
        db.add_generation(&change.generation, &change.source).await?;
        db.record(&change.deed).await?;
        db.put_rollout(change.rollout.as_ref()).await?;
        Ok(released)
    }
}

/// Gives each new node and pool a seed of its own, so that a name which comes back revives no old user data.
async fn store_names(db: &mut Db, inventory: &Inventory, now: i64) -> Result<()> {
    let mut rows: HashMap<_, _> = db.nodes().await?.into_iter().map(|row| (row.name.clone(), row)).collect();
    let mut names_given = HashMap::<_, i64>::new();
    for node in &inventory.nodes {
        let pool = node.pool.as_ref().map(|pool| pool.name.to_string());
        let position =
            pool.clone().map_or(0, |pool| *names_given.entry(pool).and_modify(|count| *count += 1).or_default());
        let row = match rows.remove(&node.name) {
            Some(row) if row.position == position => continue,
            Some(row) => row,
            None => NodeRow::new(node.name.clone(), new_seed()?, Some(now)),
        };
        db.put_node(&NodeRow { pool, position, ..row }).await?;
    }
    let seeds = db.pool_seeds().await?;
    for name in seeds.keys().filter(|name| !inventory.pools.contains_key(name.as_str())) {
        db.delete_pool(name).await?;
        db.clear_refusal(name).await?;
    }
    for name in inventory.pools.keys().filter(|name| !seeds.contains_key(name.as_str())) {
        db.put_pool(name, &new_seed()?).await?;
    }
    Ok(())
}
