//! What a step is, and the rules that all steps share.

use std::{collections::BTreeSet, time::Duration};

use anyhow::{Result, bail};
use muster_proto::StepName;

use super::{all, drift};
use crate::{
    engine::{JobResult, Key, Outcome, Task},
    host::Family,
    plan::{Context, Plan},
};

const MAX_ROUNDS: usize = 10;

pub struct Step {
    pub name: StepName,
    /// The items that the spec names. A step that has one part has one item, whose name is empty.
    pub items: fn(&Context) -> Vec<String>,
    /// Observes one item and plans it. It is also called for an item that the spec has dropped, until the ledger has
    /// no trace of that. Files that the plan does not name are undone.
    pub plan: fn(&mut Plan) -> Result<()>,
    /// What must be installed before an item that the spec names.
    pub packages: fn(&Context, item: &str, Family) -> Vec<&'static str>,
    /// Whether the node is ready without the item.
    pub optional: fn(&Context, item: &str) -> bool,
    /// For an item that is looked at more often than drift is. It needs `parallel`, if the step has several.
    pub period: fn(&Context, item: &str) -> Option<Duration>,
    /// Replaces [`converge_each`], for a step that gains from treating its items as one.
    pub converge: fn(&Step, &Context, items: &[String]) -> JobResult,
    /// Otherwise a sandbox skips it.
    pub works_in_sandbox: bool,
    /// Whether each item has a thread of its own. Otherwise those with the same dependencies take turns.
    pub parallel: bool,
    /// It lets a first-boot upgrade go first, with its reboot.
    pub unsafe_to_interrupt: bool,
    pub patience: Duration,
}

impl Step {
    pub const fn new(name: StepName, items: fn(&Context) -> Vec<String>, plan: fn(&mut Plan) -> Result<()>) -> Self {
        Self {
            name,
            items,
            plan,
            packages: |_, _, _| Vec::new(),
            optional: |_, _| false,
            period: |_, _| None,
            converge: converge_each,
            works_in_sandbox: false,
            parallel: false,
            unsafe_to_interrupt: false,
            patience: Task::PATIENCE,
        }
    }
}

/// The items that are not held, and whether the spec names each. Leftovers come first, since they may be in the way.
pub fn items(step: &Step, context: &Context) -> Vec<(String, bool)> {
    let named: BTreeSet<_> = (step.items)(context).into_iter().collect();
    let traced = context.ledger.read(|records| records.items(step.name));
    let holds: Vec<_> = context.desired.spec.held.iter().filter(|hold| hold.step == step.name).collect();
    let all = traced.difference(&named).map(|item| (item, false)).chain(named.iter().map(|item| (item, true)));
    all.filter(|(item, _)| !holds.iter().any(|hold| hold.item.is_empty() || hold.item == **item))
        .map(|(item, named)| (item.clone(), named))
        .collect()
}

pub fn is_optional(context: &Context, key: &Key) -> bool {
    all().any(|step| step.name == key.step && (step.optional)(context, &key.item))
}

/// A sandbox installs nothing.
fn family(context: &Context) -> Option<Family> {
    if context.host.is_sandbox() { None } else { context.host.family().ok() }
}

pub fn packages(step: &Step, context: &Context, item: &str) -> Vec<&'static str> {
    family(context).map(|family| (step.packages)(context, item, family)).unwrap_or_default()
}

/// The packages that the other steps need.
pub fn implied_packages(context: &Context) -> impl Iterator<Item = &'static str> {
    let of_step = move |step: &'static Step, family| {
        (step.items)(context).into_iter().flat_map(move |item| (step.packages)(context, &item, family))
    };
    let others = || all().filter(|step| step.name != StepName::Packages);
    family(context).into_iter().flat_map(move |family| others().flat_map(move |step| of_step(step, family)))
}

