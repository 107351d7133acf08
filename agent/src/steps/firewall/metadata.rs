//! Keeps all but root from the cloud's metadata service, which hands out the node's user data.

use std::net::IpAddr;

use anyhow::Result;
use muster_proto::{Spec, StepName, spec::MetadataGuard};

use super::table::Table;
use crate::{
    engine::Key,
    host::{Host, users},
    plan::{Plan, left},
    state::Ledger,
    steps::joined,
};

pub const ITEM: &str = "metadata";
pub static TABLE: Table = Table {
    name: "muster_metadata",
    file: "/etc/muster/metadata.nft",
    unit: "muster-metadata-guard.service",
    description: "Keep unprivileged users from the metadata service",
};

pub fn guard(spec: &Spec) -> Option<&MetadataGuard> {
    spec.metadata_guard.as_ref().filter(|guard| !guard.addresses.is_empty())
}

/// Until there is a spec, the token is unspent and most worth stealing. The first spec replaces or removes this guard.
pub fn guard_before_enrolment(host: &Host, ledger: &Ledger) -> Result<()> {
    ledger.claim(&Key::new(StepName::Firewall, ITEM), TABLE.file, None)?;
    let installed = TABLE.install(host, &chains(&MetadataGuard::default(), &[0]));
    ledger.drift.leave(TABLE.file, host.read(TABLE.file)?.map(|written| left(Some(&written), false)));
    installed
}

pub fn plan(plan: &mut Plan) -> Result<()> {
    let Some(guard) = guard(plan.spec) else { return TABLE.plan_removal(plan) };
    let mut uids = vec![0];
    for name in &guard.users {
        match users::find(plan.host, name.as_str()) {
            Ok(user) => uids.push(user.owner.uid),
            // The guard goes up all the same.
            Err(error) => plan.late_failure(error.context("`enrol.metadata_users`")),
        }
    }
    uids.sort_unstable();
    uids.dedup();
    TABLE.plan(plan, &chains(guard, &uids), |_| Ok(()))
}

/// What is forwarded comes from a container or a guest, and has no owner here. The priority is ahead of NAT.
fn chains(guard: &MetadataGuard, uids: &[u32]) -> String {
    let chain = |hook: &str, condition: &str| {
        let rules = destinations(guard).map(|to| format!("    {to} {condition}reject with tcp reset\n"));
        format!(
            "  chain {hook} {{\n    type filter hook {hook} priority -150; policy accept;\n{}  }}\n",
            String::from_iter(rules)
        )
    };
    chain("output", &format!("meta skuid != {{ {} }} ", joined(uids, ", "))) + &chain("forward", "")
}

/// Only the one port, since some clouds serve DNS and time from the same address.
fn destinations(guard: &MetadataGuard) -> impl Iterator<Item = String> {
    let (v4, v6): (Vec<IpAddr>, Vec<IpAddr>) = guard.addresses.iter().partition(|address| address.is_ipv4());
    let families = [("ip", v4), ("ip6", v6)].into_iter().filter(|(_, addresses)| !addresses.is_empty());
    families.map(|(family, addresses)| {
        format!("{family} daddr {{ {} }} tcp dport {}", joined(&addresses, ", "), guard.port)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_family_has_a_rule_for_the_one_port() {
        let addresses = ["192.0.2.1", "2001:db8::1", "192.0.2.2"].map(|address| address.parse().unwrap()).into();
        assert_eq!(
            Vec::from_iter(destinations(&MetadataGuard { addresses, ..MetadataGuard::default() })),
            ["ip daddr { 192.0.2.1, 192.0.2.2 } tcp dport 80", "ip6 daddr { 2001:db8::1 } tcp dport 80"]
        );
    }
}
