//! Units of every sort that systemd has: instances, aliases, sockets, masks, and those that run once.

use anyhow::Result;
use muster_tests::lab::{Container, Lab, stage};

use crate::site::{N1, prints, reports, succeeds};

pub fn stages(lab: &Lab, node: &Container) -> Result<()> {
    stage("a unit restarts for every file that systemd reads for it", || files_of_units(lab, node))?;
    stage("a stopped unit stays down, and one that runs once does so once a boot", || states(lab, node))?;
    stage("no unit that the node is reached by can be stopped", || way_in(lab, node))
}

/// Each number is in a file of its own, and is logged at each start of the unit that reads it.
fn workers([template, own, prefix, alias]: [u32; 4], port: u16) -> String {
    let drop_in = |name: &str, value: u32| format!("{{content: \"[Service]\\nEnvironment={name}={value}\\n\"}}");
    let (own, prefix) = (drop_in("OWN", own), drop_in("PREFIX", prefix));
    format!(
        "files:
  /usr/local/lib/systemd/system/site-worker@.service:
    content: |
      [Service]
      ExecStart=sh -c 'echo %i{template}$OWN$PREFIX >>/run/workers; exec sleep infinity'
      [Install]
      WantedBy=multi-user.target
  /etc/systemd/system/site-worker@.service.d/own.conf: {own}
  /usr/lib/systemd/system/site-.service.d/prefix.conf: {prefix}
  /etc/systemd/system/ssh.service.d/alias.conf: {{content: \"[Service]\\nExecStartPre=sh -c 'echo {alias} >>/run/sshds'\\n\"}}
  /etc/systemd/system/door.socket: {{content: \"[Socket]\\nListenStream=127.0.0.1:{port}\\n\"}}
  /etc/systemd/system/door.service: {{content: \"[Service]\\nExecStart=sleep infinity\\n\"}}
services: {{site-worker@a: running, sshd: running, door.socket: running, door: {{after: [services.door.socket]}}}}"
    )
}

fn files_of_units(lab: &Lab, node: &Container) -> Result<()> {
    for (numbers, port) in [([1, 1, 1, 1], 7001), ([2, 1, 1, 1], 7001), ([2, 2, 1, 1], 7001), ([2, 2, 2, 2], 7002)] {
        succeeds(lab, &workers(numbers, port))?;
    }
    prints(node, "cat /run/workers", "a111 a211 a221 a222")?;
    prints(node, "cat /run/sshds", "1 2")?;
    prints(node, "ss -Hltn | grep -o 127.0.0.1:700.; systemctl is-active door", "127.0.0.1:7002 active")?;
    node.changes_nothing()
}

fn once(version: u32) -> String {
    let unit = |name: &str, install: &str| {
        format!(
            "  /etc/systemd/system/{name}.service:
    content: \"[Service]\\nType=oneshot\\nExecStart=sh -c 'echo {name}{version} >>/var/tmp/{name}'\\n{install}\"\n"
        )
    };
    let install = "[Install]\\nWantedBy=multi-user.target\\n";
    format!(
        "files:\n{}{}{}services: {{static: running, enabled: running, late: {{after: ready}}, rpcbind: stopped, \
         chronyd: stopped, hidden: running}}",
        unit("static", ""),
        unit("enabled", install),
        unit("late", install)
    )
}

fn states(lab: &Lab, node: &Container) -> Result<()> {
    succeeds(lab, "vars: {}")?;
    node.sudo(
        "printf '[Service]\\nExecStart=sleep infinity\\n' >/usr/lib/systemd/system/hidden.service; systemctl mask hidden",
    )?;
    let units = "rpcbind.socket rpcbind hidden";
    let standing = format!("systemctl is-enabled chrony {units} || true; systemctl is-active {units} || true");
    node.sudo("systemctl start rpcbind")?;
    let before = node.sudo(&standing)?;
    let runs = "cat /var/tmp/{static,enabled,late}";
    let provoked =
        format!("rpcinfo &>/dev/null || true; systemctl start rpcbind.socket rpcbind; systemctl is-active {units}");

    succeeds(lab, &once(1))?;
    node.changes_nothing()?;
    prints(node, &format!("{runs}; {provoked}"), "static1 enabled1 late1 inactive inactive active")?;
    succeeds(lab, &once(2))?;
    node.reboot()?;
    node.wait_until("it is ready", "muster-agent status")?;
    node.changes_nothing()?;
    prints(node, runs, "static1 static2 static2 enabled1 enabled2 enabled2 late1 late2 late2")?;
    prints(node, &provoked, "inactive inactive active")?;

    reports(
        lab,
        &once(2).replace("echo static2", "echo no luck; exit 3; echo"),
        &["services static: failed", "no luck"],
    )?;
    succeeds(lab, "vars: {}")?;
    node.wait_until("rpcbind is back", "systemctl is-active rpcbind")?;
    prints(node, &format!("{standing}; find /etc/systemd -name '*muster-stopped*'"), &before)
}

/// `check` refuses their usual names, and cannot know the aliases that a node has.
fn way_in(lab: &Lab, node: &Container) -> Result<()> {
    node.sudo(
        "cd /etc/systemd/system; ln -s /lib/systemd/system/ssh.service login.service
        ln -s muster-agent.service agent.service; systemctl daemon-reload",
    )?;
    reports(lab, "services: {login: stopped, agent: stopped}", &["services login: failed", "lock the admin out"])?;
    lab.controller().until_reported(N1.name, &["services agent: failed", "does not stop itself"])?;
    succeeds(lab, "vars: {}")
}
