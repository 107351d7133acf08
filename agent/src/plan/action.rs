//! The things that a plan can ask for.

use anyhow::Result;

use super::Context;
use crate::host::{Access, Command, Entry};

pub type Effect = Box<dyn FnOnce(&Context) -> Result<()>>;

/// What becomes of a file when its item no longer names it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Undo {
    /// What was there before is put back.
    Restore,
    /// No copy is kept of what was there before.
    Remove,
    RemoveBlock,
    /// The inventory's own block, which its item takes out itself.
    ByNote,
    Never,
}

impl Undo {
    /// The rest of the file is someone else's.
    pub fn is_for_block(self) -> bool {
        matches!(self, Self::RemoveBlock | Self::ByNote)
    }
}

pub enum Action {
    /// A `scaffold` is made only to hold something else, and goes when it is empty again.
    MakeDirectory {
        path: String,
        access: Access,
        scaffold: bool,
    },
    /// Removes the scaffold at and above a path.
    Prune(String),
    Write {
        path: String,
        entry: Entry,
        found: Option<Entry>,
        undo: Undo,
    },
    /// What was there comes back when the item no longer names the path.
    Remove {
        path: String,
        found: Option<Entry>,
    },
    /// Gives a path up, leaving `entry` there.
    Release {
        path: String,
        entry: Option<Entry>,
        found: Option<Entry>,
    },
    Run(Command),
    Call {
        description: String,
        effect: Effect,
    },
    Guard {
        description: Option<String>,
        test: Effect,
        /// Makes the machine follow the files again, once they have been put back.
        recover: Option<Effect>,
    },
    /// Changes nothing, and is not shown.
    Look(Box<dyn FnOnce(&Context)>),
    Note(Option<String>),
}

impl Action {
    /// Nothing, for tests and bookkeeping.
    pub fn describe(&self) -> Option<String> {
        Some(match self {
            Self::MakeDirectory { path, access, .. } => format!("make {path} a directory of mode {:04o}", access.mode),
            Self::Write { path, undo: Undo::RemoveBlock | Undo::ByNote, .. } => format!("edit {path}"),
            Self::Write { path, found: None, .. } => format!("create {path}"),
            Self::Write { path, .. } => format!("replace {path}"),
            Self::Remove { path, .. } => format!("remove {path}"),
            Self::Release { entry, found, .. } if entry == found => return None,
            Self::Release { path, entry: None, .. } => format!("remove {path}"),
            Self::Release { path, .. } => format!("put back {path}"),
            Self::Run(command) => format!("run `{command}`"),
            Self::Call { description, .. } => description.clone(),
            Self::Guard { description, .. } => description.clone()?,
            Self::Prune(_) | Self::Look(_) | Self::Note(_) => return None,
        })
    }
}
