//! Names, the keys that hold them, and the keys that never will again.

use anyhow::{Context, Result};
use muster_inventory::{KnownNodes, TpmKey};
use muster_proto::{Family, NodeName};

use super::{
    Db, Transaction,
    value::{FromRow, Row, values},
};
use crate::{
    identity::NodeKey,
    model::{Effect, Enrolment, NodeRow, ProvenTpm},
};

/// Whether a key that loses its name may enrol again.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Ban {
    Key,
    Nothing,
}

impl FromRow for NodeRow {
    fn read(row: &mut Row) -> Result<Self> {
        let (name, pool, position) = row.take()?;
        let (seed, armed_at, key) = row.take()?;
        let (key_changed_at, enrolled_at, revoked_at) = row.take()?;
        let address = row.take::<Option<String>>()?.map(|address| address.parse()).transpose()?;
        let enrolment = Enrolment { armed_at, key, revoked_at };
        let (family, revision) = (row.take::<Option<String>>()?.and_then(|word| Family::named(&word)), row.take()?);
        let (claimed_at, root_mark, key_mark) = row.take()?;
        let tpm = row.take::<Option<Vec<u8>>>()?.zip(row.take::<Option<Vec<u8>>>()?).map(|(key, attestation_key)| {
            let parts = key.try_into().ok().zip(attestation_key.try_into().ok()).context("a TPM's keys are damaged");
            parts.map(|(key, attestation_key)| ProvenTpm { key: TpmKey(key), attestation_key }.into())
        });
        Ok(Self {
            tpm: tpm.transpose()?,
            name,
            pool,
            position,
            seed,
            enrolment,
            key_changed_at,
            enrolled_at,
            address,
            family,
            revision,
            claimed_at,
            root_mark,
            key_mark,
        })
    }
}

macro_rules! select_nodes {
    ($rest:literal) => {
        concat!(
            "SELECT name, pool, position, seed, armed_at, public_key, key_changed_at, enrolled_at,
                 revoked_at, address, family, revision, claimed_at, root_mark, key_mark, tpm_key, attestation_key
             FROM nodes ",
            $rest
        )
    };
}

impl Db {
    pub async fn node(&mut self, name: &NodeName) -> Result<Option<NodeRow>> {
        self.optional(select_nodes!("WHERE name = $1"), values![name]).await
    }

    pub async fn node_with_key(&mut self, key: &NodeKey) -> Result<Option<NodeRow>> {
        self.optional(select_nodes!("WHERE public_key = $1"), values![key]).await
    }

    pub async fn node_with_tpm(&mut self, key: &TpmKey) -> Result<Option<NodeRow>> {
        self.optional(select_nodes!("WHERE tpm_key = $1"), values![key.0.to_vec()]).await
    }

    pub async fn nodes(&mut self) -> Result<Vec<NodeRow>> {
        self.all(select_nodes!(""), values![]).await
    }

    pub async fn lowest_free_name(&mut self, pool: &NodeName) -> Result<Option<NodeRow>> {
        let select =
            select_nodes!("WHERE pool = $1 AND public_key IS NULL AND revoked_at IS NULL ORDER BY position LIMIT 1");
        self.optional(select, values![pool]).await
    }

    /// With the names that are only claimed.
    pub async fn pool_members(&mut self) -> Result<Vec<NodeRow>> {
        self.all(
            select_nodes!("WHERE pool IS NOT NULL AND (public_key IS NOT NULL OR claimed_at IS NOT NULL)"),
            values![],
        )
        .await
    }

    pub async fn has_enrolled_nodes(&mut self) -> Result<bool> {
        self.one("SELECT COUNT(public_key) FROM nodes", values![]).await
    }

    pub async fn revoked_count(&mut self) -> Result<u64> {
        self.one("SELECT COUNT(revoked_at) FROM nodes", values![]).await
    }

    pub async fn known_nodes(&mut self) -> Result<KnownNodes> {
        let select = "SELECT name, address, family, revoked_at FROM nodes
             WHERE address IS NOT NULL OR family IS NOT NULL OR revoked_at IS NOT NULL";
        type Known = ((NodeName, Option<String>), (Option<String>, Option<i64>));
        let rows: Vec<Known> = self.all(select, values![]).await?;
        let mut known_nodes = KnownNodes::default();
        for ((name, address), (family, revoked_at)) in rows {
            known_nodes.families.extend(family.and_then(|word| Some((name.clone(), Family::named(&word)?))));
            known_nodes.revoked.extend(revoked_at.map(|_| name.clone()));
            known_nodes
                .addresses
                .extend(address.map(|address| address.parse()).transpose()?.map(|address| (name, address)));
        }
        Ok(known_nodes)
    }

