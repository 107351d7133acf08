//! The operator's own commands. One that fails is run again until it succeeds.

use std::{collections::BTreeMap, ffi::OsString, os::unix::ffi::OsStringExt};

use anyhow::{Result, ensure};
use muster_proto::{
    Spec, StepName,
    spec::{Hook, When},
};

use super::{Step, filled, fingerprint, program};
use crate::{
    engine::Key,
    plan::{Context, Plan},
};

pub const STEP: Step = Step {
    patience: program::PATIENCE,
    ..Step::new(StepName::Hooks, |context| context.desired.spec.hooks.keys().map(ToString::to_string).collect(), plan)
};

pub fn watched<'a>(spec: &'a Spec, hook: &Hook) -> Vec<&'a str> {
    let paths: Vec<_> = hook.watch.iter().map(|path| path.as_str()).collect();
    [program::files_in(spec, &hook.program), program::files_under(spec, &paths)].concat()
}

/// For a held node.
pub fn run_after_boot(context: &Context, key: &Key) -> Result<()> {
    if context.desired.spec.hooks.get(key.item.as_str()).is_none_or(|hook| hook.when != When::Boot) {
        return Ok(());
    }
    let mut run = Plan::new(context, key);
    plan(&mut run)?;
    run.apply(&mut 0).map(drop)
}

fn plan(plan: &mut Plan) -> Result<()> {
    // The note of a dropped hook stays, so that a rollback does not run it a second time.
    let Some(hook) = plan.spec.hooks.get(plan.key.item.as_str()) else { return Ok(()) };
    if hook.when == When::Once && plan.note().is_some() {
        return Ok(());
    }
    let mut environment = BTreeMap::new();
    for (name, content) in &hook.env {
        let value = filled(plan.context, content)?;
        ensure!(!value.contains(&0), "{name} would hold a NUL, which no variable can");
        environment.insert(name.clone(), OsString::from_vec(value));
    }
    let occasion = if hook.when == When::Boot {
        plan.host.boot_id()
    } else {
        let files = program::read_files(plan.context, watched(plan.spec, hook))?;
        fingerprint(&serde_json::to_string(&(&hook.program.run, &hook.program.user, &environment, files))?)
    };
    if plan.note().as_ref() != Some(&occasion) {
        let (key, command) = (plan.key.clone(), hook.program.clone());
        plan.call(format!("run {:?}", command.run), move |context| program::run(context, &key, &command, environment));
        plan.remember(Some(occasion));
    }
    Ok(())
}
