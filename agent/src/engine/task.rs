//! The units of work that the engine schedules, and what becomes of them.

use std::{
    collections::BTreeSet,
    fmt,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use muster_proto::{StepName, v1::StepState};
use serde::{Deserialize, Serialize};

/// One line of a report.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Key {
    pub step: StepName,
    /// Empty for a step that has one part.
    pub item: String,
}

impl Key {
    pub fn new(step: StepName, item: impl Into<String>) -> Self {
        Self { step, item: item.into() }
    }
}

impl From<StepName> for Key {
    fn from(step: StepName) -> Self {
        Self::new(step, "")
    }
}

impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.item.is_empty() { self.step.fmt(f) } else { write!(f, "{} {}", self.step, self.item) }
    }
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Outcome {
    pub state: StepState,
    pub detail: String,
    pub waits_for: String,
    /// It is held back only by another item.
    pub follows: bool,
    /// It is done, and `detail` tells of something that an operator should know.
    pub warns: bool,
    /// The node is held, and `detail` says what would be done. Other items go on as if it had been.
    pub is_due: bool,
    /// It stays done only while these stay up.
    pub keeps: Vec<Kept>,
    /// A digest of the item's definition, where it has one.
    pub signature: String,
    /// It is done on evidence that may soon change, and is looked at again after this long.
    pub recheck_in: Option<Duration>,
}

/// Something that an item keeps up.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kept {
    /// By its own name, since systemd announces nothing under an alias.
    Unit(String),
    Mount(String),
    /// A mount point that may also wait for its first use.
    Automount(String),
}

impl Outcome {
    pub fn new(state: StepState, detail: impl Into<String>) -> Self {
        let (waits_for, follows, warns, is_due, keeps, signature, recheck_in) = Default::default();
        Self { state, detail: detail.into(), waits_for, follows, warns, is_due, keeps, signature, recheck_in }
    }

    pub fn due(changes: impl Into<String>) -> Self {
        Self { is_due: true, ..Self::new(StepState::Ok, changes) }
    }

    /// The text should be the same on every node and at every look, so that equal warnings fold and cause no report.
    pub fn warning(detail: impl Into<String>) -> Self {
        Self { warns: true, ..Self::new(StepState::Ok, detail) }
    }

    pub fn ok() -> Self {
        Self::new(StepState::Ok, "")
    }

    /// `node` is empty when it is not a node that is waited for.
    pub fn waiting(node: impl Into<String>, detail: impl Into<String>) -> Self {
        Self { waits_for: node.into(), ..Self::new(StepState::Waiting, detail) }
    }

    pub fn of(result: anyhow::Result<Self>) -> Self {
        result.unwrap_or_else(|error| match error.downcast::<Waiting>() {
            Ok(Waiting { node, reason }) => Self::waiting(node, reason),
            Err(error) => Self::new(StepState::Failed, format!("{error:#}")),
        })
    }
}

/// An error that time or another node will cure. Its item shows as waiting, and not as failed.
#[derive(Debug, thiserror::Error)]
#[error("{reason}")]
pub struct Waiting {
    /// Empty when it is not a node that is waited for.
    pub node: String,
    pub reason: String,
}

impl Waiting {
    pub fn because(reason: impl Into<String>) -> Self {
        Self { node: String::new(), reason: reason.into() }
    }
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Dependency {
    /// An empty item stands for the whole step. What is not in the graph holds nothing back.
    pub on: Key,
    pub kind: DependencyKind,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum DependencyKind {
    /// The other item must be done.
    Needs,
    /// It must be done, or have failed.
    After,
    /// It must have had its turn, even if it now waits.
    OnceTried,
}

pub fn once_tried(key: impl Into<Key>) -> Dependency {
    Dependency { on: key.into(), kind: DependencyKind::OnceTried }
}

pub fn needs(key: impl Into<Key>) -> Dependency {
    Dependency { on: key.into(), kind: DependencyKind::Needs }
}

pub fn after(key: impl Into<Key>) -> Dependency {
    Dependency { on: key.into(), kind: DependencyKind::After }
}

/// What a run found, for each item that it came to.
#[derive(Debug, Default)]
pub struct JobResult {
    pub outcomes: Vec<(String, Outcome)>,
    pub changes: u32,
}

/// Tells a job that what it is doing is no longer wanted.
#[derive(Clone, Default)]
pub struct Cancellation(Arc<AtomicBool>);

impl Cancellation {
    pub fn cancel(&self) {
        self.0.store(true, Ordering::SeqCst);
    }

    pub fn is_cancelled(&self) -> bool {
        self.0.load(Ordering::SeqCst)
    }
}

/// Brings the given items into line, and begins no further one once it is cancelled. It runs on a thread of its own, and
/// may block.
pub type Work = Arc<dyn Fn(&[String], Cancellation) -> JobResult + Send + Sync>;

/// Items of one step that are worked on together. No item is in two tasks.
#[derive(Clone)]
pub struct Task {
    pub step: StepName,
    pub items: Vec<String>,
    pub dependencies: Vec<Dependency>,
    /// Items that the spec no longer names. They are left out of the report once they have been undone.
    pub leftovers: BTreeSet<String>,
    /// Items that the node is ready without. They hold back only what depends on them by name.
    pub optional: BTreeSet<String>,
    /// A run that takes longer shows as failed. It is not started again until it has ended.
    pub patience: Duration,
    /// How soon its items are looked at again, if that is to be before the next search for drift.
    pub period: Option<Duration>,
    pub work: Work,
}

impl Task {
    /// Commands have deadlines of their own, so this is a last resort.
    pub const PATIENCE: Duration = Duration::from_secs(2 * 3600);

    pub fn new(step: StepName, items: Vec<String>, work: Work) -> Self {
        let (dependencies, leftovers, optional) = Default::default();
        Self { step, items, dependencies, leftovers, optional, patience: Self::PATIENCE, period: None, work }
    }

    /// A task whose outcome is known without looking at the machine.
    pub fn fixed(step: StepName, items: Vec<String>, outcome: Outcome) -> Self {
        let work = move |items: &[String], _| JobResult {
            outcomes: items.iter().map(|item| (item.clone(), outcome.clone())).collect(),
            changes: 0,
        };
        Self::new(step, items, Arc::new(work))
    }

    pub fn keys(&self) -> impl Iterator<Item = Key> {
        self.items.iter().map(|item| Key::new(self.step, item))
    }
}

impl Dependency {
    /// An item also depends on its step's unnamed item, which stands for all of them while the step is held.
    pub fn covers(&self, key: &Key) -> bool {
        key.step == self.on.step && (self.on.item.is_empty() || key.item.is_empty() || key.item == self.on.item)
    }
}
