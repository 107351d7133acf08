//! One node's stream: updates are pushed down it, and reports come up.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex},
    time::Duration,
};

use anyhow::{Context, Result, bail, ensure};
use muster_proto::{
    MAX_REPORT_BYTES,
    compression::decompress_up_to,
    lock,
    v1::{
        AgentMessage, CommandOutcome, CommandOutput, CommandRequest, CommandResult, ControllerMessage, Facts, Log,
        LogRequest, Orders, Ping, Report, ReportPiece, RootMark, Stored, Update, Welcome, agent_message,
        controller_message::Body,
    },
};
use prost::Message;
use tokio::sync::{Notify, mpsc, oneshot};
use tokio_stream::{Stream, StreamExt};
use tonic::Status;

use super::{
    Nodes,
    after_restore::compare_pasts,
    callers::{Caller, authorise, refuse},
    following::Following,
    pace, reports,
    tpm::Attestation,
    transfers::Transfer,
    updates::{LastBuilt, Updates},
};
use crate::{
    core::{presence::Live, relay, streams::answers_at},
    model::Reason,
    rules::{address::Whereabouts, untrusted},
};

const HELLO_TIMEOUT: Duration = Duration::from_secs(60);
const BAD_REPORT: &str = "the report is damaged or too large";
const CUT_OFF: &str = "this controller cannot reach its database";

/// Boxed, since a channel sets room aside for 32.
pub type Outbox = mpsc::Sender<Result<Box<ControllerMessage>, Status>>;

/// A node's place among those online, for as long as this lives.
pub struct Session {
    nodes: Arc<Nodes>,
    caller: Caller,
    live: Arc<Live>,
    /// The last that the node was sent.
    orders: Mutex<Option<Box<Orders>>>,
}

struct Conversation<'a> {
    session: &'a Session,
    outbox: &'a Outbox,
    needs_upgrade: bool,
    last_built: &'a Mutex<LastBuilt>,
    /// A report follows them, and shares its commit.
    facts: Option<Box<Facts>>,
    report_pieces: Vec<u8>,
    result_pieces: Vec<u8>,
    /// By command: the controller that wants its result. Any other result is dropped.
    askers: HashMap<u64, u32>,
    whereabouts: Whereabouts,
    following: Following,
    attestation: Box<Attestation>,
    /// Those for whom the node has been asked for its log.
    log_readers: Vec<oneshot::Sender<Log>>,
}

impl Session {
    pub async fn open(nodes: Arc<Nodes>, caller: Caller) -> Result<Self> {
        let (core, name, key) = (&nodes.core, caller.name(), caller.certificate.key);
        nodes.pay(&caller, pace::STREAM).await;
        authorise(core, &caller).await?;
        let live = match core.presence.host_elsewhere(name, Some(key)) {
            Some(host) if answers_at(core, host, name).await => None,
            _ => core.presence.arrive(name, key).await,
        };
        let Some(live) = live else {
            let reason = "a second machine connected with this node's key, while the first still answered";
            refuse(core, name, caller.address, Reason::Other(reason.into())).await;
            bail!(Status::already_exists("another machine is connected with this node's key"));
        };
        core.status_changed();
        let session = Self { nodes, caller, live, orders: Mutex::default() };
        // A revocation that came in between found no stream to end.
        authorise(&session.nodes.core, &session.caller).await?;
        ensure!(!session.nodes.core.peers.is_cut_off(), CUT_OFF);
        Ok(session)
    }

    pub async fn run(
        self,
        inbox: impl Stream<Item = Result<AgentMessage, Status>> + Unpin,
        outbox: &Outbox,
    ) -> Result<()> {
        tokio::select! {
            biased;
            () = self.live.ended.notified() => {
                ensure!(!self.nodes.core.peers.is_cut_off(), CUT_OFF);
                authorise(&self.nodes.core, &self.caller).await?;
                bail!("a newer stream has replaced this one")
            }
            () = outbox.closed() => Ok(()),
            result = self.converse(inbox, outbox) => result,
        }
    }

