//! `muster import`.

use std::path::PathBuf;

use muster_import::Tool;

use super::Output;
use crate::console::note;

#[derive(clap::Args)]
pub struct Options {
    /// The tool that the file belongs to
    tool: Tool,
    /// The file, or `-` for standard input. Several of Ansible's are merged, as with several `-i`
    #[arg(required = true, value_name = "FILE")]
    files: Vec<PathBuf>,
}

pub fn run(options: &Options, output: Output) -> anyhow::Result<()> {
    let imported = muster_import::import(options.tool, &options.files)?;
    output.result(&imported, || imported.inventory.clone())?;
    imported.notes.iter().for_each(note);
    Ok(())
}
