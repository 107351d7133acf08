//! `--output`.

use anyhow::Result;
use serde::Serialize;

use crate::console::print;

#[derive(Debug, Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum Output {
    Text,
    Json,
}

impl Output {
    pub fn result(self, value: &impl Serialize, text: impl FnOnce() -> String) -> Result<()> {
        if self == Self::Text { print(text()) } else { self.json(value) }
    }

    /// Prints nothing unless JSON was asked for.
    pub fn json(self, value: &impl Serialize) -> Result<()> {
        if self == Self::Json { print(serde_json::to_string_pretty(value)? + "\n") } else { Ok(()) }
    }
}
