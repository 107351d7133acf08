//! Names, the keys that hold them, and the keys that never will again.

use std::net::IpAddr;

use anyhow::Result;
use muster_proto::{NodeName, v1::news::Item};

use super::{
    Db,
    value::{FromRow, Row, values},
};
use crate::{
    identity::{NodeKey, enrolment::Standing},
    inventory::Census,
};

#[derive(Clone)]
pub struct NodeRow {
    pub name: NodeName,
    pub pool: Option<String>,
    pub position: i64,
    pub seed: Vec<u8>,
    pub standing: Standing,
    pub key_changed_at: i64,
    pub enrolled_at: Option<i64>,
    pub address: Option<IpAddr>,
    pub revision: u64,
}

impl FromRow for NodeRow {
    fn read(row: &mut Row) -> Result<Self> {
        let (name, pool, position) = row.take()?;
        let (seed, armed_at, key) = row.take()?;
        let (key_changed_at, enrolled_at, revoked_at) = row.take()?;
        let address = row.take::<Option<String>>()?.map(|address| address.parse()).transpose()?;
        let standing = Standing { armed_at, key, revoked_at };
        Ok(Self { name, pool, position, seed, standing, key_changed_at, enrolled_at, address, revision: row.take()? })
    }
}

impl NodeRow {
    /// A row for a name that no machine has had.
    pub fn new(name: NodeName, seed: Vec<u8>, armed_at: Option<i64>) -> Self {
        let standing = Standing { armed_at, ..Standing::default() };
        Self {
            name,
            pool: None,
            position: 0,
            seed,
            standing,
            key_changed_at: 0,
            enrolled_at: None,
            address: None,
            revision: 0,
        }
    }
}

impl Db {
    pub async fn node(&mut self, name: &NodeName) -> Result<Option<NodeRow>> {
        self.optional("SELECT * FROM nodes WHERE name = $1", values![name]).await
    }

    pub async fn node_with_key(&mut self, key: &NodeKey) -> Result<Option<NodeRow>> {
        self.optional("SELECT * FROM nodes WHERE public_key = $1", values![key]).await
    }

    pub async fn nodes(&mut self) -> Result<Vec<NodeRow>> {
        self.all("SELECT * FROM nodes", values![]).await
    }

    pub async fn has_enrolled_nodes(&mut self) -> Result<bool> {
        self.one("SELECT COUNT(public_key) FROM nodes", values![]).await
    }

    pub async fn revoked_count(&mut self) -> Result<u64> {
        self.one("SELECT COUNT(revoked_at) FROM nodes", values![]).await
    }

    pub async fn census(&mut self) -> Result<Census> {
        let select = "SELECT name, address, revoked_at FROM nodes WHERE address IS NOT NULL OR revoked_at IS NOT NULL";
        let rows: Vec<(NodeName, Option<String>, Option<i64>)> = self.all(select, values![]).await?;
        let mut census = Census::default();
        for (name, address, revoked_at) in rows {
            census.revoked.extend(revoked_at.map(|_| name.clone()));
            census.addresses.extend(address.map(|address| address.parse()).transpose()?.map(|address| (name, address)));
        }
        Ok(census)
    }

    /// Inserts the row, or replaces the one of its name. Read it in the same write.
    pub async fn put_node(&mut self, node: &NodeRow) -> Result<()> {
        let NodeRow { name, pool, position, seed, standing, key_changed_at, enrolled_at, address, revision } = node;
        let (Standing { armed_at, key, revoked_at }, address) = (standing, address.map(|address| address.to_string()));
        if address.is_some() {
            self.tell(|| Item::Addressed(name.to_string()));
        }
        self.run(
            "INSERT INTO nodes VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11)
             ON CONFLICT (name) DO UPDATE SET pool = $2, position = $3, seed = $4, armed_at = $5, public_key = $6,
                 key_changed_at = $7, enrolled_at = $8, revoked_at = $9, address = $10, revision = $11",
            values![
                name,
                pool,
                position,
                seed,
                armed_at,
                key,
                key_changed_at,
                enrolled_at,
                revoked_at,
                address,
                revision
            ],
        )
        .await
    }

    pub async fn delete_node(&mut self, name: &NodeName) -> Result<()> {
        self.run("DELETE FROM nodes WHERE name = $1", values![name]).await?;
        self.forget_printed(name.as_str()).await
    }

    pub async fn raise_revisions(&mut self, names: &[NodeName]) -> Result<()> {
        for name in names {
            self.tell(|| Item::Revised(name.to_string()));
            self.run("UPDATE nodes SET revision = revision + 1 WHERE name = $1", values![name]).await?;
        }
        Ok(())
    }

    /// Of a node or a pool.
    pub async fn token_seed(&mut self, name: &NodeName) -> Result<Option<Vec<u8>>> {
        let select =
            "SELECT seed FROM nodes WHERE name = $1 AND pool IS NULL UNION ALL SELECT seed FROM pools WHERE name = $1";
        self.optional(select, values![name]).await
    }

    pub async fn ban(&mut self, key: &NodeKey, name: &NodeName, now: i64) -> Result<()> {
        self.run("INSERT INTO banned_keys VALUES ($1, $2, $3) ON CONFLICT DO NOTHING", values![key, name, now]).await
    }

    pub async fn is_banned(&mut self, key: &NodeKey) -> Result<bool> {
        self.one("SELECT COUNT(*) FROM banned_keys WHERE public_key = $1", values![key]).await
    }

    /// Returns false if this id has reset this name before.
    pub async fn record_reset(&mut self, name: &NodeName, id: &str) -> Result<bool> {
        self.change("INSERT INTO reset_requests VALUES ($1, $2) ON CONFLICT DO NOTHING", values![name, id]).await
    }
}
