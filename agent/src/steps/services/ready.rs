//! `muster-ready.target`, and what keeps an `after: ready` service from starting without it.

use std::collections::BTreeMap;

use anyhow::{Result, ensure};
use muster_proto::{
    Spec, StepName, UnitName,
    spec::{After, Service, ServiceState},
};

use super::watched::Watched;
use crate::{
    engine::Key,
    host::{
        Access, Entry, Host,
        systemd::{self, UNIT_DIRECTORY, Unit, systemctl},
    },
    plan::{Context, Plan},
    state::{Snapshot, Store},
    steps::{fingerprint, program},
};

pub const TARGET: &str = "muster-ready.target";
/// Its own item, since these must be in place before a package starts its service.
pub const CONDITIONS: &str = "start conditions";
/// No boot has it until the agent has found every step done.
const MARK: &str = "/run/muster-ready";

pub fn ready_key() -> Key {
    Key::new(StepName::Services, TARGET)
}

pub fn conditions_key() -> Key {
    Key::new(StepName::Services, CONDITIONS)
}

/// The unit's file outlasts a lost ledger, which must not make a running node upgrade and reboot.
pub fn has_been_ready(context: &Context) -> bool {
    context.ledger.read(|records| records.note(&ready_key()).is_some())
        || context.host.exists(&format!("{UNIT_DIRECTORY}/{TARGET}"))
}

/// The target's note: the units that it last started, each with a digest of its files.
type Started = BTreeMap<String, String>;

fn digest(files: &Snapshot) -> Result<String> {
    Ok(fingerprint(&serde_json::to_string(files)?))
}

pub fn has_started(context: &Context, unit: &str, files: &Snapshot) -> Result<bool> {
    let note = context.ledger.read(|records| records.note(&ready_key())).unwrap_or_default();
    Ok(serde_json::from_str::<Started>(&note).unwrap_or_default().remove(unit) == Some(digest(files)?))
}

pub fn late_services(spec: &Spec) -> impl Iterator<Item = (&UnitName, &Service)> + Clone {
    let is_late = |service: &Service| service.state == ServiceState::Running && service.after.contains(&After::Ready);
    spec.services.iter().filter(move |(_, service)| is_late(service))
}

pub fn items(context: &Context) -> impl Iterator<Item = String> {
    let conditions = late_services(&context.desired.spec).next().map(|_| CONDITIONS);
    conditions.into_iter().chain([TARGET]).filter(|_| !context.host.is_sandbox()).map(str::to_owned)
}

pub fn plan_conditions(plan: &mut Plan) -> Result<()> {
    for (name, _) in late_services(plan.spec) {
        let path = format!("{UNIT_DIRECTORY}/{}.d/muster-ready.conf", name.unit());
        plan.config(&path, &format!("[Unit]\nConditionPathExists={MARK}\n"))?;
    }
    if plan.finish_files()? {
        plan.reload_systemd();
    }
    Ok(())
}

pub fn plan_target(plan: &mut Plan) -> Result<()> {
    // One that comes after more than readiness is started by the agent, in its turn.
    let wanted = late_services(plan.spec).filter(|(_, service)| service.after == [After::Ready]);
    let wants: String = wanted.clone().map(|(name, _)| format!("Wants={}\n", name.unit())).collect();
    // With default dependencies, a target waits for what it wants.
    let text = format!(
        "[Unit]\nDescription=Every step of muster-agent is done\nDefaultDependencies=no\nConditionPathExists={MARK}\n\
         Conflicts=shutdown.target\nBefore=shutdown.target\n{wants}"
    );
    let path = format!("{UNIT_DIRECTORY}/{TARGET}");
    plan.config(&path, &text)?;
    match plan.finish_files()? {
        true if plan.creates(&path) => plan.call(format!("load {TARGET}"), |it| systemd::load_new(&it.host, TARGET)),
        true => plan.reload_systemd(),
        false => {}
    }
    if !plan.host.exists(MARK) || !systemd::state(plan.host, TARGET)?.active || plan.note().is_none() {
        require_trusted(plan.host)?;
        let mut started = Started::new();
        for (name, service) in wanted {
            let unit = Unit::find(plan.host, &name.unit())?;
            if !unit.state.active {
                let files = program::read_files(plan.context, Watched::of_unit(plan.spec, name, service, &unit).all())?;
                started.insert(unit.id, digest(&files)?);
            }
        }
        plan.memorise(&started)?;
        plan.call(format!("start {TARGET}"), |context| start_target(&context.host));
    }
    Ok(())
}

fn require_trusted(host: &Host) -> Result<()> {
    ensure!(!Store::at(host).is_revoked(), "a revoked node does not turn ready");
    Ok(())
}

pub fn start_target(host: &Host) -> Result<()> {
    require_trusted(host)?;
    host.write(MARK, &Entry::File { content: Vec::new(), access: Access::root(0o644) })?;
    host.run(&systemctl("start", &[TARGET])).map(drop)
}
