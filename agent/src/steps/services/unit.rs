//! One unit of the inventory's: what it takes to have it running.

use std::path::Path;

use anyhow::{Result, anyhow, bail, ensure};
use muster_proto::{
    UnitName,
    spec::{After, ServiceState},
};

use super::{
    note::Note,
    ready, release,
    start::{self, plan_enabling},
    stopped,
    watched::Watched,
};
use crate::{
    engine::{Kept, Waiting},
    host::{
        Entry,
        systemd::{self, UNIT_DIRECTORY, Unit, systemctl},
    },
    plan::Plan,
    state::{Purpose, Snapshot},
    steps::{filled, program},
};

pub fn plan(plan: &mut Plan, name: &UnitName) -> Result<()> {
    let note = plan.recall::<Note>();
    let mut unit = Unit::find(plan.host, &name.unit())?;
    if let Some(id) = note.as_ref().and_then(|note| note.id.as_ref()).filter(|_| !unit.state.exists) {
        unit = Unit::find(plan.host, id)?;
    }
    let Some(service) = plan.spec.services.get(name) else { return release::plan(plan, &unit, note) };
    let is_running = service.state == ServiceState::Running;
    if !unit.state.exists {
        ensure!(!is_running, "there is no unit {}; a package or a file has to bring it", name.unit());
        return Ok(());
    }
    let mut others = plan.spec.services.iter().filter(|(_, other)| other.state != service.state);
    if let Some((other, _)) = others.find(|(other, _)| unit.names.contains(&other.unit())) {
        bail!("{name} and {other} are one unit, and only one of them is listed as stopped");
    }
    let first = Note { active: unit.state.active, enabled: unit.state.enabled, ..Note::default() };
    let mut note = Note { id: Some(unit.id.clone()), ..note.unwrap_or(first) };
    if !is_running {
        return stopped::plan(plan, &unit, note);
    } else if unit.is_masked {
        return plan_unmasking(plan, &unit.id, note);
    }
    plan.memorise(&note)?;
    if plan.finish_files()? {
        plan.reload_systemd();
    }
    stopped::plan_trigger_starts(plan, &std::mem::take(&mut note.triggers))?;
    plan.memorise(&note)?;
    if !unit.runs_once {
        plan.watch(Kept::Unit(unit.id.clone()));
    }
    plan_enabling(plan, &unit, !service.after.contains(&After::Ready));
    plan_start(plan, &unit, &Watched::of_unit(plan.spec, name, service, &unit), note)
}

fn plan_unmasking(plan: &mut Plan, id: &str, mut note: Note) -> Result<()> {
    let is_mask = |path: String| {
        let is_link = plan.host.read(&path)? == Some(Entry::Link { target: "/dev/null".into() });
        ensure!(
            plan.spec.files.get(path.as_str()).is_none_or(|file| file.absent),
            "{id} is masked by {path}, which is listed under `files`"
        );
        Ok(is_link)
    };
    let verb = if is_mask(format!("{UNIT_DIRECTORY}/{id}"))? {
        note.masked = true;
        "unmask"
    } else if is_mask(format!("/run/systemd/system/{id}"))? {
        "unmask --runtime"
    } else {
        bail!("{id} is masked by its package, a generator or its template, which Muster does not undo");
    };
    plan.memorise(&note)?;
    plan.run(systemctl(verb, &[id]));
    plan.incomplete = true;
    Ok(())
}

fn is_another_specs(plan: &Plan, path: &str, files: &Snapshot) -> bool {
    match (plan.spec.file_content(path), files.get(path)) {
        (Some(wanted), Some(Some(Entry::File { content, .. }))) => {
            filled(plan.context, wanted).is_ok_and(|wanted| wanted != *content)
        }
        _ => false,
    }
}

/// On a held node, what is due for a unit follows from its files once they have been repaired.
fn as_the_spec_has_them(plan: &Plan, files: &mut Snapshot) {
    for (path, entry) in files {
        if let (Some(wanted), Some(Entry::File { content, .. })) = (plan.spec.file_content(path), entry)
            && let Ok(wanted) = filled(plan.context, wanted)
        {
            *content = wanted;
        }
    }
}

fn plan_start(plan: &mut Plan, unit: &Unit, watched: &Watched, note: Note) -> Result<()> {
    let (key, id, boot) = (plan.key.clone(), unit.id.clone(), Some(plan.host.boot_id()));
    let mut files = program::read_files(plan.context, watched.all())?;
    if plan.context.on_hold {
        as_the_spec_has_them(plan, &mut files);
    }
    let working = plan.context.ledger.snapshot(plan.key, Purpose::Working)?;
    let differs = |path: &&String| files.get(*path) != working.get(*path);
    let changed: Vec<_> = files.keys().chain(working.keys()).filter(differs).collect();
    // `muster-ready.target` has started it with these files already.
    let is_fresh = working.is_empty() && ready::has_started(plan.context, &id, &files)?;

    let has_run = unit.runs_once && (note.ran == boot || unit.has_succeeded && !unit.is_busy);
    let done = Note { ran: boot.filter(|_| unit.runs_once), ..note };
    if has_run && (changed.is_empty() || is_fresh) {
        if !changed.is_empty() {
            plan.guard(move |context| context.ledger.keep_snapshot(&key, Purpose::Working, &files));
        }
        return plan.memorise(&done);
    } else if unit.runs_once && unit.is_busy {
        plan.call(format!("wait for {id} to end"), move |context| start::await_end(&context.host, &id));
        plan.incomplete = true;
        return Ok(());
    }
    let verb = match (unit.state.active, changed.is_empty()) {
        (true, true) => return Ok(()),
        (false, true) => "start",
        // It only has to be seen to stay up.
        (true, false) if is_fresh => "start",
        (true, false) if changed.iter().all(|path| watched.only_reloads(path)) => "reload-or-restart",
        (_, false) => "restart",
    };
    // A later spec may have written it since this job began, and that spec must be the one to hear of a failure.
    if let Some(path) = changed.iter().find(|path| is_another_specs(plan, path, &files)) {
        bail!(Waiting::because(format!("waits for {path} to be as the inventory has it")));
    }
    // The `files` step has had systemd reload for the others.
    let is_unread = |path: &&String| {
        (systemd::is_unit_file(path) || unit.sources.contains(path)) && !Path::new(path).starts_with(UNIT_DIRECTORY)
    };
    if changed.iter().any(is_unread) {
        plan.reload_systemd();
    }
    plan.call(format!("{verb} {id}"), move |context| match start::start(&context.host, verb, &id) {
        // Another unit that reads them may have put the earlier ones back meanwhile.
        Ok(()) if program::read_files(context, files.keys().map(String::as_str))? != files => Ok(()),
        Ok(()) => context.ledger.keep_snapshot(&key, Purpose::Working, &files),
        Err(error) => {
            let error = anyhow!(context.desired.redact(&format!("{error:#}")));
            Err(start::fall_back(context, &key, &id, &files, working, error))
        }
    });
    plan.memorise(&done)
}
