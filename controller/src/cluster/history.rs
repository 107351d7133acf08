//! The generations that were applied.

use anyhow::{Result, bail};
use muster_proto::v1::{ApplyRequest, Generation, History};

use super::Cluster;
use crate::{failure::bad_input, inventory::Source, words};

impl Cluster {
    pub async fn history(&self) -> Result<History> {
        self.require_here()?;
        let mut db = self.store.read().await?;
        let (rows, partial) = (db.generations().await?, db.partial_generations().await?);
        let entry = |(generation, time, note)| Generation {
            generation,
            applied_at: words::timestamp(time),
            note,
            partial: partial.contains(&generation),
        };
        Ok(History { generations: rows.into_iter().map(entry).collect() })
    }

    pub async fn stored_inventory(&self, generation: Option<u64>) -> Result<ApplyRequest> {
        let generation = generation.unwrap_or(self.world().generation);
        let Source { name, text, files, executables, .. } = self.stored_source(generation).await?;
        let (executables, stored_as) = (Vec::from_iter(executables), Some(generation));
        Ok(ApplyRequest { file_name: name, text, files, executables, stored_as, ..ApplyRequest::default() })
    }

    pub(super) async fn stored_source(&self, generation: u64) -> Result<Source> {
        if !self.history().await?.generations.iter().any(|known| known.generation == generation) {
            bail!(bad_input(format!("there is no generation {generation}; `muster history` lists them")));
        }
        self.store.read().await?.source(generation).await
    }
}
