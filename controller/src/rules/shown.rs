//! Configuration as operators read it: JSON with the inventory's keys, and each secret's name in place of its value.

use std::{collections::BTreeSet, time::Duration};

use anyhow::Result;
use muster_inventory::{Inventory, Node, Resolved};
use muster_proto::{
    Family,
    spec::{Content, Part},
};
use serde::Deserialize;
use serde_json::{Map, Value, json};

use crate::words;

/// While the node's family is not known, what only one family would get stands under `os`.
pub fn spec(node: &Node, resolved: &Resolved) -> Result<Value> {
    let mut shown = one_spec(node, resolved)?;
    if let Some(other) = &resolved.on_red_hat {
        let [debian, red_hat] = take_differences(&mut shown, one_spec(node, other)?);
        let branches = Family::ALL.into_iter().zip([debian, red_hat]).filter(|(_, branch)| !branch.is_null());
        let branches: Map<_, _> = branches.map(|(family, branch)| (family.to_string(), branch)).collect();
        shown.as_object_mut().filter(|_| !branches.is_empty()).map(|keys| keys.insert("os".into(), branches.into()));
    }
    Ok(shown)
}

/// Leaves in `common` what both have, and returns the rest of each.
fn take_differences(common: &mut Value, other: Value) -> [Value; 2] {
    match (common, other) {
        (common, other) if *common == other => Default::default(),
        (Value::Object(common), Value::Object(mut other)) => {
            let mut rests = [Value::Null, Value::Null];
            for key in common.keys().chain(other.keys()).cloned().collect::<BTreeSet<_>>() {
                let theirs = other.remove(&key).unwrap_or_default();
                let parts = take_differences(common.entry(&key).or_insert(Value::Null), theirs);
                if parts.iter().any(|part| !part.is_null()) && common[&key].is_null() {
                    common.remove(&key);
                }
                rests
                    .iter_mut()
                    .zip(parts)
                    .filter(|(_, part)| !part.is_null())
                    .for_each(|(rest, part)| rest[&key] = part);
            }
            rests
        }
        (common, other) => [common.take(), other],
    }
}

fn one_spec(node: &Node, Resolved { spec, access, family, .. }: &Resolved) -> Result<Value> {
    let mut shown = serde_json::to_value(spec)?;
    show_content(&mut shown);
    for (path, file) in &spec.files {
        let Some(keys) = shown["files"][path.as_str()].as_object_mut() else { continue };
        let is_plain = file.link.is_none() && !file.directory && !file.absent && file.download.is_none();
        let content = keys.remove("content").filter(|_| !file.content.0.is_empty()).unwrap_or_else(|| "".into());
        keys.extend(is_plain.then(|| (if file.block { "block" } else { "content" }.into(), content)));
        if let Some(Value::Object(download)) = keys.remove("download") {
            keys.extend(download.into_iter().filter(|(_, value)| *value != false && *value != 0));
        }
    }
    for (name, hook) in &spec.hooks {
        for (variable, _) in hook.env.iter().filter(|(_, value)| value.0.is_empty()) {
            shown["hooks"][name.as_str()]["env"][variable.as_str()] = "".into();
        }
    }
    if let Some(samba) = shown.get_mut("samba").and_then(Value::as_object_mut) {
        // These say when something changed, and nothing of how the accounts are.
        samba.remove("serial");
        let accounts = samba.iter_mut().filter(|(key, _)| ["groups", "users"].contains(&key.as_str()));
        for account in accounts
            .filter_map(|(_, all)| all.as_object_mut())
            .flat_map(Map::values_mut)
            .filter_map(Value::as_object_mut)
        {
            account.retain(|key, value| {
                !key.ends_with("_serial") && key != "is_pinned" && *value != false && *value != json!([])
            });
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
        "tpm": access.tpm.is_required.then_some("required"),
        "tpm_keys": Some(Vec::from_iter(access.tpm.keys.iter().map(ToString::to_string))).filter(|keys| !keys.is_empty()),
        "protect_metadata": spec.metadata_guard.is_some(),
        "metadata_addresses": spec.metadata_guard.as_ref().map(|guard| &guard.addresses),
        "metadata_users": spec.metadata_guard.as_ref().map(|guard| &guard.users).filter(|users| !users.is_empty()),
    });
    shown["launches"] = json!(Some(&access.launches).filter(|pools| !pools.is_empty()));
    let shared_by = if access.host_keys.shared_by_prefix { "prefix" } else { "node" };
    shown["ssh"]["host_keys"] =
        json!({"rsa": access.host_keys.rsa, "shared_by": shared_by, "names": access.host_keys.names});
    drop_nulls(&mut shown);
    shown.as_object_mut().map(|keys| keys.remove("metadata_guard"));
    shown["roles"] = node.roles().into();
    shown["ip"] = json!(spec.ip);
    shown["prefix"] = (*node.prefix).into();
    shown["public_ip"] = json!(node.public_ip);
    shown["vars"] = family.map_or_else(|| node.vars(), |family| node.on(family).vars());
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
        let name_from = pool.name_from.word();
        let forget_after = humantime::format_duration(pool.forget_after).to_string();
        (pool.name.to_string(), json!({"name_from": name_from, "min": pool.min, "forget_after": forget_after}))
    });
    let mut shown = json!({
        "admin": {"jump": inventory.jump},
        "cloud": inventory.cloud.name,
        "cloud_config": inventory.cloud_config(),
        "controller": {"allow_from": inventory.controller_allow_from, "metrics_token": inventory.metrics_token},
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
