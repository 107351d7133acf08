//! Which role set each of a node's values.

use muster_proto::v1::Origin;

use crate::{Node, yaml::Yaml};

impl Node {
    /// One for each value that is not a map, in the order of the merged roles.
    pub fn origins(&self) -> Vec<Origin> {
        let mut origins = Vec::new();
        let layers: Vec<_> = self.profile.layers.iter().map(|(name, layer)| (name.as_str(), layer)).collect();
        trace(&self.profile.config, &layers, &mut Vec::new(), &mut origins);
        origins
    }
}

/// `layers` are those that have something at `path`, each narrowed to that.
fn trace(merged: &Yaml, layers: &[(&str, &Yaml)], path: &mut Vec<String>, origins: &mut Vec<Origin>) {
    for (key, entry) in merged.as_map().into_iter().flatten() {
        let layers: Vec<_> = layers.iter().filter_map(|(name, layer)| Some((*name, layer.get(key)?))).collect();
        path.push(key.to_string());
        if entry.value.as_map().is_some_and(|map| !map.is_empty()) {
            trace(&entry.value, &layers, path, origins);
        } else if let Some(((set_by, _), beneath)) = layers.split_last() {
            origins.push(Origin {
                path: path.clone(),
                set_by: (*set_by).into(),
                line: entry.key_at.line.try_into().unwrap_or(u32::MAX),
                overrides: beneath.iter().rev().map(|(name, _)| (*name).into()).collect(),
            });
        }
        path.pop();
    }
}
