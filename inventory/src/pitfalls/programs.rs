//! A hook or a check whose program is one of the node's `files`, and cannot be run.

use muster_proto::{
    Spec,
    spec::{File, Program},
};

use super::item_at;
use crate::{reader::Read, role::RoleReader, yaml::Yaml};

/// Where the agent looks for a program that has no path.
const SEARCHED: [&str; 6] = ["/usr/local/sbin", "/usr/local/bin", "/usr/sbin", "/usr/bin", "/sbin", "/bin"];
const MAX_LINKS: usize = 8;

pub fn check(r: &RoleReader<'_>, config: &Yaml, spec: &Spec) {
    let hooks = spec.hooks.iter().map(|(name, hook)| ("hooks", name, &hook.program));
    let checks = spec.checks.iter().map(|(name, check)| ("checks", name, &check.program));
    for (key, name, program) in hooks.chain(checks) {
        let Some((path, file)) = program.run.first().and_then(|word| find(spec, word)) else { continue };
        if let Some(fault) = fault(file, program) {
            r.report(item_at(config, key, name.as_str()), format!("`{name}` cannot run {path}: {fault}"));
        }
    }
}

fn find<'a>(spec: &'a Spec, word: &str) -> Option<(String, &'a File)> {
    let mut searched = SEARCHED.iter().map(|directory| format!("{directory}/{word}"));
    let mut path =
        if word.starts_with('/') { word.to_owned() } else { searched.find(|path| spec.files.contains_key(&**path))? };
    for _ in 0..MAX_LINKS {
        let file = spec.files.get(&*path)?;
        let Some(target) = &file.link else { return Some((path, file)) };
        path = std::path::Path::new(&path).parent()?.join(target.as_str()).to_str()?.to_owned();
    }
    None
}

fn fault(file: &File, program: &Program) -> Option<String> {
    if file.is_directory() || file.absent {
        return Some(if file.absent { "it is absent" } else { "it is a directory" }.into());
    }
    let mode = file.mode?;
    if mode.bits() & 0o111 == 0 {
        return Some(format!("its mode is {mode}; give it an executable `mode`"));
    }
    // Which groups a user is in, and which number a name has, shows only on the node.
    let is_root = |name: &&muster_proto::AccountName| ["root", "0"].contains(&name.as_str());
    let user = program.user.as_ref().filter(|user| !is_root(user))?;
    let is_roots_alone = file.owner.iter().all(|owner| is_root(&owner)) && mode.bits() & 0o011 == 0;
    is_roots_alone.then(|| format!("its mode is {mode}, and it belongs to root, not to {user}"))
}
