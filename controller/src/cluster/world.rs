//! What every stream shares: the current inventory, and what is known of its nodes. It is always read from the store.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use anyhow::{Context, Result};
use muster_proto::{
    NodeName,
    v1::{Roster, Stamp},
};
use prost::Message;

use super::{Cluster, compute, revision::SpecMarks, roster::SharedRoster, selection::fold};
use crate::{
    identity::digest,
    inventory::{Inventory, Node, Resolved, Resolver, Source},
    store::{ClusterRow, Db, Move, NodeRow, RolloutRow, Store},
};

/// Every update carries it.
const LONGEST_STAMPED_SET: usize = 2000;

pub struct World {
    pub generation: u64,
    pub paused: bool,
    pub lost_time: Option<(i64, i64)>,
    pub moved: Option<Move>,
    pub secrets_in_doubt: bool,
    pub stamp: Stamp,
    pub resolver: Resolver,
    /// Why this release refuses the stored inventory. `resolver` then has only a part of it.
    pub unreadable: Option<String>,
    pub roster: SharedRoster,
    /// Of the census without pool members' addresses, which no spec but their own can read. Empty if that is all.
    pub census_digest: Vec<u8>,
    pub spec_marks: Arc<SpecMarks>,
    pub rollout: Option<RolloutRow>,
    /// The generations that nodes keep until their waves.
    earlier: BTreeMap<u64, Self>,
}

impl World {
    /// Before the first generation is stored.
    pub fn unborn(inventory: Inventory) -> Self {
        Self::new(Resolver::new(inventory, Arc::default()))
    }

    pub async fn load(store: &Store, before: Option<&Self>) -> Result<Self> {
        let mut db = store.read().await?;
        // One reading, or a generation could be seen without the rollout that holds it back.
        let read =
            async |db: &mut Db| Ok((db.cluster().await?, db.rollout().await?, db.census().await?, db.stamp().await?));
        let (row, rollout, census, stamp) = db.at_one_instant(read).await?;
        let mut inventory_of = async |generation| {
            let known = before.into_iter().flat_map(|world| world.earlier.values().chain([world]));
            if let Some(world) = known.into_iter().find(|world| world.generation == generation) {
                return anyhow::Ok((world.inventory().clone(), world.unreadable.clone()));
            }
            let source = db.source(generation).await.with_context(|| format!("read generation {generation}"))?;
            let (parsed, source) = compute(move || Ok((source.parse(), source))).await?;
            let problems = match parsed {
                Ok(inventory) => return Ok((inventory, None)),
                Err(problems) => problems,
            };
            let first = problems.0.first().map(|it| format!("line {}: {}", it.line, it.message)).unwrap_or_default();
            let why = format!("this release cannot read the inventory of generation {generation} ({first})");
            Ok((remains(&source, &row.name, &db.nodes().await?)?, Some(why)))
        };
        let (inventory, unreadable) = inventory_of(row.generation).await?;
        let mut kept = Vec::new();
        for generation in rollout.iter().flat_map(RolloutRow::kept_generations) {
            kept.push((generation, inventory_of(generation).await?));
        }
        let mut world = compute(move || {
            let stage = |(generation, (old, unreadable)): (u64, (Inventory, _))| {
                // A node that has left the inventory loses its access at once, whatever the wave.
                let mut census = census.clone();
                let gone = old.nodes.iter().filter(|node| inventory.node(node.name.as_str()).is_none());
                census.revoked.extend(gone.map(|node| node.name.clone()));
                (generation, Self { generation, unreadable, ..Self::new(Resolver::new(old, census.into())) })
            };
            let earlier = kept.into_iter().map(stage).collect();
            let ClusterRow { generation, paused, lost_time, moved, secrets_in_doubt, .. } = row;
            let revoked =
                Some(fold(&census.revoked)).filter(|set| set.len() <= LONGEST_STAMPED_SET).unwrap_or_default();
            let stamp = Stamp { revoked, ..stamp };
            let current = Self::new(Resolver::new(inventory, census.into()));
            Ok(Self {
                generation,
                paused,
                lost_time,
                moved,
                secrets_in_doubt,
                stamp,
                unreadable,
                rollout,
                earlier,
                ..current
            })
        })
        .await?;
        let gives_the_same =
            |old: &&Self| (old.generation, &old.census_digest) == (world.generation, &world.census_digest);
        if let Some(old) = before.filter(gives_the_same) {
            world.spec_marks = old.spec_marks.clone();
        }
        Ok(world)
    }

