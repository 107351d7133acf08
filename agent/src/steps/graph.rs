//! Turns the steps into the engine's tasks.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use muster_proto::{StepName, v1::StepState};
use serde::Serialize;

use super::{
    Step, all,
    edges::{self, Edges},
    on_hold,
    step::{items, plan},
};
use crate::{
    engine::{Cancellation, JobResult, Key, Outcome, Task},
    plan::Context,
};

pub fn tasks(context: &Arc<Context>) -> Vec<Task> {
    let mut tasks = linked_tasks(context);
    edges::fail_circles(&mut tasks);
    tasks
}

pub(super) fn linked_tasks(context: &Arc<Context>) -> Vec<Task> {
    let edges = Edges::new(context);
    all().flat_map(|step| held_tasks(step, context).chain(working_tasks(step, context, &edges))).collect()
}

fn held_tasks(step: &Step, context: &Context) -> impl Iterator<Item = Task> {
    let mut seen = BTreeSet::new();
    context.desired.spec.held.iter().filter(move |hold| hold.step == step.name && seen.insert(&hold.item)).map(|hold| {
        let outcome = Outcome::waiting(hold.node.as_str(), format!("waits for the address of {}", hold.node));
        Task::fixed(hold.step, vec![hold.item.clone()], outcome)
    })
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
            let work = Arc::new(move |items: &[String], cancellation: Cancellation| {
                converge(step, &Context { cancellation, ..Context::clone(&context) }, items, &signatures)
            });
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
fn converge(step: &Step, context: &Context, items: &[String], signatures: &BTreeMap<String, String>) -> JobResult {
    if context.on_hold {
        return on_hold::look(step, context, items, signatures);
    }
    let mut result = (step.converge)(step, context, items);
    for (item, outcome) in result.outcomes.iter_mut().filter(|(_, outcome)| outcome.state.is_done()) {
        let key = Key::new(step.name, &*item).to_string();
        outcome.signature = signatures.get(item).cloned().unwrap_or_default();
        if let Some(signature) = signatures.get(item)
            && context.ledger.read(|records| records.worked.get(&key) != Some(signature))
            && let Err(error) = context.ledger.change(|records| records.worked.insert(key, signature.clone()))
        {
            tracing::warn!("{error:#}");
        }
    }
    result
}

fn is_skipped(step: &Step, context: &Context) -> bool {
    context.host.is_sandbox() && !step.works_in_sandbox
}

fn skipped() -> Outcome {
    Outcome::new(StepState::Skipped, "a sandbox leaves the host alone")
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
    for step in all() {
        let mut add = |item: String, Outcome { state, detail, .. }, changes: Vec<String>| {
            let state = if changes.is_empty() { state } else { StepState::Pending };
            previews.push(Preview { name: step.name, item, state: state.word(), detail, changes });
        };
        for (item, outcome) in
            held_tasks(step, context).flat_map(|task| (task.work)(&task.items, Cancellation::default()).outcomes)
        {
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
