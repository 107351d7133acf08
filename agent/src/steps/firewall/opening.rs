//! Ports to open in a firewall that is not Muster's.

use std::collections::BTreeSet;

use anyhow::Result;
use ipnet::IpNet;
use muster_proto::spec::PortRange;

pub struct Opening {
    /// Each with `tcp` or `udp`.
    pub ports: BTreeSet<(&'static str, PortRange)>,
    /// Absent for anywhere.
    pub from: Option<Vec<IpNet>>,
}

pub fn tcp(port: u16) -> Result<(&'static str, PortRange)> {
    Ok(("tcp", port.to_string().parse()?))
}
