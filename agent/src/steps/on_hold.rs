//! What the steps do while an operator holds the node: they look, and start once what each boot has to start.

use std::collections::BTreeMap;

use anyhow::Result;
use muster_proto::{StepName, v1::StepState};

use super::{Step, hooks, services, step};
use crate::{
    engine::{JobResult, Key, Outcome},
    host::{mounts, systemd},
    plan::{Context, Plan},
    state::Store,
};

pub fn look(step: &Step, context: &Context, items: &[String], signatures: &BTreeMap<String, String>) -> JobResult {
    let outcome = |item: &String| {
        let key = Key::new(step.name, item);
        let (worked, has_trace) =
            context.ledger.read(|records| (records.worked.get(&key.to_string()).cloned(), records.has_trace(&key)));
        let is_as_it_worked = worked.is_some() && worked.as_ref() == signatures.get(item);
        if let Err(error) = if has_trace { start_after_boot(context, &key, is_as_it_worked) } else { Ok(()) } {
            return Outcome::of(Err(error));
        }
        match Outcome::of(step::plan(step, context, &key).and_then(Plan::look)) {
            // What is new to the node may need what other items would have made.
            Outcome { state: StepState::Failed, detail, .. } if worked.is_none() && !has_trace => {
                Outcome::due(format!("cannot be planned yet: {detail}"))
            }
            outcome => Outcome { signature: signatures.get(item).cloned().unwrap_or_default(), ..outcome },
        }
    };
    let wanted = items.iter().take_while(|_| !context.cancellation.is_cancelled());
    JobResult { outcomes: wanted.map(|item| (item.clone(), outcome(item))).collect(), changes: 0 }
}

/// Only once, so that what the operator stops afterwards stays stopped.
fn start_after_boot(context: &Context, key: &Key, is_as_it_worked: bool) -> Result<()> {
    let (store, spec, item) = (Store::at(&context.host), &context.desired.spec, key.item.as_str());
    let is_mounted_at_boot = match key.step {
        StepName::Disks => spec.disks.contains_key(item),
        StepName::Mounts => spec.mounts.get(item).is_some_and(|mount| !mount.automount),
        StepName::Services | StepName::Hooks => false,
        _ => return Ok(()),
    };
    if !store.awaits_start(key) {
        return Ok(());
    }
    // A server may be late, so this is tried until it works. No service starts without it.
    if is_mounted_at_boot && mounts::mounted_at(&context.host, item)?.is_none() {
        systemd::act(&context.host, "start", &systemd::mount_unit(item))?;
    }
    store.note_started(key)?;
    match key.step {
        StepName::Services => services::start_after_boot(context, item),
        StepName::Hooks if is_as_it_worked => hooks::run_after_boot(context, key),
        _ => Ok(()),
    }
}
