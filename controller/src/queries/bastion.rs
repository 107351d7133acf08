//! The way to the nodes that host the controller, for `deploy` and `--controller ssh://NODE`.

use anyhow::{Context, Result, bail};
use muster_proto::{
    NodeName,
    v1::{BastionAccess, BastionNode},
};

use crate::{core::View, failure::bad_input, identity::ssh, model::selection::find_node, rules::host_keys::owner_name};

/// It has the deploy key.
pub fn access(view: &View) -> Result<BastionAccess> {
    let (inventory, keys) = (view.inventory(), view.keys());
    let admin = inventory.admin.as_ref().ok_or_else(|| bad_input("the inventory needs `admin`, to log in as"))?;
    let nodes = inventory.controllers.iter().filter_map(|endpoint| {
        let node = inventory.node_at(&endpoint.host)?;
        Some(BastionNode {
            name: node.name.to_string(),
            address: node.public_ip.or(node.ip).map_or_else(|| inventory.fqdn(node), |ip| ip.to_string()),
            ssh_port: inventory.ssh_port(node).map(Into::into),
            port: endpoint.port.into(),
        })
    });
    Ok(BastionAccess {
        cluster_id: keys.fingerprint(),
        user: admin.user.to_string(),
        private_keys: keys.deploy_keys()?.iter().map(ssh::private_text).collect::<Result<_>>()?,
        ssh_cas: keys.trusted_ssh_cas()?,
        nodes: nodes.collect(),
        master_key_sha256: keys.master.sha256(),
    })
}

/// What `deploy` needs to know of a node that may have only just booted.
pub struct Destination {
    pub node: NodeName,
    /// Lines for `known_hosts`, which speak of the node by its name.
    pub first_boot_keys: String,
    /// A new machine could enrol as the node.
    pub is_armed: bool,
}

pub async fn destination(view: &View, name: &str) -> Result<Destination> {
    let (snapshot, keys) = (view.snapshot(), view.keys());
    let node = find_node(snapshot.inventory(), name)?;
    let name = &node.name;
    if !snapshot.inventory().hosts_controller(node) {
        bail!(bad_input(format!(
            "{name} is not in `controller.addresses`, so no node would look for a controller there"
        )));
    }
    let mut db = view.read().await?;
    let seed = db.token_seed(name).await?.context("a pool's member cannot host the controller")?;
    let enrolment = db.node(name).await?.context("a node has no row")?.enrolment;
    let mut uncertified = vec![keys.first_boot_key(name, &seed)?];
    // Commands follow the apply that ends a pause just as the agent puts these in place, ahead of their certificates.
    if snapshot.paused
        && let Some(row) = db.host_keys(&owner_name(node, &snapshot.resolver.access(node).host_keys)).await?
    {
        uncertified.extend(keys.open_host_keys(&row, false)?);
    }
    let uncertified = uncertified.iter().map(|key| Ok(format!("{name} {}\n", ssh::public_text(key)?)));
    Ok(Destination {
        node: name.clone(),
        first_boot_keys: uncertified.collect::<Result<_>>()?,
        is_armed: enrolment.armed_at.is_some() && enrolment.key.is_none() && enrolment.revoked_at.is_none(),
    })
}
