//! A local directory as a `source`.

use std::collections::BTreeMap;

use super::BODIES;
use crate::{
    template::Templates,
    yaml::{self, Entry, Map, Style, Value, Yaml},
};

pub fn has_body(file: &Yaml) -> bool {
    BODIES.iter().chain(&["absent"]).any(|key| file.get(key).is_some())
}

/// The entries of `files` that `entry` stands for, each directory before what is in it. `contents` are the files within
/// the local `directory`. `mode` and `template` are for the files alone.
pub fn of_directory(path: &str, entry: &Yaml, directory: &Yaml, contents: &[String]) -> BTreeMap<String, Yaml> {
    let with = |left_out: &[&str], key: &str, text: String| {
        let mut keys: Map = entry.as_map().cloned().unwrap_or_default();
        let key_at = keys.get("source").map_or(entry.at, |source| source.key_at);
        keys.retain(|key, _| !left_out.contains(&&**key));
        let value = Yaml { at: directory.at, value: Value::Scalar(text.into(), Style::Given { is_number: false }) };
        keys.insert(key.into(), Entry::new(key_at, value));
        Yaml::map(entry.at, keys)
    };
    let is_rendered = entry.get("template").and_then(|flag| yaml::boolean(flag.as_str()?)) != Some(false);
    let (local, mut entries) = (directory.as_str().unwrap_or_default(), BTreeMap::new());
    for inner in contents {
        for within in [""].into_iter().chain(inner.match_indices('/').map(|(end, _)| &inner[..end])) {
            let made = || with(&["source", "mode", "template"], "directory", "true".into());
            entries.entry(format!("{path}/{within}").trim_end_matches('/').to_owned()).or_insert_with(made);
        }
        // With both `a` and `a.j2`, neither may be lost.
        let plain = Templates::without_suffix(inner);
        let name = if is_rendered && contents.binary_search_by(|other| other.as_str().cmp(plain)).is_err() {
            plain
        } else {
            inner
        };
        entries.insert(format!("{path}/{name}"), with(&[], "source", format!("{local}/{inner}")));
    }
    entries
}
