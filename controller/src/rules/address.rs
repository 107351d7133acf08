//! Whether a machine is where the inventory says. Muster sets no addresses, and other nodes rely on the declared one.

use std::net::IpAddr;

use ipnet::IpNet;
use muster_inventory::{Node, admits};
use muster_proto::{
    StepName,
    v1::{Facts, StepReport, StepState},
};

use crate::{model::Snapshot, words};

/// The item of the step `hosts` that the controller adds to a report.
pub const ITEM: &str = "ip";

/// What one stream has shown of where its machine is.
pub struct Whereabouts {
    pub calls_from: IpAddr,
    /// The address that the node was known by before its present `ip`.
    pub former: Option<IpAddr>,
    pub interfaces: Vec<IpAddr>,
}

impl Whereabouts {
    pub fn note(&mut self, facts: &Facts) {
        let addresses = facts.interfaces.iter().flat_map(|interface| &interface.addresses);
        self.interfaces = addresses.filter_map(|address| Some(address.parse::<IpNet>().ok()?.addr())).collect();
    }

    pub fn fault(&self, snapshot: &Snapshot, node: &Node, is_sandbox: bool) -> Option<StepReport> {
        let declared = node.ip.filter(|ip| *ip != self.calls_from && !self.interfaces.contains(ip))?;
        // A sandbox has no interfaces of its own, so its `ip` may be made up from the start.
        let is_elsewhere = match is_sandbox {
            true => {
                self.former == Some(self.calls_from)
                    || !admits(snapshot.resolver.access(node).enrol.allow_from.as_deref(), self.calls_from)
            }
            false => !self.interfaces.is_empty(),
        };
        let alike = self.interfaces.iter().filter(|ip| ip.is_ipv4() == declared.is_ipv4()).take(4);
        let actual = match is_sandbox || self.interfaces.contains(&self.calls_from) || alike.clone().next().is_none() {
            true => self.calls_from.to_string(),
            false => words::list(alike),
        };
        is_elsewhere.then(|| StepReport {
            name: StepName::Hosts.to_string(),
            item: ITEM.into(),
            state: StepState::Failed.into(),
            detail: format!("the inventory says {declared}, and the machine has another address: {actual}"),
            ..StepReport::default()
        })
    }
}
