//! One node's stream: updates are pushed down it, and reports come up.

use std::{
    net::IpAddr,
    sync::{Arc, atomic::Ordering},
    time::Duration,
};

use anyhow::{Context, Result, bail, ensure};
use muster_proto::{
    NodeName,
    v1::{
        AgentMessage, Assignment, ControllerMessage, Facts, Log, LogRequest, Ping, Report, Roster, Stamp, Stored,
        Update, Wait, Welcome, agent_message, controller_message::Body,
    },
};
use tokio::sync::{mpsc, oneshot, watch};
use tonic::{Status, Streaming};

use super::{
    Caller, Cluster,
    address::Whereabouts,
    callers::held_row,
    exports::Watcher,
    presence::Live,
    revision::{Revision, spec_mark},
    untrusted,
    world::World,
};
use crate::{
    clock,
    failure::refusal,
    inventory::{ExportNeed, Node},
    sync::lock,
};

const HELLO_TIMEOUT: Duration = Duration::from_secs(60);
const CUT_OFF: &str = "this controller cannot reach its database";

/// Boxed, since a channel sets room aside for 32.
pub type Outbox = mpsc::Sender<Result<Box<ControllerMessage>, Status>>;

/// A node's place among those online, for as long as this lives.
pub struct Session {
    cluster: Arc<Cluster>,
    caller: Caller,
    live: Arc<Live>,
}

/// What a node's assignment was built from, and what it needs from others.
struct Basis {
    generation: u64,
    /// The node's own count.
    revision: u64,
    spec_mark: u64,
    stamp: Stamp,
    address: Option<IpAddr>,
    /// Only for a spec that reads the census.
    census_digest: Option<Vec<u8>>,
    needs: Vec<ExportNeed>,
    waits: Vec<Wait>,
}

struct Stream<'a> {
    session: &'a Session,
    outbox: &'a Outbox,
    worlds: watch::Receiver<Arc<World>>,
    exports: Watcher,
    basis: Option<Basis>,
    assignment_digest: Vec<u8>,
    roster: Arc<Roster>,
    /// The last update, without its assignment and roster.
    sent: Option<Update>,
    /// A report follows them, and shares its commit.
    facts: Option<Box<Facts>>,
    whereabouts: Whereabouts,
    /// Those for whom the node has been asked for its log.
    log_readers: Vec<oneshot::Sender<Log>>,
}

impl Cluster {
    /// Makes a node's stream read its secrets and keys again.
    pub(super) fn refresh(&self, names: &[NodeName]) {
        names.iter().filter_map(|name| self.presence.live(name)).for_each(|live| live.refresh());
    }
}

impl Session {
    pub async fn open(cluster: Arc<Cluster>, caller: Caller) -> Result<Self> {
        cluster.authorise(&caller).await?;
        let (name, key) = (caller.name(), caller.certificate.key);
        let is_taken = cluster.answers_elsewhere(name, key).await;
        let Some(live) = (if is_taken { None } else { cluster.presence.arrive(name, key).await }) else {
            let reason = "a second machine connected with this node's key, while the first still answered";
            cluster.refuse(caller.name(), caller.address, reason.into()).await;
            bail!(Status::already_exists("another machine is connected with this node's key"));
        };
        cluster.status_changed();
        let session = Self { cluster, caller, live };
        // A revocation that came in between found no stream to end.
        session.cluster.authorise(&session.caller).await?;
        ensure!(!session.cluster.is_cut_off(), CUT_OFF);
        Ok(session)
    }

    pub async fn run(self, inbox: Streaming<AgentMessage>, outbox: &Outbox) -> Result<()> {
        tokio::select! {
            biased;
            () = self.live.ended.notified() => {
                ensure!(!self.cluster.is_cut_off(), CUT_OFF);
                self.cluster.authorise(&self.caller).await?;
                bail!("a newer stream has replaced this one")
            }
            () = outbox.closed() => Ok(()),
            result = self.converse(inbox, outbox) => result,
        }
    }

