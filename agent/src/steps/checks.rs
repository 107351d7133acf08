//! The operator's own tests of a node, which are run again and again.

use std::time::Duration;

use anyhow::Result;
use muster_proto::StepName;

use super::{Step, program};
use crate::plan::Plan;

pub const STEP: Step = Step {
    period: |context, name| context.desired.spec.checks.get(name).map(|check| Duration::from_millis(check.every_ms)),
    parallel: true,
    patience: program::PATIENCE,
    ..Step::new(StepName::Checks, |context| context.desired.spec.checks.keys().map(ToString::to_string).collect(), plan)
};

fn plan(plan: &mut Plan) -> Result<()> {
    if let Some(check) = plan.spec.checks.get(plan.key.item.as_str()) {
        let (key, command) = (plan.key.clone(), check.program.clone());
        plan.check(move |context| program::run(context, &key, &command, Default::default()));
    }
    Ok(())
}
