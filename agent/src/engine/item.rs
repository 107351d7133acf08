//! What the engine knows of one item.

use std::time::{Duration, Instant};

use super::{Cancellation, Outcome};

#[derive(Default)]
pub struct Item {
    /// Absent until the item has been judged against what is now desired.
    pub outcome: Option<Outcome>,
    /// It is to be looked at, as soon as its dependencies allow.
    pub due: bool,
    pub running: Option<Running>,
    pub retry_at: Option<Instant>,
    pub failures: u32,
    pub duration: Duration,
    /// When it first ran, and when it was first done.
    pub began: Option<Instant>,
    pub done: Option<Instant>,
    pub leftover: bool,
    pub optional: bool,
    pub period: Option<Duration>,
}

pub struct Running {
    pub since: Instant,
    /// Absent once it has passed.
    pub overdue_at: Option<Instant>,
    /// Its job's. Once that is cancelled, no outcome of the job counts.
    pub cancellation: Cancellation,
}

impl Item {
    pub fn is_done(&self) -> bool {
        self.outcome.as_ref().is_some_and(|outcome| outcome.state.is_done())
    }

    /// The spec has dropped it, and nothing is left of it.
    pub fn is_undone(&self) -> bool {
        self.leftover && self.is_done() && !self.outcome.as_ref().is_some_and(|outcome| outcome.is_due)
    }
}
