//! Which generations were rolled back, and where the next rollback goes.

use std::collections::HashSet;

use crate::model::GenerationRow;

pub struct Lineage {
    /// Where a rollback goes that names no generation.
    pub previous: Option<u64>,
    pub rolled_back: HashSet<u64>,
}

/// Plays the history through. An apply adds a step, and a rollback takes away those after the one that it returns to.
pub fn lineage(rows: &[GenerationRow]) -> Lineage {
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
