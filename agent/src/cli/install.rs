//! `muster-agent install`: what cloud-init would do with the user data, on a machine that is in use already.
//!
//! The site's own cloud-config is left out, and so is the first-boot host key: such a machine has keys of its own.

use std::{fs::File, path::PathBuf};

use anyhow::{Context, Result, ensure};
use muster_proto::{Bootstrap, ROOT_FILE};
use serde_json::json;

use super::{BadInput, Format};
use crate::{
    host::{
        Access, Command, Entry, Host,
        systemd::{self, systemctl},
    },
    plan::parent,
    settings::{self, WrittenFiles},
    state::{self, Ledger, Store},
    steps, upgrade,
};

const PREPARE_BOOT: &str = include_str!("../../../packaging/cloud-init/prepare-boot");
const PACKAGED: &str = "/usr/bin/muster-agent";
const UNIT: &str = "muster-agent.service";
/// The settings come last, so that an install which was cut short is not taken for a whole one.
const FILES: [(&str, u32); 4] =
    [(ROOT_FILE, 0o644), ("/etc/muster/start-agent", 0o644), (Bootstrap::UNIT, 0o644), (Bootstrap::PATH, 0o600)];

#[derive(clap::Args)]
pub struct Arguments {
    /// What `muster user-data NODE` printed
    #[arg(long, value_name = "FILE")]
    user_data: PathBuf,
}

pub fn install(host: &Host, arguments: &Arguments, output: Format) -> Result<bool> {
    let (settings, files) = settings::read_user_data(&arguments.user_data).map_err(BadInput)?;
    require_fit(host, &settings, &files).map_err(BadInput)?;
    let kept_keys = if host.exists(state::SAVED_SETTINGS) { None } else { Some(prepare_state(host)?) };
    install_program(host)?;
    for (path, mode) in FILES {
        make_parent(host, path)?;
        host.write(path, &Entry::File { content: files[path].clone().into(), access: Access::root(mode) })?;
        host.relabel(path)?;
    }
    if !host.is_sandbox() {
        host.run(&Command::new("sh", ["-c", PREPARE_BOOT]))?;
        systemd::reload(host)?;
        host.run(&systemctl("enable", &[UNIT]))?;
        host.run(&systemctl("restart", &[UNIT]))?;
    }
    let Bootstrap { cluster, name, .. } = &settings;
    let mut text =
        format!("installed the agent for {name} of {cluster}; `muster-agent status` shows how far it has come");
    text.extend(kept_keys.as_ref().map(|directory| {
        format!("\nThis machine will get new SSH host keys. Its present ones are kept in {directory}.")
    }));
    output.print(&json!({"cluster": cluster, "name": name, "kept_host_keys": kept_keys}), &text).map(|()| true)
}

fn require_fit(host: &Host, settings: &Bootstrap, files: &WrittenFiles) -> Result<()> {
    for (path, _) in FILES {
        ensure!(
            files.contains_key(path),
            "the user data does not write {path}; print it again with `muster user-data`"
        );
    }
    if !host.is_sandbox() {
        ensure!(host.exists("/run/systemd/system"), "systemd does not run on this machine");
        host.family()?;
    }
    if let Ok(present) = settings::load(host, None) {
        // User data from after a rotation has another root. Until it has enrolled, a machine belongs to no cluster.
        let credential = Store::inspect(host)?.enrolled_identity().ok().flatten().and_then(|it| it.credential);
        let is_trusted = credential.is_none_or(|held| settings.roots.iter().all(|root| held.roots.contains(root)));
        ensure!(
            (&present.cluster, &present.name) == (&settings.cluster, &settings.name)
                && (is_trusted || present.roots == settings.roots),
            "this machine is already {} of the cluster {}; to make it another node, stop {UNIT} and move /etc/muster and {} aside",
            present.name,
            present.cluster,
            state::DIRECTORY
        );
    }
    Ok(())
}

/// Returns where the host keys are kept. The `ssh` step keeps no copy of those that it replaces.
fn prepare_state(host: &Host) -> Result<String> {
    let (store, _lock) = Store::open(host)?;
    steps::forgo_first_boot_upgrade(&Ledger::load(&store)?)?;
    let directory = state::EARLIER_HOST_KEYS.to_owned();
    host.make_directory(&directory, Access::mode(0o700))?;
    for kind in ["ed25519", "ecdsa", "rsa"] {
        for name in ["", ".pub", "-cert.pub"].map(|ending| format!("ssh_host_{kind}_key{ending}")) {
            if let Some(content) = host.read_bytes(&format!("/etc/ssh/{name}"))? {
                host.write(&format!("{directory}/{name}"), &Entry::File { content, access: Access::mode(0o600) })?;
            }
        }
    }
    Ok(directory)
}

/// One that is there already is the controller's to upgrade.
fn install_program(host: &Host) -> Result<()> {
    if host.exists(upgrade::INSTALLED) || host.exists(PACKAGED) {
        return Ok(());
    }
    make_parent(host, upgrade::INSTALLED)?;
    let mut program = File::open("/proc/self/exe").context("read this program")?;
    host.write_stream(upgrade::INSTALLED, &mut program, Access::root(0o755), None)?;
    host.sync_filesystem(parent(upgrade::INSTALLED))?;
    host.relabel(upgrade::INSTALLED)
}

fn make_parent(host: &Host, path: &str) -> Result<()> {
    let missing = host.missing_directories(parent(path))?;
    missing.into_iter().try_for_each(|directory| host.make_directory(directory, Access::root(0o755)))
}
