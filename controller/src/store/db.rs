//! One connection, to either database.

use std::{
    path::PathBuf,
    sync::{Arc, Mutex},
};

use anyhow::{Context, Result};
use muster_proto::lock;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, watch};

use super::{
    postgres::{self, Server},
    sqlite,
    value::{FromRow, Value},
};

const READERS: usize = 4;

pub enum Backend {
    Sqlite(PathBuf),
    Postgres(Box<Server>),
}

pub enum Connection {
    Sqlite(sqlite::Connection),
    Postgres(postgres::Connection),
}

impl Connection {
    async fn open(backend: &Backend) -> Result<Self> {
        Ok(match backend {
            Backend::Sqlite(path) => Self::Sqlite(sqlite::Connection::open(path)?),
            Backend::Postgres(server) => Self::Postgres(postgres::Connection::open(server).await?),
        })
    }

    fn is_closed(&self) -> bool {
        matches!(self, Self::Postgres(connection) if connection.is_closed())
    }
}

pub struct Pool {
    pub backend: Backend,
    idle: Mutex<Vec<Connection>>,
    slots: Arc<Semaphore>,
    /// Commits that failed as far as this controller knows, and that a shared database may have kept all the same.
    pub commits_in_doubt: watch::Sender<u64>,
}

impl Pool {
    pub fn new(backend: Backend) -> Arc<Self> {
        let (idle, commits_in_doubt) = Default::default();
        Arc::new(Self { backend, idle, slots: Semaphore::new(READERS).into(), commits_in_doubt })
    }

    pub async fn lend(self: &Arc<Self>) -> Result<Db> {
        let slot = self.slots.clone().acquire_owned().await.ok().context("the store is closed")?;
        let idle = lock(&self.idle).pop().filter(|connection| !connection.is_closed());
        let connection = match idle {
            Some(connection) => connection,
            None => Box::pin(Connection::open(&self.backend)).await?,
        };
        Ok(Db { connection: Some(connection), loan: Some((self.clone(), slot)) })
    }

    pub fn close(&self) {
        self.slots.close();
        lock(&self.idle).clear();
    }
}

/// Outside the store it can only read: statements that write are methods of `Transaction`.
pub struct Db {
    /// Taken only by `drop`.
    connection: Option<Connection>,
    loan: Option<(Arc<Pool>, OwnedSemaphorePermit)>,
}

impl Drop for Db {
    fn drop(&mut self) {
        if let Some((pool, _)) = self.loan.as_ref().filter(|(pool, _)| !pool.slots.is_closed()) {
            lock(&pool.idle).extend(self.connection.take());
        }
    }
}

impl Db {
    /// A connection of its own. Dropping it undoes any transaction that it has begun.
    pub(super) async fn open(backend: &Backend) -> Result<Self> {
        Ok(Self { connection: Some(Connection::open(backend).await?), loan: None })
    }

    fn connection(&mut self) -> Result<&mut Connection> {
        self.connection.as_mut().context("the store is closed")
    }

    pub(super) fn is_shared(&self) -> bool {
        matches!(self.connection, Some(Connection::Postgres(_)))
    }

    pub(super) async fn script(&mut self, statements: &str) -> Result<()> {
        match self.connection()? {
            Connection::Sqlite(connection) => connection.script(statements),
            Connection::Postgres(connection) => Box::pin(connection.script(statements)).await,
        }
    }

    /// Its failure may show only in a later statement, or in `settle`.
    pub(super) async fn run(&mut self, statement: &str, values: Vec<Value>) -> Result<()> {
        match self.connection()? {
            Connection::Sqlite(connection) => connection.change(statement, &values).map(drop),
            Connection::Postgres(connection) => Box::pin(connection.send(statement, values)).await,
        }
    }

    pub(super) async fn settle(&mut self) -> Result<()> {
        match self.connection()? {
            Connection::Sqlite(_) => Ok(()),
            Connection::Postgres(connection) => connection.settle().await,
        }
    }

    /// Returns whether it changed any row.
    pub(super) async fn change(&mut self, statement: &str, values: Vec<Value>) -> Result<bool> {
        match self.connection()? {
            Connection::Sqlite(connection) => connection.change(statement, &values),
            Connection::Postgres(connection) => Box::pin(connection.change(statement, values)).await,
        }
    }

    pub(super) async fn all<T: FromRow>(&mut self, statement: &str, values: Vec<Value>) -> Result<Vec<T>> {
        match self.connection()? {
            Connection::Sqlite(connection) => connection.select(statement, &values),
            Connection::Postgres(connection) => Box::pin(connection.select(statement, values)).await,
        }
    }

    pub(super) async fn optional<T: FromRow>(&mut self, statement: &str, values: Vec<Value>) -> Result<Option<T>> {
        Ok(self.all(statement, values).await?.pop())
    }

    pub(super) async fn one<T: FromRow>(&mut self, statement: &str, values: Vec<Value>) -> Result<T> {
        self.optional(statement, values).await?.context("a row is missing from the store")
    }

    /// No other write runs until this one ends.
    pub(super) async fn begin_writing(&mut self) -> Result<()> {
        match self.is_shared() {
            true => self.script(&format!("BEGIN ISOLATION LEVEL READ COMMITTED; {}", postgres::WRITE_LOCK)).await,
            false => self.script("BEGIN IMMEDIATE").await,
        }
    }

    /// All that `read` sees is the store at one instant.
    pub async fn at_one_instant<T>(&mut self, read: impl AsyncFnOnce(&mut Self) -> Result<T>) -> Result<T> {
        // If this is cancelled, the connection must not go back to its pool with the transaction open.
        let loan = self.loan.take();
        self.script(if self.is_shared() { "BEGIN ISOLATION LEVEL REPEATABLE READ" } else { "BEGIN" }).await?;
        let value = read(self).await;
        self.script("ROLLBACK").await?;
        self.loan = loan;
        value
    }
}
