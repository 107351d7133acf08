//! The `#cloud-config` that takes a blank machine to a running agent.
//!
//! It depends only on the cluster's keys, the name and its seed, `admin`, `domain`, `controller.addresses`, `ssh.port`,
//! `cloud_config` and, with that, `proxy`. `is_same` must know of anything that is added to these.

mod bake;
mod site;

use std::{collections::HashSet, fmt::Write};

use anyhow::{Result, bail};
pub use bake::bake;
use base64::{Engine, prelude::BASE64_STANDARD};
use muster_proto::{
    AbsolutePath, Bootstrap, Line, NodeName, ROOT_FILE, Secret, block_markers, certificate_pem,
    spec::{Admin, Proxy},
};
pub(crate) use site::{JOINED_LISTS, OWN_KEYS};

use self::site::{Site, quoted};
use crate::{
    bad_input::bad_input,
    model::{Inventory, Node},
};

const START_AGENT: &str = include_str!("../../../packaging/cloud-init/start-agent");
const PREPARE_BOOT: &str = include_str!("../../../packaging/cloud-init/prepare-boot");
const KEEP_HOST_KEY: &str = include_str!("../../../packaging/cloud-init/keep-host-key");
const SET_SSH_PORT: &str = include_str!("../../../packaging/cloud-init/set-ssh-port");
const SET_PROXY: &str = include_str!("../../../packaging/cloud-init/set-proxy");
const UNIT: &str = include_str!("../../../packaging/cloud-init/muster-agent.service");
const START_AGENT_PATH: &str = "/etc/muster/start-agent";

/// systemctl gives up after 25 s on a systemd that is busy, and cloud-init would not run it again.
const START_UNIT: &str =
    "for try in 1 2 3 4 5; do systemctl enable --now --no-block muster-agent.service && exit; done; exit 1";

/// A later part of multi-part user data replaces `runcmd` without a word. cloud-init still runs what is in this
/// directory, in the order of their names.
const FALLBACK: &str = "/var/lib/cloud/instance/scripts/zz-muster";

pub(crate) fn is_own_file(path: &str) -> bool {
    let path = path.parse::<AbsolutePath>().map(|path| path.to_string()).unwrap_or_default();
    path.starts_with("/etc/muster/") || [Bootstrap::UNIT, FALLBACK].contains(&&*path)
}

/// What the user data of one name takes from the cluster's keys. SSH keys are in OpenSSH's text forms.
pub struct Credentials {
    /// DER.
    pub root_certificate: Vec<u8>,
    pub token: Secret<String>,
    pub first_boot_private_key: Secret<String>,
    pub first_boot_public_key: String,
    pub deploy_public_key: String,
}

impl Credentials {
    /// As long as real ones can be, which is within a few bytes of how long they are.
    pub fn stand_in(cluster: &NodeName) -> Self {
        let lines = |lengths: &[usize]| lengths.iter().map(|length| "x".repeat(*length) + "\n").collect();
        Self {
            root_certificate: vec![0; 392 + 2 * cluster.as_str().len()],
            token: Secret::new("x".repeat(43)),
            first_boot_private_key: Secret::new(lines(&[35, 70, 70, 70, 70, 70, 70, 8, 33])),
            first_boot_public_key: "x".repeat(160),
            deploy_public_key: "x".repeat(160),
        }
    }
}

/// `name` is a node or a pool.
pub fn render(inventory: &Inventory, name: &NodeName, credentials: &Credentials) -> Result<String> {
    let node = inventory.node(name.as_str());
    let mut head = String::from("#cloud-config\n");
    if let Some(node) = node {
        writeln!(head, "hostname: {}\nfqdn: {}", quoted(name.as_str()), quoted(&inventory.fqdn(node)))?;
        head.push_str("prefer_fqdn_over_hostname: false\n");
    }
    head.push_str("manage_etc_hosts: false\n");
    let mut admin = inventory.admin.clone();
    if node.is_some_and(|node| inventory.hosts_controller(node)) {
        add_deploy_key(&mut admin, &credentials.deploy_public_key)?;
    }
    let (site, admin) = (Site(inventory.cloud_config.as_ref()), admin.as_ref().map(admin_account).unwrap_or_default());
    let users = site.entries("users") + &admin;
    let users = if users.is_empty() { users } else { format!("users:\n{users}") };
    let (key, agent) = (first_boot_key(credentials), agent_files(inventory, name, credentials, site)?);
    let text = format!("{head}{users}{key}{agent}{}", site.other_keys());
    within_limit(inventory, name.as_str(), text, &[("`admin.ssh_keys`", admin.len()), ("`cloud_config`", site.bytes())])
}

