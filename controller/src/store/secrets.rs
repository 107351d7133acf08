//! Secrets' values, sealed. One that leaves the inventory keeps its value, in case it comes back.

use std::collections::HashMap;

use anyhow::Result;
use muster_proto::SecretName;

use super::{Db, Transaction, value::values};

impl Db {
    pub async fn sealed_secret(&mut self, name: &SecretName) -> Result<Option<Vec<u8>>> {
        self.optional("SELECT value FROM secrets WHERE name = $1", values![name]).await
    }

    /// When each secret that has a value last changed.
    pub async fn secret_times(&mut self) -> Result<HashMap<String, i64>> {
        Ok(self.all("SELECT name, changed_at FROM secrets", values![]).await?.into_iter().collect())
    }
}

impl Transaction {
    pub async fn put_secret(&mut self, name: &SecretName, sealed: &[u8], now: i64) -> Result<()> {
        let upsert = "INSERT INTO secrets (name, value, changed_at)
             VALUES ($1, $2, $3) ON CONFLICT (name) DO UPDATE SET value = $2, changed_at = $3";
        self.run(upsert, values![name, sealed, now]).await?;
        self.forget_holders(name.as_str()).await
    }
}
