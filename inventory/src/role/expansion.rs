//! Merges a node's roles again wherever a single `{{ }}` gives a list, a map or a number, or a `source` is a directory.
//!
//! What a template gives is data, and is never rendered. A template that gives text or fails stays in its place, where
//! its key's reader renders it and reports its errors.

use std::sync::Arc;

use indexmap::{IndexMap, IndexSet};

use super::{ROLE, files};
use crate::{
    edition::Edition,
    file_names::FileNames,
    keys::Shape,
    local_files::LocalFiles,
    memo::{Reads, identities},
    model::Node,
    render::{Job, Rendered},
    resolved::{Expanded, Waiting},
    resolver::Resolver,
    template::Templates,
    yaml::{Entry, Map, Style, Value, Yaml},
};

/// Finds the keys that need this, so that all others are merged once for all nodes.
pub struct Openness<'a> {
    pub templates: &'a Templates,
    pub local_files: &'a LocalFiles,
    pub file_names: &'a FileNames,
    pub edition: Edition,
}

impl Openness<'_> {
    /// Those of a role and of its branches.
    pub fn keys(&self, body: &Yaml) -> Vec<&'static str> {
        let branches = body.get("os").and_then(Yaml::as_map).into_iter().flatten().map(|(_, entry)| &entry.value);
        let entries = branches.chain([body]).filter_map(Yaml::as_map).flatten();
        let known = entries.filter_map(|(name, entry)| Some((ROLE.get(name)?, &entry.value)));
        let open = known.filter(|(key, value)| match key.name {
            "use" | "os" => false,
            "files" if self.may_have_directory(value) => true,
            _ => self.is_open(&key.shape, value),
        });
        open.filter(|_| self.edition >= Edition::Second).map(|(key, _)| key.name).collect()
    }

    fn is_open(&self, shape: &Shape, yaml: &Yaml) -> bool {
        match &yaml.value {
            Value::Null { .. } => false,
            Value::Scalar(..) if shape.takes_map() => self.templates.get(yaml).is_some(),
            Value::Scalar(..) => takes_data(shape) && self.templates.giving_data(yaml).is_some(),
            Value::List(items) => items.iter().any(|item| self.is_open(shape, item)),
            Value::Map(map) => {
                map.iter().any(|(key, entry)| shape.of_key(key).is_some_and(|it| self.is_open(it, &entry.value)))
            }
        }
    }

    fn may_have_directory(&self, files: &Yaml) -> bool {
        let mut sources = files.as_map().into_iter().flatten().filter_map(|(_, file)| file.value.get("source"));
        sources.any(|source| {
            let path = self.file_names.local_path(source.at, source.as_str().unwrap_or_default());
            self.templates.get(source).is_some() || self.local_files.directory(&path).is_some()
        })
    }
}

fn takes_data(shape: &Shape) -> bool {
    shape.takes_map() || shape.takes_list() || matches!(shape, Shape::Count)
}

/// Also returns what it has read of the node.
pub fn expand(resolver: &Resolver, node: &Node, key: &'static str) -> (Arc<Expanded>, Arc<Reads>) {
    resolver.expanded.get((key, identities(node, key)), node, || {
        let mut expander =
            Expander { resolver, node, path: vec![key.into()], reads: Reads::default(), done: Expanded::default() };
        let stack = node.profile.layers.iter().filter_map(|(_, layer)| layer.as_map()?.get(key)).cloned().collect();
        let shape = ROLE.get(key).map(|key| &key.shape);
        expander.done.value = expander.merge(shape, stack).map(|entry| entry.value);
        (expander.done.into(), expander.reads)
    })
}

struct Expander<'a> {
    resolver: &'a Resolver,
    node: &'a Node,
    path: Vec<Arc<str>>,
    reads: Reads,
    done: Expanded,
}

/// What each layer says of one key, lowest first.
type Stack = Vec<Entry>;

