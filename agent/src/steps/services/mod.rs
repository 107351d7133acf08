//! The units that the inventory names, and `muster-ready.target`.

mod note;
mod ready;
mod release;
mod start;
mod stopped;
mod unit;
mod watched;

use anyhow::Result;
use muster_proto::StepName;
pub use ready::{conditions_key, has_been_ready, ready_key};

use super::Step;
use crate::plan::{Context, Plan};

pub const STEP: Step = Step { parallel: true, ..Step::new(StepName::Services, items, plan) };

fn items(context: &Context) -> Vec<String> {
    context.desired.spec.services.keys().map(ToString::to_string).chain(ready::items(context)).collect()
}

/// The spec's files that one of its services reads.
pub fn watched_files<'a>(context: &'a Context, item: &str) -> Option<Vec<&'a str>> {
    let spec = &context.desired.spec;
    spec.services.get_key_value(item).map(|(name, service)| watched::Watched::of(spec, name, service).all())
}

fn plan(plan: &mut Plan) -> Result<()> {
    match plan.key.item.as_str() {
        ready::TARGET => ready::plan_target(plan),
        ready::CONDITIONS => ready::plan_conditions(plan),
        name => unit::plan(plan, &name.parse()?),
    }
}
