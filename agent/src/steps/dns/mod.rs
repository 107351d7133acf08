//! Name servers and search domains: through systemd-resolved where programs ask it, else in `resolv.conf`.

mod names;

use std::net::{IpAddr, Ipv4Addr};

use anyhow::{Result, bail};
use muster_proto::{StepName, spec::Dns};

use self::names::Needed;
use super::{Step, joined, one_item_if};
use crate::{
    host::{
        Entry, Host,
        systemd::{self, systemctl},
    },
    plan::{Block, Context, HEADER, Plan, Position},
};

pub const STEP: Step = Step::new(StepName::Dns, |context| one_item_if(context.desired.spec.dns.is_some()), plan);

const RESOLV_CONF: &str = "/etc/resolv.conf";
const RESOLVED: &str = "systemd-resolved.service";
/// resolved writes the servers that it uses here.
const RESOLVEDS_LISTING: &str = "/run/systemd/resolve/resolv.conf";
const STUB: IpAddr = IpAddr::V4(Ipv4Addr::new(127, 0, 0, 53));
const DHCPCD_CONF: &str = "/etc/dhcpcd.conf";
const NETWORK_MANAGER: &str = "NetworkManager.service";

fn plan(plan: &mut Plan) -> Result<()> {
    let dns = plan.spec.dns.as_ref().filter(|dns| !(dns.servers.is_empty() && dns.search.is_empty()));
    let resolved = systemd::state(plan.host, RESOLVED)?;
    let is_resolveds = resolved.exists && leads_to_resolved(plan.host.read(RESOLV_CONF)?);
    // Where it runs, `nsswitch.conf` may send programs to it whatever `resolv.conf` says.
    let has_resolved = is_resolveds || resolved.active;
    if let Some(dns) = dns {
        if has_resolved {
            // Each of these files is named to be read last.
            plan.config("/etc/systemd/resolved.conf.d/zz-muster.conf", &resolved_conf(dns))?;
        }
        if !is_resolveds {
            plan_resolv_conf(plan, dns)?;
        }
    }
    let changed = plan.finish_files()?;
    let needed = if changed { Needed::now(plan)? } else { Needed::default() };
    if let Some(dns) = dns.filter(|_| !plan.spec.owns_file(RESOLV_CONF)) {
        needed.ask_first(&dns.servers)?;
    }
    let tells_network_manager = changed && !is_resolveds && systemd::state(plan.host, NETWORK_MANAGER)?.active;
    if tells_network_manager {
        plan.run(systemctl("reload", &[NETWORK_MANAGER]));
    }
    if dns.is_some() && is_resolveds {
        plan.service(RESOLVED, changed)?;
    } else if changed && has_resolved {
        plan.run(systemctl("restart", &[RESOLVED]));
    }
    if !needed.is_empty() {
        let recover = move |Context { host, .. }: &Context| {
            if tells_network_manager {
                host.run(&systemctl("reload", &[NETWORK_MANAGER]))?;
            }
            if has_resolved { systemd::act(host, "restart", RESOLVED) } else { Ok(()) }
        };
        plan.trial("look up the names that the node needs", move |context| needed.require(&context.host), recover);
    }
    if let Some(dns) = dns.filter(|_| !plan.spec.owns_file(RESOLV_CONF)).cloned() {
        let listing = if is_resolveds { RESOLVEDS_LISTING } else { RESOLV_CONF };
        plan.check(move |context| require_servers(&context.host, listing, &dns));
    }
    Ok(())
}

fn leads_to_resolved(resolv_conf: Option<Entry>) -> bool {
    match resolv_conf {
        Some(Entry::Link { target }) => target.contains("systemd/resolv"),
        Some(Entry::File { content, .. }) => {
            !content.starts_with(HEADER.as_bytes()) && servers(&String::from_utf8_lossy(&content)).any(|it| it == STUB)
        }
        None => false,
    }
}

fn servers(resolv_conf: &str) -> impl Iterator<Item = IpAddr> {
    resolv_conf.lines().filter_map(|line| line.strip_prefix("nameserver")?.split_whitespace().next()?.parse().ok())
}

/// resolved lists no server that is its own stub.
fn require_servers(host: &Host, listing: &str, dns: &Dns) -> Result<()> {
    let used: Vec<_> = servers(&host.read_text(listing)?).collect();
    if let Some(missing) = dns.servers.iter().find(|server| **server != STUB && !used.contains(server)) {
        bail!("the resolver does not use {missing}: {listing} has [{}]", joined(&used, ", "));
    }
    Ok(())
}

