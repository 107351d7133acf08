//! The agent's end of the protocol: it enrols, renews, and keeps one stream to the controller open for ever.
//!
//! It knows nothing of the machine or its disk, so one process can hold many links.

mod certify;
mod dial;
mod identity;
mod parts;
mod patience;
mod session;
mod spread;
mod tpm;
mod upkeep;

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

pub use dial::Dialler;
pub(crate) use dial::tls_config;
pub use identity::{Credential, Identity};
use muster_proto::{
    Endpoint, Family,
    parts::{Blob, Digest, Parts},
    plain_text,
    v1::{CommandRequest, NodeHold, Orders, Update, Welcome},
};
pub use patience::Patience;
use rustls::ClientConfig;
pub use session::Session;
use tokio::sync::{mpsc, watch};
pub use tpm::TpmPaths;

use self::dial::Connection;
use crate::backoff;

const FIRST_DELAY: Duration = Duration::from_millis(250);
const MAX_DELAY: Duration = Duration::from_secs(10);
/// A session that lasted this long was healthy, and the delays start afresh after it.
const STEADY: Duration = Duration::from_secs(10);

/// Why there is no session.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum Trouble {
    #[error("cannot reach the controller: {0}")]
    Unreachable(String),
    #[error("{0}")]
    Clock(String),
    /// Only an operator can lift it.
    #[error("refused by the controller: {0}")]
    Refused(String),
    #[error("the controller does not accept this node's certificate: {0}")]
    Unauthenticated(String),
    #[error("{0}")]
    Tpm(muster_tpm::Fault),
    /// It takes only a key that is in a TPM.
    #[error("refused by the controller: {0}")]
    TpmWanted(String),
    #[error("{0}")]
    Failed(String),
}

impl Trouble {
    pub(crate) fn from_status(call: &str, status: &tonic::Status) -> Self {
        let message = plain_text(status.message(), 1000);
        match status.code() {
            tonic::Code::PermissionDenied | tonic::Code::AlreadyExists => Self::Refused(message),
            tonic::Code::Unauthenticated => Self::Unauthenticated(message),
            _ if is_transport_failure(status) => Self::Unreachable(format!("{call}: {message}")),
            _ => Self::Failed(format!("{call}: {message}")),
        }
    }
}

/// A status that the controller sent has no source.
fn is_transport_failure(status: &tonic::Status) -> bool {
    std::error::Error::source(status).is_some()
}

#[derive(Debug)]
pub enum Event {
    Opened {
        session: Session,
        welcome: Box<Welcome>,
        at: Instant,
    },
    /// With all of its parts, also those that the node held already.
    Update(Box<Update>, Parts),
    Stored(u64),
    Orders(Box<Orders>),
    Command(Box<CommandRequest>),
    /// Why the key cannot move into the TPM, for as long as the controller wants that. The link keeps trying.
    KeyStays(Option<Trouble>),
    /// There is no session. The link keeps trying.
    Down(Trouble),
}

/// What the node has accepted, which the next session starts from.
#[derive(Debug, Clone, Default)]
pub struct Received {
    pub update: Arc<Update>,
    /// These are tried before those of the settings.
    pub controllers: Vec<Endpoint>,
    pub hold: Option<NodeHold>,
}

/// Stores an identity durably. It may block.
pub type SaveIdentity = Arc<dyn Fn(&Identity) -> anyhow::Result<()> + Send + Sync>;

pub struct Link {
    /// Its key must be stored already, so that an enrolment whose reply is lost is tried again with the same one.
    pub dialler: Dialler,
    pub save: SaveIdentity,
    pub hostname: String,
    /// Not for an agent on trial, since the one that it may fall back to could not use such a key.
    pub may_move_key: bool,
    pub family: Option<Family>,
    pub received: watch::Receiver<Received>,
    /// All that have arrived, whether or not the node has accepted them.
    pub parts: Parts,
    /// Lets the links of one process share a long part.
    pub known_parts: fn(&Digest) -> Option<Blob>,
    pub events: mpsc::UnboundedSender<Event>,
}

impl Link {
    /// Ends only when nobody listens to its events.
    pub async fn run(mut self) {
        let mut failures = 0u32;
        loop {
            let (trouble, lasted) = self.attempt().await;
            if self.events.send(Event::Down(trouble)).is_err() {
                return;
            }
            // Every node loses its stream at the same moment, so their return is spread over a few seconds.
            failures = if lasted >= STEADY { 4 } else { failures.saturating_add(1) };
            tokio::time::sleep(backoff::delay(failures, FIRST_DELAY, MAX_DELAY)).await;
        }
    }

    /// Returns why the session ended or never began, and how long it lasted.
    async fn attempt(&mut self) -> (Trouble, Duration) {
        let opened = match self.open().await {
            // Boxed, since many links may share a process, and few are at this.
            Err(trouble) => match Box::pin(self.recover(trouble)).await {
                Ok(()) => self.open().await,
                Err(trouble) => Err(trouble),
            },
            opened => opened,
        };
        match opened {
            Ok(stream) => {
                let began = Instant::now();
                (self.serve(stream).await, began.elapsed())
            }
            Err(trouble) => (trouble, Duration::ZERO),
        }
    }

    async fn dial(&mut self, config: Arc<ClientConfig>) -> Result<Connection, Trouble> {
        let of_spec = self.received.borrow().controllers.clone();
        self.dialler.dial(config, of_spec).await
    }

    async fn store(&mut self, identity: Identity) -> anyhow::Result<()> {
        let save = self.save.clone();
        self.dialler.identity = tokio::task::spawn_blocking(move || save(&identity).map(|()| identity)).await??;
        Ok(())
    }
}
