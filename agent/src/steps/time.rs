//! The clock. The item `clock` corrects a far-off one from the controller's, and `ntp` then keeps it right.
//!
//! They are apart because installing an NTP client takes a clock that is good enough for TLS and signatures.

use std::time::Duration;

use anyhow::{Result, bail, ensure};
use muster_proto::{
    Spec, StepName,
    spec::{PackageState, ServiceState},
    v1::StepState,
};

use super::{Step, joined};
use crate::{
    engine::{Key, Outcome, Waiting},
    host::{Family, Host, clock, systemd::systemctl},
    plan::{Block, Contact, Context, Plan, Position},
};

pub const STEP: Step = Step {
    packages: |context, item, _| if item == NTP { packages(context) } else { Vec::new() },
    parallel: true,
    ..Step::new(StepName::Time, items, plan)
};

const CLOCK: &str = "clock";
const NTP: &str = "ntp";

pub fn clock_key() -> Key {
    Key::new(StepName::Time, CLOCK)
}

fn items(context: &Context) -> Vec<String> {
    let spec = &context.desired.spec;
    let ntp = (spec.time.is_some() || spec.samba.is_some()).then_some(NTP);
    [CLOCK].into_iter().chain(ntp).map(str::to_owned).collect()
}

fn plan(plan: &mut Plan) -> Result<()> {
    if plan.host.is_container() {
        plan.outcome = Outcome::new(StepState::Skipped, "a container has its host's clock");
    } else if plan.key.item == CLOCK {
        plan_correction(plan);
    } else {
        plan_ntp(plan)?;
    }
    Ok(())
}

fn clock_error_ms(context: &Context) -> Option<i64> {
    context.contact.borrow().as_ref().and_then(Contact::clock_error_ms)
}

/// At most once a boot, and never against NTP, because it may be the controller that is wrong.
fn plan_correction(plan: &mut Plan) {
    let Some(error) = clock_error_ms(plan.context) else { return };
    let boot = Some(plan.host.boot_id());
    if plan.note() == boot || clock::is_synchronised(plan.host) {
        return;
    }
    let direction = if error > 0 { "forward" } else { "back" };
    let amount = humantime::format_duration(Duration::from_secs(error.unsigned_abs() / 1000));
    plan.call(format!("put the clock {direction} by {amount}, to the controller's"), |context| {
        // NTP may have stepped it meanwhile.
        clock_error_ms(context).map_or(Ok(()), |error| clock::set(&context.host, clock::now_ms().saturating_add(error)))
    });
    plan.remember(boot);
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Daemon {
    Chrony,
    Timesyncd,
}

impl Daemon {
    /// Where a machine has both, the first is used.
    const ALL: [Self; 2] = [Self::Chrony, Self::Timesyncd];

    fn package(self) -> &'static str {
        match self {
            Self::Chrony => "chrony",
            Self::Timesyncd => "systemd-timesyncd",
        }
    }

    fn is_installed(self, host: &Host) -> bool {
        match self {
            Self::Chrony => host.has_program("chronyd"),
            Self::Timesyncd => {
                ["/usr/lib", "/lib"].iter().any(|lib| host.exists(&format!("{lib}/systemd/systemd-timesyncd")))
            }
        }
    }

    fn is_stopped(self, spec: &Spec) -> bool {
        let names: &[_] = if self == Self::Chrony { &["chrony", "chronyd"] } else { &["systemd-timesyncd"] };
        names.iter().filter_map(|name| spec.services.get(*name)).any(|service| service.state == ServiceState::Stopped)
    }
}

