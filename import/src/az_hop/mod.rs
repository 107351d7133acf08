//! az-hop's `config.yml`. Its fixed machines become nodes, and its queues pools.

mod accounts;
mod machines;
mod mounts;
mod ports;
mod queues;

use std::path::Path;

use anyhow::Result;
use ipnet::IpNet;
use serde_json::json;

use super::{
    draft::Draft,
    images,
    input::Input,
    names::{Unique, identifier},
    settings::{Setting, Settings},
};

/// The role of machines that know the users.
const MEMBER: &str = "member";
/// The role of machines that mount the shared filesystems.
const NFS_CLIENT: &str = "nfs-client";

pub fn import(path: &Path, input: &mut Input, draft: &mut Draft) -> Result<()> {
    let file = input.read(path)?;
    let document = input.yaml(&file)?;
    let settings = Settings::new(&file, &document);
    let config = settings.top();
    config.entries()?;
    let admin = config.get("admin_user");
    let admin = admin.text()?.ok_or_else(|| admin.error("is missing, so this is not az-hop's config.yml"))?;

    let project = config.get("project_name").text()?;
    draft.name_cluster(if project.is_some() { project } else { config.get("resource_group").text()? });
    draft.top["cloud"] = "azure".into();
    draft.set_admin(admin, &[]);
    read_networks(&config.get("network.vnet"), draft)?;
    // az-hop's own default.
    images::report(draft, config.get("linux_base_image").text()?.unwrap_or("OpenLogic:CentOS:7_9-gen2:latest"));

    let mut names = Unique::default();
    machines::read(&config, &mut names, draft)?;
    queues::read(&config, &mut names, draft)?;
    let homes = mounts::read(&config, draft)?;
    accounts::read(&config, &homes, &mut names, draft)?;
    ports::read(&config, draft)?;
    settings.report_unread(draft, "mounts");
    Ok(())
}

fn read_networks(vnet: &Setting<'_>, draft: &mut Draft) -> Result<()> {
    // In a network that exists already, az-hop goes by the subnets' names alone.
    let is_existing = vnet.get("id").is_set();
    let mut networks = Vec::from_iter((!is_existing).then(|| ("vnet", vnet.get("address_space"))));
    for (name, subnet) in vnet.get("subnets").entries()? {
        if !is_existing || subnet.get("create").flag()? == Some(true) {
            networks.push((name, subnet.get("address_prefixes")));
        }
    }
    for (name, setting) in networks {
        let cidrs: Vec<_> = setting.list("a CIDR")?.iter().map(IpNet::trunc).collect();
        if !cidrs.is_empty() {
            draft.top["networks"][identifier(name)] = json!(cidrs);
        }
    }
    Ok(())
}

fn has(draft: &Draft, section: &str, name: &str) -> bool {
    draft.top[section].get(name).is_some()
}
