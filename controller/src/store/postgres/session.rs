//! One session with the server: with TLS or without, and not shared by a pooler.

use std::{error::Error, future::poll_fn, io};

use anyhow::{Context, Result, anyhow, bail, ensure};
use rustls::{
    CertificateError::{NotValidForName, NotValidForNameContext, Other, UnknownIssuer},
    Error::InvalidCertificate,
};
use tokio::{sync::mpsc, task::AbortHandle};
use tokio_postgres::{
    AsyncMessage, Client, Connection, NoTls, SimpleQueryMessage, Socket, config::SslMode, tls::TlsStream,
};

use super::{DatabaseUrl, tls::Mode};

pub type Notices = mpsc::UnboundedSender<String>;

/// Dropping it closes the socket at once, even if a statement is under way.
pub struct Session {
    pub client: Client,
    task: AbortHandle,
}

impl Session {
    pub(super) async fn open(url: &DatabaseUrl, notices: Option<Notices>) -> Result<Self> {
        let plain =
            async || Self::new(url.config.clone().ssl_mode(SslMode::Disable).connect(NoTls).await?, notices.clone());
        let encrypted = async || {
            let tls = url.tls.connector()?;
            let connected = url.config.clone().ssl_mode(SslMode::Require).connect(tls).await;
            Self::new(connected.map_err(explain)?, notices.clone())
        };
        match url.tls.mode {
            Mode::Disable => plain().await,
            Mode::Allow => match plain().await {
                Err(error) if is_from_server(&error) => {
                    encrypted().await.map_err(|second| anyhow!("{error:#}; and with TLS: {second:#}"))
                }
                outcome => outcome,
            },
            Mode::Prefer => match encrypted().await {
                Err(error) => plain().await.map_err(|second| anyhow!("{error:#}; and without TLS: {second:#}")),
                outcome => outcome,
            },
            Mode::Require | Mode::VerifyCa | Mode::VerifyFull => encrypted().await,
        }
    }

    fn new(
        (client, mut connection): (Client, Connection<Socket, impl TlsStream + Unpin + Send + 'static>),
        notices: Option<Notices>,
    ) -> Result<Self> {
        let version = connection.parameter("server_version").unwrap_or_default();
        if version.split('.').next().and_then(|major| major.parse().ok()).is_some_and(|major: u32| major < 14) {
            bail!("it runs PostgreSQL {version}, and Muster needs 14 or later");
        }
        let task = tokio::spawn(async move {
            while let Some(Ok(message)) = poll_fn(|context| connection.poll_message(context)).await {
                if let (AsyncMessage::Notification(notice), Some(notices)) = (message, &notices) {
                    let _ = notices.send(notice.payload().to_owned());
                }
            }
        });
        Ok(Self { client, task: task.abort_handle() })
    }

    /// The server's process that answers. The query is not prepared, since that too needs a session.
    async fn backend(&self) -> Result<String> {
        let messages = self.client.simple_query("SELECT pg_backend_pid()").await?;
        let pid = messages.iter().find_map(|message| match message {
            SimpleQueryMessage::Row(row) => row.try_get(0).ok()?,
            _ => None,
        });
        Ok(pid.context("the server did not name its process")?.to_owned())
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        self.task.abort();
    }
}

fn is_from_server(error: &anyhow::Error) -> bool {
    error.downcast_ref().and_then(tokio_postgres::Error::as_db_error).is_some()
}

fn explain(error: tokio_postgres::Error) -> anyhow::Error {
    let cause = error.source().and_then(|cause| cause.downcast_ref::<io::Error>()?.get_ref()?.downcast_ref());
    let cure = match cause {
        Some(InvalidCertificate(NotValidForName | NotValidForNameContext { .. })) => {
            "use a name that the certificate has, or sslmode=verify-ca with sslrootcert"
        }
        Some(InvalidCertificate(UnknownIssuer | Other(_))) => "sslrootcert names the file of its root, or of itself",
        _ => return error.into(),
    };
    anyhow!("{:#}; {cure}", anyhow::Error::from(error))
}

/// Locks and `LISTEN` belong to a session. A pooler that shares sessions either gives both clients the one that was used
/// last, or gives each client the next in turn.
pub async fn require_own_sessions(one: &Session, other: &Session) -> Result<()> {
    let (first, second) = (one.backend().await?, other.backend().await?);
    let mut are_own = first != second;
    for _ in 0..2 {
        for (session, own) in [(other, &second), (one, &first), (one, &first), (other, &second)] {
            are_own = are_own && session.backend().await? == *own;
        }
    }
    ensure!(
        are_own,
        "a pooler in transaction or statement mode is in the way, which would lose Muster's locks and notifications; \
         use session mode, or connect to PostgreSQL directly"
    );
    Ok(())
}
