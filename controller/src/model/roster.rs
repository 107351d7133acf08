//! What a node is told of the roster: all of it, or only what has changed.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex},
};

use muster_proto::{
    lock,
    v1::{Roster, RosterChange},
};

pub struct SharedRoster {
    whole: Arc<Roster>,
    /// By the digest that they start from, which many streams have in common.
    changes: Mutex<HashMap<Vec<u8>, RosterChange>>,
}

impl SharedRoster {
    pub fn new(whole: Roster) -> Self {
        Self { whole: whole.into(), changes: Mutex::default() }
    }

    pub fn digest(&self) -> &[u8] {
        &self.whole.digest
    }

    /// Makes `held` this roster, and returns what does the same for the node. `held` has no runs if they are not known.
    pub fn hand_over(&self, held: &mut Arc<Roster>) -> (Option<Roster>, Option<RosterChange>) {
        let earlier = std::mem::replace(held, self.whole.clone());
        if earlier.digest == self.whole.digest {
            return (None, None);
        }
        if earlier.runs.is_empty() {
            return (Some(Roster::clone(&self.whole)), None);
        }
        let between = || RosterChange::between(&earlier, &self.whole);
        (None, Some(lock(&self.changes).entry(earlier.digest.clone()).or_insert_with(between).clone()))
    }
}

#[cfg(test)]
mod tests {
    use muster_proto::v1::RosterRun;

    use super::*;

    #[test]
    fn a_node_gets_the_whole_roster_once_and_then_its_changes() {
        let of = |count: u8| Roster { digest: vec![count], runs: vec![RosterRun::default(); count.into()] };
        let (first, second) = (SharedRoster::new(of(1)), SharedRoster::new(of(2)));
        let mut held = Arc::default();
        assert_eq!(first.hand_over(&mut held), (Some(of(1)), None));
        assert_eq!(first.hand_over(&mut held), (None, None));
        assert_eq!(second.hand_over(&mut held), (None, Some(RosterChange::between(&of(1), &of(2)))));
    }
}
