//! Every uid and gid that has been applied.

use anyhow::Result;
use muster_inventory::AccountIds;

use super::{Db, Transaction, value::values};

impl Db {
    pub async fn account_ids(&mut self) -> Result<AccountIds> {
        Ok(AccountIds(self.all("SELECT kind, name, number FROM account_ids", values![]).await?.into_iter().collect()))
    }
}

impl Transaction {
    pub async fn put_account_ids(&mut self, ids: &AccountIds) -> Result<()> {
        if self.account_ids().await? == *ids {
            return Ok(());
        }
        self.script("DELETE FROM account_ids").await?;
        for ((kind, name), number) in &ids.0 {
            let insert = "INSERT INTO account_ids (kind, name, number) VALUES ($1, $2, $3)";
            self.run(insert, values![kind, name, number]).await?;
        }
        Ok(())
    }
}
