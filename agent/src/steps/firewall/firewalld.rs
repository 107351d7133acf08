//! Opens ports in firewalld with a policy of Muster's own. That holds in every zone, and follows the zone's own rules.

use std::fmt::Write;

use anyhow::{Result, ensure};
use ipnet::IpNet;

use super::opening::Opening;
use crate::{
    host::{Access, Command, Host, Output, systemd},
    plan::{Plan, Undo},
};

const UNIT: &str = "firewalld.service";
const MOST_SILENCES: usize = 20;
const HEAD: &str =
    "<?xml version=\"1.0\" encoding=\"utf-8\"?>\n<!-- Written by muster-agent, which undoes edits. -->\n";

pub fn is_installed(host: &Host) -> bool {
    host.has_program("firewall-cmd")
}

fn is_running(host: &Host) -> Result<bool> {
    Ok(is_installed(host) && systemd::state(host, UNIT)?.active)
}

/// Only a firewalld that has run in this boot is started again: one that was just installed might shut the admin out.
/// The item's note is that boot.
pub fn plan_running(plan: &mut Plan, is_used: bool) -> Result<()> {
    let boot = Some(plan.host.boot_id());
    let state = if is_used && is_installed(plan.host) { systemd::state(plan.host, UNIT)? } else { Default::default() };
    let is_kept = state.active || state.enabled && plan.note() == boot;
    if is_kept {
        plan.running(UNIT, state.active);
    }
    plan.remember(if is_kept { boot } else { None });
    Ok(())
}

pub fn policy_file(name: &str) -> String {
    format!("/etc/firewalld/policies/{name}.xml")
}

pub fn plan_files(plan: &mut Plan, name: &str, openings: &[Opening]) -> Result<()> {
    let config = plan.host.read_text("/etc/firewalld/firewalld.conf")?;
    // Before firewalld 1.0, such a zone ends the matter before any later policy is asked.
    let zone_drops = config.lines().any(|line| ["DefaultZone=drop", "DefaultZone=block"].contains(&line.trim()));
    for (path, text) in files(name, if zone_drops { -1 } else { 1 }, openings)? {
        plan.file(&path, format!("{HEAD}{text}"), Access::root(0o644), Undo::Remove)?;
    }
    Ok(())
}

/// Sources go in sets, since firewalld is slow with thousands of rules.
fn files(name: &str, priority: i8, openings: &[Opening]) -> Result<Vec<(String, String)>> {
    let mut files = Vec::new();
    let mut policy = format!(
        "<policy priority=\"{priority}\" target=\"CONTINUE\">\n  <ingress-zone name=\"ANY\"/>\n  <egress-zone name=\"HOST\"/>\n"
    );
    for (index, Opening { ports, from }) in openings.iter().enumerate() {
        let ports = ports.iter().map(|(protocol, range)| format!("<port port=\"{range}\" protocol=\"{protocol}\"/>"));
        let Some(from) = from else {
            ports.into_iter().try_for_each(|port| writeln!(policy, "  {port}"))?;
            continue;
        };
        let (v4, v6): (Vec<IpNet>, Vec<_>) = from.iter().partition(|network| network.addr().is_ipv4());
        for (family, set_family, from) in [("ipv4", "inet", v4), ("ipv6", "inet6", v6)] {
            let set = format!("{name}-{index}-{family}");
            let source = match from[..] {
                [] => continue,
                // A set cannot hold the whole address space.
                [only] => format!("address=\"{only}\""),
                _ => {
                    let entries: String = from.iter().map(|network| format!("  <entry>{network}</entry>\n")).collect();
                    let option = format!("  <option name=\"family\" value=\"{set_family}\"/>\n");
                    let text = format!("<ipset type=\"hash:net\">\n{option}{entries}</ipset>\n");
                    files.push((format!("/etc/firewalld/ipsets/{set}.xml"), text));
                    format!("ipset=\"{set}\"")
                }
            };
            for port in ports.clone() {
                writeln!(policy, "  <rule family=\"{family}\"><source {source}/>{port}<accept/></rule>")?;
            }
        }
    }
    files.push((policy_file(name), policy + "</policy>\n"));
    Ok(files)
}

/// Whether a running firewalld answers `query` about the policy with no.
pub fn lacks(host: &Host, name: &str, query: &str) -> Result<bool> {
    let ask = Command::new("firewall-cmd", ["--policy", name, query]);
    Ok(is_running(host)? && !answer(host, &ask, &ask)?.status.success())
}

/// firewall-cmd gives up after 25 s, and firewalld goes on with the work. On a busy machine that is no refusal, and
/// `again` asks how it has ended.
fn answer(host: &Host, first: &Command, again: &Command) -> Result<Output> {
    let mut output = host.output(first)?;
    for _ in 0..MOST_SILENCES {
        if !output.complaint().contains("Did not receive a reply") {
            break;
        }
        output = host.output(again)?;
    }
    Ok(output)
}

pub fn reload(host: &Host) -> Result<()> {
    if is_running(host)? {
        let output =
            answer(host, &Command::new("firewall-cmd", ["--reload"]), &Command::new("firewall-cmd", ["--state"]))?;
        ensure!(output.status.success(), "firewalld refuses its settings: {}", output.complaint());
    }
    Ok(())
}
