//! A cluster that starts with no bastion: the controller is deployed to one, and a node is destroyed and rebuilt.

use std::fs;
use std::io::{BufRead, BufReader};
use std::process::Stdio;

use anyhow::{Context, Result, ensure};
use muster_tests::command::{Run, printed};
use muster_tests::lab::cluster::ADMIN;
use muster_tests::lab::{Lab, Machine, metadata, ssh, stage, timeout_option};

static BASTION: Machine = Machine::container("bastion1", 21);
static NODE: Machine = Machine::container("node1", 22);
const BASTION_SSH_PORT: u16 = 2222;
/// As a container engine sets it up. Its traffic is forwarded, and has no owner on the node.
const CONTAINER_NETWORK: &str = "ip netns add inner; ip link add outer type veth peer name eth0 netns inner
    ip address add 10.78.0.1/30 dev outer; ip link set outer up; sysctl -q net.ipv4.ip_forward=1
    ip -netns inner address add 10.78.0.2/30 dev eth0; ip -netns inner link set eth0 up
    ip -netns inner route add 10.77.0.0/24 via 10.78.0.1
    nft 'table ip engine { chain out { type nat hook postrouting priority 100; ip saddr 10.78.0.2 masquerade; }; }'";

#[test]
#[ignore = "needs the lab: run make test as root"]
fn the_controller_moves_to_the_bastion_and_a_node_is_rebuilt() -> Result<()> {
    Lab::test_without_domain(|lab| {
        stage("make the state and launch both machines", || launch(lab))?;
        stage("an interrupted deploy freezes the old copy", || deploy_and_interrupt(lab))?;
        stage("deploy finishes and the waiting nodes turn ready", || deploy_again(lab))?;
        stage("the old copy refuses writes and names the controller", || old_copy_is_frozen(lab))?;
        stage("only root and metadata_users reach the metadata service's HTTP port", || metadata_is_guarded(lab))?;
        stage("new host keys cause no warning", || rotate_host_keys(lab))?;
        stage("the controller reboots its own node last", || reboot_all(lab))?;
        stage("a rebuilt node has the same host key", || rebuild(lab))
    })
}

fn inventory(lab: &Lab, protect_metadata: bool) -> Result<String> {
    let (key, mock) = (ssh::admin_public_key(lab)?, metadata::ADDRESS);
    Ok(format!(
        "version: 1
cluster: life
domain: lab.test
controller: {{addresses: ['bastion1:7444']}}
admin: {{user: {ADMIN}, ssh_keys: ['{key}']}}
nodes:
  bastion1: {{ip: {}, config: {{ssh: {{port: {BASTION_SSH_PORT}}}, firewall: {{ssh: {{ports: {BASTION_SSH_PORT}, from: anywhere}}}}}}}}
  node1: {{ip: {}}}
secrets: {{token: {{generate: password}}}}
roles:
  all:
    enrol: {{protect_metadata: {protect_metadata}, metadata_addresses: [{mock}], metadata_users: [daemon]}}
    files: {{/etc/token: {{secret: token}}}}
",
        BASTION.address, NODE.address
    ))
}

fn remote(lab: &Lab, arguments: &[&str]) -> Result<String> {
    lab.controller().command(&["--controller", "ssh://bastion1"])?.args(arguments).stdin(Stdio::null()).text()
}

fn wait_until_ready(lab: &Lab) -> Result<()> {
    remote(lab, &["wait", &timeout_option()]).map(drop)
}

fn launch(lab: &Lab) -> Result<()> {
    let controller = lab.controller();
    metadata::start(lab)?;
    controller.apply(&inventory(lab, true)?)?;
    controller.trust_hosts()?;
    fs::write(lab.path("token"), controller.text(&["secret", "get", "token"])?)?;
    fs::write(lab.path("user-data"), controller.text(&["user-data", NODE.name])?)?;
    lab.container(&BASTION).launch()?;
    lab.container(&NODE).launch()
}

/// It starts while the bastion still boots, and is killed with the state on its way.
fn deploy_and_interrupt(lab: &Lab) -> Result<()> {
    let mut deploy =
        lab.controller().command(&["deploy", BASTION.name, &timeout_option()])?.stderr(Stdio::piped()).spawn()?;
    let said = BufReader::new(deploy.stderr.take().context("no pipe")?).lines().map_while(Result::ok);
    let has_begun = said.inspect(|line| eprintln!("deploy: {line}")).any(|line| line == "Moving the state");
    deploy.kill()?;
    deploy.wait()?;
    ensure!(has_begun, "deploy ended before it moved the state");
    is_refused(lab, &["secret", "rotate", "token"], "finish with `muster deploy bastion1`")
}

