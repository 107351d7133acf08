//! `muster init`.

use std::{
    fs::{self, OpenOptions},
    io::{ErrorKind, Write},
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, bail};

use crate::{console, failure::bad_input};

const STARTER: &str = include_str!("../../../examples/starter.yaml");

#[derive(clap::Args)]
pub struct Options {
    /// The file to write, or - for standard output
    #[arg(default_value = "muster.yaml")]
    file: PathBuf,
}

pub fn run(Options { file }: &Options) -> Result<()> {
    if file == Path::new("-") {
        return console::print(STARTER);
    }
    let name = file.display();
    match OpenOptions::new().write(true).create_new(true).open(file) {
        Err(error) if error.kind() == ErrorKind::AlreadyExists => bail!(bad_input(format!("{name} exists already"))),
        opened => {
            // Half a file would be in the way of the next try.
            let fill =
                |mut new: fs::File| new.write_all(STARTER.as_bytes()).inspect_err(|_| drop(fs::remove_file(file)));
            opened.and_then(fill).with_context(|| format!("write {name}"))?
        }
    }
    console::note(format_args!("Wrote {name}. Edit it, then run `muster apply {name} --create`."));
    Ok(())
}