/// `parts` have the sizes of what an operator can make smaller.
fn within_limit(inventory: &Inventory, name: &str, text: String, parts: &[(&'static str, usize)]) -> Result<String> {
    if let Some(limit) = inventory.cloud.user_data_limit.filter(|limit| text.len() > *limit) {
        let rest = ("the agent's settings", text.len() - parts.iter().map(|part| part.1).sum::<usize>());
        let (what, largest) = parts.iter().copied().fold(rest, |most, part| if part.1 > most.1 { part } else { most });
        let (size, cloud) = (text.len(), inventory.cloud.name);
        bail!(bad_input(format!(
            "the user data of {name} is {size} bytes, and {cloud} allows {limit}; its largest part is {what}, at {largest} bytes"
        )));
    }
    Ok(text)
}

/// Whether a name that both inventories have would get the same user data from each.
pub fn is_same(one: &Inventory, other: &Inventory, name: &NodeName) -> bool {
    let of_node = |inventory: &Inventory| {
        let node = inventory.node(name.as_str());
        node.map(|node| (inventory.fqdn(node), inventory.admin.is_some() && inventory.hosts_controller(node)))
    };
    let has_same_site = match (&one.cloud_config, &other.cloud_config) {
        (Some(one), Some(other)) => one.is_same(other),
        (one, other) => one.is_none() && other.is_none(),
    };
    has_same_site
        && (&one.admin, &one.controllers, of_node(one), ssh_port(one, name), proxy(one, name))
            == (&other.admin, &other.controllers, of_node(other), ssh_port(other, name), proxy(other, name))
}

/// A pool's machines start with the settings of its first name.
fn first_node<'a>(inventory: &'a Inventory, name: &NodeName) -> Option<&'a Node> {
    let of_pool = || inventory.nodes.iter().find(|node| node.pool.as_ref().is_some_and(|pool| pool.name == *name));
    inventory.node(name.as_str()).or_else(of_pool)
}

fn ssh_port(inventory: &Inventory, name: &NodeName) -> Option<u16> {
    inventory.ssh_port(first_node(inventory, name)?)
}

/// Only the site's cloud-config can fetch a package before the agent runs.
fn proxy(inventory: &Inventory, name: &NodeName) -> Option<Proxy> {
    inventory.cloud_config.as_ref().and_then(|_| inventory.proxy(first_node(inventory, name)?))
}

/// For a node that `controller.addresses` names.
pub fn add_deploy_key(admin: &mut Option<Admin>, public_key: &str) -> Result<()> {
    if let Some(admin) = admin {
        admin.ssh_keys.push(format!("restrict {public_key} muster-deploy").parse::<Line>()?);
    }
    Ok(())
}

/// Measures the largest user data against the cloud's limit.
pub(crate) fn check_size(inventory: &Inventory) -> Result<()> {
    if inventory.cloud.user_data_limit.is_none() {
        return Ok(());
    }
    let credentials = Credentials::stand_in(&inventory.cluster);
    let named = || inventory.nodes.iter().filter(|node| node.pool.is_none() || node.claim_pool().is_some());
    let longest = named().map(|node| &node.name).chain(inventory.pools.keys()).max_by_key(|name| name.as_str().len());
    let bastions = inventory.controllers.iter().filter_map(|endpoint| inventory.node_at(&endpoint.host));
    let with_port = named().find(|node| inventory.ssh_port(node).is_some());
    let mut profiles = HashSet::new();
    let with_proxy = named().filter(|node| inventory.cloud_config.is_some() && profiles.insert(node.profile.id));
    bastions
        .chain(with_port)
        .chain(with_proxy)
        .map(|node| &node.name)
        .chain(inventory.pools.keys())
        .chain(longest)
        .try_for_each(|name| render(inventory, name, &credentials).map(drop))
}

