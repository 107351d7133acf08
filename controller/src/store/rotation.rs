//! What a rotation of the keys changes in the store, and who has yet to follow it.

use std::collections::BTreeSet;

use anyhow::Result;
use muster_proto::{NodeName, SecretName};

use super::{Db, Transaction, value::values};
use crate::identity::NodeKey;

impl Db {
    pub async fn needs_backup(&mut self) -> Result<bool> {
        self.one("SELECT needs_backup FROM cluster", values![]).await
    }

    pub async fn sealed_secrets(&mut self) -> Result<Vec<(SecretName, Vec<u8>)>> {
        let rows: Vec<(String, Vec<u8>)> = self.all("SELECT name, value FROM secrets", values![]).await?;
        rows.into_iter().map(|(name, value)| Ok((name.parse()?, value))).collect()
    }

    pub async fn secrets_in_old_state(&mut self) -> Result<BTreeSet<String>> {
        Ok(self.all("SELECT name FROM secrets WHERE in_old_state <> 0", values![]).await?.into_iter().collect())
    }

    pub async fn retired_seeds(&mut self, name: &NodeName) -> Result<Vec<Vec<u8>>> {
        self.all("SELECT seed FROM retired_tokens WHERE name = $1", values![name]).await
    }

    /// The pools, and the nodes with no machine, whose latest user data has a retired token.
    pub async fn names_due_with_retired_tokens(&mut self) -> Result<Vec<NodeName>> {
        let select = "SELECT DISTINCT name FROM retired_tokens WHERE is_due <> 0 AND NOT EXISTS (SELECT 1 FROM nodes
             WHERE nodes.name = retired_tokens.name 
                 AND (public_key IS NOT NULL OR revoked_at IS NOT NULL OR pool IS NOT NULL AND claimed_at IS NULL))";
        self.all(select, values![]).await
    }

    pub async fn is_admitted(&mut self, name: &NodeName, fingerprint: &str) -> Result<bool> {
        let select = "SELECT COUNT(*) FROM admitted_keys WHERE name = $1 AND fingerprint = $2";
        self.one(select, values![name, fingerprint]).await
    }
}

impl Transaction {
    pub async fn put_keys(&mut self, sealed: &[u8]) -> Result<()> {
        self.run("UPDATE cluster SET keys = $1, needs_backup = 1", values![sealed]).await
    }

    pub async fn note_backup(&mut self, sealed_keys: &[u8]) -> Result<()> {
        self.run("UPDATE cluster SET needs_backup = 0 WHERE keys = $1", values![sealed_keys]).await
    }

    /// The value stays the same.
    pub async fn reseal_secret(&mut self, name: &SecretName, sealed: &[u8]) -> Result<()> {
        self.run("UPDATE secrets SET value = $2 WHERE name = $1", values![name, sealed]).await
    }

    pub async fn reseal_rsa_key(&mut self, owner: &str, sealed: &[u8]) -> Result<()> {
        self.run("UPDATE host_keys SET rsa = $2 WHERE owner = $1", values![owner, sealed]).await
    }

    pub async fn mark_operators_roots_old(&mut self) -> Result<()> {
        self.script("UPDATE operators SET roots_behind = roots_behind + 1").await
    }

    pub async fn mark_secrets_in_old_state(&mut self) -> Result<()> {
        self.script("UPDATE secrets SET in_old_state = 1").await
    }

    pub async fn clear_in_old_state(&mut self, name: &SecretName) -> Result<()> {
        self.run("UPDATE secrets SET in_old_state = 0 WHERE name = $1", values![name]).await
    }

    /// Comes before the seeds are replaced. A token that never left the controller is simply gone.
    pub async fn retire_tokens(&mut self) -> Result<()> {
        self.script(
            "INSERT INTO retired_tokens
                 SELECT name, seed, 1 FROM nodes WHERE claimed_at IS NOT NULL OR name IN (SELECT name FROM printed_tokens)
                 UNION ALL SELECT name, seed, 1 FROM pools WHERE name IN (SELECT name FROM printed_tokens)",
        )
        .await
    }

    /// Of a node or a pool. Unlike a reset, it changes nothing else.
    pub async fn replace_seed(&mut self, name: &str, seed: &[u8]) -> Result<()> {
        self.run("UPDATE nodes SET seed = $2 WHERE name = $1", values![name, seed]).await?;
        self.run("UPDATE pools SET seed = $2 WHERE name = $1", values![name, seed]).await
    }

    pub async fn forget_retired_tokens(&mut self, name: &str) -> Result<()> {
        self.run("DELETE FROM retired_tokens WHERE name = $1", values![name]).await?;
        self.run("DELETE FROM admitted_keys WHERE name = $1", values![name]).await
    }

    pub async fn admit_key(&mut self, name: &NodeName, fingerprint: &str) -> Result<()> {
        let insert = "INSERT INTO admitted_keys (name, fingerprint) VALUES ($1, $2) ON CONFLICT DO NOTHING";
        self.run(insert, values![name, fingerprint]).await
    }

    pub async fn put_root_mark(&mut self, key: &NodeKey, mark: u32) -> Result<()> {
        self.run("UPDATE nodes SET root_mark = $2 WHERE public_key = $1", values![key, mark]).await
    }

    pub async fn put_key_mark(&mut self, key: &NodeKey, mark: u32) -> Result<()> {
        self.run("UPDATE nodes SET key_mark = $2 WHERE public_key = $1", values![key, mark]).await
    }
}
