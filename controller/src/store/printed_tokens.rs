//! The nodes and pools whose user data is out in the world.

use std::collections::HashSet;

use anyhow::Result;
use muster_proto::NodeName;

use super::{Db, Transaction, value::values};

impl Db {
    pub async fn printed_tokens(&mut self) -> Result<HashSet<NodeName>> {
        Ok(self.all("SELECT name FROM printed_tokens", values![]).await?.into_iter().collect())
    }
}

impl Transaction {
    pub async fn mark_printed(&mut self, name: &NodeName) -> Result<()> {
        self.run("INSERT INTO printed_tokens (name) VALUES ($1) ON CONFLICT DO NOTHING", values![name]).await?;
        self.run("UPDATE retired_tokens SET is_due = 0 WHERE name = $1", values![name]).await
    }

    /// For a token that is dead.
    pub async fn forget_printed(&mut self, name: &str) -> Result<()> {
        self.run("DELETE FROM printed_tokens WHERE name = $1", values![name]).await?;
        self.forget_retired_tokens(name).await
    }
}
