//! Other machines, as exports, firewall rules and `trust_hosts` name them: by `@role` or by network.

use ipnet::IpNet;
use muster_proto::parts::Shared;

use super::RoleReader;
use crate::{reader::Read, spelling, yaml::Yaml};

pub enum Peers {
    Role(String),
    Networks(Vec<IpNet>),
}

pub fn read(r: &RoleReader<'_>, yaml: Option<&Yaml>) -> Vec<Peers> {
    let inventory = r.inventory();
    r.non_empty_list(yaml, |item| {
        let text = r.text(item)?;
        match text.strip_prefix('@') {
            Some(role) if inventory.roles.contains_key(role) => Some(Peers::Role(role.to_owned())),
            Some(role) => {
                r.fail(item.at, format!("unknown role `{role}`{}", spelling::hint(role, inventory.role_names())))
            }
            None if inventory.roles.contains_key(&*text) && !inventory.networks.contains_key(&*text) => {
                r.fail(item.at, format!("`{text}` is not a network; did you mean the role, `\"@{text}\"`?"))
            }
            None => r.networks(item.at, &text, &inventory.networks).map(Peers::Networks),
        }
    })
}

/// In order, and none of them overlaps another.
pub fn networks(r: &RoleReader<'_>, peers: Vec<Peers>) -> Shared<Vec<IpNet>> {
    let (mut roles, mut listed) = (Vec::new(), Vec::new());
    for peers in peers {
        match peers {
            Peers::Role(role) => roles.push(role),
            Peers::Networks(networks) => listed.extend(networks),
        }
    }
    r.reads_known_nodes.set(r.reads_known_nodes.get() || !roles.is_empty());
    r.resolver.group(roles, listed).from
}