    async fn converse(
        &self,
        mut inbox: impl Stream<Item = Result<AgentMessage, Status>> + Unpin,
        outbox: &Outbox,
    ) -> Result<()> {
        let core = &self.nodes.core;
        let first = tokio::time::timeout(HELLO_TIMEOUT, inbox.try_next()).await.context("no Hello came")??;
        let Some(agent_message::Body::Hello(mut hello)) = first.and_then(|message| message.body) else {
            bail!(Status::invalid_argument("a stream opens with Hello"));
        };
        Box::pin(compare_pasts(core, self.caller.name(), &hello)).await?;
        let (mut following, attestation) = {
            let row = Box::pin(authorise(core, &self.caller)).await?;
            let attestation = Attestation::new(&row, hello.quote.take(), &self.caller.challenge);
            (Following::new(&row, hello.root_mark), attestation.into())
        };
        Box::pin(following.note_roots(core, &self.caller, hello.root_mark)).await?;
        let (last_built, may_lack) = (Mutex::default(), Notify::new());
        let conversation = Conversation {
            session: self,
            outbox,
            needs_upgrade: hello.held_parts.is_none(),
            last_built: &last_built,
            facts: None,
            report_pieces: Vec::new(),
            result_pieces: Vec::new(),
            askers: HashMap::new(),
            whereabouts: Whereabouts { calls_from: self.caller.address, former: None, interfaces: Vec::new() },
            following,
            attestation,
            log_readers: Vec::new(),
        };
        let certificate = &self.caller.certificate;
        let renew_at = certificate.issued_at.midpoint(certificate.expires_at);
        let renew_in_seconds = (renew_at - core.clock.now()).try_into().unwrap_or(0);
        let paused = core.snapshot().paused;
        send(
            outbox,
            Body::Welcome(Welcome {
                time_ms: core.clock.now_ms(),
                renew_in_seconds,
                paused,
                takes_compressed_reports: true,
                orders: self.new_orders(),
            }),
        )
        .await?;
        let updates = Updates::new(&self.nodes, &self.caller, &self.live, hello);
        // Side by side, so that a node which waits for its update still answers, and is heard.
        tokio::select! {
            ended = conversation.listen(inbox, &may_lack) => ended,
            ended = self.inform(updates, outbox, &may_lack, &last_built) => ended,
        }
    }

    /// Changes that come while the node takes one update go together in the next.
    async fn inform(
        &self,
        mut updates: Updates<'_>,
        outbox: &Outbox,
        may_lack: &Notify,
        last_built: &Mutex<LastBuilt>,
    ) -> Result<()> {
        loop {
            let update = updates.next().await?;
            *lock(last_built) = updates.last_built;
            if let Some(update) = update {
                // Boxed, so that an idle stream does not hold the room that this needs.
                Box::pin(self.deliver(update, outbox)).await?;
            }
            tokio::select! {
                () = may_lack.notified() => {}
                () = updates.news() => {}
            }
        }
    }

    fn new_orders(&self) -> Option<Orders> {
        let orders = self.nodes.core.snapshot().orders(self.caller.name())?;
        (lock(&self.orders).replace(orders.clone().into()).as_deref() != Some(&orders)).then_some(orders)
    }

    async fn send_orders(&self, outbox: &Outbox) -> Result<()> {
        let Some(sent) = self.new_orders().map(|orders| send(outbox, Body::Orders(orders))) else { return Ok(()) };
        sent.await
    }

    async fn deliver(&self, mut update: Box<Update>, outbox: &Outbox) -> Result<()> {
        // A node must hear of its hold before it hears of a later generation.
        self.send_orders(outbox).await?;
        let transfer = Transfer::split_off(&mut update, &self.live);
        send(outbox, Body::Update(*update)).await?;
        let Some(transfer) = transfer else { return Ok(()) };
        self.nodes.transfers.send(transfer).await
    }
}

fn send(outbox: &Outbox, body: Body) -> impl Future<Output = Result<()>> {
    let message = Box::new(ControllerMessage { body: Some(body) });
    async { outbox.send(Ok(message)).await.ok().context("the stream has closed") }
}

/// Returns the pieces once they are whole.
fn gather(pieces: &mut Vec<u8>, piece: ReportPiece) -> Result<Option<Vec<u8>>> {
    pieces.extend(piece.data);
    ensure!(pieces.len() <= MAX_REPORT_BYTES, Status::invalid_argument(BAD_REPORT));
    Ok((!piece.continues).then(|| std::mem::take(pieces)))
}

fn unpack<M: Message + Default>(pieces: &[u8]) -> Result<M> {
    let bytes = decompress_up_to(MAX_REPORT_BYTES, pieces, &[]).ok();
    Ok(bytes.and_then(|bytes| M::decode(&*bytes).ok()).ok_or_else(|| Status::invalid_argument(BAD_REPORT))?)
}

impl Drop for Session {
    fn drop(&mut self) {
        self.nodes.core.presence.leave(self.caller.name(), &self.live);
        self.nodes.core.status_changed();
    }
}

