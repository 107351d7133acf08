//! Opens ports in ufw with a block in `after.rules`. That loads at once however long it is, and follows the site's own rules.

use std::fmt::Write;

use anyhow::Result;

use super::opening::Opening;
use crate::{
    host::{Command, Host},
    plan::{Block, Plan, Position},
};

const MARK: &str = "-m comment --comment muster";

pub fn is_installed(host: &Host) -> bool {
    host.has_program("ufw")
}

fn is_enabled(host: &Host) -> Result<bool> {
    Ok(is_installed(host) && host.read_text("/etc/ufw/ufw.conf")?.lines().any(|line| line.trim() == "ENABLED=yes"))
}

pub fn plan_files(plan: &mut Plan, openings: &[Opening]) -> Result<()> {
    for (path, chain, is_ipv4) in
        [("/etc/ufw/after.rules", "ufw-after-input", true), ("/etc/ufw/after6.rules", "ufw6-after-input", false)]
    {
        let text = format!("*filter\n{}COMMIT\n", rules(chain, is_ipv4, openings)?);
        plan.block(path, &Block { text: &text, position: Position::Bottom, displaces: &|_| false })?;
    }
    Ok(())
}

/// They are inserted, since the chain starts by dropping the ports of SMB and DHCP.
fn rules(chain: &str, is_ipv4: bool, openings: &[Opening]) -> Result<String> {
    let mut text = String::new();
    for Opening { ports, from } in openings {
        let of_family = from.iter().flatten().filter(|network| network.addr().is_ipv4() == is_ipv4);
        let sources = of_family.map(|network| format!(" -s {network}")).chain(from.is_none().then(String::new));
        for source in sources {
            for (protocol, range) in ports {
                let range = range.to_string().replace('-', ":");
                writeln!(text, "-I {chain}{source} -p {protocol} --dport {range} {MARK} -j ACCEPT")?;
            }
        }
    }
    Ok(text)
}

/// Whether ufw is on, and the kernel has none of Muster's rules.
pub fn lacks_rules(host: &Host) -> Result<bool> {
    let has_rules =
        |program, chain| anyhow::Ok(host.output(&Command::new(program, ["-S", chain]))?.stdout.contains(MARK));
    Ok(is_enabled(host)? && !has_rules("iptables", "ufw-after-input")? && !has_rules("ip6tables", "ufw6-after-input")?)
}

pub fn reload(host: &Host) -> Result<()> {
    if is_enabled(host)? { host.run(&Command::new("ufw", ["reload"])).map(drop) } else { Ok(()) }
}

/// The ports of the rules that `ufw allow` has added, each with whether it is Muster's rule for sshd.
pub fn added_ports(host: &Host) -> Result<Vec<(u16, bool)>> {
    let added = host.run(&Command::new("ufw", ["show", "added"]))?;
    let rules = added.lines().filter(|line| line.starts_with("ufw allow") || line.starts_with("ufw limit"));
    let port = |rule: &str| rule.split([' ', '/']).rev().find_map(|word| word.parse().ok());
    Ok(rules.filter_map(|rule| Some((port(rule)?, rule.ends_with("comment 'muster-ssh'")))).collect())
}

/// The same rule as user data adds.
pub fn allow_ssh(port: u16) -> Command {
    Command::new("ufw", ["allow", &format!("{port}/tcp"), "comment", "muster-ssh"])
}

pub fn withdraw_ssh(port: u16) -> Command {
    Command::new("ufw", ["delete", "allow", &format!("{port}/tcp")])
}
