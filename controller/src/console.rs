//! Results go to standard output and all else to standard error. A reader that has gone away is no error.

use std::{
    fmt::Display,
    io::{self, Write},
};

use anyhow::{Context, Result};

pub fn print(bytes: impl AsRef<[u8]>) -> Result<()> {
    deliver(bytes).map(drop)
}

/// Returns false once the reader has gone, for a command that would otherwise go on for ever.
pub fn deliver(bytes: impl AsRef<[u8]>) -> Result<bool> {
    let mut stdout = io::stdout().lock();
    match stdout.write_all(bytes.as_ref()).and_then(|()| stdout.flush()) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(false),
        written => written.map(|()| true).context("write to standard output"),
    }
}

pub fn note(line: impl Display) {
    let _ = writeln!(io::stderr(), "{line}");
}

/// Columns as wide as their widest cell. A very wide cell pushes its own row aside, and no other.
pub fn table<const N: usize>(rows: impl IntoIterator<Item = [String; N]>) -> String {
    const WIDEST: usize = 48;
    let rows: Vec<_> = rows.into_iter().collect();
    let width =
        |column: usize| rows.iter().map(|row| row[column].chars().count()).filter(|width| *width <= WIDEST).max();
    let widths: [usize; N] = std::array::from_fn(|column| width(column).unwrap_or(0));
    let line = |row: &[String; N]| {
        let cells: String = row.iter().zip(widths).map(|(cell, width)| format!("{cell:width$}  ")).collect();
        format!("{}\n", cells.trim_end())
    };
    rows.iter().map(line).collect()
}
