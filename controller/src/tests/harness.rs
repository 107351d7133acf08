//! A cluster in this process, and nodes that are only channels.

use std::{net::IpAddr, path::Path, sync::Arc, time::Duration};

use anyhow::{Context, Result, bail};
use aws_lc_rs::signature::{ECDSA_P256_SHA256_ASN1_SIGNING, EcdsaKeyPair, KeyPair};
use muster_inventory::Source;
use muster_proto::parts::{Parts, Unpacker};
use muster_proto::v1::{
    AgentMessage, ApplyRequest, Batch, CommandRequest, EnrolRequest, Hello, NodeStatus, Pong, Report, StatusRequest,
    StepReport, StepState, Update, agent_message, controller_message::Body,
};
use tempfile::TempDir;
use tokio::{sync::mpsc, task::JoinHandle, time::timeout};
use tokio_stream::wrappers::UnboundedReceiverStream;
use tonic::Status;

use super::{only, postgres::Postgres, request};
use crate::{
    audit::Actor,
    background::{Supervisor, peers},
    changes::apply::apply,
    clock::Clock,
    computer_accounts::ComputerAccounts,
    core::{Core, Host},
    identity::{Holder, NodeKey},
    maintenance::{create::create, migrate::migrate},
    nodes::{self, Caller, Nodes, Session},
    queries::status::status,
    rules::tpm::Offer,
};

pub const GRACE: Duration = Duration::from_secs(30);
/// Only turns a hang into an error.
pub const PATIENCE: Duration = Duration::from_secs(60);

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Database {
    Sqlite,
    Postgres,
}

/// On PostgreSQL the operator and the nodes use different controllers, so each effect has to cross between them.
pub struct Cluster {
    pub operated: Arc<Core>,
    pub serving: Arc<Core>,
    nodes: Arc<Nodes>,
    clock: Clock,
    _tasks: Supervisor,
    postgres: Option<Postgres>,
    _directory: TempDir,
}

pub fn start_postgres() -> Result<Postgres> {
    let [a, b, c, _] = getrandom::u32()?.to_le_bytes();
    Postgres::start(([127, a | 1, b, c & 126 | 1], 25_432).into())
}

async fn create_state(directory: &Path, body: &str) -> Result<()> {
    let first = request(body);
    let inventory = Source::new(first.file_name.clone(), first.text.clone(), Default::default()).check()?;
    create(directory, inventory, first).await.map(drop)
}

impl Cluster {
    pub async fn new(database: Database, body: &str) -> Result<Self> {
        let (directory, mut tasks) = (tempfile::tempdir()?, Supervisor::default());
        create_state(directory.path(), body).await?;
        let postgres = (database == Database::Postgres).then(start_postgres).transpose()?;
        if let Some(postgres) = &postgres {
            migrate(directory.path(), &postgres.url().parse()?).await?;
        }
        let clock = Clock::stopped();
        let open = || Core::open_as(directory.path(), Host::Daemon { grace: GRACE }, clock.clone());
        let operated = open().await?;
        let serving = if postgres.is_some() { open().await? } else { operated.clone() };
        if postgres.is_some() {
            for core in [&operated, &serving] {
                peers::join(&mut tasks, &core.view).await?;
                tasks.spawn("keep the snapshot fresh", crate::background::keep_snapshot_fresh(core.view.clone()));
            }
        }
        let accounts = ComputerAccounts::new(serving.clone()).into();
        let nodes = Nodes::new(serving.clone(), accounts, Duration::from_secs(7 * 86_400)).into();
        Ok(Self { operated, serving, nodes, clock, _tasks: tasks, postgres, _directory: directory })
    }

    pub fn advance(&self, by: Duration) {
        self.clock.advance(by);
        if self.postgres.is_some() {
            // As the roll calls would have done meanwhile.
            [&self.operated, &self.serving].iter().for_each(|core| core.presence.extend_coverage(PATIENCE, false));
        }
    }

    pub fn sql(&self, statement: &str) -> Result<String> {
        self.postgres.as_ref().context("the cluster is on SQLite")?.sql("muster", statement)
    }

    pub async fn apply(&self, body: &str, batch: Option<Batch>) -> Result<()> {
        apply(&self.operated, Actor::Controller, ApplyRequest { batch, ..request(body) }).await.map(drop)
    }

