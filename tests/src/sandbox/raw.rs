//! A node that speaks the protocol by hand, to say what the real agent never would.

use std::sync::Arc;

use anyhow::{Context, Result, anyhow};
use aws_lc_rs::{
    rand::SystemRandom,
    signature::{ECDSA_P256_SHA256_ASN1_SIGNING, EcdsaKeyPair, KeyPair},
};
use base64::{Engine, prelude::BASE64_STANDARD};
use muster_proto::{
    Bootstrap, CONTROLLER_NAME, Channel, KEY_PROOF_BYTES, KEY_PROOF_LABEL,
    parts::{Parts, Unpacker, assignment_digest},
    v1::{node_client::NodeClient, *},
};
use rustls::{ClientConfig, RootCertStore, pki_types::PrivatePkcs8KeyDer};
use tokio::{net::TcpStream, sync::mpsc};
use tokio_rustls::{TlsConnector, client::TlsStream};
use tokio_stream::wrappers::UnboundedReceiverStream;
use tonic::Streaming;

use super::{Cluster, Machine, PATIENCE};

pub fn block_on<T>(work: impl Future<Output = Result<T>>) -> Result<T> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    runtime.block_on(async { tokio::time::timeout(PATIENCE, work).await? })
}

/// The agent's settings, as JSON on one line.
pub fn settings_in(user_data: &str) -> Result<&str> {
    Ok(user_data.lines().find(|line| line.contains("\"token\"")).context("find the settings")?.trim())
}

pub struct RawNode {
    pub settings: Bootstrap,
    pub key: EcdsaKeyPair,
    pub certificate: Option<Vec<u8>>,
}

pub struct RawSession {
    outbox: mpsc::UnboundedSender<AgentMessage>,
    inbox: Streaming<ControllerMessage>,
    pub client: NodeClient<Channel>,
    parts: Parts,
}

impl RawNode {
    pub fn new(cluster: &Cluster, name: &str) -> Result<Self> {
        Self::from_user_data(&cluster.ok(&format!("user-data {name}"))?)
    }

    pub fn from_user_data(user_data: &str) -> Result<Self> {
        let key = EcdsaKeyPair::generate(&ECDSA_P256_SHA256_ASN1_SIGNING)?;
        Ok(Self { settings: serde_json::from_str(settings_in(user_data)?)?, key, certificate: None })
    }

    /// As a copy of that machine's disk would.
    pub fn take_identity_of(&mut self, machine: &Machine) -> Result<()> {
        let stored: serde_json::Value = serde_json::from_str(&machine.read("/var/lib/muster-agent/identity.json")?)?;
        let decode =
            |value: &serde_json::Value| anyhow::Ok(BASE64_STANDARD.decode(value.as_str().context("no identity")?)?);
        self.key = EcdsaKeyPair::from_pkcs8(&ECDSA_P256_SHA256_ASN1_SIGNING, &decode(&stored["key"])?)?;
        self.certificate = Some(decode(&stored["credential"]["certificate"])?);
        Ok(())
    }

    /// With the node's certificate, if it has one.
    pub async fn shake_hands(&self) -> Result<TlsStream<TcpStream>> {
        let mut roots = RootCertStore::empty();
        roots.add(BASE64_STANDARD.decode(&self.settings.roots[0])?.into())?;
        let builder = ClientConfig::builder_with_provider(rustls::crypto::aws_lc_rs::default_provider().into());
        let builder = builder.with_safe_default_protocol_versions()?.with_root_certificates(roots);
        let key = PrivatePkcs8KeyDer::from(self.key.to_pkcs8v1()?.as_ref().to_vec());
        let mut config = match self.certificate.clone() {
            Some(certificate) => builder.with_client_auth_cert(vec![certificate.into()], key.into())?,
            None => builder.with_no_client_auth(),
        };
        config.alpn_protocols = vec![b"h2".into()];
        let socket = TcpStream::connect(self.settings.controllers[0].to_string()).await?;
        socket.set_nodelay(true)?;
        Ok(TlsConnector::from(Arc::new(config)).connect(CONTROLLER_NAME.try_into()?, socket).await?)
    }

