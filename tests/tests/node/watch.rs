//! What goes down under a running agent. Nothing here asks it to look, and drift is a quarter of an hour away.

use anyhow::Result;
use muster_tests::command::Run;
use muster_tests::lab::{Container, Lab, stage};

use crate::site::{self, N1, prints, reports, succeeds};

pub fn stages(lab: &Lab, node: &Container) -> Result<()> {
    stage("a service, a socket, a mount and sshd are brought back", || repairs(lab, node))?;
    stage("a service that a package's scripts have stopped is left to them", || installation(lab, node))?;
    stage("a lost ledger is cured with no upgrade and no remount", || lost_ledger(lab, node))?;
    stage("a service that keeps dying stays failed", || crash_loops(lab, node))
}

const KEPT: &str = "files:
  /etc/systemd/system/steady.service: {content: \"[Service]\\nExecStart=sleep infinity\\n\"}
  /etc/systemd/system/gate.socket: {content: \"[Socket]\\nListenStream=127.0.0.1:7003\\nService=steady2.service\\n\"}
  /etc/systemd/system/steady2.service: {content: \"[Service]\\nExecStart=sleep infinity\\n\"}
services: {steady: running, steady2: {after: [services.gate.socket]}, gate.socket: running}
mounts: {/mnt/bound: {type: bind, source: /srv/bound}}";

fn repairs(lab: &Lab, node: &Container) -> Result<()> {
    succeeds(lab, KEPT)?;
    node.sudo("systemctl kill --signal=KILL steady2; systemctl stop gate.socket; umount /mnt/bound")?;
    node.wait_until(
        "they are back",
        "systemctl is-active steady2; systemctl is-active gate.socket; mountpoint /mnt/bound",
    )?;
    // It heard of them, and did not fall back to asking.
    prints(
        node,
        "journalctl _SYSTEMD_INVOCATION_ID=$(systemctl show -P InvocationID muster-agent) | grep -c D-Bus || true",
        "0",
    )?;
    // The agent has to find the bus again.
    node.sudo("systemctl restart dbus; systemctl restart systemd-logind; systemctl stop ssh")?;
    node.wait_until("it is ready", "muster-agent status; busctl list | grep muster-agent").map(drop)
}

fn installation(lab: &Lab, node: &Container) -> Result<()> {
    node.sudo(
        "systemd-run --quiet --unit installer python3 -c 'import fcntl, os, time
lock = open(\"/var/lib/dpkg/lock-frontend\", \"w\")
fcntl.lockf(lock, fcntl.LOCK_EX); os.system(\"systemctl stop steady\"); time.sleep(3600)'",
    )?;
    lab.controller().until_reported(N1.name, &["services steady: waiting", "packages are being installed"])?;
    prints(node, "systemctl is-active steady || true; systemctl stop installer", "inactive")?;
    node.wait_until("it is back", "systemctl is-active steady; muster-agent status").map(drop)
}

fn lost_ledger(lab: &Lab, node: &Container) -> Result<()> {
    let ledger = "/var/lib/muster-agent/ledger.json";
    succeeds(lab, &format!("{KEPT}\nupgrade: {{packages: first-boot}}"))?;
    let mount = "grep /mnt/bound /proc/self/mountinfo";
    let before = node.sudo(mount)?;
    node.sudo(&format!("cp {ledger} /root; systemctl stop muster-agent; : >{ledger}; systemctl start muster-agent"))?;
    node.wait_until("the damage is named", "(muster-agent status || true) | grep '^failed.*ledger.json is damaged'")?;
    node.sudo(&format!("mv {ledger} {ledger}.damaged"))?;
    node.wait_until("it is ready", "muster-agent status | grep 'past its first boot'")?;
    prints(node, mount, &before)?;
    // The later stages need what it knew.
    node.sudo(&format!("systemctl stop muster-agent; mv /root/ledger.json {ledger}; systemctl start muster-agent"))?;
    site::wait(lab)
}

fn crash_loops(lab: &Lab, node: &Container) -> Result<()> {
    let role = |ending: &str, restart: &str| {
        format!(
            "files:
  /etc/systemd/system/frail.service:
    content: |
      [Service]
      ExecStart=sh -c 'echo >>/run/frail; {ending}'
      Restart={restart}
services: {{frail: running}}"
        )
    };
    let stays_failed = "goal=$(($(wc -l </run/frail) + 2))
        until test $(wc -l </run/frail) -ge $goal; do
          (muster-agent status || true) | grep -q 'failed *services frail'; sleep 0.2
        done";
    for (ending, restart, words) in [
        ("sleep 3; echo no licence; exit 1", "no", "no licence"),
        ("sleep 3; echo no device; exit 1", "always", "no device"),
        ("sleep 3", "no", ""),
    ] {
        reports(lab, &role(ending, restart), &["services frail: failed: frail.service does not stay up", words])?;
        node.ssh().as_root(stays_failed).run()?;
        succeeds(lab, &role("exec sleep infinity", "no"))?;
    }
    succeeds(lab, "vars: {}")
}
