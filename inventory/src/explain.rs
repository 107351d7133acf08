//! Which role set each of a node's values.

use std::cell::RefCell;

use muster_proto::{Family, v1::Origin};

use crate::{Node, Resolver, file_names::FileNames, role::RoleReader, yaml::Yaml};

impl Resolver {
    /// One for each value that is not a map, in the order of the merged roles. While the node's family is not known,
    /// what only one family gets stands under `os`.
    pub fn origins(&self, node: &Node) -> Vec<Origin> {
        if let Some(family) = self.known_nodes.family(node) {
            return self.origins_of(&node.on(family));
        }
        let mut origins = self.origins_of(node);
        let common = origins.len();
        for family in Family::ALL.into_iter().filter(|_| node.differs_by_family()) {
            for mut origin in self.origins_of(&node.on(family)) {
                if !origins[..common].contains(&origin) {
                    origin.path.splice(..0, ["os".into(), family.to_string()]);
                    origins.push(origin);
                }
            }
        }
        origins
    }

    fn origins_of(&self, node: &Node) -> Vec<Origin> {
        let config = RoleReader::new(self, Some(node), &RefCell::default()).whole_config();
        let layers: Vec<_> = node.profile.layers.iter().map(|(name, layer)| (name.as_str(), layer)).collect();
        let mut tracer = Tracer { names: &self.inventory.file_names, path: Vec::new(), origins: Vec::new() };
        tracer.trace(&config, &layers);
        tracer.origins
    }
}

struct Tracer<'a> {
    names: &'a FileNames,
    path: Vec<String>,
    origins: Vec<Origin>,
}

impl Tracer<'_> {
    /// `layers` are those that have something at `path`, each narrowed to that.
    fn trace(&mut self, merged: &Yaml, layers: &[(&str, &Yaml)]) {
        for (key, entry) in merged.as_map().into_iter().flatten() {
            let mut within: Vec<_> = layers.iter().filter_map(|(name, layer)| Some((*name, layer.get(key)?))).collect();
            if within.is_empty() {
                // A template or a directory gave it, and stands where the entry says.
                within.extend(layers.iter().rfind(|(_, layer)| holds(layer, entry.key_at)).or(layers.last()));
            }
            self.path.push(key.to_string());
            if entry.value.as_map().is_some_and(|map| !map.is_empty()) {
                self.trace(&entry.value, &within);
            } else if let Some(((set_by, _), beneath)) = within.split_last() {
                self.origins.push(Origin {
                    path: self.path.clone(),
                    set_by: (*set_by).into(),
                    file: self.names.name(entry.key_at.file),
                    line: entry.key_at.line.try_into().unwrap_or(u32::MAX),
                    overrides: beneath.iter().rev().map(|(name, _)| (*name).into()).collect(),
                });
            }
            self.path.pop();
        }
    }
}

fn holds(layer: &Yaml, at: crate::Position) -> bool {
    layer.at == at || layer.as_map().into_iter().flatten().any(|(_, entry)| entry.key_at == at)
}
