//! Ansible inventories. Each form is read into a `Model` that follows Ansible's own rules, and `convert` finds the
//! roles and nodes that give each host the same groups and values.

mod convert;
mod hoist;
mod host_names;
mod ini;
mod layers;
mod model;
mod passwords;
mod patterns;
mod python;
mod structured;
mod values;
mod vars_files;

use std::path::{Path, PathBuf};

use anyhow::Result;
use muster_inventory::{Position, bad_input};

use self::model::Model;
use super::{
    draft::Draft,
    input::{self, Input},
};

const YAML_EXTENSIONS: [&str; 3] = ["yml", "yaml", "json"];
/// What Ansible passes over in a directory of inventories.
const IGNORED_EXTENSIONS: [&str; 11] = ["pyc", "pyo", "swp", "bak", "rpm", "md", "txt", "rst", "orig", "cfg", "retry"];
const IGNORED_NAMES: [&str; 3] = ["group_vars", "host_vars", "vars_plugins"];

pub fn import(paths: &[PathBuf], input: &mut Input, draft: &mut Draft) -> Result<()> {
    let (mut model, names) = (Model::default(), input::names(paths));
    let is_read = |path: &Path| {
        !IGNORED_NAMES.contains(&input::file_name(path)) && !IGNORED_EXTENSIONS.contains(&input::extension(path))
    };
    for path in paths {
        for source in vars_files::files_below(path, is_read)? {
            read(&source, &mut model, input, draft)?;
        }
    }
    if model.hosts.is_empty() {
        return Err(bad_input(format!("{names} lists no hosts")));
    }
    model.settle().map_err(|why| bad_input(format!("{names}: {why}")))?;
    let directories =
        paths.iter().filter_map(|path| if path.is_dir() { Some(&**path) } else { input::directory_of(path) });
    vars_files::read(&directories.collect::<Vec<_>>(), &mut model, input, draft)?;
    let lineages = model.lineages().map_err(|why| bad_input(format!("{names}: {why}")))?;
    if model.is_flattened {
        hoist::shared_values(&mut model, &lineages);
    }
    convert::convert(&model, &lineages, draft)
}

fn read(path: &Path, model: &mut Model, input: &mut Input, draft: &mut Draft) -> Result<()> {
    let file = input.read(path)?;
    if file.text.starts_with("#!") {
        return Err(file.error(Position::START, format!("this is a script, which Muster does not run; {USE_LIST}")));
    }
    if file.text.starts_with(values::VAULT) {
        return Err(file.error(Position::START, format!("this is encrypted with Ansible Vault; {USE_LIST}")));
    }
    let word = file.first_line().split_whitespace().next().unwrap_or_default();
    let looks_like_yaml = word.starts_with(['{', '%']) || word == "---" || word.ends_with(':') && !word.contains("::");
    if looks_like_yaml || YAML_EXTENSIONS.contains(&input::extension(path)) {
        structured::read(&file, &input.yaml(&file)?, model, draft)
    } else {
        ini::read(&file, model, input)
    }
}

const USE_LIST: &str = "import what `ansible-inventory -i FILE --list` prints";
