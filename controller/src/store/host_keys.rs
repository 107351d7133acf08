//! Lasting host keys, and those that were revoked.

use std::collections::HashMap;

use anyhow::Result;

use super::{
    Db, Transaction,
    value::{FromRow, Row, values},
};
use crate::model::HostKeyRow;

impl FromRow for HostKeyRow {
    fn read(row: &mut Row) -> Result<Self> {
        Ok(Self { owner: row.take()?, seed: row.take()?, sealed_rsa: row.take()? })
    }
}

impl Db {
    pub async fn host_keys(&mut self, owner: &str) -> Result<Option<HostKeyRow>> {
        self.optional("SELECT owner, seed, rsa FROM host_keys WHERE owner = $1", values![owner]).await
    }

    /// By owner.
    pub async fn all_host_keys(&mut self) -> Result<HashMap<String, HostKeyRow>> {
        let rows: Vec<HostKeyRow> = self.all("SELECT owner, seed, rsa FROM host_keys", values![]).await?;
        Ok(rows.into_iter().map(|row| (row.owner.clone(), row)).collect())
    }

    /// Whether each owner has an RSA key.
    pub async fn host_key_owners(&mut self) -> Result<HashMap<String, bool>> {
        Ok(self.all("SELECT owner, rsa IS NOT NULL FROM host_keys", values![]).await?.into_iter().collect())
    }

    /// Each public key, with its last owner.
    pub async fn revoked_host_keys(&mut self) -> Result<Vec<(String, String)>> {
        self.all("SELECT public_key, owner FROM revoked_host_keys ORDER BY revoked_at, owner, public_key", values![])
            .await
    }
}

impl Transaction {
    /// Adds only the keys that the owner lacks.
    pub async fn fill_host_keys(&mut self, row: &HostKeyRow) -> Result<()> {
        let upsert = "INSERT INTO host_keys (owner, seed, rsa)
             VALUES ($1, $2, $3) ON CONFLICT (owner) DO UPDATE SET rsa = COALESCE(host_keys.rsa, $3)";
        self.run(upsert, values![row.owner, row.seed, row.sealed_rsa]).await
    }

    pub async fn delete_host_keys(&mut self, owner: &str) -> Result<()> {
        self.run("DELETE FROM host_keys WHERE owner = $1", values![owner]).await
    }

    pub async fn revoke_host_key(&mut self, public_key: &str, owner: &str, now: i64) -> Result<()> {
        let insert = "INSERT INTO revoked_host_keys (public_key, owner, revoked_at)
             VALUES ($1, $2, $3) ON CONFLICT DO NOTHING";
        self.run(insert, values![public_key, owner, now]).await
    }
}
