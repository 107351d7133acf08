//! Kernel modules, sysctls and resource limits. Each takes effect now, and has a file for the next boot.

mod limits;
mod module;
mod sysctl;
mod sysctl_files;

use anyhow::Result;
use muster_proto::StepName;

use super::Step;
use crate::plan::{Context, Plan};

pub const STEP: Step = Step::new(StepName::Kernel, items, plan);

pub const MODULE: &str = "module ";
pub const SYSCTL: &str = "sysctl";
const LIMITS: &str = "limits";

fn modules(context: &Context) -> impl Iterator<Item = String> {
    context.desired.spec.kernel.modules.keys().map(|name| format!("{MODULE}{name}"))
}

fn items(context: &Context) -> Vec<String> {
    let kernel = &context.desired.spec.kernel;
    let others = [(SYSCTL, kernel.sysctl.is_empty()), (LIMITS, kernel.limits.is_empty())];
    others
        .into_iter()
        .filter(|(_, is_empty)| !is_empty)
        .map(|(item, _)| item.to_owned())
        .chain(modules(context))
        .collect()
}

fn plan(plan: &mut Plan) -> Result<()> {
    match plan.key.item.strip_prefix(MODULE) {
        Some(name) => module::plan(plan, name),
        None if plan.key.item == SYSCTL => sysctl::plan(plan),
        None => limits::plan(plan),
    }
}
