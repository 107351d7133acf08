//! The handle that cannot change what is stored.

use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use tokio::sync::watch;

use super::{
    db::{Backend, Db, Pool},
    postgres::{self, AdvisoryLock, DatabaseUrl, Feed, Lease, Server},
    value::values,
};

#[derive(Clone)]
pub struct Reader {
    /// Among the controllers that share the database. It is new for each process.
    pub controller: u32,
    pub(super) pool: Arc<Pool>,
}

/// A lock that no other controller has meanwhile. An embedded store has no other.
pub struct LockGuard(Option<Lease>);

impl LockGuard {
    pub async fn lost(&self) {
        match &self.0 {
            Some(lease) => lease.lost().await,
            None => std::future::pending().await,
        }
    }
}

impl Reader {
    fn server(&self) -> Option<&Server> {
        match &self.pool.backend {
            Backend::Sqlite(_) => None,
            Backend::Postgres(server) => Some(server),
        }
    }

    /// `None` for an embedded store.
    pub fn url(&self) -> Option<&DatabaseUrl> {
        self.server().map(|server| &server.url)
    }

    pub fn is_shared(&self) -> bool {
        self.server().is_some()
    }

    pub async fn read(&self) -> Result<Db> {
        self.pool.lend().await
    }

    /// Waits until no other controller has this lock.
    pub async fn lock(&self, lock: AdvisoryLock) -> Result<LockGuard> {
        let Some(server) = self.server() else { return Ok(LockGuard(None)) };
        Ok(LockGuard(Some(Box::pin(Lease::take(server, lock)).await?)))
    }

    pub async fn feed(&self) -> Result<Feed> {
        Feed::open(self.server().context("the store is not shared")?, self.controller).await
    }

    pub fn commits_in_doubt(&self) -> watch::Receiver<u64> {
        self.pool.commits_in_doubt.subscribe()
    }

    /// How many controllers serve a shared database.
    pub async fn member_count(&self) -> Result<usize> {
        let members: Vec<u32> = self.read().await?.all(postgres::MEMBERS, values![]).await?;
        Ok(members.into_iter().collect::<std::collections::HashSet<_>>().len())
    }

    /// Whether every account of a shared database's server may connect to it, and so take its locks and send news.
    pub async fn admits_everyone(&self) -> Result<bool> {
        let select = "SELECT has_database_privilege('public', current_database(), 'CONNECT')";
        self.read().await?.one(select, values![]).await
    }

    /// Moves the write-ahead log into the one file, which can then be renamed alone.
    pub async fn checkpoint(&self) -> Result<()> {
        let is_blocked: bool = self.read().await?.one("PRAGMA wal_checkpoint(TRUNCATE)", values![]).await?;
        ensure!(!is_blocked, "the store is busy");
        Ok(())
    }

    pub fn close(&self) {
        self.pool.close();
    }
}
