//! Merges the roles of each kind of node.

use std::sync::Arc;

use muster_proto::Family;

use crate::{
    merge::merge,
    model::Profile,
    yaml::{Map, Yaml},
};

/// A role's body or a node's `config`, ready to be laid over others.
#[derive(Clone)]
pub struct Layer {
    pub name: String,
    /// Without `use` and `os`.
    pub body: Yaml,
    pub os: Option<Yaml>,
    /// Those of the body and of its branches.
    pub open_keys: Vec<&'static str>,
}

impl Layer {
    pub fn new(name: String, whole: &Yaml, open_keys: Vec<&'static str>) -> Self {
        let mut body = whole.as_map().cloned().unwrap_or_else(Map::new);
        body.retain(|key, _| !matches!(&**key, "use" | "os"));
        Self { name, body: Yaml::map(whole.at, body), os: whole.get("os").cloned(), open_keys }
    }

    fn branch(&self, family: Family) -> Option<(String, Yaml)> {
        let body = self.os.as_ref()?.get(family.word()).filter(|body| body.as_map().is_some())?;
        Some((format!("{} on {family}", self.name), body.clone()))
    }
}

#[derive(Default)]
pub struct Profiles {
    made: usize,
}

impl Profiles {
    /// The inventory's `vars`, as a role that has nothing else. They keep their nulls.
    pub fn lowest(&mut self, vars: Yaml) -> Arc<Profile> {
        let (roles, open_keys, branches) = Default::default();
        let layers = vec![("vars".to_owned(), vars.clone())];
        Arc::new(Profile { id: self.next_id(), roles, config: vars, layers, open_keys, family: None, branches })
    }

    /// Each branch lies directly over its own role, so a later role still overrides it.
    pub fn lay(&mut self, under: &Arc<Profile>, roles: Vec<String>, layers: &[&Layer]) -> Arc<Profile> {
        let has_branch = |layer: &&Layer| Family::ALL.into_iter().any(|family| layer.branch(family).is_some());
        let mut branches = Vec::new();
        if !under.branches.is_empty() || layers.iter().any(has_branch) {
            for family in Family::ALL {
                let under = under.branches.iter().find(|branch| branch.family == Some(family)).unwrap_or(under);
                branches.push(self.merged(under, roles.clone(), layers, Some(family)).into());
            }
        }
        Arc::new(Profile { branches, ..self.merged(under, roles, layers, None) })
    }

    fn merged(&mut self, under: &Profile, roles: Vec<String>, over: &[&Layer], family: Option<Family>) -> Profile {
        let (mut config, mut layers, mut open_keys) =
            (under.config.clone(), under.layers.clone(), under.open_keys.clone());
        for layer in over {
            let branch = family.and_then(|family| layer.branch(family));
            for (name, body) in [(layer.name.clone(), layer.body.clone())].into_iter().chain(branch) {
                config = merge(Some(&config), &body);
                layers.push((name, body));
            }
            open_keys.extend(&layer.open_keys);
        }
        open_keys.sort_unstable();
        open_keys.dedup();
        Profile { id: self.next_id(), roles, config, layers, open_keys, family, branches: Vec::new() }
    }

    fn next_id(&mut self) -> usize {
        self.made += 1;
        self.made
    }
}
