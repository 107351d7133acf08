//! What gives a well-formed spec, and would do nothing or do harm on a node. Only `check` looks for these, so none can
//! keep a stored generation from being served.

mod conflicts;
mod directory;
mod disks;
mod drop_ins;
mod nfs;
mod programs;

use std::{
    cell::{OnceCell, RefCell},
    collections::HashSet,
    net::Ipv4Addr,
};

use muster_proto::Spec;

use crate::{
    known_nodes::KnownNodes,
    model::Node,
    private_keys,
    problem::{Findings, Position},
    resolver::Resolver,
    role::RoleReader,
    yaml::Yaml,
};

pub struct Pitfalls<'a> {
    resolver: &'a Resolver,
    findings: &'a RefCell<Findings>,
    servers: nfs::Servers<'a>,
    profiles_seen: HashSet<usize>,
    /// Takes every address for known, so that no item is held back from the spec.
    holding_nothing: OnceCell<Resolver>,
}

impl<'a> Pitfalls<'a> {
    pub fn new(resolver: &'a Resolver, findings: &'a RefCell<Findings>) -> Self {
        let (profiles_seen, holding_nothing) = Default::default();
        Self { resolver, findings, servers: nfs::Servers::new(resolver), profiles_seen, holding_nothing }
    }

    pub fn check_top_level(&self, text: &str, document: &Yaml) {
        let findings = &mut self.findings.borrow_mut();
        // The whole text is stored, with its comments and the variables that nothing reads.
        private_keys::find(text).for_each(|at| findings.add(at, format!("this is {}", private_keys::ADVICE)));
        if let Some((yaml, settings)) = document.get("directory").zip(self.resolver.inventory.directory.as_ref()) {
            directory::check(yaml, settings, findings);
        }
    }

    pub fn check_node(&mut self, node: &Node, spec: &Spec) {
        let (r, config) = (&RoleReader::new(self.resolver, Some(node), self.findings), &node.profile.config);
        nfs::check_mounts(r, &self.servers, node, spec);
        nfs::check_exports(r, self.resolver, &self.servers, node, spec);
        disks::check(r, config, spec);
        // Paths are never templates, so one node shows these for all that share its roles.
        if self.profiles_seen.insert(node.profile.id) {
            let whole = if spec.held.is_empty() { None } else { self.spec_with_nothing_held(node) };
            conflicts::check(r, config, whole.as_ref().unwrap_or(spec));
            drop_ins::check(r, config, whole.as_ref().unwrap_or(spec));
            programs::check(r, config, whole.as_ref().unwrap_or(spec));
        }
    }

    fn spec_with_nothing_held(&self, node: &Node) -> Option<Spec> {
        let resolver = self.holding_nothing.get_or_init(|| {
            let inventory = &self.resolver.inventory;
            let stand_in = |node: &Node| (node.name.clone(), Ipv4Addr::new(192, 0, 2, 0).into());
            let known_nodes =
                KnownNodes { addresses: inventory.nodes.iter().map(stand_in).collect(), ..KnownNodes::default() };
            Resolver::new(inventory.clone(), known_nodes.into())
        });
        Some(RoleReader::new(resolver, Some(node), &RefCell::default()).read(&node.profile.config)?.spec)
    }
}

/// Where an item of a role's key is named.
fn item_at(config: &Yaml, key: &str, item: &str) -> Position {
    config.get(key).and_then(Yaml::as_map).and_then(|items| items.get(item)).map_or(config.at, |entry| entry.key_at)
}
