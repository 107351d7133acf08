//! Works out what one node lacks, from what it has been sent.

use std::{
    collections::BTreeSet,
    net::IpAddr,
    sync::{Arc, atomic::Ordering},
};

use anyhow::Result;
use muster_inventory::{ExportNeed, Node};
use muster_proto::{
    NodeName, lock,
    v1::{Assignment, Hello, Roster, Stamp, Update, Wait},
};
use tokio::sync::watch;

use super::{
    Nodes,
    after_restore::lost_secret_of,
    assignment::build,
    callers::{Caller, authorise, held_row},
};
use crate::{
    core::{Core, exports::Watcher, presence::Live},
    failure::refusal,
    model::Snapshot,
    rules::revision::{Revision, spec_mark},
    store::Holding,
};

/// What a node's assignment was built from, and what it needs from others.
struct Basis {
    generation: u64,
    /// The node's own count.
    revision: u64,
    spec_mark: u64,
    stamp: Stamp,
    address: Option<IpAddr>,
    /// Only for a spec that reads what is known of other nodes.
    known_nodes_digest: Option<Vec<u8>>,
    needs: Vec<ExportNeed>,
    waits: Vec<Wait>,
}

pub struct Updates<'a> {
    nodes: &'a Nodes,
    caller: &'a Caller,
    live: &'a Live,
    snapshots: watch::Receiver<Arc<Snapshot>>,
    exports: Watcher,
    basis: Option<Basis>,
    assignment_digest: Vec<u8>,
    roster: Arc<Roster>,
    /// The last update, without its assignment and roster.
    sent: Option<Update>,
    /// As the node's row had it, when its assignment was last built.
    pub stored_address: Option<IpAddr>,
}

impl<'a> Updates<'a> {
    pub fn new(nodes: &'a Nodes, caller: &'a Caller, live: &'a Live, hello: Hello) -> Self {
        Self {
            nodes,
            caller,
            live,
            snapshots: nodes.core.snapshots(),
            exports: nodes.core.exports.watch(),
            basis: None,
            assignment_digest: hello.assignment_digest,
            roster: Roster { digest: hello.roster_digest, runs: Vec::new() }.into(),
            sent: None,
            stored_address: None,
        }
    }

    /// Waits for what concerns only some nodes. Whatever concerns all wakes their `Live`.
    pub async fn news(&mut self) {
        // One that is sent no spec looks again at any news.
        let reads_known_nodes = self.basis.as_ref().is_none_or(|basis| basis.known_nodes_digest.is_some());
        let waits = self.sent.as_ref().is_some_and(|update| !update.waits.is_empty());
        tokio::select! {
            _ = self.snapshots.changed(), if reads_known_nodes => {}
            () = self.exports.grown(), if waits => {}
            else => std::future::pending().await,
        }
    }

    /// Whatever the node does not have yet.
    pub async fn next(&mut self) -> Result<Option<Update>> {
        let mut snapshot = self.snapshots.borrow_and_update().clone();
        if snapshot.paused {
            return Ok(None);
        }
        let (name, mut assignment) = (self.caller.name(), None);
        if self.live.is_stale.swap(false, Ordering::SeqCst) || !self.is_built_from(snapshot.for_node(name)) {
            snapshot = self.learn_address(snapshot).await?;
            assignment = self.rebuild(snapshot.for_node(name)).await?;
        }
        let (stamp, snapshot) = (&snapshot.stamp, snapshot.for_node(name));
        let Some(basis) = &self.basis else { return Ok(None) };
        let waits = [basis.waits.clone(), self.exports.waits(&basis.needs)].concat();
        let agent_offer = lock(&self.nodes.core.upgrades).offer(name);
        let revision = Revision::new(basis.revision, basis.spec_mark, snapshot).into();
        let bare = Update { generation: basis.generation, revision, waits, agent_offer, ..Update::default() };
        let (roster, roster_change) = match snapshot.unreadable {
            None => snapshot.roster.hand_over(&mut self.roster),
            Some(_) => (None, None),
        };
        if assignment.is_none() && roster.is_none() && roster_change.is_none() && self.sent.as_ref() == Some(&bare) {
            return Ok(None);
        }
        if let Some(assignment) = &assignment {
            self.assignment_digest.clone_from(&assignment.digest);
        }
        self.sent = Some(bare.clone());
        let stamp = self.nodes.stamps.sealed(&self.nodes.core.keys, stamp, &basis.stamp)?;
        Ok(Some(Update { assignment, roster, roster_change, stamp, ..bare }))
    }

