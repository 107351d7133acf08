//! Boots that go wrong in the field: a controller that is late or gone, and clocks that are days off.

use std::time::{SystemTime, UNIX_EPOCH};

use anyhow::{Context, Result, ensure};
use muster_tests::command::eventually;
use muster_tests::lab::cluster::{self, CLIENT, MACHINES, SERVER};
use muster_tests::lab::{Lab, Machine, PATIENCE, Vm};
use serde_json::{Value, json};

const DAY: i64 = 24 * 60 * 60;
static CLOCK_ERROR_DAYS: [(&Machine, i32); 2] = [(&SERVER, 3), (&CLIENT, -3)];

pub fn without_a_controller(lab: &Lab) -> Result<()> {
    for (machine, days) in CLOCK_ERROR_DAYS {
        cluster::launch(lab, machine, days)?;
    }
    for (machine, days) in CLOCK_ERROR_DAYS {
        let vm = lab.vm(machine);
        vm.wait_for_ssh()?;
        boot_finishes(&vm)?;
        vm.sudo("test ! -e /usr/local/bin/muster-agent").context("there is an agent before there is a controller")?;
        let error = clock_error(&vm)?;
        ensure!((error - i64::from(days) * DAY).abs() < DAY, "{} is {error} s off, not {days} days", machine.name);
    }
    all_nodes_are(lab, "pending")
}

pub fn late_controller_makes_both_ready(lab: &Lab) -> Result<()> {
    lab.controller().serve()?;
    lab.controller().wait_until_ready()?;
    all_nodes_are(lab, "ready")?;
    for machine in MACHINES {
        lab.vm(machine).sudo("systemctl is-active muster-agent; muster-agent status")?;
    }
    Ok(())
}

pub fn clocks_are_right(lab: &Lab) -> Result<()> {
    for machine in MACHINES {
        let vm = lab.vm(machine);
        let error = clock_error(&vm)?;
        ensure!(error.abs() < 60, "the clock of {} is {error} s off", machine.name);
        let follows = match machine.name == SERVER.name {
            true => "timedatectl show-timesync | grep -A9 -x ServerAddress=10.77.0.1 | grep ^NTPMessage",
            false => r"chronyc -n -c sources | grep '^\^,\*,10.77.0.1,'",
        };
        vm.wait_until("it follows the lab's time server", follows)?;
    }
    Ok(())
}

pub fn to_ready_without_a_controller(lab: &Lab) -> Result<()> {
    lab.controller().stop()?;
    // Each serves NFS to the other, and the later one to go down would spend many minutes on a server that is gone.
    for machine in MACHINES {
        lab.vm(machine).sudo("systemctl stop muster-agent; systemctl stop home.mount shared.mount")?;
    }
    let reboot = |machine| {
        let vm = lab.vm(machine);
        vm.reboot()?;
        boot_finishes(&vm)
    };
    std::thread::scope(|scope| {
        let server = scope.spawn(|| reboot(&SERVER));
        reboot(&CLIENT).and(server.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
    })?;
    MACHINES
        .iter()
        .try_for_each(|machine| lab.vm(machine).wait_until("the agent is ready", "muster-agent status").map(drop))
}

/// A unit that waits for the controller, or is ordered after the end of the boot, would hold one of these for ever.
fn boot_finishes(vm: &Vm) -> Result<()> {
    let status = vm.sudo("cloud-init status --wait")?;
    ensure!(status.contains("status: done"), "cloud-init on {} says {status}", vm.machine.name);
    let result: Value = serde_json::from_str(&vm.sudo("cat /run/cloud-init/result.json")?)?;
    ensure!(result["v1"]["errors"] == json!([]), "cloud-init on {} ended with {result}", vm.machine.name);
    eventually("the boot ends", PATIENCE, || vm.sudo("systemctl is-active multi-user.target"))?;

    // systemd breaks an ordering cycle by dropping a job, after which the boot only seems whole.
    let journal = vm.sudo("journalctl --boot --output cat _PID=1")?;
    let cycle = journal.lines().find(|line| line.contains("ordering cycle"));
    ensure!(cycle.is_none(), "systemd on {} says {cycle:?}", vm.machine.name);
    Ok(())
}

/// Seconds by which the guest's clock lies outside the time that it took to read it; negative if slow.
fn clock_error(vm: &Vm) -> Result<i64> {
    let now = || -> Result<i64> { Ok(SystemTime::now().duration_since(UNIX_EPOCH)?.as_secs().try_into()?) };
    let before = now()?;
    let guest: i64 = vm.sudo("date +%s")?.trim().parse()?;
    Ok(guest - guest.clamp(before, now()?))
}

fn all_nodes_are(lab: &Lab, state: &str) -> Result<()> {
    let status = lab.controller().json(&["status"])?;
    let nodes = status["nodes"].as_array().context("the status lists no nodes")?;
    for machine in MACHINES {
        let is_so = nodes.iter().any(|node| node["name"] == machine.name && node["state"] == state);
        ensure!(is_so, "{} is not {state}: {status:#}", machine.name);
    }
    Ok(())
}