impl Expander<'_> {
    /// As `merge`, but from the top down, so that a template which is overridden is never evaluated.
    fn merge(&mut self, shape: Option<&Shape>, mut stack: Stack) -> Option<Entry> {
        let Entry { key_at, value, .. } = stack.pop()?;
        let top = self.given(shape, value);
        let value = match &top.value {
            Value::Null { .. } => return None,
            Value::Scalar(..) => top,
            Value::List(items) => {
                let spliced = items.iter().flat_map(|item| match self.given(shape, item.clone()) {
                    Yaml { value: Value::List(given), .. } if item.as_str().is_some() => given.to_vec(),
                    other => vec![other],
                });
                Yaml { at: top.at, value: Value::List(spliced.collect()) }
            }
            Value::Map(map) => {
                let mut maps = vec![map.clone()];
                for entry in stack.into_iter().rev() {
                    let beneath = self.given(shape, entry.value.clone());
                    match &beneath.value {
                        Value::Map(map) => maps.push(map.clone()),
                        // Its reader says what is wrong. Overriding it would lose its entries without a word.
                        _ if self.is_faulty(shape, &entry.value) => return Some(Entry { value: beneath, ..entry }),
                        _ => break,
                    }
                }
                Yaml::map(top.at, self.merge_maps(shape, &maps))
            }
        };
        Some(Entry::new(key_at, value))
    }

    /// For a value that lies beneath a map, and gives none.
    fn is_faulty(&self, shape: Option<&Shape>, yaml: &Yaml) -> bool {
        let templates = &self.resolver.inventory.templates;
        let fails = |template| self.resolver.data(Job { templates, template, yaml }, self.node).0.is_err();
        match (templates.get(yaml), shape) {
            (Some(Ok(_)), Some(Shape::Either(_))) => templates.giving_data(yaml).is_some_and(fails),
            (Some(_), Some(shape)) => shape.takes_map(),
            _ => false,
        }
    }

    /// `maps` are topmost first.
    fn merge_maps(&mut self, shape: Option<&Shape>, maps: &[Arc<Map>]) -> Map {
        let mut stacks = IndexMap::<Arc<str>, Stack>::new();
        for (key, entry) in maps.iter().rev().flat_map(|map| map.iter()) {
            // Those that were typed have their one spelling already.
            let key = shape.map_or(key.clone(), |shape| shape.normal_key(key).into());
            stacks.entry(key).or_default().push(entry.clone());
        }
        let mut merged = Map::new();
        for (key, stack) in &stacks {
            merged.extend(self.merge_key(shape, key, stack.clone()).map(|entry| (key.clone(), entry)));
        }
        if matches!(&self.path[..], [only] if &**only == "files") {
            self.add_directories(shape, &stacks, &mut merged);
        }
        merged
    }

    fn merge_key(&mut self, map: Option<&Shape>, key: &Arc<str>, stack: Stack) -> Option<Entry> {
        self.path.push(key.clone());
        let entry = self.merge(map.and_then(|shape| shape.of_key(key)), stack);
        self.path.pop();
        entry
    }

    fn given(&mut self, shape: Option<&Shape>, yaml: Yaml) -> Yaml {
        let templates = &self.resolver.inventory.templates;
        let template = templates.giving_data(&yaml).filter(|_| shape.is_some_and(takes_data));
        let Some(template) = template else { return yaml };
        let (outcome, reads) = self.resolver.data(Job { templates, template, yaml: &yaml }, self.node);
        self.reads.add(&reads);
        let Ok(rendered) = outcome else { return yaml };
        self.done.reads_known_nodes |= rendered.reads_known_nodes;
        match rendered.value.value {
            Value::List(_) | Value::Map(_) => self.note(&yaml, rendered),
            Value::Scalar(..) if matches!(shape, Some(Shape::Count)) => self.note(&yaml, rendered),
            _ => yaml,
        }
    }

    fn note<T>(&mut self, template: &Yaml, rendered: Rendered<T>) -> T {
        self.done.waits.extend(rendered.waits_for.map(|node| Waiting {
            path: self.path.clone(),
            at: template.at,
            node,
        }));
        rendered.value
    }

    /// Each file of a directory becomes an entry beneath all layers, so that any role can change or remove it.
    fn add_directories(&mut self, shape: Option<&Shape>, stacks: &IndexMap<Arc<str>, Stack>, files: &mut Map) {
        let mut sources: Vec<_> = files.iter().filter(|(_, file)| file.value.get("source").is_some()).collect();
        // The files of a directory that is named further down take the place of the outer one's.
        sources.sort_by_key(|(path, _)| path.len());
        let sources: Vec<_> = sources.into_iter().map(|(path, file)| (path.clone(), file.clone())).collect();
        for (path, entry) in sources {
            self.path.push(path.clone());
            let contents = self.contents(&entry.value);
            self.path.pop();
            let Some((directory, contents)) = contents else { continue };
            let mut removed = IndexSet::<String>::new();
            for (inner, value) in files::of_directory(&path, &entry.value, &directory, &contents) {
                let (inner, made): (Arc<str>, _) = (inner.into(), Entry { value, ..entry });
                if inner.match_indices('/').any(|(end, _)| removed.contains(&inner[..end])) {
                    continue;
                }
                let named = stacks.get(&inner).filter(|_| inner != path).cloned();
                let own = named.as_ref().and_then(|_| files.get(&inner));
                if own.is_some_and(|own| files::has_body(&own.value)) {
                    continue;
                }
                match self.merge_key(shape, &inner, [vec![made], named.unwrap_or_default()].concat()) {
                    Some(file) => drop(files.insert(inner, file)),
                    None => drop(removed.insert(inner.to_string())),
                }
            }
        }
    }

    /// For a file whose `source` is a directory: that as it was typed, and the files within it.
    fn contents(&mut self, file: &Yaml) -> Option<(Yaml, Arc<[String]>)> {
        let (inventory, source) = (&self.resolver.inventory, file.get("source")?);
        let templates = &inventory.templates;
        let rendered = match templates.get(source) {
            None => Rendered { value: source.as_str()?.to_owned(), waits_for: None, reads_known_nodes: false },
            Some(template) => {
                let (outcome, reads) =
                    self.resolver.text(Job { templates, template: template.as_ref().ok()?, yaml: source }, self.node);
                self.reads.add(&reads);
                let Rendered { value, waits_for, reads_known_nodes } = outcome.ok()?;
                Rendered { value: value.to_string(), waits_for, reads_known_nodes }
            }
        };
        self.done.reads_known_nodes |= rendered.reads_known_nodes;
        let contents = inventory.local_files.directory(&inventory.local_path(source, &rendered.value))?.ok()?;
        let typed = self.note(source, rendered).trim_end_matches('/').to_owned();
        // A generation must hold all of them, or it would list others than the disk did.
        contents.iter().for_each(|inner| {
            drop(inventory.local_files.get(&inventory.local_path(source, &format!("{typed}/{inner}"))))
        });
        Some((Yaml { at: source.at, value: Value::Scalar(typed.into(), Style::Given { is_number: false }) }, contents))
    }
}