    /// A connection, and the proof of the node's key on it.
    pub async fn connect(&self) -> Result<(Channel, KeyProof)> {
        let stream = self.shake_hands().await?;
        let challenge = stream.get_ref().1.export_keying_material([0; KEY_PROOF_BYTES], KEY_PROOF_LABEL, None)?;
        let signature = self.key.sign(&SystemRandom::new(), &challenge)?.as_ref().into();
        Ok((Channel::over(stream).await?, KeyProof { public_key: self.key.public_key().as_ref().into(), signature }))
    }

    pub fn enrol_request(&self, proof: KeyProof) -> EnrolRequest {
        let (name, token) = (self.settings.name.to_string(), self.settings.token.expose().clone());
        EnrolRequest { name, token, proof: Some(proof), ..EnrolRequest::default() }
    }

    pub async fn enrol(&mut self) -> Result<String> {
        let (channel, proof) = self.connect().await?;
        let credential = NodeClient::new(channel).enrol(self.enrol_request(proof)).await?.into_inner();
        self.certificate = Some(credential.certificate);
        Ok(credential.name)
    }

    pub async fn open(&self) -> Result<RawSession> {
        self.open_with(Hello::default()).await
    }

    pub async fn open_with(&self, hello: Hello) -> Result<RawSession> {
        self.say_hello(Hello { held_parts: Some(HeldParts::default()), ..hello }).await
    }

    /// Adds nothing to it.
    pub async fn say_hello(&self, hello: Hello) -> Result<RawSession> {
        let (outbox, outgoing) = mpsc::unbounded_channel();
        let mut client = NodeClient::new(self.connect().await?.0);
        let inbox = client.session(UnboundedReceiverStream::new(outgoing)).await?.into_inner();
        let session = RawSession { outbox, inbox, client, parts: Parts::default() };
        session.send(agent_message::Body::Hello(hello))?;
        Ok(session)
    }
}

impl RawSession {
    pub fn send(&self, body: agent_message::Body) -> Result<()> {
        self.outbox.send(AgentMessage { body: Some(body) }).map_err(|_| anyhow!("the stream has ended"))
    }

    async fn next(&mut self) -> Result<controller_message::Body> {
        self.inbox.message().await?.and_then(|message| message.body).context("the stream has ended")
    }

    /// With its assignment, if that has changed.
    pub async fn update(&mut self) -> Result<Update> {
        let (update, before) = (self.update_as_sent().await?, assignment_digest(self.parts.digests()));
        let mut unpacker = Unpacker::new(&mut self.parts, |_| None);
        if update.parts_to_fetch > 0 {
            let mut chunks = self.client.fetch_parts(FetchPartsRequest {}).await?.into_inner();
            while let Some(chunk) = chunks.message().await? {
                unpacker.add(chunk)?;
            }
        }
        let update = unpacker.finish(update)?;
        if update.assignment_digest == before {
            return Ok(update);
        }
        let (mut update, spec) = self.parts.assemble(update)?;
        update.assignment.get_or_insert_default().spec = serde_json::to_string(&spec)?;
        Ok(update)
    }

    pub async fn update_as_sent(&mut self) -> Result<Update> {
        loop {
            if let controller_message::Body::Update(update) = self.next().await? {
                return Ok(update);
            }
        }
    }

    /// Returns once the controller has stored it.
    pub async fn report(&mut self, report: Report) -> Result<()> {
        self.send(agent_message::Body::Report(report))?;
        while !matches!(self.next().await?, controller_message::Body::Stored(_)) {}
        Ok(())
    }

    pub async fn answer_log_request(&mut self, log: Log) -> Result<()> {
        while !matches!(self.next().await?, controller_message::Body::LogRequest(_)) {}
        self.send(agent_message::Body::Log(log))
    }

    /// Reads to the end of the stream, answering nothing, and returns why it ended.
    pub async fn end(&mut self) -> anyhow::Error {
        loop {
            if let Err(error) = self.next().await {
                return error;
            }
        }
    }
}
