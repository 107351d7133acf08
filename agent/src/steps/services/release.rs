//! Gives a unit back as it was, when the spec drops it.

use anyhow::Result;
use muster_proto::StepName;

use super::{note::Note, start::plan_enabling, stopped};
use crate::{
    engine::Key,
    host::systemd::{Unit, systemctl},
    plan::Plan,
    state::{Purpose, Snapshot},
};

pub fn plan(plan: &mut Plan, unit: &Unit, note: Option<Note>) -> Result<()> {
    let (id, state) = (unit.id.as_str(), unit.state);
    if plan.finish_files()? {
        plan.reload_systemd();
    }
    let heir = plan.spec.services.keys().find(|name| unit.names.contains(&name.unit()));
    match (note, heir) {
        // The spec now has the unit under another of its names.
        (Some(note), Some(heir)) => {
            let (key, note) = (Key::new(StepName::Services, heir.as_str()), serde_json::to_string(&note)?);
            plan.guard(move |context| context.ledger.change(|records| records.set_note(&key, Some(note))));
        }
        (Some(note), None) => {
            plan_enabling(plan, unit, note.enabled);
            stopped::plan_trigger_starts(plan, &note.triggers)?;
            if state.active != note.active && (state.exists && !unit.is_masked || state.active) {
                plan.run(systemctl(if note.active { "start --no-block" } else { "stop" }, &[id]));
            }
            if note.masked && !unit.is_masked {
                plan.run(systemctl("mask", &[id]));
            }
        }
        (None, _) => {}
    }
    let key = plan.key.clone();
    plan.guard(move |context| context.ledger.keep_snapshot(&key, Purpose::Working, &Snapshot::new()));
    plan.remember(None);
    Ok(())
}
