//! The operator's own tests of a node, which are run again and again, and Muster's test of the admin's login.

use std::time::Duration;

use anyhow::Result;
use muster_proto::StepName;

use super::{Step, package_unless_present, program, ssh::login};
use crate::{
    host::Family,
    plan::{Context, Plan},
};

pub const STEP: Step = Step {
    packages: |context, item, family| match (item, family) {
        (login::ITEM, Family::Debian) => package_unless_present(context, "ssh", "openssh-client"),
        (login::ITEM, Family::RedHat) => package_unless_present(context, "ssh", "openssh-clients"),
        _ => Vec::new(),
    },
    period: |context, name| context.desired.spec.checks.get(name).map(|check| Duration::from_millis(check.every_ms)),
    parallel: true,
    patience: program::PATIENCE,
    ..Step::new(StepName::Checks, items, plan)
};

fn items(context: &Context) -> Vec<String> {
    let spec = &context.desired.spec;
    let login = (spec.admin.is_some() && !context.host.is_sandbox()).then(|| login::ITEM.to_owned());
    spec.checks.keys().map(ToString::to_string).chain(login).collect()
}

fn plan(plan: &mut Plan) -> Result<()> {
    if plan.key.item == login::ITEM {
        return login::plan(plan);
    }
    if let Some(check) = plan.spec.checks.get(plan.key.item.as_str()) {
        let (key, command) = (plan.key.clone(), check.program.clone());
        plan.check(move |context| program::run(context, &key, &command, Default::default()));
    }
    Ok(())
}
