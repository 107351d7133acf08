//! A unit that is to stay down, whatever would start it: a socket, a timer, a path, D-Bus or another unit.

use std::collections::BTreeMap;

use anyhow::{Result, ensure};
use muster_proto::{Spec, spec::ServiceState};

use super::{note::Note, start::plan_enabling};
use crate::{
    host::systemd::{self, UNIT_DIRECTORY, Unit, systemctl},
    plan::Plan,
};

/// Either of a pair lets the admin in.
const SSH: [[&str; 2]; 2] = [["ssh.service", "ssh.socket"], ["sshd.service", "sshd.socket"]];

fn listed(spec: &Spec, unit: &str) -> Option<ServiceState> {
    spec.services.iter().find(|(name, _)| name.unit() == unit).map(|(_, service)| service.state)
}

pub fn plan(plan: &mut Plan, unit: &Unit, mut note: Note) -> Result<()> {
    ensure!(unit.id != "muster-agent.service", "the agent does not stop itself, since nothing would start it again");
    let is_ssh = require_a_way_in(plan, unit)?;
    // With a trigger that is listed as running, the unit is meant to start on demand.
    let is_on_demand =
        is_ssh || unit.triggered_by.iter().any(|it| listed(plan.spec, it) == Some(ServiceState::Running));
    let is_held = |trigger: &str| !is_on_demand && listed(plan.spec, trigger).is_none();

    let mut active = Vec::new();
    for trigger in unit.triggered_by.iter().filter(|trigger| is_held(trigger)) {
        let is_active = systemd::state(plan.host, trigger)?.active;
        note.triggers.entry(trigger.clone()).or_insert(is_active);
        active.extend(is_active.then_some(trigger.as_str()));
    }
    plan.memorise(&note)?;
    let freed: BTreeMap<_, _> = note.triggers.extract_if(.., |trigger, _| !is_held(trigger)).collect();

    // Unlike a mask, a condition also suits a unit file in /etc, and fails no unit or package that asks for a start.
    for name in note.triggers.keys().chain((!is_on_demand).then_some(&unit.id)) {
        let path = format!("{UNIT_DIRECTORY}/{name}.d/zz-muster-stopped-{}.conf", plan.key.item);
        plan.config(&path, &format!("[Unit]\nConditionPathExists=!{UNIT_DIRECTORY}\n"))?;
    }
    if plan.finish_files()? {
        plan.reload_systemd();
    }
    plan_enabling(plan, unit, false);
    active.extend((unit.state.active || unit.state.starting).then_some(unit.id.as_str()));
    if !active.is_empty() {
        plan.run(systemctl("stop", &active));
    }
    plan_trigger_starts(plan, &freed)?;
    plan.memorise(&note)
}

/// Returns whether the unit is one of sshd's.
fn require_a_way_in(plan: &Plan, unit: &Unit) -> Result<bool> {
    let pair = SSH.iter().find(|pair| pair.contains(&unit.id.as_str()));
    let Some(other) = pair.and_then(|pair| pair.iter().find(|name| **name != unit.id)) else { return Ok(false) };
    let other = Unit::find(plan.host, other)?;
    let wish = other.names.iter().find_map(|name| listed(plan.spec, name));
    let serves = wish.map_or(other.state.enabled && other.state.active, |state| state == ServiceState::Running);
    ensure!(serves, "stopping {} would lock the admin out, unless {} runs in its place", unit.id, other.id);
    Ok(true)
}

/// Starts the triggers that were active before they were kept down.
pub fn plan_trigger_starts(plan: &mut Plan, triggers: &BTreeMap<String, bool>) -> Result<()> {
    for (trigger, was_active) in triggers {
        let state = systemd::state(plan.host, trigger)?;
        if *was_active && state.exists && !state.active && listed(plan.spec, trigger).is_none() {
            let trigger = trigger.clone();
            plan.call(format!("start {trigger}"), move |context| super::start::start(&context.host, "start", &trigger));
        }
    }
    Ok(())
}
