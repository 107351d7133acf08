//! The `#cloud-config` that takes a blank machine to a running agent.
//!
//! It depends only on the cluster's keys, the name and its seed, `admin`, `domain`, `controller.addresses` and
//! `ssh.port`. `is_same` must know of anything that is added to these.

use std::fmt::Write;

use anyhow::{Result, bail};
use base64::{Engine, prelude::BASE64_STANDARD};
use muster_proto::{Bootstrap, Line, NodeName, Secret, spec::Admin};

use crate::{bad_input::bad_input, model::Inventory};

const START_AGENT: &str = include_str!("../../packaging/cloud-init/start-agent");
const PREPARE_BOOT: &str = include_str!("../../packaging/cloud-init/prepare-boot");
const KEEP_HOST_KEY: &str = include_str!("../../packaging/cloud-init/keep-host-key");
const SET_SSH_PORT: &str = include_str!("../../packaging/cloud-init/set-ssh-port");
const UNIT: &str = include_str!("../../packaging/cloud-init/muster-agent.service");

/// systemctl gives up after 25 s on a systemd that is busy, and cloud-init would not run it again.
const START_UNIT: &str =
    "for try in 1 2 3 4 5; do systemctl enable --now --no-block muster-agent.service && exit; done; exit 1";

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
    let parts = [
        ("the hostname", head),
        ("`admin.ssh_keys`", admin.as_ref().map(admin_account).unwrap_or_default()),
        ("the first-boot host key", first_boot_key(credentials)),
        ("the agent's settings", agent_files(inventory, name, credentials)?),
    ];
    let text: String = parts.iter().map(|(_, text)| text.as_str()).collect();
    if let Some(limit) = inventory.cloud.user_data_limit.filter(|limit| text.len() > *limit)
        && let Some((what, largest)) = parts.iter().max_by_key(|(_, text)| text.len())
    {
        let (size, cloud, largest) = (text.len(), inventory.cloud.name, largest.len());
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
    (&one.admin, &one.controllers, of_node(one), ssh_port(one, name))
        == (&other.admin, &other.controllers, of_node(other), ssh_port(other, name))
}

/// A pool's machines start with the port of its first name.
fn ssh_port(inventory: &Inventory, name: &NodeName) -> Option<u16> {
    let of_pool = || inventory.nodes.iter().find(|node| node.pool.as_ref().is_some_and(|pool| pool.name == *name));
    inventory.ssh_port(inventory.node(name.as_str()).or_else(of_pool)?)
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
    let named = inventory.nodes.iter().filter(|node| node.pool.is_none()).map(|node| &node.name);
    let longest = named.chain(inventory.pools.keys()).max_by_key(|name| name.as_str().len());
    let bastions = inventory.controllers.iter().filter_map(|endpoint| inventory.node_at(&endpoint.host));
    let with_port = inventory.nodes.iter().find(|node| node.pool.is_none() && inventory.ssh_port(node).is_some());
    let pools_with_port = inventory.pools.keys().filter(|pool| ssh_port(inventory, pool).is_some());
    bastions
        .chain(with_port)
        .map(|node| &node.name)
        .chain(pools_with_port)
        .chain(longest)
        .try_for_each(|name| render(inventory, name, &credentials).map(drop))
}

/// Its group is `users` because some images already have a group called `admin`, which would fail `useradd`.
fn admin_account(admin: &Admin) -> String {
    let keys: String = admin.ssh_keys.iter().map(|key| format!("  - {}\n", quoted(key.as_str()))).collect();
    format!(
        "users:\n- name: {}\n  homedir: {}\n  uid: {}\n  primary_group: \"users\"\n  shell: \"/bin/bash\"\n  \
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

fn agent_files(inventory: &Inventory, name: &NodeName, credentials: &Credentials) -> Result<String> {
    let root = BASE64_STANDARD.encode(&credentials.root_certificate);
    let lines: Vec<_> = root.as_bytes().chunks(64).map(String::from_utf8_lossy).collect();
    let root_pem = format!("-----BEGIN CERTIFICATE-----\n{}\n-----END CERTIFICATE-----", lines.join("\n"));
    let settings = serde_json::to_string(&Bootstrap {
        version: Bootstrap::VERSION,
        cluster: inventory.cluster.clone(),
        name: name.clone(),
        controllers: inventory.controllers.clone(),
        token: credentials.token.clone(),
        roots: vec![root.clone()],
    })?;
    let controllers: Vec<_> = inventory.controllers.iter().map(ToString::to_string).collect();
    let unit = UNIT.replace("@CONTROLLERS@", &controllers.join(" "));

    let mut text = format!("bootcmd:\n{}write_files:\n", command(PREPARE_BOOT, ""));
    for (path, mode, content) in [
        (Bootstrap::PATH, "0600", settings.as_str()),
        ("/etc/muster/first-boot-key", "0600", credentials.first_boot_private_key.expose()),
        ("/etc/muster/root.pem", "0644", &root_pem),
        ("/etc/muster/start-agent", "0644", START_AGENT),
        ("/etc/systemd/system/muster-agent.service", "0644", &unit),
    ] {
        let content = block(content.lines().filter(|line| !line.starts_with('#')));
        write!(text, "- path: {}\n  permissions: {}\n  content: {content}", quoted(path), quoted(mode))?;
    }
    write!(text, "runcmd:\n{}", command(KEEP_HOST_KEY, ""))?;
    text.extend(ssh_port(inventory, name).map(|port| command(SET_SSH_PORT, &port.to_string())));
    Ok(text + &command(START_UNIT, ""))
}

/// An item of `bootcmd` or `runcmd`: the script without its comments, and its one argument.
fn command(script: &str, argument: &str) -> String {
    let lines: Vec<_> = script.lines().filter(|line| !line.starts_with('#')).collect();
    let arguments = if argument.is_empty() { String::new() } else { format!(", \"sh\", {}", quoted(argument)) };
    format!("- [\"sh\", \"-c\", {}{arguments}]\n", quoted(&lines.join("\n")))
}

/// cloud-init reads YAML 1.1, in which a bare `no` or `007` is not text, and it may not read UTF-8.
fn quoted(text: &str) -> String {
    let escaped = text.chars().map(|c| match c {
        '"' | '\\' => format!("\\{c}"),
        '\n' => "\\n".into(),
        ' '..='~' => c.to_string(),
        _ => format!("\\U{:08x}", u32::from(c)),
    });
    format!("\"{}\"", escaped.collect::<String>())
}

/// For Muster's own text, which is ASCII.
fn block<'a>(lines: impl Iterator<Item = &'a str>) -> String {
    lines.fold("|\n".to_owned(), |block, line| block + "    " + line + "\n")
}
