//! The rollout under way, if any: which node is in which wave, and how far it has come.

use std::time::Duration;

use anyhow::Result;

use super::{
    Db, Transaction,
    value::{FromRow, Row, values},
};
use crate::model::{RolloutRow, Turn};

impl FromRow for Turn {
    fn read(row: &mut Row) -> Result<Self> {
        let (wave, generation, is_judged) = row.take()?;
        Ok(Self { wave, generation, is_judged, baseline: serde_json::from_str(&row.take::<String>()?)? })
    }
}

impl Db {
    pub async fn rollout(&mut self) -> Result<Option<RolloutRow>> {
        let row = self.optional("SELECT wave, timeout_seconds, settle_ms, halted FROM rollout", values![]).await?;
        let Some(((wave, timeout), settle_ms, halted)): Option<(_, Option<u64>, _)> = row else { return Ok(None) };
        let select = "SELECT name, wave, generation, is_judged, baseline FROM rollout_nodes";
        let turns = self.all(select, values![]).await?.into_iter().collect();
        let (timeout, settle) = (Duration::from_secs(timeout), settle_ms.map(Duration::from_millis));
        Ok(Some(RolloutRow { wave, timeout, settle, halted, turns }))
    }

    /// The generation and the wave of a rollout that has not halted.
    pub async fn wave_under_way(&mut self) -> Result<Option<(u64, u32)>> {
        self.optional("SELECT generation, wave FROM cluster, rollout WHERE halted IS NULL", values![]).await
    }
}

impl Transaction {
    /// `None` lets every node go.
    pub async fn put_rollout(&mut self, rollout: Option<&RolloutRow>) -> Result<()> {
        self.script("DELETE FROM rollout; DELETE FROM rollout_nodes").await?;
        let mark = "UPDATE generations SET is_partial = $1 WHERE number = (SELECT generation FROM cluster)";
        self.run(mark, values![rollout.is_some()]).await?;
        let Some(RolloutRow { wave, timeout, settle, halted, turns }) = rollout else { return Ok(()) };
        let settle_ms = settle.map(|settle| u64::try_from(settle.as_millis())).transpose()?;
        let insert = "INSERT INTO rollout (wave, timeout_seconds, settle_ms, halted) VALUES ($1, $2, $3, $4)";
        self.run(insert, values![wave, timeout.as_secs(), settle_ms, halted]).await?;
        for (name, Turn { wave, generation, is_judged, baseline }) in turns {
            let insert =
                "INSERT INTO rollout_nodes (name, wave, generation, is_judged, baseline) VALUES ($1, $2, $3, $4, $5)";
            self.run(insert, values![name, wave, generation, is_judged, serde_json::to_string(baseline)?]).await?;
        }
        Ok(())
    }

    pub async fn set_wave(&mut self, wave: u32, halted: Option<&str>) -> Result<()> {
        self.run("UPDATE rollout SET wave = $1, halted = $2", values![wave, halted]).await
    }
}
