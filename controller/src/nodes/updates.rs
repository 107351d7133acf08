//! Works out what one node lacks, from what it has been sent.

use std::{
    collections::BTreeSet,
    net::IpAddr,
    sync::{Arc, atomic::Ordering},
};

use anyhow::Result;
use muster_inventory::ExportNeed;
use muster_proto::{
    Family, NodeName, lock,
    parts::{HOST_KEYS, Held, Parts, ROSTER},
    v1::{Hello, Part, Stamp, Update, Wait},
};
use tokio::sync::watch;

use super::{
    Nodes,
    after_restore::lost_secret_of,
    assignment::{MadeHostKeys, build, render},
    callers::{Caller, authorise, held_row},
};
use crate::{
    core::{Core, exports::Watcher, presence::Live},
    failure::refusal,
    model::Snapshot,
    rules::{revision::Revision, tpm::ExpectedBoot},
    store::Holding,
    threads::aside,
};

/// What a node's assignment was built from, and what it needs from others.
struct Basis {
    generation: u64,
    /// The node's own count.
    revision: u64,
    spec_mark: u64,
    key_mark: u32,
    stamp: Stamp,
    address: Option<IpAddr>,
    family: Option<Family>,
    /// Only for a spec that reads what is known of other nodes.
    known_nodes_digest: Option<Vec<u8>>,
    needs: Vec<ExportNeed>,
    directory_servers: Vec<NodeName>,
    waits: Vec<Wait>,
    has_exports: bool,
    assignment_digest: Vec<u8>,
    host_keys: MadeHostKeys,
}

pub struct Updates<'a> {
    nodes: &'a Nodes,
    caller: &'a Caller,
    live: &'a Live,
    snapshots: watch::Receiver<Arc<Snapshot>>,
    exports: Watcher,
    basis: Option<Basis>,
    held: Held,
    /// As the node claims.
    family: Option<Family>,
    /// It gives the parts that the node holds, should one be needed to make a delta from. That costs no memory, since
    /// the streams all move on to the same snapshot.
    given_from: Option<Arc<Snapshot>>,
    /// For an agent that takes no parts: an update that leaves it as it is.
    standstill: Option<Box<Update>>,
    /// The last update, without its parts.
    sent: Option<Box<Update>>,
    pub last_built: LastBuilt,
}

/// What judging the node's reports needs to know, from when its assignment was last built.
#[derive(Clone, Copy, Default)]
pub struct LastBuilt {
    /// As the node's row had it.
    pub stored_address: Option<IpAddr>,
    /// With the generation that expects it.
    pub boot: Option<(u64, ExpectedBoot)>,
}

impl<'a> Updates<'a> {
    pub fn new(nodes: &'a Nodes, caller: &'a Caller, live: &'a Live, hello: Hello) -> Self {
        let Hello { generation, stamp, held_parts, family, .. } = hello;
        Self {
            nodes,
            caller,
            live,
            snapshots: nodes.core.snapshots(),
            exports: nodes.core.exports.watch(),
            basis: None,
            standstill: held_parts.is_none().then(|| Update { generation, stamp, ..Update::default() }.into()),
            held: held_parts.unwrap_or_default().into(),
            family: Family::named(&family),
            given_from: None,
            sent: None,
            last_built: LastBuilt::default(),
        }
    }

    /// Waits for what concerns only some nodes. Whatever concerns all wakes their `Live`.
    pub async fn news(&mut self) {
        // One that is sent no spec looks again at any news. A server hears of each client at once, which waits for it.
        let follows = |basis: &Basis| basis.has_exports && basis.known_nodes_digest.is_some();
        let follows_each_snapshot = self.standstill.is_none() && self.basis.as_ref().is_none_or(follows);
        let waits = self.sent.as_ref().is_some_and(|update| !update.waits.is_empty());
        tokio::select! {
            _ = self.snapshots.changed(), if follows_each_snapshot => {}
            () = self.exports.grown(), if waits => {}
            else => std::future::pending().await,
        }
    }

    /// Whatever the node does not have yet.
    pub async fn next(&mut self) -> Result<Option<Box<Update>>> {
        if self.snapshots.borrow_and_update().paused {
            return Ok(None);
        }
        if let Some(standstill) = &self.standstill {
            let agent_offer = lock(&self.nodes.core.upgrades).offer(&self.snapshots.borrow(), self.caller.name());
            let update = Box::new(Update { agent_offer, ..Update::clone(standstill) });
            return Ok((self.sent.replace(update.clone()).as_ref() != Some(&update)).then_some(update));
        }
        // Boxed, so that a stream which waits in line does not hold the room that these need.
        Box::pin(self.learn_of_node()).await?;
        let _turn = self.nodes.update_turns.acquire().await?;
        Box::pin(self.work_out()).await
    }

