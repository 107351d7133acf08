//! One module a step. To add one, give the module a `STEP`, list that in [`STEPS`], and give it its [`edges`].

mod accounts;
mod checks;
mod directory;
mod disks;
mod dns;
mod edges;
mod expect;
mod exports;
mod files;
mod firewall;
mod graph;
mod hooks;
mod hostname;
mod hosts;
mod kernel;
mod mounts;
mod packages;
mod program;
mod services;
mod ssh;
#[cfg(test)]
mod tests;
mod time;

use std::time::Duration;

use anyhow::{Context as _, Result};
pub use firewall::{metadata::guard_before_enrolment, watch::watch as watch_firewall};
pub use graph::{Preview, preview, tasks};
use muster_proto::{SecretName, StepName, spec::Content};
pub use time::clock_key;

use crate::{
    engine::{Judgement, Task, Waiting},
    host::Family,
    plan::{Context, Plan},
};

const STEPS: &[Step] = &[
    hostname::STEP,
    hosts::STEP,
    ssh::STEP,
    dns::STEP,
    time::STEP,
    accounts::STEP,
    packages::STEP,
    directory::STEP,
    disks::STEP,
    exports::STEP,
    mounts::STEP,
    files::STEP,
    kernel::STEP,
    firewall::STEP,
    services::STEP,
    hooks::STEP,
    checks::STEP,
    expect::STEP,
];

struct Step {
    name: StepName,
    /// The items that the spec names. A step that has one part has one item, whose name is empty.
    items: fn(&Context) -> Vec<String>,
    /// Observes one item and plans it. It is also called for an item that the spec has dropped, until the ledger has
    /// no trace of that. Files that the plan does not name are undone.
    plan: fn(&mut Plan) -> Result<()>,
    /// What must be installed before an item that the spec names.
    packages: fn(&Context, item: &str, Family) -> Vec<&'static str>,
    /// Whether the node is ready without the item.
    optional: fn(&Context, item: &str) -> bool,
    /// For an item that is looked at more often than drift is. It needs `parallel`, if the step has several.
    period: fn(&Context, item: &str) -> Option<Duration>,
    /// Replaces [`graph::converge_each`], for a step that gains from treating its items as one.
    converge: fn(&Step, &Context, items: &[String]) -> Judgement,
    /// Otherwise a sandbox skips it.
    works_in_sandbox: bool,
    /// Whether each item has a thread of its own. Otherwise those with the same dependencies take turns.
    parallel: bool,
    /// It lets a first-boot upgrade go first, with its reboot.
    unsafe_to_interrupt: bool,
    patience: Duration,
}

impl Step {
    const fn new(name: StepName, items: fn(&Context) -> Vec<String>, plan: fn(&mut Plan) -> Result<()>) -> Self {
        Self {
            name,
            items,
            plan,
            packages: |_, _, _| Vec::new(),
            optional: |_, _| false,
            period: |_, _| None,
            converge: graph::converge_each,
            works_in_sandbox: false,
            parallel: false,
            unsafe_to_interrupt: false,
            patience: Task::PATIENCE,
        }
    }
}

/// The items of a step that has one part.
fn one_item_if(named: bool) -> Vec<String> {
    if named { vec![String::new()] } else { Vec::new() }
}

/// For a program that nearly every image has. Where it is there, the step need not queue behind an installation.
fn package_unless_present(context: &Context, program: &str, package: &'static str) -> Vec<&'static str> {
    if context.host.has_program(program) { Vec::new() } else { vec![package] }
}

fn not_set(name: &SecretName) -> Waiting {
    Waiting::because(format!("the secret {name} is not set: run `muster secret set {name}`"))
}

fn filled(context: &Context, content: &Content) -> Result<Vec<u8>> {
    Ok(content.fill(&context.desired.assignment().secrets).map_err(not_set)?)
}

/// A secret's value, for a program that reads it as one line.
fn password(context: &Context, name: &SecretName) -> Result<String> {
    let value = context.desired.assignment().secrets.get(name.as_str()).ok_or_else(|| not_set(name))?;
    let text = str::from_utf8(value).ok().filter(|text| !text.contains(char::is_control));
    text.map(str::to_owned)
        .with_context(|| format!("the secret {name} cannot be a password: it is not one line of text"))
}

fn joined(values: &[impl ToString], separator: &str) -> String {
    values.iter().map(ToString::to_string).collect::<Vec<_>>().join(separator)
}

/// 32 hexadecimal digits that depend on `text` alone.
fn fingerprint(text: &str) -> String {
    let digest = aws_lc_rs::digest::digest(&aws_lc_rs::digest::SHA256, text.as_bytes());
    hex::encode(&digest.as_ref()[..16])
}