    async fn converse(&self, mut inbox: Streaming<AgentMessage>, outbox: &Outbox) -> Result<()> {
        let first = tokio::time::timeout(HELLO_TIMEOUT, inbox.message()).await.context("no Hello came")??;
        let Some(agent_message::Body::Hello(hello)) = first.and_then(|message| message.body) else {
            bail!(Status::invalid_argument("a stream opens with Hello"));
        };
        Box::pin(self.cluster.compare_pasts(self.caller.name(), &hello)).await?;
        drop((hello.stamp, hello.secret_digests));
        let mut stream = Stream {
            session: self,
            outbox,
            worlds: self.cluster.world.subscribe(),
            exports: self.cluster.exports.watch(),
            basis: None,
            assignment_digest: hello.assignment_digest,
            roster: Roster { digest: hello.roster_digest, runs: Vec::new() }.into(),
            sent: None,
            facts: None,
            whereabouts: Whereabouts { calls_from: self.caller.address, former: None, interfaces: Vec::new() },
            log_readers: Vec::new(),
        };
        let certificate = &self.caller.certificate;
        let renew_at = certificate.issued_at.midpoint(certificate.expires_at);
        let renew_in_seconds = (renew_at - clock::now()).try_into().unwrap_or(0);
        let paused = self.cluster.world().paused;
        stream.send(Body::Welcome(Welcome { time_ms: clock::now_ms(), renew_in_seconds, paused })).await?;
        // Boxed, so that an idle stream does not hold the room that these need.
        Box::pin(stream.update()).await?;
        loop {
            // One that is sent no spec looks again at any news.
            let reads_census = stream.basis.as_ref().is_none_or(|basis| basis.census_digest.is_some());
            let waits = stream.sent.as_ref().is_some_and(|update| !update.waits.is_empty());
            tokio::select! {
                message = inbox.message() => {
                    let Some(message) = message? else { return Ok(()) };
                    Box::pin(stream.receive(message)).await?;
                    continue;
                }
                () = self.live.woken.notified() => {}
                _ = stream.worlds.changed(), if reads_census => {}
                () = stream.exports.grown(), if waits => {}
            }
            if self.live.is_probed() {
                stream.send(Body::Ping(Ping {})).await?;
            }
            stream.ask_for_log().await?;
            Box::pin(stream.update()).await?;
        }
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        self.cluster.presence.leave(self.caller.name(), &self.live);
        self.cluster.status_changed();
    }
}