    async fn work_out(&mut self) -> Result<Option<Box<Update>>> {
        let (latest, name) = (self.snapshots.borrow_and_update().clone(), self.caller.name());
        if latest.paused {
            return Ok(None);
        }
        let (snapshot, mut parts) = (latest.for_node(name), Parts::default());
        let is_rebuilt = self.live.is_stale.swap(false, Ordering::SeqCst) || !self.is_built_from(snapshot);
        if is_rebuilt {
            let Some(rebuilt) = self.rebuild(&latest).await? else { return Ok(None) };
            parts = rebuilt;
        }
        parts.0.extend(snapshot.unreadable.is_none().then(|| (ROSTER.into(), snapshot.roster.clone())));
        let (parts, packed) = self.pack(parts).await?;
        // Only now, since what is dropped may have come back under another name.
        let names = parts.0.keys().map(String::as_str).chain([HOST_KEYS, ROSTER]);
        let dropped_parts = if is_rebuilt { self.held.keep_only(names) } else { Vec::new() };
        self.given_from = Some(latest.clone());
        let Some(basis) = &self.basis else { return Ok(None) };
        let bare = Box::new(Update {
            generation: basis.generation,
            revision: Revision::new(basis.revision, basis.spec_mark, snapshot, name).into(),
            waits: [basis.waits.clone(), self.exports.waits(&basis.needs, &basis.directory_servers)].concat(),
            agent_offer: lock(&self.nodes.core.upgrades).offer(&latest, name),
            assignment_digest: basis.assignment_digest.clone(),
            ..Update::default()
        });
        if self.sent.replace(bare.clone()).as_ref() == Some(&bare) && packed.is_empty() {
            return Ok(None);
        }
        let stamp = self.nodes.stamps.sealed(&latest.keys, &latest.stamp, &basis.stamp)?;
        Ok(Some(Update { parts: packed, dropped_parts, stamp, ..*bare }.into()))
    }

    /// Gives the parts back.
    async fn pack(&mut self, parts: Parts) -> Result<(Parts, Vec<Part>)> {
        if self.held.packs_quickly(&parts) {
            let packed = self.held.pack(&parts, |_| None);
            return Ok((parts, packed));
        }
        let (name, given_from, mut held) =
            (self.caller.name().clone(), self.given_from.take(), std::mem::take(&mut self.held));
        let pack = aside(move || {
            let mut rendered = None;
            let packed = held.pack(&parts, |part| {
                let before = given_from.as_ref()?.for_node(&name);
                if part == ROSTER {
                    return Some(before.roster.clone());
                }
                rendered.get_or_insert_with(|| render(before, &name).ok()).as_ref()?.parts.0.get(part).cloned()
            });
            (held, (parts, packed))
        });
        let packed;
        (self.held, packed) = pack.await?;
        Ok(packed)
    }

    fn holds_all(&self, parts: &Parts) -> bool {
        parts.0.iter().all(|(name, blob)| self.held.has(name, blob))
    }

    fn is_built_from(&self, snapshot: &Snapshot) -> bool {
        self.basis.as_ref().is_some_and(|basis| {
            basis.generation == snapshot.generation
                && basis.key_mark == snapshot.key_mark(self.caller.name())
                && basis.address.as_ref() == snapshot.known_nodes().addresses.get(self.caller.name())
                && basis.family.as_ref() == snapshot.known_nodes().families.get(self.caller.name())
                && basis
                    .known_nodes_digest
                    .as_ref()
                    .is_none_or(|digest| *digest == snapshot.known_digest_for(self.caller.name()))
        })
    }

    /// Returns once the snapshot knows where a node with no declared `ip` calls from, and the family of one whose roles
    /// have `os`.
    async fn learn_of_node(&mut self) -> Result<()> {
        let (core, caller, claimed) = (&self.nodes.core, self.caller, self.family);
        // What is still unknown to it.
        let lacks = |snapshot: &Snapshot| {
            let snapshot = snapshot.for_node(caller.name());
            let node = snapshot.inventory().node(caller.name().as_str()).filter(|_| snapshot.unreadable.is_none());
            let known = snapshot.known_nodes();
            (
                node.is_some_and(|node| node.ip.is_none() && known.address(node) != Some(caller.address)),
                node.is_some_and(|node| node.differs_by_family() && claimed.is_some() && known.family(node) != claimed),
            )
        };
        loop {
            let lacking @ (address, family) = lacks(&self.snapshots.borrow());
            if !address && !family {
                return Ok(());
            }
            let row = authorise(core, caller).await?;
            if address && row.address != Some(caller.address) || family && row.family != claimed {
                let caller = caller.clone();
                let learn = core.commit(move |db| {
                    Box::pin(async move {
                        let mut row = held_row(db, &caller.certificate.name, &caller.certificate.key).await?;
                        row.address = if address { Some(caller.address) } else { row.address };
                        row.family = if family { claimed } else { row.family };
                        db.put_node(&row).await
                    })
                });
                Box::pin(learn).await?;
            }
            // A new generation may ask for the other meanwhile.
            self.snapshots.wait_for(|snapshot| lacks(snapshot) != lacking).await?;
        }
    }

