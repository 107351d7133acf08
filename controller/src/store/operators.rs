//! Those who may call the `Operator` service over the network.

use anyhow::Result;

use super::{
    Db, Transaction,
    value::{FromRow, Row, values},
};
use crate::identity::operators::{Operator, Role};

impl FromRow for Role {
    fn read(row: &mut Row) -> Result<Self> {
        row.take::<String>()?.parse()
    }
}

impl FromRow for Operator {
    fn read(row: &mut Row) -> Result<Self> {
        Ok(Self {
            name: row.take::<String>()?.parse()?,
            role: row.take()?,
            may_elevate_to: row.take()?,
            token_digest: row.take()?,
            key: row.take()?,
            expires_at: row.take()?,
            elevation: row.take::<Option<_>>()?.zip(row.take()?),
            pool: row.take::<Option<String>>()?.map(|pool| pool.parse()).transpose()?,
            roots_behind: row.take()?,
        })
    }
}

macro_rules! select_operators {
    ($rest:literal) => {
        concat!(
            "SELECT name, role, may_elevate_to, token_digest, public_key, expires_at, elevated_to, elevated_until, pool,
                 roots_behind
             FROM operators ",
            $rest
        )
    };
}

impl Db {
    pub async fn operator(&mut self, name: &str) -> Result<Option<Operator>> {
        self.optional(select_operators!("WHERE name = $1"), values![name]).await
    }

    pub async fn operators(&mut self) -> Result<Vec<Operator>> {
        self.all(select_operators!("ORDER BY name"), values![]).await
    }
}

impl Transaction {
    pub async fn put_operator(&mut self, operator: &Operator) -> Result<()> {
        let Operator { name, role, may_elevate_to, token_digest, key, expires_at, elevation, pool, roots_behind } =
            operator;
        self.delete_operator(name.as_str()).await?;
        let (may_elevate_to, (elevated_to, until)) = (may_elevate_to.map(Role::word), elevation.unzip());
        let (elevated_to, until) = (elevated_to.map(Role::word), until.unwrap_or(0));
        let row = values![
            name.as_str(),
            role.word(),
            may_elevate_to,
            token_digest,
            key,
            expires_at,
            elevated_to,
            until,
            pool,
            roots_behind
        ];
        self.run("INSERT INTO operators (name, role, may_elevate_to, token_digest, public_key, expires_at, elevated_to, elevated_until,
                 pool, roots_behind)
             VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10)", row).await
    }

    pub async fn delete_operator(&mut self, name: &str) -> Result<()> {
        self.run("DELETE FROM operators WHERE name = $1", values![name]).await
    }
}
