//! The ports that a server of a hosted directory needs open, whichever firewall it has.

use anyhow::Result;
use ipnet::IpNet;
use muster_proto::spec::PortRange;

use super::opening::Opening;
use crate::{host::network, plan::Context};

/// Samba picks from these for the calls between servers.
pub const REPLICATION_PORTS: &str = "49152-49251";

pub fn openings(Context { host, desired, .. }: &Context) -> Result<Vec<Opening>> {
    let Some(samba) = &desired.spec.samba else { return Ok(Vec::new()) };
    let opening = |tcp: &[&str], udp: &[&str], from: Vec<IpNet>| {
        let ports = tcp.iter().map(|port| ("tcp", port)).chain(udp.iter().map(|port| ("udp", port)));
        let ports = ports.map(|(protocol, port)| Ok((protocol, port.parse::<PortRange>()?))).collect::<Result<_>>()?;
        anyhow::Ok(Opening { ports, from: Some(IpNet::aggregate(&from)) })
    };
    let mut clients = samba.clients.to_vec();
    for endpoint in &desired.spec.controllers {
        clients.extend(network::addresses(host, &endpoint.host.to_string())?.into_iter().map(IpNet::from));
    }
    let servers = desired.addresses()?.into_iter().filter(|(name, _)| samba.hosted.server(name).is_some());
    let servers = servers.map(|(_, address)| address.into()).collect();
    let mut openings = vec![
        // Kerberos, LDAP, changes of passwords, LDAP over TLS, and the time.
        opening(&["88", "389", "464", "636"], &["88", "123", "389", "464"], clients)?,
        opening(&["135", "445", REPLICATION_PORTS], &[], servers)?,
    ];
    openings.retain(|opening| opening.from.as_ref().is_some_and(|from| !from.is_empty()));
    Ok(openings)
}
