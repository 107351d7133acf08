//! Pools' tokens.

use std::collections::BTreeMap;

use anyhow::Result;
use muster_proto::NodeName;

use super::{Db, Transaction, value::values};

impl Db {
    pub async fn pool_seeds(&mut self) -> Result<BTreeMap<String, Vec<u8>>> {
        Ok(self.all("SELECT name, seed FROM pools", values![]).await?.into_iter().collect())
    }
}

impl Transaction {
    pub async fn put_pool(&mut self, name: &NodeName, seed: &[u8]) -> Result<()> {
        let upsert = "INSERT INTO pools (name, seed)
             VALUES ($1, $2) ON CONFLICT (name) DO UPDATE SET seed = $2";
        self.run(upsert, values![name, seed]).await?;
        self.forget_printed(name.as_str()).await
    }

    pub async fn delete_pool(&mut self, name: &str) -> Result<()> {
        self.run("DELETE FROM pools WHERE name = $1", values![name]).await?;
        self.forget_printed(name).await
    }
}
