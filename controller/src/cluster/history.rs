//! The generations that were applied.

use std::collections::HashSet;

use anyhow::{Result, bail};
use muster_proto::v1::{ApplyRequest, Generation, History};

use super::Cluster;
use crate::{failure::bad_input, inventory::Source, store::GenerationRow, words};

struct Lineage {
    /// Where a rollback goes that names no generation.
    previous: Option<u64>,
    rolled_back: HashSet<u64>,
}

/// Plays the history through. An apply adds a step, and a rollback takes away those after the one that it returns to.
fn lineage(rows: &[GenerationRow]) -> Lineage {
    // Each step lists the generations that have its inventory.
    let (mut steps, mut rolled_back) = (Vec::<Vec<&GenerationRow>>::new(), HashSet::new());
    for row in rows {
        let is_repeated = |step: &Vec<&GenerationRow>| step.iter().any(|earlier| Some(earlier.number) == row.repeats);
        match row.repeats.and_then(|_| steps.iter().rposition(is_repeated)) {
            Some(kept) => {
                rolled_back.extend(steps.drain(kept + 1..).flatten().map(|undone| undone.number));
                steps[kept].push(row);
            }
            None => steps.push(vec![row]),
        }
    }
    // One that halted is the very change that most nodes were spared.
    let previous = steps.iter().rev().skip(1).flatten().find(|row| !row.is_partial).map(|row| row.number);
    Lineage { previous, rolled_back }
}

impl Cluster {
    pub async fn history(&self) -> Result<History> {
        self.require_here()?;
        let rows = self.store.read().await?.generations().await?;
        let Lineage { previous, rolled_back } = lineage(&rows);
        let entry = |row: GenerationRow| Generation {
            generation: row.number,
            applied_at: words::timestamp(row.applied_at),
            note: row.note,
            partial: row.is_partial,
            rolled_back: rolled_back.contains(&row.number),
        };
        Ok(History { generations: rows.into_iter().map(entry).collect(), previous })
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

#[cfg(test)]
mod tests {
    use super::*;

    /// Each generation is the one that it repeats, 0 for a new inventory, or -1 for one that halted.
    fn previous(history: &[i64]) -> Option<u64> {
        let row = |(kind, number): (&i64, u64)| GenerationRow {
            number,
            is_partial: *kind < 0,
            repeats: u64::try_from(*kind).ok().filter(|earlier| *earlier > 0),
            ..GenerationRow::default()
        };
        lineage(&history.iter().zip(1..).map(row).collect::<Vec<_>>()).previous
    }

    #[test]
    fn a_rollback_never_returns_to_what_was_rolled_back() {
        assert_eq!(previous(&[0, 0, 0]), Some(2));
        assert_eq!(previous(&[0, 0, 0, 2]), Some(1));
        assert_eq!(previous(&[0, 0, 0, 2, 1]), None);
        assert_eq!(previous(&[0, 0, 1, 0]), Some(1));
        assert_eq!(previous(&[0, -1, 0]), Some(1));
        // Going back to one that was rolled back is a change like any other.
        assert_eq!(previous(&[0, 0, 0, 1, 3]), Some(1));
        // The apply that ends a pause repeats the inventory.
        assert_eq!(previous(&[0, 0, 2]), Some(1));
    }
}
