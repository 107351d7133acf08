//! Pools' tokens, and their names.

use std::collections::BTreeMap;

use anyhow::Result;
use muster_proto::NodeName;

use super::{Db, NodeRow, value::values};

impl Db {
    pub async fn pool_seeds(&mut self) -> Result<BTreeMap<String, Vec<u8>>> {
        Ok(self.all("SELECT name, seed FROM pools", values![]).await?.into_iter().collect())
    }

    pub async fn put_pool(&mut self, name: &NodeName, seed: &[u8]) -> Result<()> {
        let upsert = "INSERT INTO pools VALUES ($1, $2) ON CONFLICT (name) DO UPDATE SET seed = $2";
        self.run(upsert, values![name, seed]).await?;
        self.forget_printed(name.as_str()).await
    }

    pub async fn delete_pool(&mut self, name: &str) -> Result<()> {
        self.run("DELETE FROM pools WHERE name = $1", values![name]).await?;
        self.forget_printed(name).await
    }

    pub async fn lowest_free_name(&mut self, pool: &NodeName) -> Result<Option<NodeRow>> {
        let select = "SELECT * FROM nodes WHERE pool = $1 AND public_key IS NULL AND revoked_at IS NULL ORDER BY position LIMIT 1";
        self.optional(select, values![pool]).await
    }

    pub async fn pool_members(&mut self) -> Result<Vec<NodeRow>> {
        self.all("SELECT * FROM nodes WHERE pool IS NOT NULL AND public_key IS NOT NULL", values![]).await
    }
}