    /// Returns the parts of the assignment, unless the node is to keep what it has.
    async fn rebuild(&mut self, latest: &Arc<Snapshot>) -> Result<Option<Parts>> {
        let (core, caller, live) = (&self.nodes.core, self.caller, self.live);
        let (name, snapshot) = (caller.name(), latest.for_node(caller.name()));
        // The revision is read first, so that it never claims more than the assignment holds.
        let row = authorise(core, caller).await?;
        self.last_built.stored_address = row.address;
        let node = snapshot
            .inventory()
            .node(name.as_str())
            .ok_or_else(|| refusal(format!("{name} is not in the inventory")))?;
        if node.differs_by_family() && self.family.is_none() {
            return self
                .withhold("its roles have `os`, and its system is of neither the Debian nor the RHEL family".into());
        }
        if node.differs_by_family() && snapshot.known_nodes().family(node) != self.family {
            // This generation came after `learn_of_node`, and has woken the stream again.
            self.basis = None;
            return Ok(None);
        }
        let (from, of) = (latest.clone(), name.clone());
        let mut rendered = match aside(move || render(from.for_node(&of), &of)).await? {
            Ok(rendered) => rendered,
            Err(error) => {
                let unreadable = snapshot.require_readable().err().map(|why| why.to_string());
                return self.withhold(unreadable.unwrap_or_else(|| format!("its spec cannot be rendered: {error:#}")));
            }
        };
        self.last_built.boot = Some((snapshot.generation, rendered.boot));
        if let Some(why) = lost_secret_of(core, name).await? {
            return self.withhold(why);
        }
        let built = build(core, snapshot, node, &mut rendered, self.basis.as_ref().map(|it| &it.host_keys)).await;
        let is_held = built.as_ref().is_ok_and(|built| self.holds_all(&built.parts));
        // A part of the inventory is known to be enough only for a node that has the very spec which it gives.
        if let Err(why) = snapshot.require_readable()
            && !is_held
        {
            return self.withhold(why.to_string());
        }
        core.presence.set_fault(name, live, None);
        if let Ok(built) = &built {
            note_given(core, name, built.secrets.clone()).await?;
        }
        if !is_held {
            // What was read after a reset is meant for the next machine.
            authorise(core, caller).await?;
        }
        let built = built?;
        self.basis = Some(Basis {
            generation: snapshot.generation,
            revision: row.revision,
            spec_mark: rendered.spec_mark,
            key_mark: snapshot.key_mark(name),
            stamp: built.stamp,
            address: snapshot.known_nodes().addresses.get(name).copied(),
            family: snapshot.known_nodes().families.get(name).copied(),
            known_nodes_digest: rendered.reads_known_nodes.then(|| snapshot.known_digest_for(name)),
            needs: rendered.needs,
            directory_servers: rendered.directory_servers,
            waits: built.waits,
            has_exports: rendered.has_exports,
            assignment_digest: built.digest,
            host_keys: built.host_keys,
        });
        Ok(Some(built.parts))
    }

    /// The node keeps what it has.
    fn withhold(&mut self, why: String) -> Result<Option<Parts>> {
        let (core, caller, live) = (&self.nodes.core, self.caller, self.live);
        core.presence.set_fault(caller.name(), live, Some(why));
        core.status_changed();
        (self.basis, self.given_from) = (None, None);
        Ok(None)
    }
}

/// Comes before the secrets are sent.
async fn note_given(core: &Core, name: &NodeName, secrets: BTreeSet<String>) -> Result<()> {
    if secrets.is_empty() || secrets.is_subset(&core.read().await?.secrets_of(Holding::Given, name).await?) {
        return Ok(());
    }
    let name = name.clone();
    core.commit(move |db| Box::pin(async move { db.add_holder(Holding::Given, &name, &secrets).await })).await
}
