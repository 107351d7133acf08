//! Makes Muster's sysctls stand whenever systemd-sysctl or `sysctl --system` reads the machine's files again.

use std::{collections::BTreeMap, fmt::Write};

use anyhow::{Result, bail};
use muster_proto::{Line, SysctlName};

use crate::{
    plan::{Block, Plan, Position},
    steps::filled,
};

/// Of two files with one name, the first directory's is read.
const DIRECTORIES: [&str; 5] =
    ["/etc/sysctl.d", "/run/sysctl.d", "/usr/local/lib/sysctl.d", "/usr/lib/sysctl.d", "/lib/sysctl.d"];
const NAME: &str = "zz-muster.conf";
/// `sysctl --system` and tuned read it after all others, whatever their names.
const LAST: &str = "/etc/sysctl.conf";

/// The name that a line sets, or keeps out of globs, and the value.
fn setting(line: &str) -> Option<(SysctlName, Option<String>)> {
    let (name, value) = line.split_once('=').map_or((line, None), |(name, value)| (name, Some(value)));
    let name = name.trim();
    let value = value.map(|value| value.split_whitespace().collect::<Vec<_>>().join(" "));
    Some((name.strip_prefix('-').unwrap_or(name).trim_start_matches('/').parse().ok()?, value))
}

/// What the spec sets this name to. As in sysctl.d(5), the name itself beats a glob, and a later glob an earlier one.
pub fn value_of<'a>(sysctls: &'a BTreeMap<SysctlName, Line>, name: &SysctlName) -> Option<&'a Line> {
    let options = glob::MatchOptions { require_literal_separator: true, ..glob::MatchOptions::new() };
    let covers =
        |glob: &SysctlName| glob::Pattern::new(&glob.path()).is_ok_and(|it| it.matches_with(&name.path(), options));
    sysctls.get(name).or_else(|| sysctls.iter().rev().find(|(glob, _)| glob.is_glob() && covers(glob)).map(|it| it.1))
}

/// As the `files` step will leave it, which may not have had its turn.
fn text_of(plan: &Plan, path: &str) -> Result<String> {
    let content = match plan.spec.file_content(path) {
        Some(content) => filled(plan.context, content).unwrap_or_default(),
        None if plan.host.rooted(path).is_file() => plan.host.read_bytes(path)?.unwrap_or_default(),
        None => Vec::new(),
    };
    Ok(Block::own_text(&content))
}

/// By name, less Muster's own.
fn other_files(plan: &Plan) -> BTreeMap<String, String> {
    let own = plan.context.ledger.read(|records| records.files_of(plan.key));
    let mut files = BTreeMap::new();
    for directory in DIRECTORIES {
        let entries = std::fs::read_dir(plan.host.rooted(directory)).into_iter().flatten().flatten();
        let listed = plan.spec.files.keys().filter_map(|path| path.as_str().strip_prefix(directory)?.strip_prefix('/'));
        for name in entries.filter_map(|entry| entry.file_name().into_string().ok()).chain(listed.map(str::to_owned)) {
            let path = format!("{directory}/{name}");
            if name.ends_with(".conf") && !own.contains(&path) {
                files.entry(name).or_insert(path);
            }
        }
    }
    files
}

/// `values` has what the spec's globs now match.
pub fn plan(plan: &mut Plan, values: &BTreeMap<SysctlName, String>) -> Result<()> {
    let sysctls = &plan.spec.kernel.sysctl;
    let is_ours = |name: &SysctlName| value_of(sysctls, name).is_some();
    // systemd 239 knows no globs. With these two, the agent has only the interfaces of the boot to see to.
    let is_general = |name: &&SysctlName| name.as_str().split('.').any(|part| matches!(part, "all" | "default"));
    // No glob applies to a name that any file has, so those are written out.
    let mut names: Vec<_> = sysctls.keys().chain(values.keys().filter(is_general)).cloned().collect();
    let mut own_name = NAME.to_owned();
    for (file, path) in other_files(plan) {
        let text = text_of(plan, &path)?;
        let rivals: Vec<_> = text.lines().filter_map(setting).map(|(name, _)| name).filter(is_ours).collect();
        if !rivals.is_empty() && file >= own_name {
            own_name = format!("{file}-muster.conf");
        }
        names.extend(rivals);
    }
    names.extend(plan_last_file(plan)?);
    names.sort();
    names.dedup();

    let mut text = String::new();
    for (name, value) in names.iter().filter_map(|name| Some((name, value_of(sysctls, name)?))) {
        // With `-`, a name that the kernel lacks is no error.
        let may_fail = if name.is_glob() || !sysctls.contains_key(name) { "-" } else { "" };
        writeln!(text, "{may_fail}{name} = {value}")?;
    }
    plan.config(&format!("{}/{own_name}", DIRECTORIES[0]), &text)
}

/// Comments out its lines for Muster's names, and returns these names.
fn plan_last_file(plan: &mut Plan) -> Result<Vec<SysctlName>> {
    let sysctls = &plan.spec.kernel.sysctl;
    let rival = |line: &str| setting(line).filter(|(name, _)| value_of(sysctls, name).is_some());
    let rivals: Vec<_> = text_of(plan, LAST)?.lines().filter_map(rival).collect();
    if plan.spec.owns_file(LAST) {
        for (name, theirs) in rivals.iter().filter_map(|(name, value)| Some((name, value.as_ref()?))) {
            if let Some(ours) = sysctls.get(name).filter(|ours| ours.as_str() != theirs) {
                bail!("`kernel.sysctl` sets {name} to {ours}, and {LAST} under `files` sets it to {theirs}");
            }
        }
    } else if !rivals.is_empty() {
        let displaces = |words: &[&str]| rival(&words.join(" ")).is_some();
        let text = "# The lines that are commented out would override Muster's file in /etc/sysctl.d.\n";
        plan.block(LAST, &Block { text, position: Position::Bottom, displaces: &displaces })?;
    }
    Ok(rivals.into_iter().map(|(name, _)| name).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_is_found_in_every_spelling_and_in_no_comment() {
        for line in ["vm.a=1", " -vm/a = 1", "/vm/a\t=\t1"] {
            assert_eq!(setting(line), Some(("vm.a".parse().unwrap(), Some("1".into()))), "{line}");
        }
        assert_eq!(setting("-vm.a"), Some(("vm.a".parse().unwrap(), None)));
        assert_eq!([setting("#vm.a=1"), setting("; vm.a=1"), setting("")], [None, None, None]);
    }

    #[test]
    fn fuzz_sysctl_lines() {
        muster_fuzz::text(&["-net/ipv4/conf/ib0.1/rp_filter = 1  2", "net.*.a"], |line| {
            assert!(setting(line).is_none_or(|(name, _)| !name.path().contains("/../")));
        });
    }
}
