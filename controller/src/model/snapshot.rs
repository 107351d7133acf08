//! What every stream and query shares: the current inventory, and what is known of its nodes, as the store had them at
//! one instant.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    net::IpAddr,
    sync::{Arc, Mutex},
};

use anyhow::{Result, anyhow};
use muster_inventory::{Inventory, KnownNodes, Node, Resolved, Resolver, user_data::add_deploy_key};
use muster_proto::{
    Family, NodeName, digest,
    parts::Blob,
    v1::{Orders, Roster, Stamp},
};
use prost::Message;

use super::{ClusterRow, DirectoryRow, HoldRow, Move, Phase, RolloutKind, RolloutRow, selection::fold};
use crate::identity::ClusterKeys;

/// Every update carries it.
const LONGEST_STAMPED_SET: usize = 2000;

/// The marks of specs that were rendered only to judge a report, each with the node's own address and family.
type SpecMarks = Mutex<HashMap<NodeName, ((Option<IpAddr>, Option<Family>), u64)>>;

pub struct StoredState {
    pub cluster: ClusterRow,
    pub rollout: Option<RolloutRow>,
    pub maintenance: Option<RolloutRow>,
    pub agent_upgrade: Option<RolloutRow>,
    pub holds: HashMap<NodeName, HoldRow>,
    pub known_nodes: KnownNodes,
    pub directory: DirectoryRow,
    pub stamp: Stamp,
}

#[derive(Clone)]
pub struct ReadInventory {
    pub inventory: Inventory,
    /// Why this release refuses the stored inventory. `inventory` is then only a part of it.
    pub unreadable: Option<String>,
}

pub struct Snapshot {
    pub generation: u64,
    pub paused: bool,
    /// The time that the last restore lost: from the backup to the restore.
    pub lost_time: Option<(i64, i64)>,
    pub moved: Option<Move>,
    pub secrets_in_doubt: bool,
    pub stamp: Stamp,
    pub resolver: Resolver,
    pub unreadable: Option<String>,
    pub roster: Blob,
    /// Leaves out pool members' addresses, which no spec but their own can read. Empty if nothing else is known.
    pub known_nodes_digest: Vec<u8>,
    pub spec_marks: Arc<SpecMarks>,
    /// That of the current generation.
    pub rollout: Option<RolloutRow>,
    pub maintenance: Option<RolloutRow>,
    pub agent_upgrade: Option<RolloutRow>,
    pub holds: HashMap<NodeName, HoldRow>,
    pub keys: Arc<ClusterKeys>,
    /// Spares the next snapshot from opening them again.
    pub sealed_keys: Vec<u8>,
    /// The generations that nodes keep until their waves.
    earlier: BTreeMap<u64, Self>,
}

