//! `group_vars/` and `host_vars/` beside an inventory.

use std::{
    collections::BTreeSet,
    path::{Path, PathBuf},
};

use anyhow::Result;
use muster_inventory::bad_input;

use super::{
    YAML_EXTENSIONS,
    model::{Layer, Model, Vars},
    values::{Syntax, VAULT},
};
use crate::{
    draft::Draft,
    input::{self, Input},
    names::some_of,
};

const MAX_FILES: usize = 10_000;
const MAX_LEVELS: usize = 16;

/// A later directory's values win.
pub fn read(directories: &[&Path], model: &mut Model, input: &mut Input, draft: &mut Draft) -> Result<()> {
    let last_of_each = directories.iter().enumerate().filter(|(index, it)| !directories[index + 1..].contains(it));
    last_of_each.map(|(_, directory)| directory).try_for_each(|directory| read_one(directory, model, input, draft))
}

fn read_one(directory: &Path, model: &mut Model, input: &mut Input, draft: &mut Draft) -> Result<()> {
    let mut groups = VarsDirectory::open(directory.join("group_vars"))?;
    for (name, group) in &mut model.groups {
        group.file_vars.push(groups.vars_of(name, input, draft)?);
    }
    let mut hosts = VarsDirectory::open(directory.join("host_vars"))?;
    for (name, host) in &mut model.hosts {
        let vars = hosts.vars_of(name, input, draft)?;
        host.layers.extend((!vars.is_empty()).then(|| Layer::new(vars)));
    }
    for VarsDirectory { path, unread } in [groups, hosts].iter().filter(|directory| !directory.unread.is_empty()) {
        draft.not_carried(format!(
            "what Ansible does not read either in {}: {}",
            input::file_name(path),
            some_of(unread)
        ));
    }
    Ok(())
}

struct VarsDirectory {
    path: PathBuf,
    unread: BTreeSet<String>,
}

impl VarsDirectory {
    fn open(path: PathBuf) -> Result<Self> {
        let entries = if path.is_dir() { input::list(&path)? } else { Vec::new() };
        Ok(Self { path, unread: entries.iter().map(|entry| input::file_name(entry).to_owned()).collect() })
    }

    /// Only the first of `NAME`, `NAME.yml`, `NAME.yaml` and `NAME.json` counts.
    fn vars_of(&mut self, name: &str, input: &mut Input, draft: &mut Draft) -> Result<Vars> {
        let mut vars = Vars::new();
        let mut names = [name.to_owned()].into_iter().chain(YAML_EXTENSIONS.iter().map(|it| format!("{name}.{it}")));
        let Some(found) = names.find(|name| self.unread.remove(name)) else { return Ok(vars) };
        let is_read = |path: &Path| match input::extension(path) {
            "" => path.exists(),
            extension => YAML_EXTENSIONS.contains(&extension) && path.is_file(),
        };
        for path in files_below(&self.path.join(found), is_read)? {
            let file = input.read(&path)?;
            if file.text.starts_with(VAULT) {
                draft.not_carried(format!("{}, which is encrypted with Ansible Vault", file.name));
                continue;
            }
            let document = input.yaml(&file)?;
            if !document.is_null() {
                let wrong =
                    || file.error(document.at, format!("variables must be a map, and this is {}", document.kind()));
                vars.extend(Syntax::of(&file).vars(document.as_map().ok_or_else(wrong)?));
            }
        }
        Ok(vars)
    }
}

/// The file itself, or a directory's files in Ansible's order. The limits also end a loop of links.
pub fn files_below(top: &Path, is_wanted: impl Fn(&Path) -> bool) -> Result<Vec<PathBuf>> {
    let (mut files, mut unvisited, mut seen) = (Vec::new(), vec![(top.to_owned(), 0)], 0);
    while let Some((path, level)) = unvisited.pop() {
        seen += 1;
        if seen > MAX_FILES || level > MAX_LEVELS {
            return Err(bad_input(format!("{} has more than {MAX_FILES} files or {MAX_LEVELS} levels", top.display())));
        }
        if path.is_dir() {
            unvisited
                .extend(input::list(&path)?.into_iter().rev().filter(|it| is_wanted(it)).map(|it| (it, level + 1)));
        } else if level == 0 || path.is_file() {
            files.push(path);
        }
    }
    Ok(files)
}