/// Its group is `users` because some images already have a group called `admin`, which would fail `useradd`.
fn admin_account(admin: &Admin) -> String {
    let keys: String = admin.ssh_keys.iter().map(|key| format!("  - {}\n", quoted(key.as_str()))).collect();
    format!(
        "- name: {}\n  homedir: {}\n  uid: {}\n  primary_group: \"users\"\n  shell: \"/bin/bash\"\n  \
         sudo: \"ALL=(ALL) NOPASSWD:ALL\"\n  lock_passwd: true\n  ssh_authorized_keys:\n{keys}",
        quoted(admin.user.as_str()),
        quoted(&admin.home()),
        Admin::UID,
    )
}

fn first_boot_key(credentials: &Credentials) -> String {
    let private = block(credentials.first_boot_private_key.expose().lines());
    let public = quoted(&credentials.first_boot_public_key);
    format!("ssh_deletekeys: true\nssh_keys:\n  ecdsa_private: {private}  ecdsa_public: {public}\n")
}

fn agent_files(inventory: &Inventory, name: &NodeName, credentials: &Credentials, site: Site<'_>) -> Result<String> {
    let settings = serde_json::to_string(&Bootstrap {
        version: Bootstrap::VERSION,
        cluster: inventory.cluster.clone(),
        name: name.clone(),
        controllers: inventory.controllers.clone(),
        token: credentials.token.clone(),
        roots: vec![BASE64_STANDARD.encode(&credentials.root_certificate)],
    })?;
    let mut text = format!("bootcmd:\n{}", command(PREPARE_BOOT, &[]));
    text.extend(proxy(inventory, name).map(|proxy| {
        let (begin, end) = (block_markers::OF_STEPS.begin, block_markers::OF_STEPS.end);
        let for_dnf = format!("{begin}\n{}{end}\n", proxy.dnf_settings());
        command(SET_PROXY, &[&proxy.apt_script(), &Proxy::apt_settings(), &for_dnf])
    }));
    write!(text, "{}write_files:\n{}", site.entries("bootcmd"), site.entries("write_files"))?;
    let fallback = format!("#!/bin/sh\nrm -f {}\n{START_UNIT}", Bootstrap::FIRST_BOOT_KEY);
    for (path, mode, content) in [
        (Bootstrap::PATH, "0600", settings.as_str()),
        (Bootstrap::FIRST_BOOT_KEY, "0600", credentials.first_boot_private_key.expose()),
        (ROOT_FILE, "0644", &pem(&credentials.root_certificate)),
        (START_AGENT_PATH, "0644", START_AGENT),
        (Bootstrap::UNIT, "0644", &with_controllers(UNIT, inventory)),
        (FALLBACK, "0700", &fallback),
    ] {
        text += &written_file(path, mode, content);
    }
    write!(text, "runcmd:\n{}", command(KEEP_HOST_KEY, &[]))?;
    text.extend(ssh_port(inventory, name).map(|port| command(SET_SSH_PORT, &[&port.to_string()])));
    // The site's commands come before the agent, which may upgrade and reboot the machine.
    Ok(text + &site.entries("runcmd") + &command(START_UNIT, &[]))
}

fn pem(certificate: &[u8]) -> String {
    certificate_pem(&BASE64_STANDARD.encode(certificate))
}

fn with_controllers(unit: &str, inventory: &Inventory) -> String {
    let controllers: Vec<_> = inventory.controllers.iter().map(ToString::to_string).collect();
    unit.replace("@CONTROLLERS@", &controllers.join(" "))
}

/// An item of `write_files`: Muster's own text, without its comments.
fn written_file(path: &str, mode: &str, content: &str) -> String {
    let content = block(content.lines().filter(|line| !line.starts_with('#') || path == FALLBACK));
    format!("- path: {}\n  permissions: {}\n  content: {content}", quoted(path), quoted(mode))
}

/// An item of `bootcmd` or `runcmd`: the script without its comments, and its arguments.
fn command(script: &str, arguments: &[&str]) -> String {
    let lines: Vec<_> = script.lines().filter(|line| !line.starts_with('#')).collect();
    let own_name = arguments.first().map(|_| &"sh");
    let arguments: String = own_name.into_iter().chain(arguments).map(|word| format!(", {}", quoted(word))).collect();
    format!("- [\"sh\", \"-c\", {}{arguments}]\n", quoted(&lines.join("\n")))
}

/// For Muster's own text, which is ASCII.
fn block<'a>(lines: impl Iterator<Item = &'a str>) -> String {
    lines.fold("|\n".to_owned(), |block, line| block + "    " + line + "\n")
}
