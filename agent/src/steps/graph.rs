//! Turns the steps into the engine's tasks, and holds the rules that all steps share.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use anyhow::{Result, bail};
use muster_proto::{StepName, v1::StepState};
use serde::Serialize;

use super::{
    STEPS, Step,
    edges::{self, Edges},
};
use crate::{
    engine::{Judgement, Key, Outcome, Task},
    plan::{Context, Plan},
};

const MAX_ROUNDS: usize = 10;

pub fn tasks(context: &Arc<Context>) -> Vec<Task> {
    let mut tasks = linked_tasks(context);
    edges::fail_circles(&mut tasks);
    tasks
}

pub(super) fn linked_tasks(context: &Arc<Context>) -> Vec<Task> {
    let edges = Edges::new(context);
    STEPS.iter().flat_map(|step| held_tasks(step, context).chain(working_tasks(step, context, &edges))).collect()
}

fn held_tasks(step: &Step, context: &Context) -> impl Iterator<Item = Task> {
    let mut seen = BTreeSet::new();
    context.desired.spec.held.iter().filter(move |hold| hold.step == step.name && seen.insert(&hold.item)).map(|hold| {
        let outcome = Outcome::waiting(hold.node.as_str(), format!("waits for the address of {}", hold.node));
        Task::fixed(hold.step, vec![hold.item.clone()], outcome)
    })
}

/// The items that are not held, and whether the spec names each. Leftovers come first, since they may be in the way.
pub(super) fn items(step: &Step, context: &Context) -> Vec<(String, bool)> {
    let named: BTreeSet<_> = (step.items)(context).into_iter().collect();
    let traced = context.ledger.read(|records| records.items(step.name));
    let holds: Vec<_> = context.desired.spec.held.iter().filter(|hold| hold.step == step.name).collect();
    let all = traced.difference(&named).map(|item| (item, false)).chain(named.iter().map(|item| (item, true)));
    all.filter(|(item, _)| !holds.iter().any(|hold| hold.item.is_empty() || hold.item == **item))
        .map(|(item, named)| (item.clone(), named))
        .collect()
}

fn working_tasks(step: &'static Step, context: &Arc<Context>, edges: &Edges) -> Vec<Task> {
    let items = items(step, context);
    if is_skipped(step, context) {
        let named = items.into_iter().filter_map(|(item, named)| named.then_some(item));
        return vec![Task::fixed(step.name, named.collect(), skipped())];
    }
    let named = items.iter().filter(|(_, named)| *named).map(|(item, _)| item);
    let signatures = named.filter_map(|item| Some((item.clone(), edges.signature(&Key::new(step.name, item))?)));
    let signatures = Arc::new(signatures.collect());
    let mut tasks: Vec<Task> = Vec::new();
    for (item, named) in items {
        let dependencies = edges.of(step, &Key::new(step.name, &item));
        let period = (step.period)(context, &item);
        let shared = tasks.iter().position(|task| !step.parallel && task.dependencies == dependencies);
        let index = shared.unwrap_or_else(|| {
            let (context, signatures) = (context.clone(), Arc::clone(&signatures));
            let work = Arc::new(move |items: &[String]| converge(step, &context, items, &signatures));
            tasks.push(Task {
                dependencies,
                patience: step.patience,
                period,
                ..Task::new(step.name, Vec::new(), work)
            });
            tasks.len() - 1
        });
        tasks[index].leftovers.extend((!named).then(|| item.clone()));
        tasks[index].optional.extend((named && (step.optional)(context, &item)).then(|| item.clone()));
        tasks[index].items.push(item);
    }
    tasks
}

/// Remembers which items have worked, with the signatures of their definitions.
fn converge(step: &Step, context: &Context, items: &[String], signatures: &BTreeMap<String, String>) -> Judgement {
    let mut judgement = (step.converge)(step, context, items);
    for (item, outcome) in judgement.outcomes.iter_mut().filter(|(_, outcome)| outcome.state.is_done()) {
        let key = Key::new(step.name, &*item).to_string();
        outcome.signature = signatures.get(item).cloned().unwrap_or_default();
        if let Some(signature) = signatures.get(item)
            && context.ledger.read(|records| records.worked.get(&key) != Some(signature))
            && let Err(error) = context.ledger.change(|records| records.worked.insert(key, signature.clone()))
        {
            tracing::warn!("{error:#}");
        }
    }
    judgement
}