impl Conversation<'_> {
    async fn listen(
        mut self,
        mut inbox: impl Stream<Item = Result<AgentMessage, Status>> + Unpin,
        may_lack: &Notify,
    ) -> Result<()> {
        let live = &self.session.live;
        self.tell_of_keys().await?;
        loop {
            tokio::select! {
                message = inbox.try_next() => {
                    let Some(message) = message? else { return Ok(()) };
                    Box::pin(self.receive(message)).await?;
                    continue;
                }
                () = live.woken.notified() => may_lack.notify_one(),
            }
            if live.is_probed() {
                send(self.outbox, Body::Ping(Ping {})).await?;
            }
            self.session.send_orders(self.outbox).await?;
            self.tell_of_keys().await?;
            self.ask_for_log().await?;
            self.pass_on_commands().await?;
        }
    }

    /// Asks the node to move its key or to renew its certificate, if that is due.
    async fn tell_of_keys(&mut self) -> Result<()> {
        let core = &self.session.nodes.core;
        if let Some(wish) = self.attestation.news(&core.snapshot(), self.session.caller.name()) {
            send(self.outbox, Body::TpmWanted(wish)).await?;
        }
        let Some(mark) = self.following.news(core) else { return Ok(()) };
        send(self.outbox, Body::RootMark(mark)).await
    }

    async fn pass_on_commands(&mut self) -> Result<()> {
        let requests = std::mem::take(&mut *lock(&self.session.live.commands));
        for (asker, request) in requests {
            self.askers.insert(request.id, asker);
            if self.needs_upgrade {
                let output = CommandOutput::without_text(CommandOutcome::NotStarted, "its agent is too old");
                self.return_result(CommandResult { id: request.id, output: Some(output) });
            } else {
                send(self.outbox, Body::Command(CommandRequest::clone(&request))).await?;
            }
        }
        Ok(())
    }

    fn return_result(&mut self, mut result: CommandResult) {
        if let Some(asker) = self.askers.remove(&result.id) {
            result.output.iter_mut().for_each(untrusted::clean_output);
            relay::return_result(&self.session.nodes.core, asker, self.session.caller.name(), result);
        }
    }

    async fn ask_for_log(&mut self) -> Result<()> {
        let readers = std::mem::take(&mut *lock(&self.session.live.log_readers));
        if readers.is_empty() {
            return Ok(());
        }
        self.log_readers.retain(|reader| !reader.is_closed());
        self.log_readers.extend(readers);
        send(self.outbox, Body::LogRequest(LogRequest {})).await
    }

    async fn receive(&mut self, message: AgentMessage) -> Result<()> {
        let Session { nodes, caller, .. } = self.session;
        let pay = |cost| nodes.stream_pace.pay(caller.certificate.key, cost);
        pay(pace::cost_of_bytes(message.encoded_len())).await;
        match message.body {
            Some(agent_message::Body::Report(report)) => {
                pay(pace::REPORT).await;
                let stored = self.store(report).await?;
                send(self.outbox, Body::Stored(stored)).await?;
            }
            Some(agent_message::Body::ReportPiece(piece)) => {
                if let Some(whole) = gather(&mut self.report_pieces, piece)? {
                    let turn = nodes.report_turns.acquire().await?;
                    let report: Report = unpack(&whole)?;
                    let cost = pace::REPORT + pace::cost_of_bytes(report.encoded_len());
                    let stored = self.store(report).await?;
                    drop(turn);
                    pay(cost).await;
                    send(self.outbox, Body::Stored(stored)).await?;
                }
            }
            Some(agent_message::Body::CommandResult(result)) => self.return_result(result),
            Some(agent_message::Body::CommandResultPiece(piece)) => {
                if let Some(whole) = gather(&mut self.result_pieces, piece)?.filter(|_| !self.askers.is_empty()) {
                    self.return_result(unpack(&whole)?);
                }
            }
            Some(agent_message::Body::Facts(mut facts)) => {
                untrusted::clean_facts(&mut facts);
                self.attestation.correct_facts(&mut facts);
                self.whereabouts.note(&facts);
                self.facts = Some(facts.into());
            }
            Some(agent_message::Body::Log(mut log)) => {
                untrusted::clean_log(&mut log);
                self.log_readers.drain(..).for_each(|reader| drop(reader.send(log.clone())));
            }
            Some(agent_message::Body::RootMark(RootMark { mark })) => {
                self.following.note_roots(&nodes.core, caller, mark).await?;
            }
            Some(agent_message::Body::Pong(_)) => self.session.live.answer_probes(),
            Some(agent_message::Body::Hello(_)) | None => {}
        }
        Ok(())
    }

    async fn store(&mut self, mut report: Report) -> Result<Stored> {
        let Session { nodes, caller, live, .. } = self.session;
        untrusted::clean_report(&mut report);
        report.needs_upgrade = self.needs_upgrade;
        let LastBuilt { stored_address, boot } = *lock(self.last_built);
        self.whereabouts.former = stored_address;
        self.check_address(&mut report);
        self.attestation.correct_report(&nodes.core.snapshot(), caller.name(), boot, &mut report);
        let sequence = report.sequence;
        self.following.note_report(&nodes.core, caller, &report).await?;
        reports::store(&nodes.core, caller, report, self.facts.take()).await?;
        nodes.core.presence.note_reported(caller.name(), live);
        nodes.core.status_changed();
        Ok(Stored { sequence })
    }

    fn check_address(&self, report: &mut Report) {
        let (snapshot, name) = (self.session.nodes.core.snapshot(), self.session.caller.name());
        let snapshot = Some(snapshot.for_node(name)).filter(|snapshot| snapshot.generation == report.generation);
        let node = snapshot.and_then(|snapshot| Some((snapshot, snapshot.inventory().node(name.as_str())?)));
        report.steps.extend(node.and_then(|(snapshot, node)| self.whereabouts.fault(snapshot, node, report.sandbox)));
    }
}