    /// A new machine at 10.0.0.`host`, with the token of this node or pool.
    pub async fn enrol(&self, name: &str, host: u8) -> Result<Caller> {
        let (name, address) = (name.parse()?, IpAddr::from([10, 0, 0, host]));
        self.serving.catch_up().await?;
        let seed = self.serving.read().await?.token_seed(&name).await?.context("it has no token")?;
        let token = self.serving.keys().token(&name, &seed)?;
        let pair = EcdsaKeyPair::generate(&ECDSA_P256_SHA256_ASN1_SIGNING)?;
        let key = NodeKey::from_bytes(pair.public_key().as_ref()).context("the key is malformed")?;
        let request = EnrolRequest { name: name.to_string(), token, ..EnrolRequest::default() };
        match Holder::parse(&nodes::enrol(&self.nodes, request, key, Offer::NotAsked, address).await?.certificate) {
            Some(Holder::Node(certificate)) => Ok(Caller { certificate, address, challenge: [0; 32] }),
            _ => bail!("that is no node's certificate"),
        }
    }

    pub async fn connect(&self, name: &str, host: u8) -> Result<Node> {
        let session = Session::open(self.nodes.clone(), self.enrol(name, host).await?).await?;
        let ((says, inbox), (outbox, mut sent), (passed_on, hears)) =
            (mpsc::unbounded_channel(), mpsc::channel(1), mpsc::unbounded_channel());
        let stream = tokio::spawn(async move { session.run(UnboundedReceiverStream::new(inbox), &outbox).await });
        let node = Node { says: says.clone(), hears, stream, parts: Parts::default() };
        node.say(agent_message::Body::Hello(Hello { held_parts: Some(Default::default()), ..Hello::default() }))?;
        tokio::spawn(async move {
            while let Some(Ok(message)) = sent.recv().await {
                match message.body {
                    Some(Body::Ping(_)) => {
                        drop(says.send(Ok(AgentMessage { body: Some(agent_message::Body::Pong(Pong {})) })))
                    }
                    body => drop(passed_on.send(body)),
                }
            }
        });
        Ok(node)
    }

    /// As the operator's controller sees the node.
    pub async fn until(&self, name: &str, holds: impl Fn(&NodeStatus) -> bool) -> Result<()> {
        let mut request = StatusRequest { selection: Some(only(name)), ..StatusRequest::default() };
        let follow = async {
            loop {
                let status = status(&self.operated.view, request.clone()).await?;
                if status.nodes.iter().any(|node| node.online && holds(node)) {
                    return Ok(());
                }
                request.unless_version = Some(status.version);
            }
        };
        timeout(PATIENCE, follow).await.with_context(|| format!("wait for {name}"))?
    }
}

pub struct Node {
    says: mpsc::UnboundedSender<Result<AgentMessage, Status>>,
    hears: mpsc::UnboundedReceiver<Option<Body>>,
    stream: JoinHandle<Result<()>>,
    parts: Parts,
}

impl Node {
    fn say(&self, body: agent_message::Body) -> Result<()> {
        self.says.send(Ok(AgentMessage { body: Some(body) })).ok().context("the stream has ended")
    }

    async fn hear(&mut self) -> Result<Option<Body>> {
        timeout(PATIENCE, self.hears.recv()).await.context("nothing came")?.context("the stream has ended")
    }

    pub async fn update(&mut self) -> Result<Update> {
        loop {
            if let Some(Body::Update(update)) = self.hear().await? {
                let update = Unpacker::new(&mut self.parts, |_| None).finish(update)?;
                return Ok(self.parts.assemble(update)?.0);
            }
        }
    }

    pub async fn command(&mut self) -> Result<CommandRequest> {
        loop {
            if let Some(Body::Command(request)) = self.hear().await? {
                return Ok(request);
            }
        }
    }

    /// Reports one item for that update, and returns once the report is stored.
    pub async fn report(&mut self, update: &Update, step: &str, item: &str, state: StepState) -> Result<()> {
        let steps =
            vec![StepReport { name: step.into(), item: item.into(), state: state.into(), ..Default::default() }];
        let report = Report { generation: update.generation, revision: update.revision, steps, ..Report::default() };
        self.say(agent_message::Body::Report(report))?;
        while !matches!(self.hear().await?, Some(Body::Stored(_))) {}
        Ok(())
    }

    /// Why the controller ended the stream.
    pub async fn end(self) -> Result<String> {
        Ok(timeout(PATIENCE, self.stream).await??.err().context("it ended without a reason")?.to_string())
    }
}
