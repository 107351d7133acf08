//! What a hosted directory adds to the specs of its servers and its members. No role has a key for it.

use std::collections::BTreeMap;

use muster_proto::{
    Host, PackageName,
    spec::{Directory, Hosted, PackageState, Samba, Time},
};

use super::{RoleReader, peers};
use crate::hosted::HostedDirectory;

/// apt would bring them with Samba, and they would admit the directory's users past sssd, under other ids.
const WINBINDS_MODULES: [&str; 2] = ["libnss-winbind", "libpam-winbind"];

pub fn as_nodes_know_it(r: &RoleReader<'_>, hosted: &HostedDirectory) -> Hosted {
    r.reads_known_nodes.set(true);
    Hosted { servers: hosted.servers.clone(), founding: r.resolver.known_nodes.directory.founding.clone() }
}

pub fn samba(r: &RoleReader<'_>, packages: &mut BTreeMap<PackageName, PackageState>) -> Option<Samba> {
    let ((domain, hosted), node) = r.inventory().hosted_directory().zip(r.node)?;
    if !hosted.is_server(node.name.as_str()) {
        return None;
    }
    for name in WINBINDS_MODULES.iter().filter_map(|name| name.parse().ok()) {
        packages.entry(name).or_insert(PackageState::Absent);
    }
    let known = &r.resolver.known_nodes.directory;
    Some(Samba {
        domain: domain.clone(),
        hosted: as_nodes_know_it(r, hosted),
        clients: peers::networks(r, vec![peers::Peers::Role("all".into())]),
        serial: known.serial,
        key_serial: known.key_serial,
        groups: known.groups.clone(),
        users: known.users.clone(),
    })
}

/// For a member whose roles name no time servers. Kerberos needs its clock to agree with the servers'.
pub fn time(r: &RoleReader<'_>, directory: Option<&Directory>) -> Option<Time> {
    let (hosted, node) = (directory?.hosted()?, r.node?);
    let servers = hosted.servers.iter().map(|server| Host::Name(server.dns_name.clone())).collect();
    hosted.server(&node.name).is_none().then_some(Time { servers })
}
