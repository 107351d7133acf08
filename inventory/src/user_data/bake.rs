//! The `#cloud-config` that makes a blank machine into an image, with the agent and some roles' packages.

use std::collections::BTreeMap;

use anyhow::Result;
use muster_proto::{
    Bake, NodeName, ROOT_FILE, Recipe, Spec,
    parts::Shared,
    spec::{PackageUpgrade, ServiceState, User},
};

use super::{
    START_AGENT, START_AGENT_PATH, command, pem,
    site::{Site, quoted},
    with_controllers, within_limit, written_file,
};
use crate::{Inventory, Node, Resolver, bad_input, spelling};

const UNIT: &str = include_str!("../../../packaging/cloud-init/muster-bake.service");
const FINISH: &str = include_str!("../../../packaging/cloud-init/finish-bake");
const START: &str = "systemctl daemon-reload; systemctl start --no-block muster-bake.service";
/// What packages may need of the site's cloud-config. The rest could leave an identity behind.
const SITE_KEYS: [&str; 4] = ["apt", "yum_repos", "ca_certs", "ca-certs"];

/// Also returns the node or pool whose packages the image gets.
pub fn bake(resolver: &Resolver, roles: &[String], root_certificate: &[u8]) -> Result<(NodeName, String)> {
    let inventory = &resolver.inventory;
    let node = plainest_with(inventory, roles)?;
    let recipes = node.variants().map(|variant| Ok(recipe(resolver.read(&variant)?.spec)));
    let mut recipes = recipes.collect::<Result<Vec<_>>>()?;
    recipes.dedup();
    let recipes = quoted(&serde_json::to_string(&Bake { recipes })?);
    let files = [
        written_file(ROOT_FILE, "0644", &pem(root_certificate)),
        written_file(START_AGENT_PATH, "0644", &START_AGENT.replace("\"$agent\" run", "\"$agent\" bake")),
        written_file("/etc/muster/finish-bake", "0644", FINISH),
        written_file("/run/systemd/system/muster-bake.service", "0644", &with_controllers(UNIT, inventory)),
        format!("- path: {}\n  content: {recipes}\n", quoted(Bake::PATH)),
    ];
    let site = Site(inventory.cloud_config.as_ref()).keys(|key| SITE_KEYS.contains(&key));
    // With no `users`, the image's default account would stay, with the keys of whoever launched it.
    let text = format!(
        "#cloud-config\nusers: []\nallow_public_ssh_keys: false\nwrite_files:\n{}runcmd:\n{}{site}",
        files.concat(),
        command(START, &[])
    );
    let parts = [("the packages and repositories", recipes.len()), ("`cloud_config`", site.len())];
    let name = node.pool.as_ref().map_or(&node.name, |pool| &pool.name);
    Ok((name.clone(), within_limit(inventory, "the image", text, &parts)?))
}

/// A role has its packages only beside a node's other roles and variables. Images are mostly for pools.
fn plainest_with<'a>(inventory: &'a Inventory, roles: &[String]) -> Result<&'a Node> {
    if let Some(role) = roles.iter().find(|role| !inventory.roles.contains_key(*role)) {
        let role = muster_proto::plain_text(role, 80);
        return Err(bad_input(format!("unknown role `{role}`{}", spelling::hint(&role, inventory.role_names()))));
    }
    let fitting = inventory.nodes.iter().filter(|node| roles.iter().all(|role| node.has_role(role)));
    fitting
        .min_by_key(|node| (node.roles().len(), inventory.serves_directory(&node.name), node.pool.is_none()))
        .ok_or_else(|| bad_input(format!("no node or pool has {}; apply an inventory with one", roles.join(" and "))))
}

fn recipe(mut spec: Spec) -> Recipe {
    let running = spec.services.iter().filter(|(_, service)| service.state == ServiceState::Running);
    let services = running.map(|(name, _)| name.clone()).collect();
    let with_secrets = spec.files.iter().filter(|(_, file)| file.content.secrets().next().is_some());
    let secret_files = with_secrets.map(|(path, _)| path.clone()).collect();

    // A package that makes its own account must find the inventory's id in place. Nobody can log in to these.
    let is_for_a_service = |(_, user): &(_, &User)| user.password.is_none() && user.ssh_keys.is_empty() && !user.sudo;
    let users = spec.users.iter().filter(is_for_a_service);
    let users = users.map(|(name, user)| (name.clone(), User { groups: Vec::new(), ..user.clone() }));
    spec.users = Shared::new(users.collect::<BTreeMap<_, _>>());

    // Whether these are there decides packages. What they hold is private, or grows with the cluster.
    spec.admin.iter_mut().for_each(|admin| admin.ssh_keys.clear());
    spec.firewall.values_mut().for_each(|rule| rule.from = Shared::default());
    spec.exports.values_mut().for_each(|export| export.to = Shared::default());
    if let Some(samba) = &mut spec.samba {
        (samba.clients, samba.groups, samba.users) = Default::default();
    }
    (spec.files, spec.services, spec.hooks, spec.checks, spec.open_ports, spec.kernel) = Default::default();
    (spec.ip, spec.ssh.trust_hosts, spec.drain, spec.expect) = Default::default();
    spec.held.retain(|hold| hold.item.is_empty());
    spec.upgrade.packages = PackageUpgrade::Never;
    Recipe { spec, services, secret_files }
}
