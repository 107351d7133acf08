//! The node's one stream, from Hello to its end.

use std::time::{Duration, Instant};

use aws_lc_rs::digest::{SHA256, digest};
use muster_proto::{
    Channel,
    compression::compress,
    v1::{
        AgentMessage, AgentOffer, CommandResult, ControllerMessage, DomainClaim, DomainGrant, Facts, FirstPasswords,
        Hello, JoinTicket, Pong, PrepareJoinRequest, Report, ReportPiece, RootMark, Update, UserNames, Welcome,
        agent_message, controller_message::Body, node_client::NodeClient,
    },
};
use prost::Message;
use tokio::{
    sync::{mpsc, watch},
    time::timeout,
};
use tokio_stream::wrappers::UnboundedReceiverStream;
use tonic::Streaming;

use super::{
    Event, Link, Trouble,
    dial::Connection,
    is_transport_failure,
    parts::complete,
    upkeep::{Moves, Renewals},
};

const WELCOME_DEADLINE: Duration = Duration::from_secs(90);
/// Joins queue at the controller.
const JOIN_DEADLINE: Duration = Duration::from_secs(900);
const CALL_DEADLINE: Duration = Duration::from_secs(60);
const LONGEST_PLAIN_REPORT: usize = 2 << 10;
const PIECE_BYTES: usize = 1 << 10;
const MAX_AGENT_BYTES: usize = 512 << 20;
/// More would not fit in a Hello.
const MOST_LISTED_PARTS: usize = 40_000;

/// Speaks on an open stream. What is sent after the stream has ended is dropped.
#[derive(Debug, Clone)]
pub struct Session {
    outbox: mpsc::UnboundedSender<AgentMessage>,
    client: NodeClient<Channel>,
    compresses_reports: bool,
}

impl Session {
    fn send(&self, body: agent_message::Body) {
        let _ = self.outbox.send(AgentMessage { body: Some(body) });
    }

    pub fn send_report(&self, report: Report) {
        self.send_in_pieces_if_long(report, agent_message::Body::Report, agent_message::Body::ReportPiece);
    }

    pub fn send_command_result(&self, result: CommandResult) {
        use agent_message::Body::{CommandResult, CommandResultPiece};
        self.send_in_pieces_if_long(result, CommandResult, CommandResultPiece);
    }

    fn send_in_pieces_if_long<M: Message>(
        &self,
        message: M,
        whole: fn(M) -> agent_message::Body,
        piece: fn(ReportPiece) -> agent_message::Body,
    ) {
        let is_long = self.compresses_reports && message.encoded_len() > LONGEST_PLAIN_REPORT;
        let compressed = is_long.then(|| compress(&message.encode_to_vec(), &[]).ok()).flatten();
        let Some(compressed) = compressed else { return self.send(whole(message)) };
        let mut pieces = compressed.chunks(PIECE_BYTES);
        while let Some(data) = pieces.next() {
            self.send(piece(ReportPiece { data: data.into(), continues: pieces.len() > 0 }));
        }
    }

    pub fn send_facts(&self, facts: Facts) {
        self.send(agent_message::Body::Facts(facts));
    }

    pub async fn prepare_join(&self) -> Result<JoinTicket, Trouble> {
        let mut client = self.client.clone();
        reply("ask the controller for a computer account", JOIN_DEADLINE, client.prepare_join(PrepareJoinRequest {}))
            .await
    }

    pub async fn claim_domain(&self, claim: DomainClaim) -> Result<DomainGrant, Trouble> {
        reply("ask the controller about the domain", CALL_DEADLINE, self.client.clone().claim_domain(claim)).await
    }

    pub async fn first_passwords(&self, names: Vec<String>) -> Result<FirstPasswords, Trouble> {
        let mut client = self.client.clone();
        reply("ask the controller for first passwords", CALL_DEADLINE, client.get_first_passwords(UserNames { names }))
            .await
    }

