//! The generations that were applied.

use anyhow::{Result, bail};
use muster_inventory::Source;
use muster_proto::v1::{ApplyRequest, Generation, History};

use crate::{
    core::View,
    failure::bad_input,
    model::GenerationRow,
    rules::history::{Lineage, lineage},
    words,
};

pub async fn history(view: &View) -> Result<History> {
    view.require_here()?;
    let rows = view.read().await?.generations().await?;
    let Lineage { previous, rolled_back } = lineage(&rows);
    let entry = |row: GenerationRow| Generation {
        generation: row.number,
        applied_at: words::timestamp(row.applied_at),
        note: row.note,
        partial: row.is_partial,
        rolled_back: rolled_back.contains(&row.number),
        who: row.who,
        message: row.message,
        uncommitted: row.commit.as_ref().is_some_and(|commit| commit.has_changes),
        commit: row.commit.map(|commit| commit.id),
    };
    Ok(History { generations: rows.into_iter().map(entry).collect(), previous })
}

pub async fn stored_inventory(view: &View, generation: Option<u64>) -> Result<ApplyRequest> {
    let generation = generation.unwrap_or(view.snapshot().generation);
    let Source { name, text, files, executables, .. } = stored_source(view, generation).await?;
    let (executables, stored_as) = (Vec::from_iter(executables), Some(generation));
    let commit = view
        .read()
        .await?
        .generations()
        .await?
        .into_iter()
        .find(|row| row.number == generation)
        .and_then(|row| row.commit);
    Ok(ApplyRequest { file_name: name, text, files, executables, stored_as, commit, ..ApplyRequest::default() })
}

pub async fn stored_source(view: &View, generation: u64) -> Result<Source> {
    if !history(view).await?.generations.iter().any(|known| known.generation == generation) {
        bail!(bad_input(format!("there is no generation {generation}; `muster history` lists them")));
    }
    view.read().await?.source(generation).await
}
