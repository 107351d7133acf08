//! The dashboard's search: names and parts of them, nodesets, `@role`, pools and addresses.

use std::{collections::HashSet, net::IpAddr};

use muster_proto::{nodeset, v1::NodeStatus};
use serde::Serialize;

use super::overview::{shown_cause, shown_state, warns};

const MOST_ROWS: usize = 100;
/// Of roles and loose words. Each takes a pass over the nodes.
const MOST_WORDS: usize = 1000;

#[derive(Default, Serialize)]
pub struct Found<'a> {
    /// Of every match among the overview's nodes, the best first.
    places: Vec<usize>,
    nodeset: String,
    rows: Vec<Row<'a>>,
    /// The one node that is meant, if that is clear.
    meant: Option<&'a str>,
    /// Why the text cannot be searched for.
    problem: Option<String>,
}

#[derive(Serialize)]
struct Row<'a> {
    name: &'a str,
    state: &'static str,
    last_state: &'static str,
    last_seen_at: Option<&'a str>,
    ip: Option<&'a str>,
    roles: &'a [String],
    text: &'a str,
    warns: bool,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Match {
    Exact,
    Member,
    Start,
    Part,
}

#[derive(Default)]
struct Query {
    /// From nodesets.
    names: HashSet<String>,
    words: Vec<String>,
}

impl Query {
    fn parse(text: &str) -> Result<Self, String> {
        let (mut query, mut expanded) = (Self::default(), 0);
        for term in text.to_lowercase().split_whitespace().flat_map(nodeset::split).filter(|term| !term.is_empty()) {
            if term.contains(['[', ']', '!', '&', '^']) {
                let names = nodeset::expand(term)?;
                expanded += names.len();
                query.names.extend(names);
            } else {
                query.words.push(term.parse::<IpAddr>().map_or_else(|_| term.to_owned(), |ip| ip.to_string()));
            }
            if expanded > nodeset::MAX_NAMES || query.words.len() > MOST_WORDS {
                return Err("that is too many names to look for".into());
            }
        }
        Ok(query)
    }

    fn judge(&self, node: &NodeStatus) -> Option<Match> {
        if self.names.is_empty() && self.words.is_empty() {
            return Some(Match::Member);
        }
        let in_set = self.names.contains(&node.name).then_some(Match::Exact);
        self.words.iter().filter_map(|word| judge_word(word, node)).chain(in_set).min()
    }
}

fn judge_word(word: &str, node: &NodeStatus) -> Option<Match> {
    if let Some(role) = word.strip_prefix('@') {
        let has_role = role == "all" || node.roles.iter().any(|own| own.eq_ignore_ascii_case(role));
        return has_role.then_some(Match::Member);
    }
    let ip = node.ip.as_deref().unwrap_or_default();
    // A full name, as logs have it, starts with the node's own.
    if word.split('.').next() == Some(&node.name) || word == ip {
        Some(Match::Exact)
    } else if node.pool.as_deref() == Some(word) {
        Some(Match::Member)
    } else if node.name.starts_with(word) || word.contains(['.', ':']) && ip.starts_with(word) {
        Some(Match::Start)
    } else {
        node.name.contains(word).then_some(Match::Part)
    }
}

/// `only` is a shown state, "warning", or empty.
pub fn find<'a>(nodes: &'a [NodeStatus], text: &str, only: &str) -> Found<'a> {
    let query = match Query::parse(text) {
        Ok(query) => query,
        Err(problem) => return Found { problem: Some(problem), ..Found::default() },
    };
    let is_let_in = |node| only.is_empty() || only == shown_state(node) || only == "warning" && warns(node);
    let candidates = nodes.iter().enumerate().filter(|(_, node)| is_let_in(*node));
    let mut matches: Vec<_> = candidates.filter_map(|(place, node)| Some((query.judge(node)?, place, node))).collect();
    matches.sort_by_key(|(quality, ..)| *quality);
    let meant = match matches[..] {
        [(.., node)] => Some(node),
        [(Match::Exact, _, node), (second, ..), ..] if second != Match::Exact => Some(node),
        _ => None,
    };
    let row = |node: &'a NodeStatus| Row {
        name: &node.name,
        state: shown_state(node),
        last_state: node.state().word(),
        last_seen_at: node.last_seen_at.as_deref(),
        ip: node.ip.as_deref(),
        roles: &node.roles,
        text: shown_cause(&node.cause),
        warns: warns(node),
    };
    Found {
        places: matches.iter().map(|(_, place, _)| *place).collect(),
        nodeset: nodeset::fold(matches.iter().map(|(.., node)| node.name.as_str())),
        rows: matches.iter().take(MOST_ROWS).map(|(.., node)| row(node)).collect(),
        meant: meant.map(|node| node.name.as_str()),
        problem: None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_form_finds_its_nodes_and_the_exact_one_is_first() {
        let node = |(name, ip): (&str, &str)| NodeStatus {
            name: name.into(),
            ip: Some(ip.into()),
            pool: name.starts_with("big").then(|| "burst".into()),
            ..NodeStatus::default()
        };
        let nodes = [("big-gpu1", "10.0.0.10"), ("gpu10", "fd00::1"), ("gpu1", "10.0.0.1")].map(node);
        for (text, places, meant) in [
            ("GPU1", &[2, 1, 0][..], Some("gpu1")),
            ("gpu1.test.internal", &[2], Some("gpu1")),
            ("gpu", &[1, 2, 0], None),
            ("gpu[1-20]!gpu1", &[1], Some("gpu10")),
            ("gpu10 big-gpu1,", &[0, 1], None),
            ("10.0.0.1", &[2, 0], Some("gpu1")),
            ("FD00:0::1", &[1], Some("gpu10")),
            ("burst", &[0], Some("big-gpu1")),
            ("@all", &[0, 1, 2], None),
            ("@none", &[], None),
        ] {
            let found = find(&nodes, text, "");
            assert_eq!((&found.places[..], found.meant, found.problem), (places, meant, None), "{text}");
        }
        assert!(find(&nodes, "gpu[1-", "").problem.is_some());
        assert!(find(&nodes, &"a ".repeat(2000), "").problem.is_some());
    }
}