    pub async fn fetch_agent(&self, offer: AgentOffer) -> Result<Vec<u8>, Trouble> {
        let trouble = |status| Trouble::from_status("download", &status);
        let mut chunks = self.client.clone().fetch_agent(offer).await.map_err(trouble)?.into_inner();
        let mut program = Vec::new();
        while let Some(chunk) = chunks.message().await.map_err(trouble)? {
            program.extend(chunk.data);
            if program.len() > MAX_AGENT_BYTES {
                return Err(Trouble::Failed(format!("download: the program is over {} MiB", MAX_AGENT_BYTES >> 20)));
            }
        }
        Ok(program)
    }
}

async fn reply<T>(
    purpose: &str,
    deadline: Duration,
    call: impl Future<Output = Result<tonic::Response<T>, tonic::Status>>,
) -> Result<T, Trouble> {
    match timeout(deadline, call).await {
        Ok(reply) => reply.map(tonic::Response::into_inner).map_err(|status| Trouble::from_status(purpose, &status)),
        Err(_) => Err(Trouble::Unreachable(format!("{purpose}: timed out"))),
    }
}

pub(super) struct Stream {
    session: Session,
    inbox: Streaming<ControllerMessage>,
    welcome: Welcome,
}

impl Link {
    pub(super) async fn open(&mut self) -> Result<Stream, Trouble> {
        let config = self.dialler.with_certificate().map_err(|error| Trouble::Unauthenticated(format!("{error:#}")))?;
        let Connection { mut client, endpoint, exported } = self.dial(config).await?;
        let last_reached = Some(endpoint).filter(|endpoint| !self.dialler.settings.controllers.contains(endpoint));
        if last_reached.is_some() && last_reached != self.dialler.identity.last_reached {
            let mut identity = self.dialler.identity.clone();
            identity.last_reached = last_reached;
            self.store(identity).await.unwrap_or_else(|error| tracing::warn!("{error:#}"));
        }
        if self.parts.0.len() > MOST_LISTED_PARTS {
            self.parts.0.clear();
        }
        // Without one the node still connects, and its secure boot counts as not proven.
        let quote = match self.dialler.identity.tpm_key() {
            Some(key) => {
                key.quote(exported).await.inspect_err(|trouble| tracing::warn!("make a quote: {trouble}")).ok()
            }
            None => None,
        };
        let held = self.received.borrow().update.clone();
        let (outbox, outgoing) = mpsc::unbounded_channel();
        let session = Session { outbox, client: client.clone(), compresses_reports: false };
        session.send(agent_message::Body::Hello(Hello {
            agent_version: env!("CARGO_PKG_VERSION").to_owned(),
            held_parts: Some((&self.parts).into()),
            family: self.family.map(|family| family.to_string()).unwrap_or_default(),
            generation: held.generation,
            stamp: held.stamp.clone(),
            secret_digests: (held.assignment.iter().flat_map(|held| &held.secrets))
                .map(|(name, value)| (name.clone(), digest(&SHA256, value).as_ref().to_vec()))
                .collect(),
            hold: self.received.borrow().hold.clone(),
            root_mark: self.dialler.identity.root_mark(),
            quote,
            ..Hello::default()
        }));
        let greet = async {
            let mut inbox = client.session(UnboundedReceiverStream::new(outgoing)).await?.into_inner();
            Ok::<_, tonic::Status>((inbox.message().await?.and_then(|message| message.body), inbox))
        };
        match timeout(WELCOME_DEADLINE, greet).await {
            Ok(Ok((Some(Body::Welcome(welcome)), inbox))) => {
                let session = Session { compresses_reports: welcome.takes_compressed_reports, ..session };
                Ok(Stream { session, inbox, welcome })
            }
            Ok(Ok(_)) => Err(Trouble::Failed("the controller did not open its stream with a welcome".into())),
            // In TLS 1.3 a client learns only after its handshake that its certificate was rejected, and the alert
            // can be lost to a reset. So any connection that breaks at this point calls for a renewal.
            Ok(Err(status)) if is_transport_failure(&status) => Err(Trouble::Unauthenticated(status.message().into())),
            Ok(Err(status)) => Err(Trouble::from_status("open a stream", &status)),
            Err(_) => Err(Trouble::Unreachable("open a stream: timed out".into())),
        }
    }

