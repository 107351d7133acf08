//! The last time that a node or a pool turned a machine away.

use std::fmt;

use super::Denial;

pub struct RefusalRow {
    pub reason: Reason,
    pub source: String,
    pub refused_at: i64,
}

/// Diagnosis tells all but the last apart.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Reason {
    TokenSpent,
    AddressNotAllowed,
    TokenRetired,
    Tpm(String),
    Other(String),
}

impl From<&Denial> for Reason {
    fn from(denial: &Denial) -> Self {
        match denial {
            Denial::Spent => Self::TokenSpent,
            Denial::Address => Self::AddressNotAllowed,
            Denial::Retired => Self::TokenRetired,
            Denial::Tpm(denial) => Self::Tpm(denial.to_string()),
            other => Self::Other(other.to_string()),
        }
    }
}

impl fmt::Display for Reason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::TokenSpent => Denial::Spent.fmt(f),
            Self::AddressNotAllowed => Denial::Address.fmt(f),
            Self::TokenRetired => Denial::Retired.fmt(f),
            Self::Tpm(text) | Self::Other(text) => text.fmt(f),
        }
    }
}

impl fmt::Display for RefusalRow {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} (from {})", self.reason, self.source)
    }
}
