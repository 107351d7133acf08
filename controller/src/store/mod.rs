//! The only SQL. Statements keep to what SQLite and PostgreSQL share.

mod account_ids;
mod cluster;
mod computer_accounts;
mod copy;
mod db;
mod events;
mod holds;
mod host_keys;
mod hosted_directory;
mod nodes;
mod operators;
mod outline;
mod pools;
mod postgres;
mod printed_tokens;
mod reader;
mod refusals;
mod reports;
mod rollouts;
mod rotation;
mod schema;
mod secret_holders;
mod secrets;
mod sources;
mod sqlite;
#[cfg(test)]
mod tests;
mod transaction;
mod value;
mod writer;

use std::path::Path;

use anyhow::{Context, Result, bail};
pub use copy::Destination;
pub use db::Db;
use db::{Backend, Pool};
pub use events::EventFilter;
pub use nodes::Ban;
pub use outline::Outline;
use postgres::Server;
pub use postgres::{AdvisoryLock, DatabaseUrl, Feed};
pub use reader::Reader;
pub use schema::NewerSchema;
pub use secret_holders::Holding;
pub use transaction::Transaction;
pub use writer::{Work, Writer};

use crate::{clock::Clock, failure::bad_input};

pub struct Store {
    pub reader: Reader,
    pub writer: Writer,
}

impl Store {
    /// Opens a file that exists, and brings its schema up to date. An empty file is a new store.
    pub async fn open(path: &Path, clock: &Clock) -> Result<Self> {
        let open = async {
            let backend = Backend::Sqlite(path.to_owned());
            Self::start(Db::open(&backend).await?, backend, clock).await
        };
        open.await.with_context(|| format!("open {}", path.display()))
    }

    /// Opens a database that holds a cluster.
    pub async fn connect(url: &DatabaseUrl, clock: &Clock) -> Result<Self> {
        let backend = Backend::Postgres(Server::new(url.clone()).into());
        let mut db = Db::open(&backend).await?;
        if db.schema_version().await? == 0 {
            bail!(bad_input(format!(
                "{url} holds no cluster; run `muster migrate` beside one that is on SQLite. If the database was lost, \
                 first `muster --state NEW_DIRECTORY restore` a backup"
            )));
        }
        Self::start(db, backend, clock).await.with_context(|| format!("open {url}"))
    }

    async fn start(mut db: Db, backend: Backend, clock: &Clock) -> Result<Self> {
        if db.is_outdated().await? {
            db.begin_writing().await?;
            db.upgrade_schema().await?;
            db.script("COMMIT").await?;
        }
        let (controller, pool) = (getrandom::u32()? >> 1, Pool::new(backend));
        let writer = Writer::start(db, pool.clone(), controller, clock.clone())?;
        Ok(Self { reader: Reader { controller, pool }, writer })
    }

    pub async fn close(&self) {
        self.writer.stop().await;
        self.reader.close();
    }
}