    pub(super) async fn serve(&mut self, stream: Stream) -> Trouble {
        let (events, renew_in) = (self.events.clone(), Duration::from_secs(stream.welcome.renew_in_seconds));
        let _ = events.send(Event::Opened {
            session: stream.session.clone(),
            welcome: stream.welcome.clone().into(),
            at: Instant::now(),
        });
        let (mut parts, known, mut client) =
            (std::mem::take(&mut self.parts), self.known_parts, stream.session.client.clone());
        let (updates, mut incomplete) = mpsc::unbounded_channel();
        let (session, (marks, due_mark)) = (stream.session.clone(), watch::channel(self.dialler.identity.root_mark()));
        let follow = async {
            while let Some(update) = incomplete.recv().await {
                match Box::pin(complete(update, &mut parts, known, &mut client)).await {
                    Ok((update, all)) => drop(events.send(Event::Update(update, all))),
                    Err(trouble) => return trouble,
                }
            }
            std::future::pending().await
        };
        let (tpm_wanted, is_wanted) = watch::channel(false);
        // Side by side, so that the node answers while it fetches.
        let mut listen = Box::pin(async {
            tokio::select! {
                trouble = follow => trouble,
                trouble = receive(stream, &events, updates, &marks, &tpm_wanted) => trouble,
            }
        });
        let (mut renewals, mut moves) = (Renewals::new(renew_in, due_mark), Moves::new(is_wanted));
        let tell = |mark| session.send(agent_message::Body::RootMark(RootMark { mark }));
        let trouble = loop {
            let may_move_key = self.may_move_key;
            let is_due = tokio::select! {
                trouble = &mut listen => break trouble,
                never = renewals.keep_up(self, tell) => match never {},
                is_due = moves.is_due(), if may_move_key => is_due,
            };
            if !is_due {
                let _ = events.send(Event::KeyStays(None));
                continue;
            }
            // The stream is not read meanwhile, since the move ends it with a refusal of the old key.
            match Box::pin(self.move_key()).await {
                Ok(()) => break Trouble::Unreachable("the node is connecting with its new key".into()),
                Err(trouble) => drop(events.send(Event::KeyStays(Some(trouble)))),
            }
        };
        drop(listen);
        self.parts = parts;
        trouble
    }
}

async fn receive(
    Stream { session, mut inbox, .. }: Stream,
    events: &mpsc::UnboundedSender<Event>,
    updates: mpsc::UnboundedSender<Box<Update>>,
    due_mark: &watch::Sender<u32>,
    tpm_wanted: &watch::Sender<bool>,
) -> Trouble {
    loop {
        let body = match inbox.message().await {
            Ok(Some(message)) => message.body,
            Ok(None) => return Trouble::Unreachable("it closed the stream".into()),
            Err(status) => return Trouble::from_status("the stream ended", &status),
        };
        let event = match body {
            Some(Body::Update(update)) => {
                let _ = updates.send(update.into());
                continue;
            }
            Some(Body::Stored(stored)) => Event::Stored(stored.sequence),
            Some(Body::Orders(orders)) => Event::Orders(orders.into()),
            Some(Body::Command(request)) => Event::Command(request.into()),
            Some(Body::RootMark(RootMark { mark })) => {
                due_mark.send_replace(mark);
                continue;
            }
            Some(Body::TpmWanted(wanted)) => {
                tpm_wanted.send_replace(wanted.is_wanted);
                continue;
            }
            Some(Body::Ping(_)) => {
                session.send(agent_message::Body::Pong(Pong {}));
                continue;
            }
            Some(Body::LogRequest(_)) => {
                session.send(agent_message::Body::Log(crate::log::recent()));
                continue;
            }
            // A newer controller may say things that this agent does not know.
            Some(Body::Welcome(_)) | None => continue,
        };
        if events.send(event).is_err() {
            return Trouble::Failed("the agent is stopping".into());
        }
    }
}
