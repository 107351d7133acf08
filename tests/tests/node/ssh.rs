//! sshd's settings, and the changes that would lock the operator out.

use anyhow::{Result, ensure};
use muster_tests::command::Run;
use muster_tests::lab::{Container, Lab, ssh, stage};

use crate::site::{self, N1, prints, reports, succeeds};

/// systemd also listens for rpcbind, on 111.
const PORTS: &str = "ss -Hltnp | awk '/\"(sshd|systemd)\"/ {sub(/.*:/, \"\", $4); print $4}' | grep -vx 111 | sort -u";
const PASSWORDS: &str = "sshd -T | grep ^passwordauthentication";

#[test]
#[ignore = "needs the lab: run make test as root"]
fn ssh_changes_are_verified_and_undone_if_they_would_lock_the_admin_out() -> Result<()> {
    Lab::test_without_domain(|lab| {
        let node = &lab.container(&N1).on_port(2222);
        stage("user data alone moves the port", || before_the_controller(lab, node))?;
        stage("cloud-init's settings lose, and its keys are replaced", || cloud_init_yields(lab, node))?;
        stage("a port that is taken is given up", || taken_port(lab, node))?;
        stage("files that would lock the admin out are put back", || harmful_files(lab, node))?;
        stage("a lock-out by other means is reported", || locked_out(lab, node))?;
        stage("an sshd_config with no Include gets a block", || without_include(lab, node))?;
        stage("a socket-activated sshd really moves", || socket_activation(lab, node))
    })
}

fn before_the_controller(lab: &Lab, node: &Container) -> Result<()> {
    site::apply(lab, &site::lone("ssh: {port: 2222}"))?;
    node.launch()?;
    node.wait_until("cloud-init is done", "cloud-init status | grep done")?;
    prints(node, PORTS, "2222")?;
    node.sudo("echo 'PasswordAuthentication yes' >/etc/ssh/sshd_config.d/50-cloud-init.conf")?;
    node.sudo("echo 'Port 22' >>/etc/ssh/sshd_config")?;
    lab.controller().serve()?;
    site::wait(lab)?;
    lab.controller().trust_hosts()?;
    prints(node, PORTS, "2222")?;
    // With no alias, ssh looks the host up as `[address]:port`.
    let mut direct = lab.network().command("ssh");
    direct.arg("-F").arg(lab.path("ssh_config")).args(["-p", "2222", &format!("labadmin@{}", N1.address), "true"]).run()
}

fn cloud_init_yields(lab: &Lab, node: &Container) -> Result<()> {
    prints(node, PASSWORDS, "passwordauthentication no")?;
    let keys = "cat /etc/ssh/ssh_host_{ecdsa,ed25519}_key{,-cert.pub} 2>&1 | sha256sum || true";
    let script = format!(
        "before=$({keys}); cloud-init single --name ssh --frequency always >/dev/null 2>&1; test \"$({keys})\" != \"$before\"
        systemctl kill --kill-who=main --signal=HUP muster-agent
        until test \"$({keys})\" = \"$before\"; do sleep 0.2; done"
    );
    node.sudo(&script)?;
    ensure!(!std::fs::read_to_string(ssh::known_hosts(lab))?.contains("first boot"), "the first-boot key is trusted");
    node.wait_until("a strict client gets in", "true")?;
    node.changes_nothing()
}

fn taken_port(lab: &Lab, node: &Container) -> Result<()> {
    node.sudo("systemd-run --unit squatter python3 -m http.server --bind 0.0.0.0 --directory /run/lock 2200")?;
    node.wait_until("the port is taken", "curl -s localhost:2200")?;
    let moved = "ssh: {port: 2200}\nfirewall: {ssh: {ports: [2200], from: [anywhere]}}";
    reports(lab, moved, &["ssh: failed", "2200", "the change was undone"])?;
    lab.controller().until_reported(N1.name, &["firewall rules: blocked"])?;
    prints(node, PORTS, "2222")?;
    succeeds(lab, "ssh: {port: 2222}")
}

