//! `nodes`: nodesets and their addresses.

use std::{collections::HashMap, net::IpAddr, sync::Arc};

use muster_proto::{NodeName, nodeset, split_number};

use super::roles::Roles;
use crate::{
    keys::{Keys, Shape::*, key},
    model::Node,
    problem::Position,
    reader::{Literal, Read},
    role::ROLE,
    yaml::Yaml,
};

pub const NODE: Keys = Keys {
    of: "a node",
    known: &[
        key("roles", Texts, "The roles, in the order that they are merged."),
        key("ip", Text, "If absent or empty, the address that the node calls from."),
        key("ip_from", Text, "The first address of a set of nodes."),
        key("public_ip", Text, "Its address from outside."),
        key("prefix", Text, "Default: the name without its trailing number."),
        key("config", Map(&ROLE), "The keys of a role, for these nodes alone."),
    ],
};

/// Gathers nodes, and sees to it that no name or address is used twice.
#[derive(Default)]
pub struct Nodes {
    nodes: Vec<Node>,
    place_by_name: HashMap<NodeName, Position>,
    name_by_address: HashMap<IpAddr, NodeName>,
}

impl Nodes {
    pub fn read(&mut self, r: &Literal<'_>, yaml: Option<&Yaml>, roles: &mut Roles) {
        for (set, at, entry) in r.entries(yaml, "`nodes`") {
            let names = self.claim_names(r, at, set);
            r.fields(entry, &NODE);
            let profile = roles.profile(r, entry);
            let prefix = read_prefix(r, entry);
            let mut ips = self.claim_ips(r, entry, &names).into_iter();
            let public_ip = self.claim_single(r, given(entry, "public_ip"), &names);
            for name in names {
                let prefix = prefix.clone().unwrap_or_else(|| default_prefix(&name));
                self.push(Node { name, prefix, ip: ips.next(), public_ip, pool: None, profile: profile.clone() });
            }
        }
    }

    pub fn push(&mut self, node: Node) {
        self.nodes.push(node);
    }

    pub fn sorted(mut self) -> Vec<Node> {
        self.nodes.sort_by(|a, b| nodeset::natural_order(a.name.as_str(), b.name.as_str()));
        self.nodes
    }

    /// The names of a nodeset that nothing else has.
    pub fn claim_names(&mut self, r: &Literal<'_>, at: Position, set: &str) -> Vec<NodeName> {
        let expanded = nodeset::expand(set).map_err(|why| r.report(at, why)).unwrap_or_default();
        if self.place_by_name.len() + expanded.len() > nodeset::MAX_NAMES {
            r.report(at, format!("the inventory has more than {} names", nodeset::MAX_NAMES));
            return Vec::new();
        }
        if set.contains('.') {
            r.report(
                at,
                format!("`{set}` has a dot; write the short name here, and the rest in the top-level `domain`"),
            );
            return Vec::new();
        }
        let names: Option<Vec<NodeName>> = expanded.iter().map(|name| r.parse_text(at, name)).collect();
        let mut names = names.unwrap_or_default();
        let mut repeated = Vec::new();
        names.retain(|name| {
            let earlier = self.place_by_name.insert(name.clone(), at);
            repeated.extend(earlier.map(|place| (name.clone(), place)));
            earlier.is_none()
        });
        if let Some((_, place)) = repeated.first() {
            let set = nodeset::fold(repeated.iter().map(|(name, _)| name.as_str()));
            r.report(at, format!("duplicate name: {set} is already {}", r.file_names.place(*place, at)));
        }
        names
    }

    fn claim_ips(&mut self, r: &Literal<'_>, entry: &Yaml, names: &[NodeName]) -> Vec<IpAddr> {
        let (ip, Some(from)) = (given(entry, "ip"), given(entry, "ip_from")) else {
            return self.claim_single(r, given(entry, "ip"), names).into_iter().collect();
        };
        if ip.is_some() {
            r.report(from.at, "give `ip` or `ip_from`, not both".into());
        }
        let Some(first) = r.address(from) else { return Vec::new() };
        let numbered = |(name, offset): (&NodeName, u32)| {
            let address = match first {
                IpAddr::V4(ip) => ip.to_bits().checked_add(offset).map(|bits| IpAddr::V4(bits.into())),
                IpAddr::V6(ip) => ip.to_bits().checked_add(offset.into()).map(|bits| IpAddr::V6(bits.into())),
            };
            let address = address.or_else(|| r.fail(from.at, format!("the addresses run out before {name}")))?;
            self.claim_address(r, from.at, address, name)
        };
        names.iter().zip(0..).map_while(numbered).collect()
    }

    fn claim_single(&mut self, r: &Literal<'_>, yaml: Option<&Yaml>, names: &[NodeName]) -> Option<IpAddr> {
        let yaml = yaml?;
        let address = r.address(yaml)?;
        if names.len() > 1 {
            return r.fail(yaml.at, format!("{} nodes cannot share one address; `ip_from` numbers a set", names.len()));
        }
        self.claim_address(r, yaml.at, address, names.first()?)
    }

    fn claim_address(&mut self, r: &Literal<'_>, at: Position, address: IpAddr, name: &NodeName) -> Option<IpAddr> {
        let holder = self.name_by_address.entry(address).or_insert_with(|| name.clone());
        if holder != name {
            return r.fail(at, format!("duplicate address: {name} and {holder} both have {address}"));
        }
        if address.is_unspecified() || address.is_multicast() {
            return r.fail(at, format!("{address} cannot be a node's address"));
        }
        Some(address)
    }
}

/// Terraform passes an address that it does not know yet as "".
fn given<'y>(entry: &'y Yaml, key: &str) -> Option<&'y Yaml> {
    entry.get(key).filter(|value| value.as_str() != Some(""))
}

pub fn read_prefix(r: &Literal<'_>, entry: &Yaml) -> Option<Arc<str>> {
    Some(r.parse::<NodeName>(entry.get("prefix")?)?.as_str().into())
}

/// A name that is all digits is its own prefix.
pub fn default_prefix(name: &NodeName) -> Arc<str> {
    let (prefix, _) = split_number(name.as_str());
    if prefix.is_empty() { name.as_str() } else { prefix }.into()
}
