//! Locks that hold across controllers. Each lasts as long as a session, which the server ends when it falls silent.

use std::{sync::Arc, time::Duration};

use anyhow::Result;
use tokio::{
    sync::watch,
    task::AbortHandle,
    time::{sleep, timeout},
};

use super::{Server, session::Session};

/// Held by each transaction that writes.
pub const WRITE_LOCK: &str = "SELECT pg_advisory_xact_lock(1836413812, 0)";
const HEARTBEAT: Duration = Duration::from_secs(1);
/// Shorter than the server's wait, so that a holder gives up before another can start.
const SILENCE: Duration = Duration::from_secs(10);

#[derive(Clone, Copy)]
pub enum AdvisoryLock {
    /// The background work that one controller does for all.
    Leader,
    /// An operator's change.
    Change,
    /// A login to the directory.
    DirectoryLogin,
    /// Any number may prepare computer accounts, but none while they are being disabled.
    PrepareAccount,
    DisableAccounts,
}

pub struct Lease {
    pub(super) session: Arc<Session>,
    beating: watch::Receiver<()>,
    heart: AbortHandle,
}

impl Lease {
    /// Waits for its turn.
    pub async fn take(server: &Server, kind: AdvisoryLock) -> Result<Self> {
        let session = server.connect(None).await?;
        let lock = match kind {
            AdvisoryLock::Leader => {
                // A statement that waited for days would keep the server from vacuuming.
                while !session.client.query_one("SELECT pg_try_advisory_lock(1836413812, 1)", &[]).await?.try_get(0)? {
                    sleep(HEARTBEAT).await;
                }
                ""
            }
            AdvisoryLock::Change => "SELECT pg_advisory_lock(1836413812, 2)",
            AdvisoryLock::DirectoryLogin => "SELECT pg_advisory_lock(1836413812, 3)",
            AdvisoryLock::PrepareAccount => "SELECT pg_advisory_lock_shared(1836413812, 4)",
            AdvisoryLock::DisableAccounts => "SELECT pg_advisory_lock(1836413812, 4)",
        };
        Self::keep(session, lock).await
    }

    pub(super) async fn keep(session: Session, lock: &str) -> Result<Self> {
        session.client.batch_execute(&format!("SET idle_session_timeout = '15s'; {lock}")).await?;
        let (session, (beats, beating)) = (Arc::new(session), watch::channel(()));
        let kept = session.clone();
        let heart = tokio::spawn(async move {
            let _until_it_stops = beats;
            loop {
                sleep(HEARTBEAT).await;
                if !matches!(timeout(SILENCE, kept.client.batch_execute("SELECT")).await, Ok(Ok(()))) {
                    break;
                }
            }
        });
        Ok(Self { session, beating, heart: heart.abort_handle() })
    }

    pub async fn lost(&self) {
        let _ = self.beating.clone().changed().await;
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        self.heart.abort();
    }
}
