//! Keeps all but root from the cloud's metadata service, which hands out the node's user data.

use std::net::IpAddr;

use anyhow::Result;
use muster_proto::{Spec, spec::MetadataGuard};

use super::table::Table;
use crate::{plan::Plan, steps::joined};

pub const ITEM: &str = "metadata";
static TABLE: Table = Table {
    name: "muster_metadata",
    file: "/etc/muster/metadata.nft",
    unit: "muster-metadata-guard.service",
    description: "Keep unprivileged users from the metadata service",
};

pub fn guard(spec: &Spec) -> Option<&MetadataGuard> {
    spec.metadata_guard.as_ref().filter(|guard| !guard.addresses.is_empty())
}

pub fn plan(plan: &mut Plan) -> Result<()> {
    let Some(guard) = guard(plan.spec) else { return TABLE.plan_removal(plan) };
    let rules: String = rules(guard).iter().map(|rule| format!("    {rule}\n")).collect();
    // The priority is ahead of NAT, which may rewrite the address.
    let chain = format!("  chain output {{\n    type filter hook output priority -150; policy accept;\n{rules}  }}\n");
    TABLE.plan(plan, &chain, |_| Ok(()))
}

/// Only the one port, since some clouds serve DNS and time from the same address.
fn rules(guard: &MetadataGuard) -> Vec<String> {
    let (v4, v6): (Vec<IpAddr>, Vec<IpAddr>) = guard.addresses.iter().partition(|address| address.is_ipv4());
    let rule = |(family, addresses): (&str, Vec<IpAddr>)| {
        let (addresses, port) = (joined(&addresses, ", "), guard.port);
        format!("{family} daddr {{ {addresses} }} tcp dport {port} meta skuid != 0 reject with tcp reset")
    };
    [("ip", v4), ("ip6", v6)].into_iter().filter(|(_, addresses)| !addresses.is_empty()).map(rule).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_family_has_a_rule_for_the_one_port() {
        let addresses = ["192.0.2.1", "2001:db8::1", "192.0.2.2"].map(|address| address.parse().unwrap()).into();
        assert_eq!(
            rules(&MetadataGuard { addresses, port: 80, users: Vec::new() }),
            [
                "ip daddr { 192.0.2.1, 192.0.2.2 } tcp dport 80 meta skuid != 0 reject with tcp reset",
                "ip6 daddr { 2001:db8::1 } tcp dport 80 meta skuid != 0 reject with tcp reset",
            ]
        );
    }
}
