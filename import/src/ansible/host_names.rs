//! Ansible's hosts may be called anything. A node's name is one DNS label, under one domain.

use std::{cmp::Reverse, collections::BTreeMap, net::IpAddr};

use muster_inventory::LONGEST_DOMAIN;
use muster_proto::{DnsName, NodeName};

use crate::{
    draft::Draft,
    names::{Unique, label, some_of},
};

pub struct Named {
    pub name: String,
    /// Whether the new name no longer leads to the host.
    pub is_renamed: bool,
}

/// Also sets the cluster's name and domain.
pub fn name_nodes(hosts: &[&str], draft: &mut Draft) -> Vec<Named> {
    let domain = commonest(hosts.iter().filter_map(|host| Some(split(host)?.1)));
    draft.name_cluster(domain.as_ref().and_then(|domain| domain.as_str().split('.').next()));
    if let Some(domain) = &domain {
        draft.top["domain"] = domain.as_str().into();
        draft.note(format!("`cluster` and `domain` come from host names: each node is now NAME.{domain}"));
    }
    let natural = |host: &&str| match split(host) {
        Some((short, own_domain)) => short.parse::<NodeName>().ok().filter(|_| Some(own_domain) == domain),
        None => host.parse().ok(),
    };
    let mut taken = Unique::default();
    let kept: Vec<_> = hosts.iter().map(|host| natural(host).filter(|it| taken.claim_exactly(it.as_str()))).collect();
    let name = |(host, kept): (&&str, Option<NodeName>)| match (kept, split(host)) {
        (Some(name), _) => Named { name: name.to_string(), is_renamed: false },
        (None, Some((short, _))) if taken.claim_exactly(&label(short)) => {
            Named { name: label(short), is_renamed: true }
        }
        _ if host.parse::<IpAddr>().is_ok() => {
            Named { name: taken.claim(&label(&format!("ip-{host}"))), is_renamed: true }
        }
        _ => Named { name: taken.claim(&label(host)), is_renamed: true },
    };
    let named: Vec<_> = hosts.iter().zip(kept).map(name).collect();
    let is_news = |(host, it): &(&&str, &Named)| it.is_renamed || host.contains(|c: char| c.is_ascii_uppercase());
    let renamed: Vec<_> =
        hosts.iter().zip(&named).filter(is_news).map(|(host, it)| format!("{host} to {}", it.name)).collect();
    if !renamed.is_empty() {
        draft.note(format!("hosts renamed: {}", some_of(renamed)));
    }
    named
}

fn split(host: &str) -> Option<(&str, DnsName)> {
    let (short, domain) = host.split_once('.').filter(|_| host.parse::<IpAddr>().is_err())?;
    let is_domain = domain.len() <= LONGEST_DOMAIN && domain.contains(|c: char| c.is_ascii_alphabetic());
    Some((short, domain.parse().ok().filter(|_| is_domain)?))
}

/// Of equals, the least.
pub fn commonest<T: Ord>(items: impl Iterator<Item = T>) -> Option<T> {
    let mut counts = BTreeMap::<T, usize>::new();
    items.for_each(|item| *counts.entry(item).or_default() += 1);
    counts.into_iter().min_by_key(|(_, count)| Reverse(*count)).map(|(item, _)| item)
}