fn deploy_again(lab: &Lab) -> Result<()> {
    lab.controller().deploy(BASTION.name)?;
    wait_until_ready(lab)?;
    let token = lab.container(&NODE).sudo("cat /etc/token")?;
    ensure!(token == fs::read_to_string(lab.path("token"))?, "the node's secret is not the one made before the move");
    let owner = lab
        .container(&BASTION)
        .on_port(BASTION_SSH_PORT)
        .sudo("systemctl is-enabled --quiet muster; ps -o user= -C muster")?;
    ensure!(owner.trim() == "muster", "the controller runs as {owner}");

    // Once more, which must not put the old copy back.
    remote(lab, &["secret", "rotate", "token"])?;
    lab.controller().deploy(BASTION.name)?;
    ensure!(remote(lab, &["secret", "get", "token"])? != token, "a repeated deploy replaced the state");

    let logged = "journalctl --unit muster MUSTER_KIND=secret-read MUSTER_SUBJECT=token | grep secret-read";
    lab.container(&BASTION).on_port(BASTION_SSH_PORT).wait_until("the journal has the read, by its fields", logged)?;
    Ok(())
}

fn reboot_all(lab: &Lab) -> Result<()> {
    let machines = [lab.container(&BASTION).on_port(BASTION_SSH_PORT), lab.container(&NODE)];
    remote(lab, &["run", "@all", "--", "touch", "/run/old-boot"])?;
    let said = remote(lab, &["reboot", "@all", "--batch", "100%", "--settle", "0"])?;
    ensure!(said == "Every wave is done.\n  Rebooted:  bastion1,node1\n", "{said}");
    machines.iter().try_for_each(|machine| machine.sudo("test ! -e /run/old-boot").map(drop))?;
    let events = remote(lab, &["events", "--kind", "rollout"])?;
    ensure!(events.contains("wave 2 begins: bastion1"), "{events}");
    Ok(())
}

fn is_refused(lab: &Lab, arguments: &[&str], message: &str) -> Result<()> {
    let output = lab.controller().command(arguments)?.outcome()?;
    ensure!(output.status.code() == Some(1) && printed(&output).contains(message), "{arguments:?}: {output:?}");
    Ok(())
}

fn old_copy_is_frozen(lab: &Lab) -> Result<()> {
    let file = lab.controller().inventory_file().display().to_string();
    let commands: [&[&str]; 5] = [&["apply", &file], &["reset", "node1"], &["revoke", "node1"], &["serve"], &["wait"]];
    commands.iter().try_for_each(|command| is_refused(lab, command, "--controller ssh://bastion1"))
}

fn metadata_is_guarded(lab: &Lab) -> Result<()> {
    let fetch = |user: &str, port: u16| {
        format!("echo \"$(runuser -u {user} -- curl -s -m 20 http://{}:{port}/user-data)\"\n", metadata::ADDRESS)
    };
    let script = fetch("root", metadata::HTTP_PORT)
        + &fetch("nobody", metadata::HTTP_PORT)
        + &fetch("nobody", metadata::OTHER_PORT)
        + &fetch("daemon", metadata::HTTP_PORT)
        + &format!("echo \"$(ip netns exec inner curl -s -m 20 http://{}/user-data)\"", metadata::ADDRESS);
    lab.container(&NODE).sudo(CONTAINER_NETWORK)?;
    let guarded = lab.container(&NODE).sudo(&script)?;
    ensure!(
        guarded.lines().eq([metadata::CONTENT, "", metadata::CONTENT, metadata::CONTENT, ""]),
        "with the guard: {guarded:?}"
    );

    fs::write(lab.controller().inventory_file(), inventory(lab, false)?)?;
    remote(lab, &["apply", &lab.controller().inventory_file().to_string_lossy()])?;
    wait_until_ready(lab)?;
    let open = || lab.container(&NODE).wait_until("the guard is gone", "! nft list table inet muster_metadata");
    let unguarded = open().and_then(|_| lab.container(&NODE).sudo(&script))?;
    ensure!(unguarded.lines().eq([metadata::CONTENT; 5]), "without the guard: {unguarded:?}");
    Ok(())
}

/// The fingerprint of the certified key that a strict client is shown.
fn host_key_seen(lab: &Lab) -> Result<String> {
    let output = lab.container(&NODE).ssh().option("LogLevel=DEBUG1").as_admin().arg("true").outcome()?;
    let log = printed(&output);
    ensure!(output.status.success() && !log.to_lowercase().contains("warning"), "ssh: {log}");
    let certificate = log.lines().find_map(|line| line.split_once("Server host certificate: "));
    Ok(certificate.with_context(|| format!("no certificate in {log}"))?.1.split(',').next().unwrap_or_default().into())
}

fn rotate_host_keys(lab: &Lab) -> Result<()> {
    let before = host_key_seen(lab)?;
    remote(lab, &["rotate-host-keys", NODE.name])?;
    wait_until_ready(lab)?;
    ensure!(host_key_seen(lab)? != before, "the host key is still {before}");
    Ok(())
}

fn rebuild(lab: &Lab) -> Result<()> {
    let (node, before) = (lab.container(&NODE), host_key_seen(lab)?);
    node.destroy()?;
    remote(lab, &["reset", NODE.name])?;
    node.launch_from(&fs::read_to_string(lab.path("user-data"))?)?;
    wait_until_ready(lab)?;
    let after = host_key_seen(lab)?;
    ensure!(after == before, "the host key was {before}, and is {after}");
    Ok(())
}
