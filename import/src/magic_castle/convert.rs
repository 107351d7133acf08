//! Gives each tag the part of its meaning that Muster has a key for.

use std::rc::Rc;

use anyhow::Result;
use muster_proto::split_number;
use serde_json::{Value, json};

use super::{Castle, Instances};
use crate::{
    draft::Draft,
    folding::Node,
    limits::{MAX_VALUES, result_too_large, weight},
    names::{Unique, label},
};

const NFS_CLIENTS: [&str; 3] = ["login", "node", "dtn"];
const FIRST_GUEST_UID: u32 = 60_001;

impl Castle {
    fn has(&self, tag: &str) -> bool {
        self.instances.iter().any(|instances| instances.has(tag))
    }

    /// Those of the tags that are in use, as `@role`.
    fn roles_among(&self, tags: &[&str]) -> Vec<String> {
        tags.iter().filter(|tag| self.has(tag)).map(|tag| format!("@{tag}")).collect()
    }
}

pub fn convert(castle: &Castle, draft: &mut Draft) -> Result<()> {
    draft.name_cluster(castle.name.as_deref());
    for (key, value) in [("domain", castle.domain.as_deref()), ("cloud", castle.cloud)] {
        if let Some(value) = value {
            draft.top[key] = value.into();
        }
    }
    if let Some(network) = castle.network {
        draft.top["networks"]["cluster"] = json!([network.trunc()]);
    }
    draft.set_admin(&castle.admin, &castle.keys);
    add_nodes(castle, draft)?;
    draft.role("all")["ssh"] = json!({"host_keys": {"rsa": true, "shared_by": "prefix"}});
    if castle.has("node") {
        draft.role("node")["ssh"]["trust_hosts"] = castle.roles_among(&["login", "node"]).into();
    }
    if castle.has("pool") {
        add_reuse(castle, draft);
    }
    if castle.guests > 0 {
        add_guests(castle, draft);
    }
    draft.not_carried("what Puppet sets up for each tag, such as Slurm, FreeIPA, JupyterHub and the software stack");
    Ok(())
}

fn add_nodes(castle: &Castle, draft: &mut Draft) -> Result<()> {
    let clients = castle.roles_among(&NFS_CLIENTS);
    let (mut taken, mut values) = (Unique::default(), 0);
    let (mut has_server, mut jump) = (false, None);
    for instances in &castle.instances {
        let entry = Rc::new(entry(instances, &clients, draft));
        values += weight(&entry);
        if values > MAX_VALUES {
            return Err(result_too_large());
        }
        for wanted in &instances.names {
            let name = taken.claim(&label(wanted));
            if name != *wanted {
                draft.note(format!("instances of `{}` are renamed, since a name is a DNS label", instances.prefix));
            }
            if instances.has("nfs") && !std::mem::replace(&mut has_server, true) {
                mount_from(&name, instances, &clients, draft);
            }
            if instances.has("puppet") && instances.ip.is_some() && draft.top.get("controller").is_none() {
                draft.top["controller"] = json!({"addresses": [name]});
                draft.note(format!("the controller is expected on {name}, which has the tag `puppet`"));
            }
            if instances.has("login") && (instances.has("public") || instances.public_ip.is_some()) {
                jump.get_or_insert_with(|| (name.clone(), instances.public_ip));
            }
            draft.nodes.push(Node { name, ip: instances.ip, entry: entry.clone() });
        }
    }
    if let Some((name, public_ip)) = jump {
        draft.set_jump(&name, public_ip.is_some());
    }
    Ok(())
}

fn entry(instances: &Instances, clients: &[String], draft: &mut Draft) -> Value {
    instances.tags.iter().for_each(|tag| _ = draft.role(tag));
    let mut entry = json!({"roles": instances.tags});
    let prefix = label(&instances.prefix);
    if instances.names.first().is_some_and(|name| split_number(&label(name)).0 != prefix) {
        entry["prefix"] = prefix.into();
    }
    if let Some(address) = instances.public_ip.filter(|address| Some(*address) != instances.ip) {
        entry["public_ip"] = address.to_string().into();
    }
    if let Some(gpus) = instances.gpus {
        entry["config"]["expect"] = json!({"gpus": gpus, "mode": "warn"});
    }
    instances.volumes.iter().for_each(|volume| volume.attach(&mut entry["config"], clients, draft));
    entry
}

fn mount_from(server: &str, instances: &Instances, clients: &[String], draft: &mut Draft) {
    for volume in instances.volumes.iter().filter(|volume| volume.is_exported()) {
        for role in clients {
            draft.role(role.trim_start_matches('@'))["mounts"][format!("/{}", volume.name)] =
                json!({"type": "nfs", "source": format!("{server}:{}", volume.path())});
        }
    }
}

/// The autoscaler destroys these machines and makes them again from the same user data, perhaps at another address.
fn add_reuse(castle: &Castle, draft: &mut Draft) {
    draft.role("pool")["enrol"] = json!({"reuse": "when-offline"});
    if castle.network.is_some() || castle.instances.iter().any(|it| it.has("pool") && it.ip.is_none()) {
        draft.role("pool")["enrol"]["allow_from"] = json!(["cluster"]);
        if castle.network.is_none() {
            draft.unknown_network("cluster", "the instances' subnet, from which `pool` nodes may enrol");
        }
    }
}

/// The nodes that ran FreeIPA serve them.
fn add_guests(castle: &Castle, draft: &mut Draft) {
    let has_tag = |node: &&Node| node.entry["roles"].as_array().is_some_and(|roles| roles.contains(&json!("mgmt")));
    let managers: Vec<_> = draft.nodes.iter().filter(has_tag).take(2).map(|node| node.name.clone()).collect();
    let servers =
        if managers.is_empty() { Vec::from_iter(draft.nodes.first().map(|node| node.name.clone())) } else { managers };
    if servers.is_empty() {
        return draft.not_carried("`nb_users`, since there is no node to serve the guests");
    }
    let of_cluster = || format!("{}.internal", draft.top["cluster"].as_str().unwrap_or_default());
    let domain = format!("ad.{}", castle.domain.clone().unwrap_or_else(of_cluster));
    draft.host_directory(&domain, &servers);

    let (last, width) = (castle.guests, castle.guests.to_string().len());
    let names = if last == 1 { "user1".to_owned() } else { format!("user[{:0width$}-{last}]", 1) };
    draft.top["directory"]["users"][names] = json!({"uid_from": FIRST_GUEST_UID});
    draft.role("all")["directory"] = json!({"login_groups": ["everyone"]});
    if castle.has("login") {
        draft.role("login")["ssh"]["password_login"] = true.into();
    }
    draft.note(format!("guests are numbered from {FIRST_GUEST_UID}; compare who owns existing homes"));
}
