//! The error for what a user has typed or written wrongly.

use crate::problem::Problems;

#[derive(Debug, thiserror::Error)]
#[error("{0}")]
struct BadInput(String);

pub fn bad_input(message: impl Into<String>) -> anyhow::Error {
    BadInput(message.into()).into()
}

/// The CLI then exits 2.
pub fn is_bad_input(error: &anyhow::Error) -> bool {
    error.is::<BadInput>() || error.is::<Problems>()
}