    /// The generation, and the wave that it has come to.
    pub fn reach(&self) -> (u64, Option<u32>) {
        (self.generation, self.rollout.as_ref().map(|rollout| rollout.wave))
    }

    /// The generation that a node is given: this one, or the one that it keeps until its wave.
    pub fn for_node(&self, name: &NodeName) -> &Self {
        let turn = self.rollout.as_ref().and_then(|rollout| rollout.awaited_turn(name));
        turn.and_then(|turn| self.earlier.get(&turn.generation)).unwrap_or(self)
    }

    /// As `for_node`, with the node as that generation has it.
    pub fn assigned<'a>(&'a self, node: &'a Node) -> (&'a Self, &'a Node) {
        let world = self.for_node(&node.name);
        world.inventory().node(node.name.as_str()).map_or((self, node), |node| (world, node))
    }

    pub fn resolve_assigned(&self, node: &Node) -> Result<Resolved> {
        let (world, node) = self.assigned(node);
        world.resolver.resolve(node)
    }

    fn new(resolver: Resolver) -> Self {
        let Resolver { inventory, census, .. } = &resolver;
        let trusted = inventory.nodes.iter().filter(|node| !census.is_revoked(node));
        let roster = Roster::fold(trusted.clone().filter_map(|node| Some((&node.name, census.address(node)?))));
        let learned = trusted.filter(|node| node.pool.is_none() && node.ip.is_none());
        let learned = learned.filter_map(|node| Some(format!("{} {}", node.name, census.address(node)?)));
        let facts: BTreeSet<_> = learned.chain(census.revoked.iter().map(ToString::to_string)).collect();
        Self {
            generation: 0,
            paused: false,
            lost_time: None,
            moved: None,
            secrets_in_doubt: false,
            stamp: Stamp::default(),
            unreadable: None,
            roster: SharedRoster::new(Roster { digest: digest([&roster.encode_to_vec()[..]]), ..roster }),
            census_digest: if facts.is_empty() { Vec::new() } else { digest(facts.iter().map(String::as_bytes)) },
            spec_marks: Arc::default(),
            rollout: None,
            earlier: BTreeMap::new(),
            resolver,
        }
    }

    /// Fails for what a part of the inventory would get wrong.
    pub fn require_readable(&self) -> Result<()> {
        self.unreadable
            .as_ref()
            .map_or(Ok(()), |why| Err(anyhow::anyhow!("{why}; apply one that `muster check` accepts")))
    }

    pub fn inventory(&self) -> &Inventory {
        &self.resolver.inventory
    }
}

/// Stands for an inventory that cannot be read, so that nodes keep their names and another can be applied.
fn remains(source: &Source, cluster: &NodeName, rows: &[NodeRow]) -> Result<Inventory> {
    let has_all =
        |part: &Inventory| part.cluster == *cluster && rows.iter().all(|row| part.node(row.name.as_str()).is_some());
    if let Some(part) = source.parse_in_part().filter(has_all) {
        return Ok(part);
    }
    let names = serde_json::json!({"cluster": cluster, "nodes": {fold(rows.iter().map(|row| &row.name)): {}}});
    Source::new(String::new(), names.to_string(), BTreeMap::new()).parse_in_part().context("list the stored nodes")
}

impl Cluster {
    /// A new generation or wave reaches every stream at once. Lesser news waits for `announce_rosters`.
    pub(super) async fn reload(&self) -> Result<()> {
        let _alone = self.reloading.lock().await;
        let earlier = self.world();
        let world = Arc::new(World::load(&self.store, Some(&earlier)).await?);
        self.world.send_replace(world.clone());
        if (world.reach(), world.paused) != (earlier.reach(), earlier.paused) {
            self.presence.each(|live| live.wake());
        }
        self.status_changed();
        Ok(())
    }
}
