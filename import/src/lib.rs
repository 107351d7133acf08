//! Other tools' descriptions of a cluster, as inventories.
//!
//! Each importer reads through `input` and fills in a `Draft`, which is then written out and checked.

mod ansible;
mod az_hop;
mod draft;
mod folding;
#[cfg(test)]
mod fuzz;
mod images;
mod input;
mod limits;
mod magic_castle;
mod names;
mod settings;
mod writer;

use std::path::PathBuf;

use anyhow::Result;
use muster_inventory::{Source, bad_input};

use self::{draft::Draft, input::Input};

#[derive(Debug, Clone, Copy, clap::ValueEnum)]
pub enum Tool {
    /// An inventory: INI, YAML, what `ansible-inventory --list` prints, or a directory of these
    Ansible,
    /// config.yml
    AzHop,
    /// A cluster's main.tf, or its terraform_data.yaml
    MagicCastle,
}

#[derive(serde::Serialize)]
pub struct Imported {
    pub inventory: String,
    /// What was not carried over, and what is left to do.
    pub notes: Vec<String>,
}

pub fn import(tool: Tool, paths: &[PathBuf]) -> Result<Imported> {
    let (mut input, mut draft) = (Input::default(), Draft::default());
    match (tool, paths) {
        (Tool::Ansible, _) => ansible::import(paths, &mut input, &mut draft)?,
        (Tool::AzHop, [path]) => az_hop::import(path, &mut input, &mut draft)?,
        (Tool::MagicCastle, [path]) => magic_castle::import(path, &mut input, &mut draft)?,
        _ => return Err(bad_input("give one file; only Ansible's inventories can be merged")),
    }
    input.warnings.into_iter().for_each(|warning| draft.note(warning));
    let imported = draft.finish()?;
    let source = Source::new("the result".into(), imported.inventory.clone(), Default::default());
    source.check().map_err(|mut problems| {
        problems.0.truncate(10);
        bad_input(format!("{} describes what an inventory cannot hold:\n{problems}", input::names(paths)))
    })?;
    Ok(imported)
}
