//! The nodes that may have an account in the directory, and which of those are still to be disabled.

use anyhow::Result;
use muster_proto::NodeName;

use super::{Db, Transaction, value::values};

impl Db {
    pub async fn accounts_to_disable(&mut self) -> Result<Vec<NodeName>> {
        self.all("SELECT name FROM computer_accounts WHERE to_disable = 1", values![]).await
    }
}

impl Transaction {
    pub async fn note_computer_account(&mut self, name: &NodeName) -> Result<()> {
        let upsert = "INSERT INTO computer_accounts (name, to_disable)
             VALUES ($1, 0) ON CONFLICT (name) DO UPDATE SET to_disable = 0";
        self.run(upsert, values![name]).await
    }

    /// It does nothing for a node that never had one.
    pub async fn queue_disable(&mut self, name: &NodeName) -> Result<()> {
        self.run("UPDATE computer_accounts SET to_disable = 1 WHERE name = $1", values![name]).await
    }

    pub async fn forget_computer_account(&mut self, name: &NodeName) -> Result<()> {
        self.run("DELETE FROM computer_accounts WHERE name = $1", values![name]).await
    }
}
