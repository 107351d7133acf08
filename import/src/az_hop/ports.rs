//! What az-hop's network security group lets in, as each role's firewall.

use anyhow::Result;
use serde_json::{Value, json};

use super::has;
use crate::{draft::Draft, settings::Setting};

/// Each part is a list of words. In `from`, a word with no `@` is a network.
struct Rule {
    name: &'static str,
    ports: &'static str,
    protocol: &'static str,
    from: &'static str,
    to: &'static str,
}

const fn tcp(name: &'static str, ports: &'static str, from: &'static str, to: &'static str) -> Rule {
    Rule { name, ports, protocol: "tcp", from, to }
}

const fn both(name: &'static str, ports: &'static str, from: &'static str, to: &'static str) -> Rule {
    Rule { protocol: "both", ..tcp(name, ports, from, to) }
}

const BATCH: &str = "6200 6817-6819 15001-15009 17001 32768-61000";
const CYCLECLOUD: &str = "5672 9443";
const DESKTOPS: &str = "80 443 5900-5910 61001-61010";
const LUSTRE: &str = "635 988";
const WEB: &str = "80 443";

const RULES: [Rule; 17] = [
    tcp("ssh", "22", "@bastion @compute bastion", "all"),
    tcp("ssh", "22", "@all bastion", "compute"),
    tcp("web", WEB, "anywhere", "ondemand"),
    both("batch", BATCH, "@ondemand @compute", "scheduler"),
    both("batch", BATCH, "@scheduler @compute", "ondemand compute"),
    both("slurmd", "6818", "@ondemand", "compute"),
    tcp("desktops", DESKTOPS, "@compute", "ondemand"),
    tcp("desktops", DESKTOPS, "@ondemand", "compute"),
    tcp("rdp", "3389", "@guacamole", "compute"),
    tcp("web", WEB, "@ondemand", "cyclecloud robinhood"),
    tcp("cyclecloud", CYCLECLOUD, "@scheduler @ondemand @guacamole @compute", "cyclecloud"),
    tcp("cyclecloud", CYCLECLOUD, "@cyclecloud", "scheduler ondemand guacamole"),
    tcp("lustre", LUSTRE, "@lustre @robinhood @ondemand @compute", "lustre"),
    tcp("lustre", LUSTRE, "@lustre", "robinhood ondemand"),
    tcp("telegraf", "8086", "@all", "grafana"),
    tcp("grafana", "3000", "@ondemand", "grafana"),
    tcp("ssh", "22", "anywhere", "bastion"),
];

pub fn read(config: &Setting<'_>, draft: &mut Draft) -> Result<()> {
    let by_default = !config.get("network.vnet.id").is_set();
    if !config.get("network.create_nsg").flag()?.unwrap_or(by_default) {
        draft.note("no role has a `firewall`, since az-hop makes no security group for this network");
        return Ok(());
    }
    draft.role("all");
    for rule in &RULES {
        let exists = |peer: &&str| match peer.strip_prefix('@') {
            Some(role) => has(draft, "roles", role),
            None => *peer == "anywhere" || has(draft, "networks", peer),
        };
        let from: Vec<_> = rule.from.split(' ').filter(exists).collect();
        let ports: Vec<_> = rule.ports.split(' ').map(|it| it.parse::<u16>().map_or(it.into(), Value::from)).collect();
        let mut entry = json!({"ports": ports, "from": from});
        if rule.protocol != "tcp" {
            entry["protocol"] = rule.protocol.into();
        }
        for role in rule.to.split(' ') {
            if !from.is_empty() && has(draft, "roles", role) {
                draft.role(role)["firewall"][rule.name] = entry.clone();
            }
        }
    }
    if let Some(port) = draft.top["roles"]["bastion"]["ssh"].get("port").cloned() {
        draft.role("bastion")["firewall"]["ssh"]["ports"] = json!([port]);
    }
    if !has(draft, "roles", "bastion") {
        draft.role("all")["firewall"]["ssh"] = json!({"ports": [22], "from": ["anywhere"]});
        draft.note("with no jumpbox, SSH is open to all that the cloud lets in; narrow `roles.all.firewall.ssh`");
    }
    Ok(())
}