    /// Of a node, a pool, or a pool's name that is claimed.
    pub async fn token_seed(&mut self, name: &NodeName) -> Result<Option<Vec<u8>>> {
        let select = "SELECT seed FROM nodes WHERE name = $1 AND (pool IS NULL OR claimed_at IS NOT NULL)
             UNION ALL SELECT seed FROM pools WHERE name = $1";
        self.optional(select, values![name]).await
    }

    pub async fn is_banned(&mut self, key: &NodeKey) -> Result<bool> {
        self.one("SELECT COUNT(*) FROM banned_keys WHERE public_key = $1", values![key]).await
    }
}

impl Transaction {
    /// Inserts the row, or replaces the one of its name. Read it in the same write.
    pub async fn put_node(&mut self, node: &NodeRow) -> Result<()> {
        let NodeRow {
            name,
            pool,
            position,
            seed,
            enrolment,
            key_changed_at,
            enrolled_at,
            address,
            family,
            revision,
            claimed_at,
            root_mark,
            key_mark,
            tpm,
        } = node;
        let (tpm_key, attestation_key) =
            tpm.as_ref().map(|tpm| (tpm.key.0.to_vec(), tpm.attestation_key.to_vec())).unzip();
        let (Enrolment { armed_at, key, revoked_at }, address) =
            (enrolment, address.map(|address| address.to_string()));
        if address.is_some() || family.is_some() {
            self.cause(Effect::Addressed(name.clone()));
        }
        self.run(
            "INSERT INTO nodes (name, pool, position, seed, armed_at, public_key, key_changed_at, enrolled_at, revoked_at,
                 address, revision, family, claimed_at, root_mark, key_mark, tpm_key, attestation_key)
             VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12, $13, $14, $15, $16, $17)
             ON CONFLICT (name) DO UPDATE SET pool = $2, position = $3, seed = $4, armed_at = $5, public_key = $6,
                 key_changed_at = $7, enrolled_at = $8, revoked_at = $9, address = $10, revision = $11, family = $12,
                 claimed_at = $13, root_mark = $14, key_mark = $15, tpm_key = $16, attestation_key = $17",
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
                revision,
                family.map(Family::word),
                claimed_at,
                root_mark,
                key_mark,
                tpm_key,
                attestation_key
            ],
        )
        .await
    }

    pub async fn delete_node(&mut self, name: &NodeName) -> Result<()> {
        self.run("DELETE FROM nodes WHERE name = $1", values![name]).await?;
        self.delete_hold(name).await?;
        self.forget_printed(name.as_str()).await
    }

    pub async fn raise_revisions(&mut self, names: &[NodeName]) -> Result<()> {
        for name in names {
            self.cause(Effect::Revised(name.clone()));
            self.run("UPDATE nodes SET revision = revision + 1 WHERE name = $1", values![name]).await?;
        }
        Ok(())
    }

    /// Parts a name from its key and its claim, and from all that its machine reported. The caller stores the row.
    pub async fn release(&mut self, row: &mut NodeRow, ban: Ban, time: i64) -> Result<Option<NodeKey>> {
        let key = row.enrolment.key.take();
        if let Some(key) = key {
            self.cause(Effect::Released(row.name.clone(), key));
            self.forget_reports(row.name.as_str()).await?;
            self.forget_directory_copy(&row.name).await?;
            if ban == Ban::Key {
                self.ban(&key, &row.name, time).await?;
            }
        }
        row.key_changed_at = time;
        (row.address, row.family, row.claimed_at, row.tpm) = (None, None, None, None);
        Ok(key)
    }

    /// The machine stays the same, and keeps all else. The caller stores the row.
    pub async fn replace_key(&mut self, row: &mut NodeRow, key: NodeKey, time: i64) -> Result<()> {
        let Some(old) = row.enrolment.key.replace(key).filter(|old| *old != key) else { return Ok(()) };
        self.cause(Effect::Released(row.name.clone(), old));
        row.key_changed_at = time;
        self.ban(&old, &row.name, time).await
    }

    pub(super) async fn ban(&mut self, key: &NodeKey, name: &NodeName, now: i64) -> Result<()> {
        self.run(
            "INSERT INTO banned_keys (public_key, name, banned_at)
             VALUES ($1, $2, $3) ON CONFLICT DO NOTHING",
            values![key, name, now],
        )
        .await
    }

    /// Returns false if this id has reset this name before.
    pub async fn record_reset(&mut self, name: &NodeName, id: &str) -> Result<bool> {
        self.change(
            "INSERT INTO reset_requests (name, id)
             VALUES ($1, $2) ON CONFLICT DO NOTHING",
            values![name, id],
        )
        .await
    }
}