impl Snapshot {
    /// `earlier` has the generations that the rollout keeps. `before` is the snapshot that this one replaces.
    pub fn new(
        stored: StoredState,
        current: ReadInventory,
        earlier: Vec<(u64, ReadInventory)>,
        keys: &Arc<ClusterKeys>,
        before: Option<&Self>,
    ) -> Self {
        let StoredState { cluster, rollout, maintenance, agent_upgrade, holds, mut known_nodes, directory, stamp } =
            stored;
        // The servers share one database, so its accounts cannot go out in waves.
        let hosts = |read: &&ReadInventory| read.inventory.hosted_directory().is_some();
        let latest_hosted = Some(&current).filter(hosts).or_else(|| earlier.iter().map(|(_, old)| old).rfind(hosts));
        known_nodes.directory =
            latest_hosted.map(|read| directory.known(&read.inventory, keys.key_serial())).unwrap_or_default();
        let keep = |(generation, old): (u64, ReadInventory)| {
            // A node that has left the inventory loses its access at once, whatever the wave.
            let mut known_nodes = known_nodes.clone();
            let gone = old.inventory.nodes.iter().filter(|node| current.inventory.node(node.name.as_str()).is_none());
            known_nodes.revoked.extend(gone.map(|node| node.name.clone()));
            (generation, Self::of_generation(generation, old, known_nodes, keys))
        };
        let earlier = earlier.into_iter().map(keep).collect();
        let revoked = Some(fold(&known_nodes.revoked)).filter(|set| set.len() <= LONGEST_STAMPED_SET);
        let stamp = Stamp { revoked: revoked.unwrap_or_default(), ..stamp };
        let ClusterRow { generation, paused, lost_time, moved, secrets_in_doubt, sealed_keys, .. } = cluster;
        let mut new = Self::of_generation(generation, current, known_nodes, keys);
        let gives_the_same_specs = |old: &&Self| {
            (old.generation, &old.known_nodes_digest, old.directory_serial(), &old.sealed_keys)
                == (generation, &new.known_nodes_digest, new.directory_serial(), &sealed_keys)
        };
        if let Some(old) = before.filter(gives_the_same_specs) {
            new.spec_marks = old.spec_marks.clone();
        }
        Self {
            paused,
            lost_time,
            moved,
            secrets_in_doubt,
            stamp,
            rollout,
            maintenance,
            agent_upgrade,
            holds,
            sealed_keys,
            earlier,
            ..new
        }
    }

    pub fn of_generation(
        generation: u64,
        read: ReadInventory,
        known_nodes: KnownNodes,
        keys: &Arc<ClusterKeys>,
    ) -> Self {
        let trusted = read.inventory.nodes.iter().filter(|node| !known_nodes.is_revoked(node));
        let roster = Roster::fold(trusted.clone().filter_map(|node| Some((&node.name, known_nodes.address(node)?))));
        let learned = trusted.filter(|node| node.pool.is_none() && node.ip.is_none());
        let learned = learned.filter_map(|node| Some(format!("{} {}", node.name, known_nodes.address(node)?)));
        let founding =
            Some(&known_nodes.directory.founding).filter(|it| !it.is_empty()).map(|it| format!("founding {it}"));
        let facts: BTreeSet<_> =
            learned.chain(founding).chain(known_nodes.revoked.iter().map(ToString::to_string)).collect();
        Self {
            generation,
            paused: false,
            lost_time: None,
            moved: None,
            secrets_in_doubt: false,
            stamp: Stamp::default(),
            unreadable: read.unreadable,
            roster: Blob::new(roster.encode_to_vec()),
            known_nodes_digest: if facts.is_empty() { Vec::new() } else { digest(facts.iter().map(String::as_bytes)) },
            spec_marks: Arc::default(),
            rollout: None,
            maintenance: None,
            agent_upgrade: None,
            holds: HashMap::new(),
            keys: keys.clone(),
            sealed_keys: Vec::new(),
            earlier: BTreeMap::new(),
            resolver: Resolver::new(read.inventory, known_nodes.into()),
        }
    }

    pub fn inventory(&self) -> &Inventory {
        &self.resolver.inventory
    }

    pub fn known_nodes(&self) -> &Arc<KnownNodes> {
        &self.resolver.known_nodes
    }

    pub fn directory_serial(&self) -> i64 {
        self.known_nodes().directory.serial
    }

    /// Of all that can change the node's spec within a generation. Only a directory's servers follow its accounts.
    pub fn known_digest_for(&self, name: &NodeName) -> Vec<u8> {
        match self.inventory().serves_directory(name) {
            true => digest([&self.known_nodes_digest[..], &self.directory_serial().to_be_bytes()]),
            false => self.known_nodes_digest.clone(),
        }
    }

    /// Stands for the rotations that the node's assignment follows.
    pub fn key_mark(&self, name: &NodeName) -> u32 {
        let inventory = self.inventory();
        self.keys.key_mark(|| inventory.node(name.as_str()).is_some_and(|node| inventory.hosts_controller(node)))
    }

