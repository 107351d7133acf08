//! The only SQL. Statements keep to what SQLite and PostgreSQL share.

mod account_ids;
mod cluster;
mod computer_accounts;
mod copy;
mod db;
mod events;
mod host_keys;
mod nodes;
mod operators;
mod outline;
mod pools;
mod postgres;
mod printed_tokens;
mod refusals;
mod reports;
mod rollouts;
mod schema;
mod secret_holders;
mod secrets;
mod sqlite;
#[cfg(test)]
mod tests;
mod value;
mod writer;

use std::{path::Path, sync::Arc};

use anyhow::{Context, Result, bail, ensure};
pub use cluster::{ClusterRow, GenerationRow, Move};
pub use copy::Destination;
pub use db::Db;
use db::{Backend, Pool};
pub use events::EventFilter;
pub use host_keys::HostKeyRow;
pub use nodes::NodeRow;
pub use outline::Outline;
pub use postgres::{DatabaseUrl, Duty, Feed};
use postgres::{Lease, Server};
pub use refusals::RefusalRow;
pub use reports::ReportRow;
pub use rollouts::{Baseline, RolloutRow, Turn};
pub use secret_holders::Holding;
use tokio::sync::watch;
use value::values;
use writer::{Work, Writer};

use crate::failure::bad_input;

pub struct Store {
    /// Among the controllers that share the database. It is new for each process.
    pub controller: u32,
    pool: Arc<Pool>,
    writer: Writer,
}

/// A duty that no other controller has meanwhile. An embedded store has no other.
pub struct Held(Option<Lease>);

impl Held {
    pub async fn lost(&self) {
        match &self.0 {
            Some(lease) => lease.lost().await,
            None => std::future::pending().await,
        }
    }
}

impl Store {
    /// Opens a file that exists, and brings its schema up to date. An empty file is a new store.
    pub async fn open(path: &Path) -> Result<Self> {
        let open = async {
            let backend = Backend::Sqlite(path.to_owned());
            Self::start(Db::open(&backend).await?, backend).await
        };
        open.await.with_context(|| format!("open {}", path.display()))
    }

    /// Opens a database that holds a cluster.
    pub async fn connect(url: &DatabaseUrl) -> Result<Self> {
        let backend = Backend::Postgres(Server::new(url.clone()).into());
        let mut db = Db::open(&backend).await?;
        if db.schema_version().await? == 0 {
            bail!(bad_input(format!(
                "{url} holds no cluster; run `muster migrate` beside one that is on SQLite. If the database was lost, \
                 first `muster --state NEW_DIRECTORY restore` a backup"
            )));
        }
        Self::start(db, backend).await.with_context(|| format!("open {url}"))
    }

    async fn start(mut db: Db, backend: Backend) -> Result<Self> {
        if db.is_outdated().await? {
            db.begin_writing().await?;
            db.upgrade_schema().await?;
            db.script("COMMIT").await?;
        }
        let (controller, pool) = (getrandom::u32()? >> 1, Pool::new(backend));
        Ok(Self { controller, writer: Writer::start(db, pool.clone(), controller)?, pool })
    }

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

    /// Runs `work` alone and all or nothing, and returns once the result is on disk.
    pub async fn write<T: Send + 'static>(
        &self,
        work: impl for<'a> FnOnce(&'a mut Db) -> Work<'a, Result<T>> + Send + 'static,
    ) -> Result<T> {
        self.writer.run(work).await
    }

    /// Changes with each commit.
    pub fn commits(&self) -> watch::Receiver<()> {
        self.writer.commits.subscribe()
    }

    pub fn note_foreign_commit(&self) {
        self.writer.commits.send_replace(());
    }

    /// Waits until no other controller has this duty.
    pub async fn hold(&self, duty: Duty) -> Result<Held> {
        let Some(server) = self.server() else { return Ok(Held(None)) };
        Ok(Held(Some(Box::pin(Lease::take(server, duty)).await?)))
    }

    pub async fn feed(&self) -> Result<Feed> {
        Feed::open(self.server().context("the store is not shared")?, self.controller).await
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

    pub async fn close(&self) {
        self.writer.stop().await;
        self.pool.close();
    }
}
