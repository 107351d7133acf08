//! The rules that an inventory is read by. They grow stricter, and a stored generation must still open and give the
//! same specs, so it keeps the edition that accepted it.
//!
//! A release that refuses more, or reads anything differently, adds an edition and makes the change depend on it.

use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Edition {
    /// Release 0.1.0, whose generations name no edition.
    #[default]
    First,
    /// Refuses `pitfalls`, private keys, templates that are not text or print null, and options that sshd rejects.
    /// Templates behave as Ansible's do, and a single `{{ }}` may give a list or a map.
    Second,
}

impl Edition {
    /// For every file that is checked, planned or applied.
    pub const CURRENT: Self = Self::Second;
}