/// The daemon that the inventory lists, or else chrony, unless the machine has one that may stay.
fn packages(context: &Context) -> Vec<&'static str> {
    let is_absent =
        |daemon: &Daemon| context.desired.spec.packages.get(daemon.package()).map(|it| *it == PackageState::Absent);
    let stays = |daemon: &Daemon| daemon.is_installed(&context.host) && is_absent(daemon).is_none();
    match Daemon::ALL.into_iter().find(|daemon| is_absent(daemon) == Some(false)) {
        _ if context.host.is_container() => Vec::new(),
        // timesyncd cannot serve the time.
        _ if context.desired.spec.samba.is_some() => vec![Daemon::Chrony.package()],
        Some(listed) => vec![listed.package()],
        None if Daemon::ALL.iter().any(stays) => Vec::new(),
        None => vec![Daemon::Chrony.package()],
    }
}

fn plan_ntp(plan: &mut Plan) -> Result<()> {
    let installed = Daemon::ALL.into_iter().filter(|daemon| daemon.is_installed(plan.host));
    let daemon = installed.min_by_key(|daemon| daemon.is_stopped(plan.spec));
    let (unit, config) = match (daemon, plan.host.family()?) {
        // Of several lists of servers, the last file's counts.
        (Some(Daemon::Timesyncd), _) => ("systemd-timesyncd.service", "/etc/systemd/timesyncd.conf.d/zz-muster.conf"),
        (_, Family::Debian) => ("chrony.service", "/etc/chrony/chrony.conf"),
        (_, Family::RedHat) => ("chronyd.service", "/etc/chrony.conf"),
    };
    let servers = plan.spec.time.as_ref().map(|time| time.servers.as_slice()).unwrap_or_default();
    if servers.is_empty() && plan.spec.samba.is_none() {
        if plan.finish_files()? && daemon.is_some() {
            plan.run(systemctl("try-restart", &[unit]));
        }
        return Ok(());
    }
    // Debian's chrony writes its configuration last, and would keep one that held only Muster's block.
    let Some(daemon) = daemon.filter(|daemon| *daemon == Daemon::Timesyncd || plan.host.exists(config)) else {
        bail!(Waiting::because(format!("waits for chrony to be installed, with its {config}")));
    };
    ensure!(!daemon.is_stopped(plan.spec), "`time.servers` needs {unit}, which `services` lists as stopped");
    if daemon == Daemon::Chrony {
        // `prefer` ranks them above the sources that DHCP and other files add.
        let text = servers.iter().map(|server| format!("server {server} iburst prefer\n")).collect::<String>()
            + &serving(plan.spec);
        let displaces = |words: &[&str]| !servers.is_empty() && matches!(words, ["server" | "pool", ..]);
        plan.block(config, &Block { text: &text, position: Position::Bottom, displaces: &displaces })?;
    } else {
        plan.config(config, &format!("[Time]\nNTP=\nNTP={}\n", joined(servers, " ")))?;
    }
    let changed = plan.finish_files()?;
    plan.service(unit, changed)
}

/// For a server of a hosted directory. With no source of time, the servers agree on one of their own clocks.
fn serving(spec: &Spec) -> String {
    let Some(samba) = &spec.samba else { return String::new() };
    let others = samba.hosted.servers.iter().filter(|server| server.node != spec.name);
    others.map(|server| format!("server {} iburst\n", server.dns_name)).collect::<String>()
        + "local stratum 10 orphan\nallow\n"
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::testing::Sandbox;

    #[test]
    fn the_daemon_that_will_be_there_is_waited_for() {
        let sandbox = Sandbox::new();
        let needed = |listed| packages(&sandbox.context(json!({"packages": listed})));
        assert_eq!(needed(json!({})), ["chrony"]);
        assert_eq!(needed(json!({"systemd-timesyncd": "present"})), ["systemd-timesyncd"]);
        sandbox.put("/usr/lib/systemd/systemd-timesyncd", "");
        assert_eq!(needed(json!({})), [""; 0]);
        assert_eq!(needed(json!({"chrony": "present"})), ["chrony"]);
        assert_eq!(needed(json!({"systemd-timesyncd": "absent"})), ["chrony"]);
    }
}
