//! Configuration as operators read it: JSON with the inventory's keys, and each secret's name in place of its value.

use std::time::Duration;

use anyhow::Result;
use muster_inventory::{Inventory, Node, Resolved};
use muster_proto::spec::{Content, Part};
use serde::Deserialize;
use serde_json::{Map, Value, json};

use crate::words;

pub fn spec(node: &Node, Resolved { spec, access, .. }: &Resolved) -> Result<Value> {
    let mut shown = serde_json::to_value(spec)?;
    show_content(&mut shown);
    for (path, file) in spec.files.iter().filter(|(_, file)| file.content.0.is_empty()) {
        let has_content = file.link.is_none() && !file.directory;
        shown["files"][path.as_str()]["content"] = has_content.then_some("").into();
    }
    for (name, hook) in &spec.hooks {
        for (variable, _) in hook.env.iter().filter(|(_, value)| value.0.is_empty()) {
            shown["hooks"][name.as_str()]["env"][variable.as_str()] = "".into();
        }
    }
    for step in ["hooks", "checks"] {
        shown[step].as_object_mut().into_iter().flat_map(Map::values_mut).for_each(spell_durations);
    }
    let expires = access.enrol.expires.map_or("never".into(), |time| humantime::format_duration(time).to_string());
    shown["enrol"] = json!({
        "expires": expires,
        "reuse": if access.enrol.reuse { "when-offline" } else { "never" },
        "allow_from": node.pool.as_ref().map(|pool| &pool.allow_from).or(access.enrol.allow_from.as_ref()),
        "protect_metadata": spec.metadata_guard.is_some(),
        "metadata_addresses": spec.metadata_guard.as_ref().map(|guard| &guard.addresses),
        "metadata_users": spec.metadata_guard.as_ref().map(|guard| &guard.users).filter(|users| !users.is_empty()),
    });
    let shared_by = if access.host_keys.shared_by_prefix { "prefix" } else { "node" };
    shown["ssh"]["host_keys"] =
        json!({"rsa": access.host_keys.rsa, "shared_by": shared_by, "names": access.host_keys.names});
    drop_nulls(&mut shown);
    shown.as_object_mut().map(|keys| keys.remove("metadata_guard"));
    shown["roles"] = node.roles().into();
    shown["ip"] = json!(spec.ip);
    shown["prefix"] = (*node.prefix).into();
    shown["public_ip"] = json!(node.public_ip);
    shown["vars"] = node.vars();
    Ok(shown)
}

/// Wherever it stands, so that a new step's content needs no line here.
fn show_content(value: &mut Value) {
    match value {
        Value::Object(keys) => keys.values_mut().for_each(show_content),
        Value::Array(parts) if parts.first().is_some_and(Value::is_object) => {
            if let Ok(content) = Content::deserialize(&*value) {
                *value = text(&content).into();
            }
        }
        _ => {}
    }
}

/// Binary content shows as a digest, so that `plan` sees it change.
fn text(content: &Content) -> String {
    let [Part::Bytes(bytes)] = &content.0[..] else { return content.to_string() };
    match str::from_utf8(bytes) {
        Ok(text) if !text.contains(|c: char| c.is_control() && !c.is_whitespace()) => text.to_owned(),
        _ => format!("<{} bytes, sha256 {}>", bytes.len(), words::sha256(bytes)),
    }
}

fn spell_durations(program: &mut Value) {
    for key in ["timeout", "every"] {
        if let Some(ms) = program.as_object_mut().and_then(|keys| keys.remove(&format!("{key}_ms"))?.as_u64()) {
            program[key] = humantime::format_duration(Duration::from_millis(ms)).to_string().into();
        }
    }
}

/// What an inventory says that shows in no node's spec.
pub fn cluster(inventory: &Inventory) -> Value {
    let secrets: Map<_, _> =
        inventory.secrets.iter().map(|(name, kind)| (name.to_string(), kind.word().into())).collect();
    let pools = inventory.pools.values().map(|pool| {
        let name_from = format!("{:?}", pool.name_from).to_lowercase();
        let forget_after = humantime::format_duration(pool.forget_after).to_string();
        (pool.name.to_string(), json!({"name_from": name_from, "min": pool.min, "forget_after": forget_after}))
    });
    let mut shown = json!({
        "admin": {"jump": inventory.jump},
        "cloud": inventory.cloud.name,
        "controller": {"allow_from": inventory.controller_allow_from},
        "directory": inventory.directory_section,
        "secrets": secrets,
        "pools": pools.collect::<Map<_, _>>(),
    });
    drop_nulls(&mut shown);
    shown
}

fn drop_nulls(value: &mut Value) {
    if let Value::Object(keys) = value {
        keys.retain(|_, value| !value.is_null());
        keys.values_mut().for_each(drop_nulls);
    }
}