pub(super) fn is_optional(context: &Context, key: &Key) -> bool {
    STEPS.iter().any(|step| step.name == key.step && (step.optional)(context, &key.item))
}

fn is_skipped(step: &Step, context: &Context) -> bool {
    context.host.is_sandbox() && !step.works_in_sandbox
}

fn skipped() -> Outcome {
    Outcome::new(StepState::Skipped, "a sandbox leaves the host alone")
}

pub(super) fn packages(step: &Step, context: &Context, item: &str) -> Vec<&'static str> {
    let family = context.host.family().ok().filter(|_| !context.host.is_sandbox());
    family.map(|family| (step.packages)(context, item, family)).unwrap_or_default()
}

/// The packages that the other steps need.
pub(super) fn implied_packages(context: &Context) -> impl Iterator<Item = &'static str> {
    STEPS
        .iter()
        .filter(|step| step.name != StepName::Packages)
        .flat_map(move |step| (step.items)(context).into_iter().flat_map(move |item| packages(step, context, &item)))
}

/// Whether only items that the node is ready without need the package.
pub(super) fn is_optional_package(context: &Context, package: &str) -> bool {
    let requires = |step: &Step, item: &String| {
        !(step.optional)(context, item) && packages(step, context, item).contains(&package)
    };
    let mut others = STEPS.iter().filter(|step| step.name != StepName::Packages);
    !context.desired.spec.packages.contains_key(package)
        && !others.any(|step| (step.items)(context).iter().any(|item| requires(step, item)))
}

pub(super) fn plan<'a>(step: &Step, context: &'a Context, key: &'a Key) -> Result<Plan<'a>> {
    if let Some(error) = context.setbacks.error(key, &context.desired) {
        bail!(error);
    }
    // An item that was done once does not wait, so that a reboot needs no other node's word.
    if context.desired.wait(key).is_some()
        && !context.ledger.read(|records| records.items(key.step).contains(&key.item))
    {
        context.heed_wait(key)?;
    }
    let mut plan = Plan::new(context, key);
    (step.plan)(&mut plan)?;
    if !plan.incomplete {
        plan.release_other_files()?;
    }
    Ok(plan)
}

pub(super) fn converge_each(step: &Step, context: &Context, items: &[String]) -> Judgement {
    let mut changes = 0;
    let mut converge = |key: Key| {
        for _ in 0..MAX_ROUNDS {
            let plan = plan(step, context, &key)?;
            let incomplete = plan.incomplete;
            let outcome = plan.apply(&mut changes)?;
            if !incomplete {
                return Ok(outcome);
            }
        }
        bail!("its changes have no effect")
    };
    let outcomes = items.iter().map(|item| (item.clone(), Outcome::of(converge(Key::new(step.name, item))))).collect();
    Judgement { outcomes, changes }
}

/// What a run would do to one item.
#[derive(Debug, Serialize)]
pub struct Preview {
    pub name: StepName,
    pub item: String,
    /// `pending` if there are changes to make.
    pub state: &'static str,
    pub detail: String,
    pub changes: Vec<String>,
}

/// Each item is judged against the machine as it is now, and not as the items before it would leave it.
pub fn preview(context: &Context) -> Vec<Preview> {
    let mut previews = Vec::new();
    for step in STEPS {
        let mut add = |item: String, Outcome { state, detail, .. }, changes: Vec<String>| {
            let state = if changes.is_empty() { state } else { StepState::Pending };
            previews.push(Preview { name: step.name, item, state: state.word(), detail, changes });
        };
        for (item, outcome) in held_tasks(step, context).flat_map(|task| (task.work)(&task.items).outcomes) {
            add(item, outcome, Vec::new());
        }
        for (item, _) in items(step, context) {
            let key = Key::new(step.name, &item);
            match (!is_skipped(step, context)).then(|| plan(step, context, &key)) {
                None => add(item, skipped(), Vec::new()),
                Some(Ok(plan)) => add(item, plan.outcome.clone(), plan.changes()),
                Some(Err(error)) => add(item, Outcome::of(Err(error)), Vec::new()),
            }
        }
    }
    previews
}