    fn is_built_from(&self, snapshot: &Snapshot) -> bool {
        self.basis.as_ref().is_some_and(|basis| {
            basis.generation == snapshot.generation
                && basis.address.as_ref() == snapshot.known_nodes().addresses.get(self.caller.name())
                && basis.known_nodes_digest.as_ref().is_none_or(|digest| *digest == snapshot.known_nodes_digest)
        })
    }

    /// Returns a snapshot that knows where a node with no declared `ip` calls from.
    async fn learn_address(&mut self, snapshot: Arc<Snapshot>) -> Result<Arc<Snapshot>> {
        let (core, caller) = (&self.nodes.core, self.caller);
        let knows = |snapshot: &Arc<Snapshot>| {
            let snapshot = snapshot.for_node(caller.name());
            let node = snapshot.inventory().node(caller.name().as_str());
            let is_known =
                |node: &Node| node.ip.is_some() || snapshot.known_nodes().address(node) == Some(caller.address);
            snapshot.unreadable.is_some() || node.is_none_or(is_known)
        };
        if knows(&snapshot) {
            return Ok(snapshot);
        }
        if authorise(core, caller).await?.address != Some(caller.address) {
            let Caller { certificate, address } = caller.clone();
            let learn = core.commit(move |db| {
                Box::pin(async move {
                    let mut row = held_row(db, &certificate.name, &certificate.key).await?;
                    row.address = Some(address);
                    db.put_node(&row).await
                })
            });
            learn.await?;
        }
        Ok(self.snapshots.wait_for(knows).await?.clone())
    }

    /// Returns the assignment if the node lacks it.
    async fn rebuild(&mut self, snapshot: &Snapshot) -> Result<Option<Assignment>> {
        let (core, caller, live) = (&self.nodes.core, self.caller, self.live);
        let name = caller.name();
        // The revision is read first, so that it never claims more than the assignment holds.
        let row = authorise(core, caller).await?;
        self.stored_address = row.address;
        let node = snapshot
            .inventory()
            .node(name.as_str())
            .ok_or_else(|| refusal(format!("{name} is not in the inventory")))?;
        let resolved = match snapshot.resolve_to_send(node) {
            Ok(resolved) => resolved,
            Err(error) => {
                let unreadable = snapshot.require_readable().err().map(|why| why.to_string());
                return self.withhold(unreadable.unwrap_or_else(|| format!("its spec cannot be rendered: {error:#}")));
            }
        };
        if let Some(why) = lost_secret_of(core, name).await? {
            return self.withhold(why);
        }
        let built = build(core, snapshot, node, &resolved, &self.assignment_digest).await;
        // A part of the inventory is known to be enough only for a node that has the very spec which it gives.
        if let Err(why) = snapshot.require_readable()
            && !built.as_ref().is_ok_and(|built| built.assignment.is_none())
        {
            return self.withhold(why.to_string());
        }
        core.presence.set_fault(name, live, None);
        if let Ok(built) = &built {
            note_given(core, name, built.secrets.clone()).await?;
        }
        if !built.as_ref().is_ok_and(|built| built.assignment.is_none()) {
            // What was read after a reset is meant for the next machine.
            authorise(core, caller).await?;
        }
        let built = built?;
        self.basis = Some(Basis {
            generation: snapshot.generation,
            revision: row.revision,
            spec_mark: spec_mark(&resolved),
            stamp: built.stamp,
            address: snapshot.known_nodes().addresses.get(name).copied(),
            known_nodes_digest: resolved.reads_known_nodes.then(|| snapshot.known_nodes_digest.clone()),
            needs: resolved.needs,
            waits: built.waits,
        });
        Ok(built.assignment)
    }

    /// The node keeps what it has.
    fn withhold(&mut self, why: String) -> Result<Option<Assignment>> {
        let (core, caller, live) = (&self.nodes.core, self.caller, self.live);
        core.presence.set_fault(caller.name(), live, Some(why));
        core.status_changed();
        self.basis = None;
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