/// Whether only items that the node is ready without need the package.
pub fn is_optional_package(context: &Context, package: &str) -> bool {
    let requires = |step: &Step, item: &String| {
        !(step.optional)(context, item) && packages(step, context, item).contains(&package)
    };
    let mut others = all().filter(|step| step.name != StepName::Packages);
    !context.desired.spec.packages.contains_key(package)
        && !others.any(|step| (step.items)(context).iter().any(|item| requires(step, item)))
}

pub fn plan<'a>(step: &Step, context: &'a Context, key: &'a Key) -> Result<Plan<'a>> {
    if let Some(error) = context.failed_trials.error(key, &context.desired) {
        bail!(error);
    }
    // An item that was done once does not wait, so that a reboot needs no other node's word.
    if context.desired.wait(key).is_some() && !context.ledger.read(|records| records.has_trace(key)) {
        context.heed_wait(key)?;
    }
    let mut plan = Plan::new(context, key);
    plan.basis = drift::basis(context, key);
    (step.plan)(&mut plan)?;
    if !plan.incomplete {
        plan.release_other_files()?;
    }
    Ok(plan)
}

pub fn converge_each(step: &Step, context: &Context, items: &[String]) -> JobResult {
    let mut result = JobResult::default();
    for item in items {
        let key = Key::new(step.name, item);
        let Some(outcome) = converge_one(step, context, &key, &mut result.changes).transpose() else { break };
        result.outcomes.push((key.item, Outcome::of(outcome)));
    }
    result
}

/// `None` if the job was cancelled before the item's first change. An item that has begun is carried to its end, since
/// it may have a guard to pass, or a service to tell.
fn converge_one(step: &Step, context: &Context, key: &Key, changes: &mut u32) -> Result<Option<Outcome>> {
    for round in 0..MAX_ROUNDS {
        let is_cancelled = || round == 0 && context.cancellation.is_cancelled();
        if is_cancelled() {
            return Ok(None);
        }
        let plan = plan(step, context, key)?;
        // Planning can take long.
        if is_cancelled() {
            return Ok(None);
        }
        let incomplete = plan.incomplete;
        let outcome = plan.apply(changes)?;
        if !incomplete {
            return Ok(Some(outcome));
        }
    }
    bail!("its changes have no effect")
}

#[cfg(test)]
mod tests {
    use serde_json::{Map, json};

    use super::*;
    use crate::{
        steps::files,
        testing::{Sandbox, update},
    };

    #[test]
    fn a_rollback_after_200_of_2000_files_leaves_the_rest_unwritten() {
        let paths: Vec<_> = (0..2000).map(|number| format!("/many/{number:04}")).collect();
        let many: Map<_, _> = paths.iter().map(|path| (path.clone(), json!({"content": [{"text": "x"}]}))).collect();
        let cancelled_at_the_200th = |plan: &mut Plan| {
            (files::STEP.plan)(plan)?;
            if plan.key.item == "/many/0199" {
                plan.call("hear of the rollback", |context| {
                    context.cancellation.cancel();
                    Ok(())
                });
            }
            Ok(())
        };
        let sandbox = Sandbox::new();
        let (step, context) =
            (Step { plan: cancelled_at_the_200th, ..files::STEP }, sandbox.context(json!({"files": many})));
        assert_eq!((step.converge)(&step, &context, &paths).outcomes.len(), 200);
        assert_eq!(sandbox.path("/many").read_dir().unwrap().count(), 200);
        assert_eq!(context.ledger.read(|records| records.items(StepName::Files).len()), 200);
        sandbox.converge(update(json!({})));
        assert!(!sandbox.path("/many").exists());
    }

    #[test]
    fn a_hook_that_is_withdrawn_while_it_is_planned_does_not_start() {
        let withdrawn = |plan: &mut Plan| {
            plan.call("run the hook", |_| panic!("it has started"));
            plan.context.cancellation.cancel();
            Ok(())
        };
        let (step, sandbox) = (Step::new(StepName::Hooks, |_| Vec::new(), withdrawn), Sandbox::new());
        let result = converge_each(&step, &sandbox.context(json!({})), &["first".into(), "second".into()]);
        assert_eq!((result.outcomes.len(), result.changes), (0, 0));
    }
}
