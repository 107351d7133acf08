//! How much an import takes on. Each limit is tested before the work that it guards.

use muster_inventory::yaml::{self, Yaml};
use serde_json::Value;

pub use muster_inventory::yaml::{MAX_DEPTH, MAX_VALUES};

/// Of all files together.
pub const MAX_BYTES: usize = 64 << 20;
pub const MAX_HOSTS: usize = 200_000;

/// Long text counts as several values, so that aliases cannot multiply it unseen.
pub fn text_weight(text: &str) -> usize {
    1 + text.len() / 32
}

pub fn yaml_weight(yaml: &Yaml) -> usize {
    match &yaml.value {
        yaml::Value::Null { .. } => 1,
        yaml::Value::Scalar(text, _) => text_weight(text),
        yaml::Value::List(items) => 1 + items.iter().map(yaml_weight).sum::<usize>(),
        yaml::Value::Map(map) => {
            1 + map.iter().map(|(key, it)| text_weight(key) + yaml_weight(&it.value)).sum::<usize>()
        }
    }
}

pub fn weight(value: &Value) -> usize {
    match value {
        Value::String(text) => text_weight(text),
        Value::Array(items) => 1 + items.iter().map(weight).sum::<usize>(),
        Value::Object(map) => map_weight(map),
        _ => 1,
    }
}

pub fn map_weight(map: &serde_json::Map<String, Value>) -> usize {
    1 + map.iter().map(|(key, value)| text_weight(key) + weight(value)).sum::<usize>()
}

pub fn too_many_hosts() -> String {
    format!("this makes more than {MAX_HOSTS} hosts")
}

pub fn result_too_large() -> anyhow::Error {
    muster_inventory::bad_input(format!("the inventory would have more than {MAX_VALUES} values"))
}
