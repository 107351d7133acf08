//! The cluster in the shape of Magic Castle's `terraform_data.yaml`, less its passwords. As JSON, it is also YAML.

use anyhow::Result;
use serde_json::{Map, Value, json};

use super::{Hardware, Host, Listing};
use crate::identity::ssh;

pub fn document(listing: &Listing<'_>) -> Result<Value> {
    let inventory = listing.inventory;
    let instance = |host: &Host<'_>| Ok((host.name().to_owned(), instance(host)?));
    let addresses = |(role, hosts): (&str, Vec<&Host<'_>>)| {
        (role.to_owned(), hosts.iter().filter_map(|host| Some(host.address?.to_string())).collect())
    };
    let admin = inventory.admin.as_ref();
    Ok(json!({"terraform": {
        "instances": listing.hosts.iter().map(instance).collect::<Result<Map<_, _>>>()?,
        "tag_ip": listing.by_role().into_iter().map(addresses).collect::<Map<_, _>>(),
        "data": {
            "cluster_name": inventory.cluster,
            "domain_name": inventory.domain,
            "sudoer_username": admin.map(|admin| &admin.user),
            "public_keys": admin.map_or(&[][..], |admin| &admin.ssh_keys),
            "jump": inventory.jump,
        },
    }}))
}

fn instance(host: &Host<'_>) -> Result<Value> {
    let mut keys = Map::new();
    for key in &host.keys {
        keys.insert(ssh::kind(key.algorithm()).into(), key.to_openssh()?.into());
    }
    let Hardware { cpus, memory_bytes, gpus } = host.hardware;
    let specs =
        [("cpus", cpus.map(u64::from)), ("ram", memory_bytes.map(|bytes| bytes >> 20)), ("gpus", gpus.map(u64::from))];
    let specs: Map<_, _> = specs.into_iter().filter_map(|(key, value)| Some((key.into(), value?.into()))).collect();
    let text = |address: Option<std::net::IpAddr>| address.map(|address| address.to_string()).unwrap_or_default();
    Ok(json!({
        "fqdn": host.fqdn,
        "prefix": host.node.prefix,
        "tags": host.node.roles(),
        "local_ip": text(host.address),
        "public_ip": text(host.node.public_ip),
        "ssh_port": host.ssh_port.unwrap_or(22),
        "hostkeys": keys,
        "specs": specs,
    }))
}
