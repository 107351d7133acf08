//! Lays one role over another: maps merge by key, lists and scalars replace, and null removes.

use crate::yaml::{Entry, Map, Yaml};

pub fn merge(under: Option<&Yaml>, over: &Yaml) -> Yaml {
    let Some(entries) = over.as_map() else { return over.clone() };
    let mut merged = under.and_then(Yaml::as_map).cloned().unwrap_or_else(Map::new);
    for (key, over @ Entry { value, .. }) in entries {
        if value.is_null() {
            merged.shift_remove(key);
        } else {
            let value = merge(merged.get(key).map(|entry| &entry.value), value);
            merged.insert(key.clone(), Entry { value, ..*over });
        }
    }
    Yaml::map(over.at, merged)
}
