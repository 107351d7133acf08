//! The sysctls. They change all together or not at all, and one that the spec drops gets its old value back.

use std::collections::BTreeMap;

use anyhow::{Result, ensure};
use muster_proto::SysctlName;
use serde::{Deserialize, Serialize};

use super::sysctl_files;
use crate::{host::Host, plan::Plan};

#[derive(Clone, Serialize, Deserialize)]
struct Record {
    original: String,
    /// What was last written, and what the kernel then showed: `0x10` reads as `16`.
    set: Option<(String, String)>,
}

type Records = BTreeMap<SysctlName, Record>;

struct Change {
    name: SysctlName,
    from: String,
    to: String,
}

/// The spec's values, with what each glob matches in its place.
fn values(plan: &Plan) -> Result<BTreeMap<SysctlName, String>> {
    let (sysctls, mut names) = (&plan.spec.kernel.sysctl, Vec::new());
    for name in sysctls.keys() {
        if !name.is_glob() {
            names.push(name.clone());
            continue;
        }
        let paths = glob::glob(&name.path())?.flatten().filter(|path| path.is_file());
        let matched: Vec<SysctlName> =
            paths.filter_map(|path| path.strip_prefix("/proc/sys").ok()?.to_str()?.parse().ok()).collect();
        ensure!(!matched.is_empty(), "this kernel has nothing that matches {name}");
        names.extend(matched);
    }
    let with_value = |name| sysctl_files::value_of(sysctls, &name).map(|value| (name.clone(), value.to_string()));
    Ok(names.into_iter().filter_map(with_value).collect())
}

pub fn plan(plan: &mut Plan) -> Result<()> {
    let (wanted, mut records) = (&values(plan)?, plan.recall::<Records>().unwrap_or_default());
    let mut changes = Vec::new();
    for (name, Record { original, .. }) in records.iter().filter(|(name, _)| !wanted.contains_key(*name)) {
        let current = plan.host.sysctl(name).ok().filter(|current| current != original);
        changes.extend(current.map(|from| Change { name: name.clone(), from, to: original.clone() }));
    }
    for (name, value) in wanted {
        let (from, to) = (plan.host.sysctl(name)?, value.to_string());
        let is_as_set = records.get(name).is_some_and(|record| record.set == Some((to.clone(), from.clone())));
        if from != to && !is_as_set {
            records.entry(name.clone()).or_insert(Record { original: from.clone(), set: None });
            changes.push(Change { name: name.clone(), from, to });
        }
    }
    if !changes.is_empty() {
        plan.memorise(&records)?;
    }
    if !wanted.is_empty() {
        sysctl_files::plan(plan, wanted)?;
    }
    records.retain(|name, _| wanted.contains_key(name));
    plan.release_other_files()?;
    if changes.is_empty() {
        plan.remember(note(&records)?);
        return Ok(());
    }
    let description: Vec<_> = changes.iter().map(|Change { name, to, .. }| format!("{name} = {to}")).collect();
    let key = plan.key.clone();
    plan.described_guard(format!("set {}", description.join(", ")), move |context| {
        for (index, change) in changes.iter().enumerate() {
            let shown = set(&context.host, change);
            // Some go one way only, and `vm.dirty_bytes` refuses the 0 that it started with.
            if let (Err(error), false) = (&shown, records.contains_key(&change.name)) {
                tracing::warn!("{} keeps its value until the next boot: {error:#}", change.name);
                continue;
            }
            let shown = shown.inspect_err(|_| {
                changes[..=index].iter().for_each(|made| drop(context.host.set_sysctl(&made.name, &made.from)));
            })?;
            records.entry(change.name.clone()).and_modify(|record| record.set = Some((change.to.clone(), shown)));
        }
        let note = note(&records)?;
        context.ledger.change(|records| records.set_note(&key, note))
    });
    Ok(())
}

fn note(records: &Records) -> Result<Option<String>> {
    Ok((!records.is_empty()).then(|| serde_json::to_string(records)).transpose()?)
}

/// Returns what the kernel shows afterwards.
fn set(host: &Host, Change { name, to, .. }: &Change) -> Result<String> {
    host.set_sysctl(name, to)?;
    let shown = host.sysctl(name)?;
    let is_decimal = to.parse::<i128>().is_ok_and(|number| number.to_string() == *to);
    ensure!(
        !is_decimal || shown == *to || shown.parse::<i128>().is_err(),
        "the kernel set {name} to {shown}, not {to}"
    );
    Ok(shown)
}
