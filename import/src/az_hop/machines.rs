//! The machines that az-hop keeps running, each with its own section.

use std::rc::Rc;

use anyhow::Result;
use serde_json::json;

use super::{MEMBER, NFS_CLIENT};
use crate::{
    draft::Draft,
    folding::Node,
    images,
    names::{Unique, label},
    settings::Setting,
};

const MAX_LUSTRE_SERVERS: u32 = 1000;

/// Its section, its default name and its roles.
const MACHINES: [(&str, &str, &[&str]); 6] = [
    ("jumpbox", "jumpbox", &[MEMBER, NFS_CLIENT, "bastion"]),
    ("scheduler", "scheduler", &[MEMBER, NFS_CLIENT, "scheduler"]),
    ("ondemand", "ondemand", &[MEMBER, NFS_CLIENT, "ondemand"]),
    ("grafana", "grafana", &[MEMBER, NFS_CLIENT, "grafana"]),
    ("guacamole", "guacamole", &[MEMBER, NFS_CLIENT, "guacamole"]),
    ("cyclecloud", "ccportal", &[MEMBER, "cyclecloud"]),
];

pub fn read(config: &Setting<'_>, names: &mut Unique, draft: &mut Draft) -> Result<()> {
    for (section, default_name, roles) in MACHINES {
        let machine = config.get(section);
        let is_deployed = match section {
            "grafana" => config.get("monitoring.grafana").flag()?.unwrap_or(true),
            "guacamole" => config.get("enable_remote_winviz").flag()?.unwrap_or(false),
            _ => true,
        };
        if !is_deployed || machine.entries()?.is_empty() {
            continue;
        }
        let name = add(machine.get("name").text()?.unwrap_or(default_name), roles, names, draft);
        machine.get("image").text()?.inspect(|image| images::report(draft, image));
        if section == "jumpbox" {
            draft.set_jump(&name, false);
            if let Some(port) = machine.get("ssh_port").parse::<std::num::NonZeroU16>("a port")? {
                draft.role("bastion")["ssh"]["port"] = port.get().into();
            }
        }
    }
    read_lustre(config, names, draft)
}

/// Older files have no `create`. The newest ask for Azure's managed service, which has no machines.
fn read_lustre(config: &Setting<'_>, names: &mut Unique, draft: &mut Draft) -> Result<()> {
    let lustre = config.get("lustre");
    if !lustre.get("mds_sku").is_set() || lustre.get("create").flag()? == Some(false) {
        return Ok(());
    }
    let servers = lustre.get("oss_count").number()?.unwrap_or(2);
    if servers > MAX_LUSTRE_SERVERS {
        return Err(lustre.get("oss_count").error(format!("is over {MAX_LUSTRE_SERVERS}")));
    }
    add("lustre", &["lustre"], names, draft);
    (0..servers).for_each(|index| drop(add(&format!("lustre-oss-{index}"), &["lustre"], names, draft)));
    add("robinhood", &["robinhood"], names, draft);
    config.get("lustre_base_image").text()?.inspect(|image| images::report(draft, image));
    draft.not_carried("Lustre's targets and its mount; once it runs, add a mount of `type: lustre`");
    Ok(())
}

pub fn add(name: &str, roles: &[&str], names: &mut Unique, draft: &mut Draft) -> String {
    let name = names.claim(&label(name));
    roles.iter().for_each(|role| _ = draft.role(role));
    draft.nodes.push(Node { name: name.clone(), ip: None, entry: Rc::new(json!({"roles": roles})) });
    name
}
