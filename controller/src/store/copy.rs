//! Copies a whole store, within one database or to the other.

use std::path::Path;

use anyhow::{Context, Result, ensure};

use super::{
    DatabaseUrl, Db, Reader, Transaction,
    db::Backend,
    postgres::Server,
    value::{Value, values},
};
use crate::{audit::AuditEvent, clock};

/// A shared database that a cluster is to move to. No other move can start there while this lives.
pub struct Destination(Transaction);

impl Destination {
    pub async fn open(url: &DatabaseUrl) -> Result<Self> {
        let mut db = Db::open(&Backend::Postgres(Server::new(url.clone()).into())).await?;
        let is_unicode: bool = db.one("SELECT current_setting('server_encoding') = 'UTF8'", values![]).await?;
        ensure!(is_unicode, "{url} must have the encoding UTF8");
        db.begin_writing().await?;
        Ok(Self(Transaction::on(db, clock::now())))
    }

    /// Those of the cluster that it holds already.
    pub async fn sealed_keys(&mut self) -> Result<Option<Vec<u8>>> {
        if self.0.schema_version().await? == 0 {
            return Ok(None);
        }
        Ok(Some(self.0.cluster().await?.sealed_keys))
    }

    /// Nothing shows until `commit`.
    pub async fn fill(&mut self, from: &Reader, event: &AuditEvent) -> Result<()> {
        self.0.upgrade_schema().await?;
        let mut from = from.read().await?;
        let tables = from.tables().await?;
        copy_rows(&tables, &mut from, &mut self.0).await?;
        self.0.record(event).await?;
        self.0.settle().await
    }

    pub async fn commit(mut self) -> Result<()> {
        self.0.script("COMMIT").await
    }
}

impl Reader {
    /// Writes the store as it is at one instant to an empty file, as an embedded one.
    pub async fn copy_to(&self, path: &Path) -> Result<()> {
        let mut from = self.read().await?;
        if !self.is_shared() {
            return from.run("VACUUM INTO $1", values![path.to_str().context("the state's path is not UTF-8")?]).await;
        }
        let mut to = Db::open(&Backend::Sqlite(path.to_owned())).await?;
        to.script("PRAGMA journal_mode = MEMORY").await?;
        to.begin_writing().await?;
        to.upgrade_schema().await?;
        let tables = to.tables().await?;
        from.at_one_instant(async |from| copy_rows(&tables, from, &mut to).await).await?;
        to.script("COMMIT").await
    }
}

impl Db {
    /// Of an embedded store, each with its columns.
    pub(super) async fn tables(&mut self) -> Result<Vec<(String, String)>> {
        let select = "SELECT tables.name, group_concat(columns.name, ', ')
             FROM sqlite_schema AS tables, pragma_table_info(tables.name) AS columns
             WHERE tables.type = 'table' AND tables.name <> 'schema_versions' GROUP BY tables.name";
        self.all(select, values![]).await
    }
}

async fn copy_rows(tables: &[(String, String)], from: &mut Db, to: &mut Db) -> Result<()> {
    for (table, columns) in tables {
        let rows: Vec<Vec<Value>> = from.all(&format!("SELECT {columns} FROM {table}"), values![]).await?;
        let (count, width) = (rows.len() as u64, rows.first().map_or(0, Vec::len));
        let places: Vec<_> = (1..=width).map(|place| format!("${place}")).collect();
        let insert = format!("INSERT INTO {table} ({columns}) VALUES ({})", places.join(", "));
        let copy = async {
            for row in rows {
                to.run(&insert, row).await?;
            }
            let copied: u64 = to.one(&format!("SELECT COUNT(*) FROM {table}"), values![]).await?;
            ensure!(copied == count, "{copied} of {count} rows arrived");
            Ok(())
        };
        copy.await.with_context(|| format!("copy the table {table}"))?;
    }
    Ok(())
}