fn harmful_files(lab: &Lab, node: &Container) -> Result<()> {
    let with =
        |path: &str, content: &str| format!("ssh: {{port: 2222}}\nfiles: {{{path}: {{content: \"{content}\\n\"}}}}");
    let drop_in = "/etc/ssh/sshd_config.d/10-site.conf";
    // Hardening that leaves the admin's key in is taken.
    succeeds(lab, &with(drop_in, "PubkeyAcceptedAlgorithms ssh-ed25519\\nHostKeyAlgorithms ssh-ed25519*"))?;
    lab.controller().until_reported(N1.name, &["checks admin login: ok"])?;
    succeeds(lab, &with(drop_in, "MaxAuthTries 5"))?;
    for (content, cause) in [
        ("AllowGroups wheel", "AllowGroups would lock labadmin out"),
        ("Match User labadmin\\n PubkeyAuthentication no", "PubkeyAuthentication would lock labadmin out"),
        ("PubkeyAcceptedAlgorithms ecdsa-sha2-nistp256", "PubkeyAcceptedAlgorithms would lock labadmin out"),
        ("Nonsense yes", "Bad configuration option"),
        ("ListenAddress 10.77.0.99", "the change was undone"),
    ] {
        reports(lab, &with(drop_in, content), &[drop_in, "failed", cause])?;
        node.wait_until("the file is as it was", &format!("grep -x 'MaxAuthTries 5' {drop_in}"))?;
    }
    reports(lab, &with("/etc/sudoers.d/site", "this is no rule"), &["/etc/sudoers.d/site: failed", "syntax error"])?;
    // `sshd -T` sees nothing wrong with these.
    for (path, content, cause) in [
        (drop_in, "RevokedKeys /etc/ssh/missing", "labadmin cannot log in"),
        ("/etc/nologin", "Down for maintenance", "labadmin cannot log in"),
        ("/etc/pam.d/common-account", "account required pam_deny.so", "labadmin cannot log in"),
        ("/etc/sudoers.d/zz-site", "labadmin ALL=(ALL) PASSWD:ALL", "labadmin logs in, but cannot run sudo"),
    ] {
        reports(lab, &with(path, content), &[path, "failed", cause, "the change was undone"])?;
        node.sudo("true")?;
    }
    succeeds(lab, "ssh: {port: 2222}")?;
    prints(node, "ls /etc/ssh/sshd_config.d", "00-muster.conf 50-cloud-init.conf")
}

fn locked_out(lab: &Lab, node: &Container) -> Result<()> {
    let shell = |name: &str, shell: &str| {
        format!("ssh: {{port: 2222}}\nhooks: {{{name}: {{run: [usermod, --shell, {shell}, labadmin]}}}}")
    };
    reports(lab, &shell("harm", "/bin/missing"), &["checks admin login: failed", "shell /bin/missing does not exist"])?;
    succeeds(lab, &shell("cure", "/bin/bash"))?;
    node.sudo("true").map(drop)
}

fn without_include(lab: &Lab, node: &Container) -> Result<()> {
    node.sudo("sed -i 's/^Include.*/PasswordAuthentication yes/' /etc/ssh/sshd_config")?;
    let drop_in = "files: {/etc/ssh/sshd_config.d/10-site.conf: {content: MaxAuthTries 4}}";
    succeeds(lab, &format!("ssh: {{port: 2223, trust_hosts: ['@all']}}\n{drop_in}"))?;
    let moved = &node.on_port(2223);
    prints(
        moved,
        &format!("{PORTS}; {PASSWORDS}; sshd -T | grep ^maxauthtries; ls /etc/ssh/sshd_config.d"),
        "2223 passwordauthentication no maxauthtries 4 10-site.conf 50-cloud-init.conf",
    )?;
    moved.changes_nothing()
}

fn socket_activation(lab: &Lab, node: &Container) -> Result<()> {
    node.on_port(2223).sudo("systemctl disable --now ssh.service; systemctl enable --now ssh.socket")?;
    prints(&node.on_port(22), PORTS, "22")?;
    succeeds(lab, "ssh: {port: 2224}")?;
    prints(&node.on_port(2224), &format!("{PORTS}; systemctl is-active ssh.socket"), "2224 active")?;
    node.on_port(2224).changes_nothing()?;
    succeeds(lab, "vars: {}")?;
    prints(&node.on_port(22), PORTS, "22")
}
