//! The guest's own cloud-init judges `muster user-data`. It reads YAML 1.1, where many node names are not strings.

use std::fs;
use std::path::Path;
use std::process::{Command, Output};

use anyhow::{Result, ensure};
use muster_tests::command::{Run, printed};
use muster_tests::lab::Guest;
use muster_tests::programs;
use serde_json::{Value, json};

const NAMES: [&str; 4] = ["no", "on", "1e3", "007"];
const INVENTORY: &str = r#"
version: 1
cluster: names
controller: {addresses: [10.77.0.1]}
nodes: {"no": {}, "on": {}, "1e3": {}, "007": {config: {ssh: {port: 2222}}}}
"#;
const ADMIN: &str = r#"
admin:
  user: "yes"
  ssh_keys: ["ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIIoTnpO+M9VGz3lqBiaSAdacLTrzCRHRlNnge0Ul823b ops@example.org"]
"#;

#[test]
#[ignore = "needs the lab: run make test as root"]
fn user_data_without_an_admin_is_accepted() -> Result<()> {
    every_node_is_accepted(INVENTORY)
}

#[test]
#[ignore = "needs the lab: run make test as root"]
fn user_data_with_an_admin_is_accepted() -> Result<()> {
    every_node_is_accepted(&format!("{INVENTORY}{ADMIN}"))
}

#[test]
#[ignore = "needs the lab: run make test as root"]
fn the_sites_cloud_config_means_what_it_would_alone() -> Result<()> {
    let own = r#"{package_update: yes, ntp: {servers: ["007"]}, packages: [[vim, "2:9.0"]], users: [default],
        runcmd: ["echo 'é: #' \"$x\"", [ls, -l]], write_files: [{path: /a, permissions: '0644', content: "a\n\tb\n"}]}"#;
    let (guest, dir) = (Guest::prepare()?, tempfile::tempdir()?);
    let proxy = "roles: {all: {proxy: {url: 'http://squid:3128'}}}";
    apply(dir.path(), &format!("{INVENTORY}{ADMIN}{proxy}\ncloud_config: {own}"))?;
    let user_data = muster(dir.path(), &["user-data", "no"])?;
    let verdict = check_schema(&guest, &user_data)?;
    ensure!(verdict.status.success(), "{}", printed(&verdict));
    let merged = load(&guest, &user_data)?;
    for (key, alone) in load(&guest, own)?.as_object().into_iter().flatten() {
        let is_kept = match (alone, &merged[key]) {
            (Value::Array(alone), Value::Array(merged)) => merged.windows(alone.len()).any(|part| part == alone),
            (alone, merged) => alone == merged,
        };
        ensure!(is_kept, "`{key}` is {} and not {alone}", merged[key]);
    }
    ensure!(merged["package_update"] == true);
    Ok(())
}

#[test]
#[ignore = "needs the lab: run make test as root"]
fn an_unquoted_name_would_be_caught() -> Result<()> {
    let guest = Guest::prepare()?;
    let user_data = "#cloud-config\nhostname: no\n";
    let verdict = check_schema(&guest, user_data)?;
    assert!(!verdict.status.success() && printed(&verdict).contains("hostname"), "{verdict:?}");
    assert_eq!(load(&guest, user_data)?["hostname"], json!(false));
    Ok(())
}

fn muster(dir: &Path, arguments: &[&str]) -> Result<String> {
    let mut command = Command::new(programs::muster()?);
    command.current_dir(dir).env_remove("MUSTER_CONTROLLER").args(["--state", "state"]).args(arguments).text()
}

fn apply(dir: &Path, inventory: &str) -> Result<()> {
    fs::write(dir.join("muster.yaml"), inventory)?;
    muster(dir, &["apply", "muster.yaml", "--create"]).map(drop)
}

fn every_node_is_accepted(inventory: &str) -> Result<()> {
    let (guest, dir) = (Guest::prepare()?, tempfile::tempdir()?);
    apply(dir.path(), inventory)?;
    for name in NAMES {
        let user_data = muster(dir.path(), &["user-data", name])?;
        let verdict = check_schema(&guest, &user_data)?;
        ensure!(verdict.status.success(), "cloud-init refuses the user data of {name}: {}", printed(&verdict));
        let hostname = &load(&guest, &user_data)?["hostname"];
        ensure!(hostname == name, "cloud-init reads the hostname of {name} as {hostname}");
    }
    Ok(())
}

fn check_schema(guest: &Guest, user_data: &str) -> Result<Output> {
    let script = "cat >/tmp/user-data && cloud-init schema --config-file /tmp/user-data";
    without_network(guest.command("sh").args(["-c", script])).input(user_data)?.outcome()
}

fn load(guest: &Guest, user_data: &str) -> Result<Value> {
    let script = "import json, sys; from cloudinit import util; print(json.dumps(util.load_yaml(sys.stdin.read())))";
    let loaded = without_network(guest.command("python3").args(["-c", script])).input(user_data)?.text()?;
    Ok(serde_json::from_str(&loaded)?)
}

fn without_network(command: &Command) -> Command {
    let mut isolated = Command::new("unshare");
    isolated.arg("--net").arg(command.get_program()).args(command.get_args());
    isolated
}
