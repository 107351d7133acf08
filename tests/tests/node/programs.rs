//! Services, hooks and checks. The stages of `units`, `watch` and `system` share their boot.

use anyhow::{Result, ensure};
use muster_tests::command::{Run, printed};
use muster_tests::lab::{Container, Lab, stage};

use crate::site::{self, N1, prints, reports, succeeds};
use crate::{system, units, watch};

/// `app` starts only if its settings say `good`, and logs each start.
fn with_app(settings: &str, more: &str) -> String {
    format!(
        "files:
  /etc/app.conf: {{content: \"{settings}\\n\"}}
  /etc/systemd/system/app.service:
    content: |
      [Service]
      ExecStart=sh -c 'grep -q good /etc/app.conf || {{ echo bad settings; exit 1; }}; cat /etc/app.conf >>/run/starts; exec sleep infinity'
      [Install]
      WantedBy=multi-user.target
services:
  app: {{restart_on: [/etc/app.conf], {more}}}
"
    )
}

#[test]
#[ignore = "needs the lab: run make test as root"]
fn services_hooks_and_checks_run_when_they_should() -> Result<()> {
    Lab::test_without_domain(|lab| {
        let node = &lab.container(&N1);
        site::open(lab, &site::lone(&with_app("good 1", "")), &[&N1])?;
        stage("a service restarts for its files alone, and falls back", || service(lab, node))?;
        stage("hooks run once, on a change, or at each boot", || hooks(lab, node))?;
        stage("a hook's output and time are bounded, and it tells no secret", || unruly_hooks(lab, node))?;
        stage("a failed check takes the node out of ready", || check(lab, node))?;
        stage("a late service waits for readiness, also after a reboot", || late_service(lab, node))?;
        units::stages(lab, node)?;
        watch::stages(lab, node)?;
        system::stages(lab, node)
    })
}

fn service(lab: &Lab, node: &Container) -> Result<()> {
    succeeds(lab, &(with_app("good 1", "") + "vars: {unrelated: 1}\npackages: {sudo: present}"))?;
    succeeds(lab, &with_app("good 2", ""))?;
    prints(node, "cat /run/starts; systemctl is-enabled app", "good 1 good 2 enabled")?;
    node.changes_nothing()?;

    reports(
        lab,
        &with_app("broken", ""),
        &["services app: failed", "bad settings", "runs again with its earlier files"],
    )?;
    prints(node, "cat /etc/app.conf; systemctl is-active app", "good 2 active")?;
    succeeds(lab, &with_app("good 3", ""))?;

    node.sudo("systemctl disable --now app")?;
    site::look_for_drift(node)?;
    node.wait_until("the service is back", "systemctl is-active app; systemctl is-enabled app")?;
    succeeds(lab, "services: {chrony: stopped}")?;
    prints(
        node,
        "systemctl is-active app || true; find /etc/systemd -name app.service; systemctl is-enabled chrony || true",
        "inactive disabled",
    )?;
    succeeds(lab, "vars: {}")?;
    prints(node, "systemctl is-enabled chrony", "enabled")
}

fn hooks(lab: &Lab, node: &Container) -> Result<()> {
    let role = |version: u32| {
        format!(
            "files: {{/opt/log: {{mode: '0755', content: \"#!/bin/sh\\n# {version}\\necho $1 $(id -un) ${{#TOKEN}} >>/var/tmp/$2\\n\", template: false}}}}
hooks:
  z-first: {{run: [/opt/log, once, root.log], env: {{TOKEN: \"{{{{ secret('token') }}}}\"}}}}
  a-second: {{run: [/opt/log, changed, root.log], when: changed, after: [hooks.z-first]}}
  each-boot: {{run: [/opt/log, boot, user.log], when: boot, user: nobody}}"
        )
    };
    succeeds(lab, &role(1))?;
    node.changes_nothing()?;
    succeeds(lab, &role(2))?;
    succeeds(lab, "vars: {}")?;
    succeeds(lab, &role(2))?;
    node.reboot()?;
    node.wait_until("it is ready", "muster-agent status")?;
    prints(
        node,
        "cat /var/tmp/{root,user}.log",
        "once root 32 changed root 0 changed root 0 boot nobody 0 boot nobody 0",
    )
}

fn unruly_hooks(lab: &Lab, node: &Container) -> Result<()> {
    let hook = |script: &str| {
        format!(
            "hooks: {{bad: {{run: [sh, -c, '{script}'], timeout: 3s, env: {{TOKEN: \"{{{{ secret('token') }}}}\"}}}}}}"
        )
    };
    let flood = hook("yes | head -c 50M; echo it is $TOKEN; exit 3").replace("timeout: 3s", "timeout: 2m");
    let line = reports(lab, &flood, &["hooks bad: failed: exit status 3"])?;
    ensure!(line.ends_with("it is <secret token>") && line.len() < 200, "{line}");
    let token = lab.controller().text(&["secret", "get", "token"])?;
    ensure!(!node.sudo("journalctl; cat /var/lib/muster-agent/{status,ledger}.json")?.contains(token.trim()));

    reports(lab, &hook("trap \"\" TERM; sleep 7001 & yes"), &["hooks bad: failed: sh: timed out after 3s"])?;
    succeeds(lab, &hook("sleep 7002 &"))?;
    prints(node, "pgrep -cx 'sleep|yes' || true", "0")
}

const CHECK: &str = "checks: {healthy: {run: [test, '!', -e, /etc/sick], every: 1s}}\n";

fn check(lab: &Lab, node: &Container) -> Result<()> {
    succeeds(lab, CHECK)?;
    node.sudo("touch /etc/sick")?;
    lab.controller().until_reported(N1.name, &["checks healthy: failed: exit status 1"])?;
    let status = lab.controller().text(&["status"])?;
    ensure!(status.contains("1 failed") && status.contains("checks healthy"), "{status}");
    let own = node.ssh().as_root("muster-agent status").outcome()?;
    ensure!(own.status.code() == Some(1), "{}", printed(&own));
    node.sudo("rm /etc/sick")?;
    site::wait(lab)
}

fn late_service(lab: &Lab, node: &Container) -> Result<()> {
    succeeds(lab, &(with_app("good", "after: ready") + CHECK))?;
    prints(node, "systemctl is-active muster-ready.target app", "active active")?;
    // As a package's upgrade might.
    node.sudo("touch /etc/sick; systemctl enable app")?;
    node.reboot()?;
    node.wait_until("the check has failed", "(muster-agent status || true) | grep 'failed *checks healthy'")?;
    prints(node, "systemctl start app; systemctl is-active muster-ready.target app || true", "inactive inactive")?;
    node.sudo("rm /etc/sick")?;
    node.wait_until("it is ready", "muster-agent status")?;
    prints(node, "systemctl is-active muster-ready.target app; cat /run/starts", "active active good")
}
