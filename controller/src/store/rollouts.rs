//! The rollouts under way: which node is in which wave, and how far each has come.

use std::time::Duration;

use anyhow::Result;
use muster_proto::NodeName;

use super::{
    Db, Transaction,
    value::{FromRow, Row, values},
};
use crate::model::{RolloutKind, RolloutRow, Turn};

impl FromRow for Turn {
    fn read(row: &mut Row) -> Result<Self> {
        let (wave, generation, is_judged) = row.take()?;
        Ok(Self { wave, generation, is_judged, baseline: serde_json::from_str(&row.take::<String>()?)? })
    }
}

/// Without its turns.
impl FromRow for RolloutRow {
    fn read(row: &mut Row) -> Result<Self> {
        let (wave, timeout, halted) = (row.take()?, Duration::from_secs(row.take()?), row.take()?);
        let settle = row.take::<Option<u64>>()?.map(Duration::from_millis);
        let job = row.take::<Option<String>>()?.map(|job| serde_json::from_str(&job)).transpose()?;
        Ok(Self { job, wave, timeout, settle, halted, turns: Default::default() })
    }
}

fn word(kind: RolloutKind) -> &'static str {
    match kind {
        RolloutKind::Apply => "apply",
        RolloutKind::Maintenance => "maintenance",
        RolloutKind::Agent => "agent",
    }
}

impl Db {
    pub async fn rollout(&mut self, kind: RolloutKind) -> Result<Option<RolloutRow>> {
        let Some(rollout) = self.rollout_without_turns(kind).await? else { return Ok(None) };
        let select = "SELECT name, wave, generation, is_judged, baseline FROM rollout_turns WHERE kind = $1";
        Ok(Some(RolloutRow { turns: self.all(select, values![word(kind)]).await?.into_iter().collect(), ..rollout }))
    }

    pub async fn rollout_without_turns(&mut self, kind: RolloutKind) -> Result<Option<RolloutRow>> {
        let select = "SELECT wave, timeout_seconds, halted, settle_ms, job FROM rollout WHERE kind = $1";
        self.optional(select, values![word(kind)]).await
    }
}

impl Transaction {
    /// `None` lets every node go.
    pub async fn put_rollout(&mut self, kind: RolloutKind, rollout: Option<&RolloutRow>) -> Result<()> {
        self.run("DELETE FROM rollout WHERE kind = $1", values![word(kind)]).await?;
        self.run("DELETE FROM rollout_turns WHERE kind = $1", values![word(kind)]).await?;
        if kind == RolloutKind::Apply {
            let mark = "UPDATE generations SET is_partial = $1 WHERE number = (SELECT generation FROM cluster)";
            self.run(mark, values![rollout.is_some()]).await?;
        }
        let Some(rollout @ RolloutRow { wave, timeout, settle, turns, .. }) = rollout else { return Ok(()) };
        let settle_ms = settle.map(|settle| u64::try_from(settle.as_millis())).transpose()?;
        let insert = "INSERT INTO rollout (kind, wave, timeout_seconds, settle_ms) VALUES ($1, $2, $3, $4)";
        self.run(insert, values![word(kind), wave, timeout.as_secs(), settle_ms]).await?;
        for (name, Turn { wave, generation, is_judged, baseline }) in turns {
            let insert = "INSERT INTO rollout_turns (kind, name, wave, generation, is_judged, baseline)
                 VALUES ($1, $2, $3, $4, $5, $6)";
            let baseline = serde_json::to_string(baseline)?;
            self.run(insert, values![word(kind), name, wave, generation, is_judged, baseline]).await?;
        }
        self.move_rollout(rollout, &[]).await
    }

    /// Stores how far it has come. Of its turns, only those of `excused` change: they are no longer judged.
    pub async fn move_rollout(&mut self, rollout: &RolloutRow, excused: &[NodeName]) -> Result<()> {
        let (kind, job) = (word(rollout.kind()), rollout.job.as_ref().map(serde_json::to_string).transpose()?);
        for name in excused {
            self.run("UPDATE rollout_turns SET is_judged = 0 WHERE kind = $1 AND name = $2", values![kind, name])
                .await?;
        }
        let update = "UPDATE rollout SET wave = $2, halted = $3, job = $4 WHERE kind = $1";
        self.run(update, values![kind, rollout.wave, rollout.halted, job]).await
    }
}
