//! The clock. The item `clock` corrects a far-off one from the controller's, and `ntp` then keeps it right.
//!
//! They are apart because installing an NTP client takes a clock that is good enough for TLS and signatures.

use std::time::Duration;

use anyhow::Result;
use muster_proto::{StepName, v1::StepState};

use super::{Step, joined};
use crate::{
    engine::{Key, Outcome},
    host::{Family, Host, clock, systemd::systemctl},
    plan::{Block, Contact, Context, Plan, Position},
};

pub const STEP: Step = Step {
    packages: |context, item, _| {
        let host = &context.host;
        let served = host.has_program("chronyd") || has_timesyncd(host) || host.is_container();
        if item == NTP && !served { vec!["chrony"] } else { Vec::new() }
    },
    ..Step::new(StepName::Time, items, plan)
};

const CLOCK: &str = "clock";
const NTP: &str = "ntp";

pub fn clock_key() -> Key {
    Key::new(StepName::Time, CLOCK)
}

fn items(context: &Context) -> Vec<String> {
    let ntp = context.desired.spec.time.as_ref().map(|_| NTP);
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

fn has_timesyncd(host: &Host) -> bool {
    host.exists("/usr/lib/systemd/systemd-timesyncd") || host.exists("/lib/systemd/systemd-timesyncd")
}

fn plan_ntp(plan: &mut Plan) -> Result<()> {
    let chrony = plan.host.has_program("chronyd") || !has_timesyncd(plan.host);
    let (unit, config) = match plan.host.family()? {
        _ if !chrony => ("systemd-timesyncd.service", "/etc/systemd/timesyncd.conf.d/muster.conf"),
        Family::Debian => ("chrony.service", "/etc/chrony/chrony.conf"),
        Family::RedHat => ("chronyd.service", "/etc/chrony.conf"),
    };
    let Some(time) = &plan.spec.time else {
        if plan.finish_files()? {
            plan.run(systemctl("try-restart", &[unit]));
        }
        return Ok(());
    };
    if chrony {
        // `prefer` ranks them above the sources that DHCP and other files add.
        let text: String = time.servers.iter().map(|server| format!("server {server} iburst prefer\n")).collect();
        let displaces = |words: &[&str]| matches!(words, ["server" | "pool", ..]);
        plan.block(config, &Block { text: &text, position: Position::Bottom, displaces: &displaces })?;
    } else {
        plan.config(config, &format!("[Time]\nNTP=\nNTP={}\n", joined(&time.servers, " ")))?;
    }
    let changed = plan.finish_files()?;
    plan.service(unit, changed)
}
