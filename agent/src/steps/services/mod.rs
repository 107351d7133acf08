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
use crate::{
    host::systemd::Unit,
    plan::{Context, Plan},
};

pub const STEP: Step = Step { parallel: true, ..Step::new(StepName::Services, items, plan) };

fn items(context: &Context) -> Vec<String> {
    context.desired.spec.services.keys().map(ToString::to_string).chain(ready::items(context)).collect()
}

/// The spec's files that one of its services reads.
pub fn watched_files<'a>(context: &'a Context, item: &str) -> Option<Vec<&'a str>> {
    let spec = &context.desired.spec;
    spec.services.get_key_value(item).map(|(name, service)| watched::Watched::of(spec, name, service).all())
}

/// For a held node. systemd starts the other services by itself.
pub fn start_after_boot(context: &Context, item: &str) -> Result<()> {
    if item == ready::TARGET {
        return ready::start_target(&context.host);
    }
    let Some((name, _)) = ready::late_services(&context.desired.spec).find(|(name, _)| name.as_str() == item) else {
        return Ok(());
    };
    // The target may have run it already.
    let unit = Unit::find(&context.host, &name.unit())?;
    let is_due = !(unit.state.active || unit.is_masked || unit.runs_once && (unit.has_succeeded || unit.is_busy));
    if is_due { start::start(&context.host, "start", &unit.id) } else { Ok(()) }
}

fn plan(plan: &mut Plan) -> Result<()> {
    match plan.key.item.as_str() {
        ready::TARGET => ready::plan_target(plan),
        ready::CONDITIONS => ready::plan_conditions(plan),
        name => unit::plan(plan, &name.parse()?),
    }
}
