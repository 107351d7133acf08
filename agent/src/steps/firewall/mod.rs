//! Muster's nftables tables. Other firewalls lose nothing, and are told which ports to open.

pub mod directory;
pub mod firewalld;
pub mod metadata;
pub mod opening;
pub mod others;
mod rules;
mod table;
pub mod ufw;
pub mod watch;

use anyhow::Result;
use muster_proto::{StepName, spec::Rule};

use super::{Step, package_unless_present};
use crate::plan::{Context, Plan};

pub const STEP: Step = Step {
    packages: |context, _, _| package_unless_present(context, "nft", "nftables"),
    ..Step::new(StepName::Firewall, items, plan)
};

fn items(context: &Context) -> Vec<String> {
    let spec = &context.desired.spec;
    let named = [
        (metadata::ITEM, metadata::guard(spec).is_some()),
        (Rule::ITEM, !spec.firewall.is_empty()),
        (others::ITEM, others::is_named(context)),
    ];
    named.into_iter().filter(|(_, is_named)| *is_named).map(|(item, _)| item.to_owned()).collect()
}

fn plan(plan: &mut Plan) -> Result<()> {
    match plan.key.item.as_str() {
        metadata::ITEM => metadata::plan(plan),
        others::ITEM => others::plan(plan),
        _ => rules::plan(plan),
    }
}