    /// Spares the next snapshot from parsing it again.
    pub fn inventory_of(&self, generation: u64) -> Option<ReadInventory> {
        let found = if generation == self.generation { self } else { self.earlier.get(&generation)? };
        Some(ReadInventory { inventory: found.inventory().clone(), unreadable: found.unreadable.clone() })
    }

    /// The generation, and the wave that it has come to.
    pub fn progress(&self) -> (u64, Option<u32>) {
        (self.generation, self.rollout.as_ref().map(|rollout| rollout.wave))
    }

    pub fn rollout_of(&self, kind: RolloutKind) -> Option<&RolloutRow> {
        match kind {
            RolloutKind::Apply => self.rollout.as_ref(),
            RolloutKind::Maintenance => self.maintenance.as_ref(),
            RolloutKind::Agent => self.agent_upgrade.as_ref(),
        }
    }

    /// `None` while the controller is paused, since it may have lost a hold.
    pub fn orders(&self, name: &NodeName) -> Option<Orders> {
        let hold = self.holds.get(name).map(HoldRow::describe);
        let maintenance = self.maintenance.as_ref().filter(|_| hold.is_none()).and_then(|it| it.order_for(name));
        (!self.paused).then_some(Orders { hold, maintenance })
    }

    /// Those whose orders, or offer of an agent, may differ from what `old` gave them.
    pub fn newly_ordered<'a>(&'a self, old: &'a Self) -> impl Iterator<Item = &'a NodeName> {
        let held =
            self.holds.keys().chain(old.holds.keys()).filter(|name| self.holds.get(*name) != old.holds.get(*name));
        let pairs =
            [RolloutKind::Maintenance, RolloutKind::Agent].map(|kind| [self, old].map(|it| it.rollout_of(kind)));
        let moved =
            pairs.into_iter().filter(|[new, old]| new.map(RolloutRow::position) != old.map(RolloutRow::position));
        held.chain(moved.flatten().flatten().flat_map(RolloutRow::current_wave))
    }

    /// It is held, or is being rebooted or patched, so it can show nothing about a generation.
    pub fn is_out_of_service(&self, name: &NodeName) -> bool {
        let job = self.maintenance.as_ref().and_then(|rollout| rollout.job_for(name));
        self.holds.contains_key(name) || job.is_some_and(|job| job.phase == Phase::Changing)
    }

    /// The generation that a node is given: this one, or the one that it keeps until its wave.
    pub fn for_node(&self, name: &NodeName) -> &Self {
        let turn = self.rollout.as_ref().and_then(|rollout| rollout.awaited_turn(name));
        turn.and_then(|turn| self.earlier.get(&turn.generation)).unwrap_or(self)
    }

    /// As `for_node`, with the node as that generation has it.
    pub fn assigned<'a>(&'a self, node: &'a Node) -> (&'a Self, &'a Node) {
        let snapshot = self.for_node(&node.name);
        snapshot.inventory().node(node.name.as_str()).map_or((self, node), |node| (snapshot, node))
    }

    pub fn resolve_assigned(&self, node: &Node) -> Result<Resolved> {
        let (snapshot, node) = self.assigned(node);
        snapshot.resolver.resolve(node)
    }

    /// The spec as it is sent, which on a node that hosts the controller lets the deploy key in.
    pub fn resolve_to_send(&self, node: &Node) -> Result<Resolved> {
        let mut resolved = self.resolver.resolve(node)?;
        if self.inventory().hosts_controller(node) {
            self.keys.deploy_public_keys.iter().try_for_each(|key| add_deploy_key(&mut resolved.spec.admin, key))?;
            resolved.on_red_hat.iter_mut().for_each(|other| other.spec.admin = resolved.spec.admin.clone());
        }
        Ok(resolved)
    }

    /// Fails for what a part of the inventory would get wrong.
    pub fn require_readable(&self) -> Result<()> {
        self.unreadable.as_ref().map_or(Ok(()), |why| Err(anyhow!("{why}; apply one that `muster check` accepts")))
    }
}
