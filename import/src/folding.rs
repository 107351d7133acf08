//! Folds nodes that are alike into nodesets, and rising addresses into `ip_from`.

use std::{net::IpAddr, rc::Rc};

use anyhow::Result;
use indexmap::IndexMap;
use muster_proto::{nodeset, split_number};
use serde_json::{Map, Value};

use super::limits::{MAX_VALUES, result_too_large, weight};

const LONGEST_KEY: usize = 100;

pub struct Node {
    pub name: String,
    pub ip: Option<IpAddr>,
    /// Its other keys, as a map.
    pub entry: Rc<Value>,
}

pub fn fold(mut nodes: Vec<Node>) -> Result<Map<String, Value>> {
    nodes.sort_by(|a, b| nodeset::natural_order(&a.name, &b.name));
    let mut alike = IndexMap::<_, Vec<&Node>>::new();
    for node in &nodes {
        alike.entry((&node.entry, node.ip.is_some())).or_default().push(node);
    }
    let (mut entries, mut values) = (Map::new(), 0);
    for run in alike.values().flat_map(|nodes| nodes.chunk_by(|a, b| continues(a, b))) {
        for (set, nodes) in nodesets(run) {
            values += weight(&nodes[0].entry);
            if values > MAX_VALUES {
                return Err(result_too_large());
            }
            let mut entry = Value::clone(&nodes[0].entry);
            if let Some(ip) = nodes[0].ip {
                entry[if nodes.len() == 1 { "ip" } else { "ip_from" }] = ip.to_string().into();
            }
            entries.insert(set, entry);
        }
    }
    Ok(entries)
}

fn continues(node: &Node, next: &Node) -> bool {
    let rises = match (node.ip, next.ip) {
        (None, None) => return true,
        (Some(IpAddr::V4(a)), Some(IpAddr::V4(b))) => a.to_bits().checked_add(1) == Some(b.to_bits()),
        (Some(IpAddr::V6(a)), Some(IpAddr::V6(b))) => a.to_bits().checked_add(1) == Some(b.to_bits()),
        _ => false,
    };
    rises && split_number(&node.name).0 == split_number(&next.name).0
}

/// Halves a set until it is short enough to read, and expands to the right names: in order, if addresses go by that.
fn nodesets<'a>(nodes: &'a [&'a Node]) -> Vec<(String, &'a [&'a Node])> {
    let names = || nodes.iter().map(|node| node.name.as_str());
    let set = nodeset::fold(names());
    let is_right = |expanded: Vec<String>| nodes[0].ip.is_none() || expanded.iter().eq(names());
    if nodes.len() == 1 || set.len() <= LONGEST_KEY && nodeset::expand(&set).is_ok_and(is_right) {
        return vec![(set, nodes)];
    }
    let (first, second) = nodes.split_at(nodes.len() / 2);
    nodesets(first).into_iter().chain(nodesets(second)).collect()
}