fn plan_resolv_conf(plan: &mut Plan, dns: &Dns) -> Result<()> {
    // Each of these would write the file again with each DHCP lease.
    if plan.host.has_program("NetworkManager") {
        plan.config("/etc/NetworkManager/conf.d/zz-muster.conf", "[main]\ndns=none\n")?;
    }
    if plan.host.exists("/etc/dhcp/dhclient-enter-hooks.d") {
        plan.config("/etc/dhcp/dhclient-enter-hooks.d/zz-muster", "make_resolv_conf() { :; }\n")?;
    }
    if plan.host.exists(DHCPCD_CONF) {
        plan.block(
            DHCPCD_CONF,
            &Block { text: "nohook resolv.conf\n", position: Position::Top, displaces: &|_| false },
        )?;
    }
    let text = resolv_conf(dns, &machines_own(plan)?);
    plan.config(RESOLV_CONF, &text)
}

/// What `resolv.conf` would say without Muster.
fn machines_own(plan: &Plan) -> Result<String> {
    let own = match plan.context.ledger.original(RESOLV_CONF)? {
        Some(Entry::File { content, .. }) => String::from_utf8_lossy(&content).into_owned(),
        Some(Entry::Link { target }) if target.starts_with('/') => plan.host.read_text(&target)?,
        Some(Entry::Link { target }) => plan.host.read_text(&format!("/etc/{target}"))?,
        None => plan.host.read_text(RESOLV_CONF)?,
    };
    // The saved copy has the lease of its day. NetworkManager keeps this one current, even with `dns=none`.
    let current = plan.host.read_text("/run/NetworkManager/no-stub-resolv.conf")?;
    let is_current = own.starts_with("# Generated by NetworkManager") && servers(&current).next().is_some();
    Ok(if is_current { current } else { own })
}

fn resolved_conf(dns: &Dns) -> String {
    let mut text = String::from("[Resolve]\n");
    let mut domains: Vec<_> = dns.search.iter().map(ToString::to_string).collect();
    if !dns.servers.is_empty() {
        text += &format!("DNS=\nDNS={}\n", joined(&dns.servers, " "));
        // Otherwise the servers that DHCP gave a link are asked as well, and may answer first.
        domains.push("~.".into());
    }
    let reset = if dns.search.is_empty() { "" } else { "Domains=\n" };
    text + &format!("{reset}Domains={}\n", domains.join(" "))
}

fn resolv_conf(dns: &Dns, own: &str) -> String {
    let stays = |line: &&str| match line.split_whitespace().next() {
        Some("nameserver") => dns.servers.is_empty(),
        Some("search" | "domain") => dns.search.is_empty(),
        Some(word) => !word.starts_with(['#', ';']),
        None => false,
    };
    let servers = dns.servers.iter().map(|server| format!("nameserver {server}"));
    let search = (!dns.search.is_empty()).then(|| format!("search {}", joined(&dns.search, " ")));
    servers.chain(search).chain(own.lines().filter(stays).map(str::to_owned)).map(|line| line + "\n").collect()
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;

    #[test]
    fn an_empty_list_leaves_the_machines_setting() {
        let own = "# from DHCP\nnameserver 10.0.0.2\nsearch cloud.test\noptions edns0\n";
        let servers = from_value(json!({"servers": ["fd00::1"], "search": []})).unwrap();
        assert_eq!(resolv_conf(&servers, own), "nameserver fd00::1\nsearch cloud.test\noptions edns0\n");
        assert_eq!(resolved_conf(&servers), "[Resolve]\nDNS=\nDNS=fd00::1\nDomains=~.\n");

        let search = from_value(json!({"servers": [], "search": ["a.test", "b.test"]})).unwrap();
        let text = resolv_conf(&search, own);
        assert_eq!(text, "search a.test b.test\nnameserver 10.0.0.2\noptions edns0\n");
        assert_eq!(resolv_conf(&search, &text), text);
        assert_eq!(resolved_conf(&search), "[Resolve]\nDomains=\nDomains=a.test b.test\n");
    }

    #[test]
    fn fuzz_resolv_conf() {
        muster_fuzz::text(&["# a\nnameserver 1.1.1.1\r\n search a b\noptions ndots:2"], |own| {
            let written = resolv_conf(&Dns { servers: vec![[10, 0, 0, 1].into()], search: Vec::new() }, own);
            let is_server = |line: &&str| line.split_whitespace().next() == Some("nameserver");
            assert_eq!(Vec::from_iter(written.lines().filter(is_server)), ["nameserver 10.0.0.1"]);
        });
    }
}
