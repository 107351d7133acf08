//! The nodes that operators hold.

use std::collections::HashMap;

use anyhow::Result;
use muster_proto::NodeName;

use super::{
    Db, Transaction,
    value::{FromRow, Row, values},
};
use crate::model::HoldRow;

impl FromRow for HoldRow {
    fn read(row: &mut Row) -> Result<Self> {
        let ((who, reason), (held_at, held_until)) = row.take()?;
        Ok(Self { who, reason, held_at, held_until })
    }
}

impl Db {
    pub async fn holds(&mut self) -> Result<HashMap<NodeName, HoldRow>> {
        Ok(self.all("SELECT name, who, reason, held_at, held_until FROM holds", values![]).await?.into_iter().collect())
    }
}

impl Transaction {
    pub async fn put_hold(
        &mut self,
        name: &NodeName,
        HoldRow { who, reason, held_at, held_until }: &HoldRow,
    ) -> Result<()> {
        let upsert = "INSERT INTO holds (name, who, reason, held_at, held_until) VALUES ($1, $2, $3, $4, $5)
             ON CONFLICT (name) DO UPDATE SET who = $2, reason = $3, held_at = $4, held_until = $5";
        self.run(upsert, values![name, who, reason, held_at, held_until]).await
    }

    pub async fn delete_hold(&mut self, name: &NodeName) -> Result<()> {
        self.run("DELETE FROM holds WHERE name = $1", values![name]).await
    }
}
