//! Muster's nftables tables. Other firewalls neither see nor lose anything.

mod metadata;
mod rules;
mod table;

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
    let named = [(metadata::ITEM, metadata::guard(spec).is_some()), (Rule::ITEM, !spec.firewall.is_empty())];
    named.into_iter().filter(|(_, is_named)| *is_named).map(|(item, _)| item.to_owned()).collect()
}

fn plan(plan: &mut Plan) -> Result<()> {
    if plan.key.item == metadata::ITEM { metadata::plan(plan) } else { rules::plan(plan) }
}
