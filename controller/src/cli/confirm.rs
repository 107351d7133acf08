//! Asks before what cannot be undone.

use std::io::{self, IsTerminal};

use anyhow::{Result, bail};

use crate::{console, failure::bad_input};

/// For a command that has `--yes`.
pub fn confirm(warning: &str, question: &str) -> Result<()> {
    if !io::stdin().is_terminal() || !io::stderr().is_terminal() {
        bail!(bad_input(format!("{warning}; add --yes if that is meant")));
    }
    console::note(format_args!("muster: {warning}\n{question} [y/N]"));
    let mut answer = String::new();
    io::stdin().read_line(&mut answer)?;
    if !matches!(answer.trim().to_lowercase().as_str(), "y" | "yes") {
        bail!("nothing was stored");
    }
    Ok(())
}
