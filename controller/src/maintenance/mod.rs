//! Work on a state directory as a whole. The caller holds the directory's lock, except for a backup.
//!
//! Backing up, restoring and migrating read no inventory, so they work whatever a stored one says.

pub mod backup;
pub mod create;
pub mod deploy;
pub mod migrate;
