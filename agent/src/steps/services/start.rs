//! Starts a unit. If it does not start with its new files, it gets back those that it last started with.

use std::{
    sync::{PoisonError, RwLock},
    thread,
    time::{Duration, Instant},
};

use anyhow::{Context as _, Result, anyhow, ensure};
use muster_proto::StepName;

use crate::{
    engine::Key,
    host::{
        Host,
        systemd::{self, Unit, systemctl},
    },
    plan::{Context, Plan},
    state::Snapshot,
    steps::program,
};

/// systemd counts most services as started once it has forked them.
const SETTLING: Duration = Duration::from_secs(1);
/// systemd gives a unit that runs once all the time that it wants.
const LONGEST_RUN: Duration = Duration::from_secs(3600);

pub fn plan_enabling(plan: &mut Plan, unit: &Unit, enabled: bool) {
    if unit.state.can_be_enabled && unit.state.enabled != enabled {
        plan.run(systemctl(if enabled { "enable" } else { "disable" }, &[&unit.id]));
    }
}

pub fn start(host: &Host, verb: &str, name: &str) -> Result<()> {
    // A service that is stopped for its socket's sake must not be taken for one that did not stay up.
    static SOCKETS: RwLock<()> = RwLock::new(());
    // Failures in a row would otherwise use up the starts that systemd allows.
    host.output(&systemctl("reset-failed", &[name]))?;
    let unit = Unit::find(host, name)?;
    if unit.runs_once {
        return systemd::act_within(host, verb, name, LONGEST_RUN);
    } else if name.ends_with(".socket") {
        let _alone = SOCKETS.write().unwrap_or_else(PoisonError::into_inner);
        return start_socket(host, verb, &unit);
    }
    let _shared = SOCKETS.read().unwrap_or_else(PoisonError::into_inner);
    systemd::act(host, verb, name)?;
    let restarts = Unit::find(host, name)?.restarts;
    thread::sleep(SETTLING);
    // With `Restart=`, it may be up again already.
    let later = Unit::find(host, name)?;
    ensure!(
        later.state.active && later.restarts <= restarts,
        "{name} did not stay up: {}",
        systemd::last_run(host, name)
    );
    Ok(())
}

fn require_active(host: &Host, name: &str) -> Result<()> {
    ensure!(systemd::state(host, name)?.active, "{name} did not stay up: {}", systemd::last_run(host, name));
    Ok(())
}

/// systemd refuses to start a socket while its service runs.
fn start_socket(host: &Host, verb: &str, socket: &Unit) -> Result<()> {
    let mut running = Vec::new();
    for service in socket.triggers.iter().filter(|_| verb != "start" || !socket.state.active) {
        if systemd::state(host, service)?.active {
            systemd::act(host, "stop", service)?;
            running.push(service);
        }
    }
    let started = systemd::act(host, verb, &socket.id).and_then(|()| require_active(host, &socket.id));
    let resumed = running.iter().try_for_each(|service| systemd::act(host, "start", service));
    started.and(resumed)
}

/// For a run that something else began. `systemctl start` would begin another, if it came a moment too late.
pub fn await_end(host: &Host, name: &str) -> Result<()> {
    let begun = Instant::now();
    while Unit::find(host, name)?.is_busy {
        ensure!(begun.elapsed() < LONGEST_RUN, "{name} has run for {}", humantime::format_duration(LONGEST_RUN));
        thread::sleep(SETTLING);
    }
    Ok(())
}

/// Returns the error to show. The files' own items show it too, and leave them as they are.
pub fn fall_back(
    context: &Context,
    key: &Key,
    unit: &str,
    files: &Snapshot,
    mut working: Snapshot,
    error: anyhow::Error,
) -> anyhow::Error {
    if working.is_empty() {
        return error;
    }
    // A new drop-in or override has to go. Any other newly watched path may hold what the unit has had all along.
    let is_template = |path: &str| path.rsplit('/').next().is_some_and(|name| name.contains("@."));
    for path in files.keys().filter(|path| systemd::is_unit_file(path) && !is_template(path)) {
        if let Ok(original) = context.ledger.original(path) {
            working.entry(path.clone()).or_insert(original);
        }
    }
    // What the spec has dropped is no longer Muster's to write.
    working.retain(|path, entry| files.get(path).is_some_and(|current| current != entry));
    working.retain(|path, entry| program::can_be_put_back(&context.desired.spec, path, entry.as_ref()));
    if working.is_empty() {
        return error;
    }
    let recover = || {
        context.restore(&working)?;
        systemd::reload(&context.host)?;
        start(&context.host, "restart", unit)
    };
    for path in working.keys() {
        context.undone(&Key::new(StepName::Files, path), anyhow!("{unit} does not start with it, so it was put back"));
    }
    match recover().context("nor does it start with its earlier files") {
        Ok(()) => context.undone(key, anyhow!("{error:#}; it runs again with its earlier files")),
        Err(worse) => context.undone(key, anyhow!("{error:#}; {}", context.desired.redact(&format!("{worse:#}")))),
    }
}
