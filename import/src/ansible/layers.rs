//! Merges values as an inventory does, and finds the layer that turns one value into another.

use std::collections::BTreeSet;

use serde_json::{Map, Value};

/// As an inventory lays a role over what is under it.
pub fn merge(under: &mut Value, over: &Value) {
    let Value::Object(entries) = over else { return under.clone_from(over) };
    let mut merged = if let Value::Object(map) = under.take() { map } else { Map::new() };
    for (key, value) in entries {
        if value.is_null() {
            merged.remove(key);
        } else {
            merge(merged.entry(key).or_insert(Value::Null), value);
        }
    }
    *under = merged.into();
}

/// What to lay over `given` to get `wanted`. Nothing can make a null, so those that are missing go in `lost_nulls`.
pub fn difference(
    given: Option<&Value>,
    wanted: &Value,
    path: &str,
    lost_nulls: &mut BTreeSet<String>,
) -> Option<Value> {
    if given == Some(wanted) {
        return None;
    }
    let Value::Object(entries) = wanted else {
        if wanted.is_null() {
            lost_nulls.insert(path.trim_start_matches('.').to_owned());
        }
        return (given.is_some() || !wanted.is_null()).then(|| wanted.clone());
    };
    let given = given.and_then(Value::as_object);
    let unwanted = given.into_iter().flat_map(Map::keys).filter(|key| !entries.contains_key(*key));
    let mut patch: Map<_, _> = unwanted.map(|key| (key.clone(), Value::Null)).collect();
    for (key, value) in entries {
        let change = difference(given.and_then(|map| map.get(key)), value, &format!("{path}.{key}"), lost_nulls);
        patch.extend(change.map(|change| (key.clone(), change)));
    }
    (given.is_none() || !patch.is_empty()).then(|| patch.into())
}
