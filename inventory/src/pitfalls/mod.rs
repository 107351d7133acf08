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
    collections::{HashMap, HashSet},
    net::Ipv4Addr,
};

use muster_proto::{Spec, digest};

use crate::{
    documents::Documents,
    file_names::plain_path,
    known_nodes::KnownNodes,
    model::{Node, SecretSource},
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
    profiles_seen: HashSet<(usize, Vec<u8>)>,
    /// Takes every address for known, so that no item is held back from the spec.
    holding_nothing: OnceCell<Resolver>,
}

impl<'a> Pitfalls<'a> {
    pub fn new(resolver: &'a Resolver, findings: &'a RefCell<Findings>) -> Self {
        let (profiles_seen, holding_nothing) = Default::default();
        Self { resolver, findings, servers: nfs::Servers::new(resolver), profiles_seen, holding_nothing }
    }

    pub fn check_top_level(&self, documents: &Documents<'_>) {
        let findings = &mut self.findings.borrow_mut();
        // The whole text is stored, with its comments and the variables that nothing reads.
        for (file, text) in documents.texts.iter().enumerate() {
            private_keys::find(text)
                .for_each(|at| findings.add(Position { file, ..at }, format!("this is {}", private_keys::ADVICE)));
        }
        let directory = documents.parsed().and_then(|parsed| parsed.merged.get("directory"));
        if let Some((yaml, settings)) = directory.zip(self.resolver.inventory.directory.as_ref()) {
            directory::check(yaml, settings, findings);
        }
    }

    /// A generation stores every file that was fetched, also one that no node turns out to get.
    pub fn check_local_files(&self) {
        let (inventory, findings) = (&self.resolver.inventory, &mut self.findings.borrow_mut());
        let secret_files = inventory.secret_sources.iter().filter_map(|(name, source)| match source {
            SecretSource::File(path) => Some((inventory.local_files.identity(path), name)),
            SecretSource::Variable(_) => None,
        });
        let (secret_files, has_errors): (HashMap<_, _>, _) = (secret_files.collect(), findings.count() > 0);
        for file in inventory.local_files.fetched() {
            let path = plain_path(&file.path);
            if let Some(name) = secret_files.get(&inventory.local_files.identity(&file.path)) {
                let message =
                    format!("{path} holds the secret `{name}`, and as a local file it would be stored unencrypted");
                findings.add(
                    Position::START,
                    format!("{message}; write `secret: {name}`, and keep it out of any `source`"),
                );
            } else if let Some(Position { line, .. }) = file.private_key_at().filter(|_| !has_errors) {
                findings.add(Position::START, format!("line {line} of {path} holds {}", private_keys::ADVICE));
            }
        }
    }

    pub fn check_node(&mut self, node: &Node, spec: &Spec) {
        let r = &RoleReader::new(self.resolver, Some(node), self.findings);
        let config = &r.whole_config();
        nfs::check_mounts(r, config, &self.servers, node, spec);
        nfs::check_exports(r, config, self.resolver, &self.servers, node, spec);
        disks::check(r, config, spec);
        // One node shows these for all that share its roles and its paths.
        let is_given = node.profile.open_keys.contains(&"files");
        let paths = config.get("files").and_then(Yaml::as_map).filter(|_| is_given).into_iter().flatten();
        if self.profiles_seen.insert((node.profile.id, digest(paths.map(|(path, _)| path.as_bytes())))) {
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
        Some(RoleReader::new(resolver, Some(node), &RefCell::default()).resolve()?.spec)
    }
}

/// Where an item of a role's key is named.
fn item_at(config: &Yaml, key: &str, item: &str) -> Position {
    config.get(key).and_then(Yaml::as_map).and_then(|items| items.get(item)).map_or(config.at, |entry| entry.key_at)
}
