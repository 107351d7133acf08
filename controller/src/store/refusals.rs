//! The last time that each node or pool turned a machine away.

use std::collections::HashMap;

use anyhow::Result;

use super::{
    Db, Transaction,
    value::{FromRow, Row, values},
};
use crate::model::{Reason, RefusalRow};

/// A refused agent tries every few seconds, and need not cost a write each time.
const REPEAT_SECONDS: i64 = 60;

/// These are codes in a stored format. They stay as they are, however the messages are worded.
const TOKEN_SPENT: &str = "the token was already used by another machine";
const ADDRESS_NOT_ALLOWED: &str = "the machine's address is outside `allow_from`";
const TOKEN_RETIRED: &str = "retired token";
const TPM: &str = "TPM: ";

fn stored(reason: &Reason) -> String {
    match reason {
        Reason::TokenSpent => TOKEN_SPENT.into(),
        Reason::AddressNotAllowed => ADDRESS_NOT_ALLOWED.into(),
        Reason::TokenRetired => TOKEN_RETIRED.into(),
        Reason::Tpm(text) => format!("{TPM}{text}"),
        Reason::Other(text) => text.clone(),
    }
}

impl FromRow for Reason {
    fn read(row: &mut Row) -> Result<Self> {
        Ok(match row.take::<String>()?.as_str() {
            TOKEN_SPENT => Self::TokenSpent,
            ADDRESS_NOT_ALLOWED => Self::AddressNotAllowed,
            TOKEN_RETIRED => Self::TokenRetired,
            text => text.strip_prefix(TPM).map_or_else(|| Self::Other(text.into()), |text| Self::Tpm(text.into())),
        })
    }
}

impl FromRow for RefusalRow {
    fn read(row: &mut Row) -> Result<Self> {
        Ok(Self { reason: row.take()?, source: row.take()?, refused_at: row.take()? })
    }
}

impl Db {
    /// One name's, or else every name's.
    pub async fn refusals(&mut self, only: Option<&str>) -> Result<HashMap<String, RefusalRow>> {
        let rows = match only {
            Some(name) => {
                self.all("SELECT name, reason, source, refused_at FROM refusals WHERE name = $1", values![name]).await
            }
            None => self.all("SELECT name, reason, source, refused_at FROM refusals", values![]).await,
        };
        Ok(rows?.into_iter().collect())
    }
}

impl Transaction {
    /// Returns false for a mere repeat of the last refusal.
    pub async fn record_refusal(&mut self, name: &str, refusal: &RefusalRow) -> Result<bool> {
        self.change(
            "INSERT INTO refusals (name, reason, source, refused_at)
             VALUES ($1, $2, $3, $4)
             ON CONFLICT (name) DO UPDATE SET reason = $2, source = $3, refused_at = $4
             WHERE refusals.reason <> $2 OR refusals.source <> $3 OR refusals.refused_at + $5 < $4",
            values![name, stored(&refusal.reason), refusal.source, refusal.refused_at, REPEAT_SECONDS],
        )
        .await
    }

    pub async fn clear_refusal(&mut self, name: &str) -> Result<()> {
        self.run("DELETE FROM refusals WHERE name = $1", values![name]).await
    }
}
