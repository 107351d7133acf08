//! The way to a node that hosts the controller, for `deploy` and `--controller ssh://NODE`.

use anyhow::{Context, Result, bail};
use muster_proto::{AccountName, Endpoint, NodeName, Secret};

use crate::{
    core::View,
    failure::bad_input,
    identity::ssh,
    model::{Move, selection::find_node},
    rules::host_keys::owner_name,
};

/// It has keys that only this state has.
pub struct SshRoute {
    pub node: NodeName,
    pub address: String,
    pub ssh_port: Option<u16>,
    pub user: AccountName,
    pub private_key: Secret<String>,
    /// They speak of the node by its name.
    pub trust_ca: String,
    pub trust_first_boot: String,
    /// The port that nodes expect the controller on.
    pub port: u16,
    pub moved: Option<Move>,
    pub is_paused: bool,
    /// A new machine could enrol as the node.
    pub is_armed: bool,
}

pub async fn ssh_route(view: &View, name: &str) -> Result<SshRoute> {
    let snapshot = view.snapshot();
    let inventory = snapshot.inventory();
    let node = find_node(inventory, name)?;
    let name = &node.name;
    let is_there = |endpoint: &&Endpoint| inventory.node_at(&endpoint.host).is_some_and(|at| at.name == *name);
    let Some(endpoint) = inventory.controllers.iter().find(is_there) else {
        bail!(bad_input(format!(
            "{name} is not in `controller.addresses`, so no node would look for a controller there"
        )));
    };
    let admin = inventory.admin.as_ref().ok_or_else(|| bad_input("the inventory needs `admin`, to log in as"))?;
    let mut db = view.read().await?;
    let seed = db.token_seed(name).await?.context("a pool's member cannot host the controller")?;
    let enrolment = db.node(name).await?.context("a node has no row")?.enrolment;
    let mut uncertified = vec![view.keys.first_boot_key(name, &seed)?];
    // Commands follow the apply that ends a pause just as the agent puts these in place, ahead of their certificates.
    if snapshot.paused
        && let Some(row) = db.host_keys(&owner_name(node, &snapshot.resolver.access(node).host_keys)).await?
    {
        uncertified.extend(view.keys.open_host_keys(&row, false)?);
    }
    let uncertified = uncertified.iter().map(|key| Ok(format!("{name} {}\n", ssh::public_text(key)?)));
    Ok(SshRoute {
        node: name.clone(),
        address: node.public_ip.or(node.ip).map_or_else(|| inventory.fqdn(node), |ip| ip.to_string()),
        ssh_port: inventory.ssh_port(node),
        user: admin.user.clone(),
        private_key: Secret::new(ssh::private_text(&view.keys.deploy_key)?),
        trust_ca: format!("@cert-authority {name} {}\n", ssh::public_text(&view.keys.ssh_ca.key)?),
        trust_first_boot: uncertified.collect::<Result<_>>()?,
        port: endpoint.port,
        moved: snapshot.moved.clone(),
        is_paused: snapshot.paused,
        is_armed: enrolment.armed_at.is_some() && enrolment.key.is_none() && enrolment.revoked_at.is_none(),
    })
}