impl Stream<'_> {
    async fn send(&self, body: Body) -> Result<()> {
        self.outbox.send(Ok(ControllerMessage { body: Some(body) }.into())).await.ok().context("the stream has closed")
    }

    async fn ask_for_log(&mut self) -> Result<()> {
        let readers = std::mem::take(&mut *lock(&self.session.live.log_readers));
        if readers.is_empty() {
            return Ok(());
        }
        self.log_readers.retain(|reader| !reader.is_closed());
        self.log_readers.extend(readers);
        self.send(Body::LogRequest(LogRequest {})).await
    }

    async fn receive(&mut self, message: AgentMessage) -> Result<()> {
        let Session { cluster, caller, live } = self.session;
        match message.body {
            Some(agent_message::Body::Report(mut report)) => {
                untrusted::clean_report(&mut report);
                self.check_address(&mut report);
                let sequence = report.sequence;
                cluster.store_report(caller, report, self.facts.take()).await?;
                cluster.presence.note_reported(caller.name(), live);
                cluster.status_changed();
                self.send(Body::Stored(Stored { sequence })).await?;
            }
            Some(agent_message::Body::Facts(mut facts)) => {
                untrusted::clean_facts(&mut facts);
                self.whereabouts.note(&facts);
                self.facts = Some(facts.into());
            }
            Some(agent_message::Body::Log(mut log)) => {
                untrusted::clean_log(&mut log);
                self.log_readers.drain(..).for_each(|reader| drop(reader.send(log.clone())));
            }
            Some(agent_message::Body::Pong(_)) => live.answer_probes(),
            Some(agent_message::Body::Hello(_)) | None => {}
        }
        Ok(())
    }

    fn check_address(&self, report: &mut Report) {
        let (world, name) = (self.session.cluster.world(), self.session.caller.name());
        let world = Some(world.for_node(name)).filter(|world| world.generation == report.generation);
        let node = world.and_then(|world| Some((world, world.inventory().node(name.as_str())?)));
        report.steps.extend(node.and_then(|(world, node)| self.whereabouts.fault(world, node, report.sandbox)));
    }

    /// Sends whatever the node does not have yet.
    async fn update(&mut self) -> Result<()> {
        let mut world = self.worlds.borrow_and_update().clone();
        if world.paused {
            return Ok(());
        }
        let (name, mut assignment) = (self.session.caller.name(), None);
        if self.session.live.is_stale.swap(false, Ordering::SeqCst) || !self.is_built_from(world.for_node(name)) {
            world = self.learn_address(world).await?;
            assignment = self.rebuild(world.for_node(name)).await?;
        }
        let (stamp, world) = (&world.stamp, world.for_node(name));
        let Some(basis) = &self.basis else { return Ok(()) };
        let waits = [basis.waits.clone(), self.exports.waits(&basis.needs)].concat();
        let agent_offer = lock(&self.session.cluster.upgrades).offer(name);
        let revision = Revision::new(basis.revision, basis.spec_mark, world).into();
        let bare = Update { generation: basis.generation, revision, waits, agent_offer, ..Update::default() };
        let (roster, roster_change) = match world.unreadable {
            None => world.roster.hand_over(&mut self.roster),
            Some(_) => (None, None),
        };
        if assignment.is_none() && roster.is_none() && roster_change.is_none() && self.sent.as_ref() == Some(&bare) {
            return Ok(());
        }
        if let Some(assignment) = &assignment {
            self.assignment_digest.clone_from(&assignment.digest);
        }
        self.sent = Some(bare.clone());
        let stamp = self.session.cluster.sealed_stamp(stamp, &basis.stamp)?;
        self.send(Body::Update(Update { assignment, roster, roster_change, stamp, ..bare })).await
    }

    fn is_built_from(&self, world: &World) -> bool {
        self.basis.as_ref().is_some_and(|basis| {
            basis.generation == world.generation
                && basis.address.as_ref() == world.resolver.census.addresses.get(self.session.caller.name())
                && basis.census_digest.as_ref().is_none_or(|digest| *digest == world.census_digest)
        })
    }

    /// Returns a world that knows where a node with no declared `ip` calls from.
    async fn learn_address(&mut self, world: Arc<World>) -> Result<Arc<World>> {
        let Session { cluster, caller, .. } = self.session;
        let knows = |world: &Arc<World>| {
            let world = world.for_node(caller.name());
            let node = world.inventory().node(caller.name().as_str());
            let is_known =
                |node: &Node| node.ip.is_some() || world.resolver.census.address(node) == Some(caller.address);
            world.unreadable.is_some() || node.is_none_or(is_known)
        };
        if knows(&world) {
            return Ok(world);
        }
        if cluster.authorise(caller).await?.address != Some(caller.address) {
            let Caller { certificate, address } = caller.clone();
            let learn = cluster.store.write(move |db| {
                Box::pin(async move {
                    let mut row = held_row(db, &certificate.name, &certificate.key).await?;
                    row.address = Some(address);
                    db.put_node(&row).await
                })
            });
            learn.await?;
        }
        cluster.world_is_stale.notify_one();
        Ok(self.worlds.wait_for(knows).await?.clone())
    }

    /// Returns the assignment if the node lacks it.
    async fn rebuild(&mut self, world: &World) -> Result<Option<Assignment>> {
        let Session { cluster, caller, live } = self.session;
        let name = caller.name();
        // The revision is read first, so that it never claims more than the assignment holds.
        let row = cluster.authorise(caller).await?;
        self.whereabouts.former = row.address;
        let node =
            world.inventory().node(name.as_str()).ok_or_else(|| refusal(format!("{name} is not in the inventory")))?;
        let resolved = match cluster.resolve(world, node) {
            Ok(resolved) => resolved,
            Err(error) => {
                let unreadable = world.require_readable().err().map(|why| why.to_string());
                return self.withhold(unreadable.unwrap_or_else(|| format!("its spec cannot be rendered: {error:#}")));
            }
        };
        if let Some(why) = cluster.lost_secret_of(name).await? {
            return self.withhold(why);
        }
        let built = cluster.build(world, node, &resolved, &self.assignment_digest).await;
        // A part of the inventory is known to be enough only for a node that has the very spec which it gives.
        if let Err(why) = world.require_readable()
            && !built.as_ref().is_ok_and(|built| built.assignment.is_none())
        {
            return self.withhold(why.to_string());
        }
        cluster.presence.set_fault(name, live, None);
        if let Ok(built) = &built {
            cluster.note_given(name, built.secrets.clone()).await?;
        }
        if !built.as_ref().is_ok_and(|built| built.assignment.is_none()) {
            // What was read after a reset is meant for the next machine.
            cluster.authorise(caller).await?;
        }
        let built = built?;
        self.basis = Some(Basis {
            generation: world.generation,
            revision: row.revision,
            spec_mark: spec_mark(&resolved),
            stamp: built.stamp,
            address: world.resolver.census.addresses.get(name).copied(),
            census_digest: resolved.reads_census.then(|| world.census_digest.clone()),
            needs: resolved.needs,
            waits: built.waits,
        });
        Ok(built.assignment)
    }

    /// The node keeps what it has.
    fn withhold(&mut self, why: String) -> Result<Option<Assignment>> {
        let Session { cluster, caller, live } = self.session;
        cluster.presence.set_fault(caller.name(), live, Some(why));
        cluster.status_changed();
        self.basis = None;
        Ok(None)
    }
}
