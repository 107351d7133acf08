//! Opens connections, and sits out a short outage.

use std::{
    sync::Mutex,
    time::{Duration, Instant},
};

use anyhow::{Result, anyhow, bail};
use muster_proto::lock;
use tokio::time::{sleep, timeout};

use super::{
    DatabaseUrl,
    session::{Notices, Session, require_own_sessions},
};

/// How long callers are held, rather than failed, once a database that worked has gone.
const PATIENCE: Duration = Duration::from_secs(10);
const RETRY: Duration = Duration::from_millis(250);
const LOGIN_TIMEOUT: Duration = Duration::from_secs(20);
/// Whatever the server's defaults, a commit is durable and a lock is waited for. The server drops a controller that has
/// died or frozen, which frees its locks.
const SETTINGS: &str = "
    SET statement_timeout = 0; SET lock_timeout = 0; SET idle_session_timeout = 0;
    SET idle_in_transaction_session_timeout = '15s'; SET client_min_messages = error;
    SET tcp_keepalives_idle = 10; SET tcp_keepalives_interval = 5; SET tcp_user_timeout = 20000;
    SELECT set_config('synchronous_commit', 'on', false) WHERE current_setting('synchronous_commit') = 'off'";

pub struct Server {
    pub url: DatabaseUrl,
    health: Mutex<Health>,
}

enum Health {
    Untried,
    Up,
    Down { since: Instant, tried: Instant, why: String },
}

impl Server {
    pub fn new(url: DatabaseUrl) -> Self {
        Self { url, health: Health::Untried.into() }
    }

    pub(super) async fn connect(&self, notices: Option<Notices>) -> Result<Session> {
        loop {
            // In a long outage, those who queued behind one attempt share its failure.
            if let Health::Down { since, tried, why } = &*lock(&self.health)
                && since.elapsed() > PATIENCE
                && tried.elapsed() < RETRY
            {
                bail!("{why}");
            }
            let attempt = timeout(LOGIN_TIMEOUT, Box::pin(self.log_in(notices.clone()))).await;
            let error = match attempt.unwrap_or_else(|_| Err(anyhow!("it does not answer"))) {
                Ok(session) => {
                    *lock(&self.health) = Health::Up;
                    return Ok(session);
                }
                Err(error) => error,
            };
            let why = format!("connect to {}: {error:#}", self.url);
            let since = match &*lock(&self.health) {
                Health::Untried => bail!(why),
                Health::Up => Instant::now(),
                Health::Down { since, .. } => *since,
            };
            if !matches!(&*lock(&self.health), Health::Down { why: known, .. } if *known == why) {
                tracing::warn!("{why}");
            }
            *lock(&self.health) = Health::Down { since, tried: Instant::now(), why };
            if since.elapsed() <= PATIENCE {
                sleep(RETRY).await;
            }
        }
    }

    async fn log_in(&self, notices: Option<Notices>) -> Result<Session> {
        // A pooler's mode can change while it is away, and then the session that listens is opened again.
        let is_unproven = notices.is_some() || !matches!(*lock(&self.health), Health::Up);
        let session = Session::open(&self.url, notices).await?;
        if is_unproven {
            require_own_sessions(&session, &Session::open(&self.url, None).await?).await?;
        }
        session.client.batch_execute(SETTINGS).await?;
        Ok(session)
    }
}
