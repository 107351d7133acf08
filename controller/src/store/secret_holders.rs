//! Which nodes have which secrets.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use muster_proto::NodeName;

use super::{Db, Transaction, value::values};

#[derive(Clone, Copy)]
pub enum Holding {
    /// The present value was sent to a machine of this name.
    Given,
    /// That machine is no longer trusted.
    Exposed,
    /// The node has a value that a restore has lost.
    Lost,
}

impl Holding {
    fn table(self) -> &'static str {
        match self {
            Self::Given => "given_secrets",
            Self::Exposed => "exposed_secrets",
            Self::Lost => "lost_secrets",
        }
    }
}

impl Db {
    pub async fn secrets_of(&mut self, holding: Holding, name: &NodeName) -> Result<BTreeSet<String>> {
        let select = format!("SELECT secret FROM {} WHERE name = $1", holding.table());
        Ok(self.all(&select, values![name]).await?.into_iter().collect())
    }

    /// By secret.
    pub async fn holders(&mut self, holding: Holding) -> Result<BTreeMap<String, Vec<NodeName>>> {
        let mut holders = BTreeMap::<_, Vec<_>>::new();
        for (secret, name) in self.all(&format!("SELECT secret, name FROM {}", holding.table()), values![]).await? {
            holders.entry(secret).or_default().push(name);
        }
        Ok(holders)
    }

    /// Whether an enrolled node has yet to say what it holds.
    pub async fn is_any_node_unheard_since(&mut self, time: i64) -> Result<bool> {
        let select = "SELECT COUNT(*) FROM nodes WHERE public_key IS NOT NULL
             AND NOT EXISTS (SELECT 1 FROM reports WHERE reports.name = nodes.name AND reported_at >= $1)";
        self.one(select, values![time]).await
    }
}

impl Transaction {
    pub async fn add_holder(&mut self, holding: Holding, name: &NodeName, secrets: &BTreeSet<String>) -> Result<()> {
        let insert = format!("INSERT INTO {} (name, secret) VALUES ($1, $2) ON CONFLICT DO NOTHING", holding.table());
        for secret in secrets {
            self.run(&insert, values![name, secret]).await?;
        }
        Ok(())
    }

    pub async fn drop_holder(&mut self, holding: Holding, name: &NodeName) -> Result<()> {
        self.run(&format!("DELETE FROM {} WHERE name = $1", holding.table()), values![name]).await
    }

    /// For a secret that has a new value.
    pub async fn forget_holders(&mut self, secret: &str) -> Result<()> {
        for holding in [Holding::Given, Holding::Exposed, Holding::Lost] {
            self.run(&format!("DELETE FROM {} WHERE secret = $1", holding.table()), values![secret]).await?;
        }
        Ok(())
    }

    /// Comes before the value with this fingerprint is replaced.
    pub async fn shelve_exposures(&mut self, secret: &str, fingerprint: &str) -> Result<()> {
        let insert = "INSERT INTO former_exposures (secret, fingerprint, name)
             SELECT secret, $2, name FROM exposed_secrets WHERE secret = $1
             ON CONFLICT DO NOTHING";
        self.run(insert, values![secret, fingerprint]).await
    }

    /// Follows the setting of the value with this fingerprint.
    pub async fn revive_exposures(&mut self, secret: &str, fingerprint: &str) -> Result<()> {
        let insert = "INSERT INTO exposed_secrets (name, secret)
             SELECT name, secret FROM former_exposures
             WHERE secret = $1 AND fingerprint = $2 ON CONFLICT DO NOTHING";
        self.run(insert, values![secret, fingerprint]).await
    }

    pub async fn add_given(&mut self, given: &[(NodeName, BTreeSet<String>)]) -> Result<()> {
        for (name, secrets) in given {
            self.add_holder(Holding::Given, name, secrets).await?;
        }
        Ok(())
    }

    /// For a name whose machines are no longer trusted.
    pub async fn expose_secrets(&mut self, name: &NodeName) -> Result<()> {
        let given = self.secrets_of(Holding::Given, name).await?;
        self.add_holder(Holding::Exposed, name, &given).await?;
        self.drop_holder(Holding::Given, name).await?;
        self.drop_holder(Holding::Lost, name).await
    }

    pub async fn give_up_lost_secrets(&mut self) -> Result<()> {
        self.script("DELETE FROM lost_secrets; UPDATE cluster SET secrets_in_doubt = 0").await
    }
}
