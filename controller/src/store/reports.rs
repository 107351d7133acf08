//! What nodes last said of themselves.

use std::collections::HashMap;

use anyhow::Result;
use muster_proto::{
    NodeName,
    compression::compress,
    v1::{Facts, Report},
};
use prost::Message;

use super::{
    Db, Transaction,
    value::{FromRow, Row, values},
};
use crate::{
    identity::NodeKey,
    model::{Effect, PackedReport},
};

impl FromRow for PackedReport {
    fn read(row: &mut Row) -> Result<Self> {
        Ok(Self { compressed: row.take()?, reported_at: row.take()? })
    }
}

impl FromRow for Facts {
    fn read(row: &mut Row) -> Result<Self> {
        Ok(Self::decode(&*row.take::<Vec<u8>>()?)?)
    }
}

impl Db {
    pub async fn last_error(&mut self, name: &str) -> Result<Option<(String, i64)>> {
        let select = "SELECT last_error, last_error_at FROM reports WHERE name = $1 AND last_error IS NOT NULL";
        self.optional(select, values![name]).await
    }

    /// One node's, or else every node's.
    pub async fn reports(&mut self, only: Option<&str>) -> Result<HashMap<String, PackedReport>> {
        let rows = match only {
            Some(name) => {
                self.all("SELECT name, report, reported_at FROM reports WHERE name = $1", values![name]).await
            }
            None => self.all("SELECT name, report, reported_at FROM reports", values![]).await,
        };
        Ok(rows?.into_iter().collect())
    }

    pub async fn facts(&mut self, name: &str) -> Result<Option<Facts>> {
        self.optional("SELECT facts FROM facts WHERE name = $1", values![name]).await
    }

    pub async fn all_facts(&mut self) -> Result<HashMap<String, Facts>> {
        Ok(self.all("SELECT name, facts FROM facts", values![]).await?.into_iter().collect())
    }

    /// Before version 3, they were not.
    pub(super) async fn compress_reports(&mut self) -> Result<()> {
        for name in self.all::<String>("SELECT name FROM reports", values![]).await? {
            let report: Vec<u8> = self.one("SELECT report FROM reports WHERE name = $1", values![name]).await?;
            self.run("UPDATE reports SET report = $2 WHERE name = $1", values![name, compress(&report, &[])?]).await?;
        }
        Ok(())
    }

    pub async fn highest_reported_generation(&mut self, at_most: u64) -> Result<u64> {
        self.one("SELECT COALESCE(MAX(generation), 0) FROM reports WHERE generation <= $1", values![at_most]).await
    }
}

// Writes go by key, so that a machine whose key was just banned cannot speak for its replacement.
impl Transaction {
    /// Returns false if the key holds no name.
    pub async fn put_report(
        &mut self,
        (name, key): (&NodeName, &NodeKey),
        report: &Report,
        error: Option<String>,
        now: i64,
    ) -> Result<bool> {
        let compressed = compress(&report.encode_to_vec(), &[])?;
        let write = self.change(
            "INSERT INTO reports (name, generation, report, reported_at, last_error, last_error_at)
             SELECT name, $2, $3, $4, $5, $6 FROM nodes WHERE public_key = $1
             ON CONFLICT (name) DO UPDATE SET
                 generation = excluded.generation, report = excluded.report, reported_at = excluded.reported_at,
                 last_error = COALESCE(excluded.last_error, reports.last_error),
                 last_error_at = COALESCE(excluded.last_error_at, reports.last_error_at)",
            values![key, report.generation, compressed, now, error, error.is_some().then_some(now)],
        );
        let is_stored = write.await?;
        if is_stored {
            self.cause(Effect::reported(name.clone(), report));
        }
        Ok(is_stored)
    }

    pub async fn put_facts(&mut self, key: &NodeKey, facts: &Facts) -> Result<()> {
        let upsert = "INSERT INTO facts (name, facts)
             SELECT name, $2 FROM nodes WHERE public_key = $1
             ON CONFLICT (name) DO UPDATE SET facts = excluded.facts";
        self.run(upsert, values![key, facts.encode_to_vec()]).await
    }

    pub(super) async fn forget_reports(&mut self, name: &str) -> Result<()> {
        self.run("DELETE FROM reports WHERE name = $1", values![name]).await?;
        self.run("DELETE FROM facts WHERE name = $1", values![name]).await
    }
}
