//! `muster deploy` onto a bastion that enforces SELinux, has firewalld and no semanage, and takes SSH on another port.

use std::fs;

use anyhow::{Result, ensure};
use muster_tests::command::{Run, eventually};
use muster_tests::lab::cluster::{self, ADMIN, CLIENT, SERVER};
use muster_tests::lab::{Lab, Machine, PATIENCE, repository, ssh, stage, timeout_option};

#[test]
#[ignore = "needs the lab: run make test-long as root"]
fn the_controller_is_deployed_to_an_enforcing_bastion_with_ssh_on_another_port() -> Result<()> {
    Lab::test(|lab| {
        repository::start_for_cloud_guests(lab)?;
        let controller = lab.controller();
        stage("deploy reaches the bastion by user data alone", || {
            controller.apply(&inventory(lab, 2222)?)?;
            controller.trust_hosts()?;
            for machine in [&CLIENT, &SERVER] {
                let user_data = controller.text(&["user-data", machine.name])?;
                lab.vm(machine).launch(&cluster::guest(machine)?.with_aes(), &user_data, 0, &[])?;
            }
            controller.text(&["deploy", CLIENT.name, &timeout_option()]).map(drop)
        })?;
        stage("a node enrols through firewalld", || remote(lab, "login1", &["wait", &timeout_option()]))?;
        stage("the admin gets in, and sudo finds both programs", || {
            let script = "getenforce; test ! -e /usr/sbin/semanage; muster-agent status >/dev/null; sudo -u muster muster status";
            let said = sudo(lab, &CLIENT, 2222, script)?;
            ensure!(said.starts_with("Enforcing\n") && said.contains("2 ready"), "{said}");
            sudo(lab, &SERVER, 2222, "true").map(drop)
        })?;
        stage("sshd moves again, behind both firewalls", || {
            fs::write(controller.inventory_file(), inventory(lab, 2223)?)?;
            remote(lab, "login1", &["apply", "--yes", &controller.inventory_file().to_string_lossy()])?;
            let on_new_port =
                |machine, script| eventually("sshd has moved", PATIENCE, || sudo(lab, machine, 2223, script));
            on_new_port(&CLIENT, "muster-agent status")?;
            on_new_port(&SERVER, "muster-agent status")?;
            let open = sudo(lab, &CLIENT, 2223, "firewall-cmd --policy muster-ssh --list-ports")?
                + &sudo(lab, &SERVER, 2223, "ufw show added | grep -o '22.*/tcp'")?;
            ensure!(open.lines().eq(["2223/tcp", "22/tcp", "2223/tcp"]), "the open ports are {open:?}");
            Ok(())
        })?;
        stage("chrony takes the place of timesyncd, and of its servers", || {
            let text = inventory(lab, 2223)?.replace("roles: {all: {", "roles: {all: {packages: {chrony: present}, ");
            fs::write(controller.inventory_file(), text)?;
            remote(lab, "login1:2223", &["apply", "--yes", &controller.inventory_file().to_string_lossy()])?;
            let script =
                r"test ! -e /usr/lib/systemd/systemd-timesyncd; chronyc -n -c sources | grep '^\^,\*,10.77.0.1,'";
            eventually("chrony keeps the time", PATIENCE, || sudo(lab, &SERVER, 2223, script))?;
            remote(lab, "login1:2223", &["wait", &timeout_option()])
        })
    })
}

fn inventory(lab: &Lab, port: u16) -> Result<String> {
    Ok(format!(
        "version: 1
cluster: lab
domain: lab.test
controller: {{addresses: [login1]}}
admin: {{user: {ADMIN}, ssh_keys: ['{}']}}
nodes: {{login1: {{ip: {}}}, files1: {{ip: {}}}}}
roles: {{all: {{ssh: {{port: {port}}}, time: {{servers: [10.77.0.1]}}}}}}
",
        ssh::admin_public_key(lab)?,
        CLIENT.address,
        SERVER.address
    ))
}

fn remote(lab: &Lab, host: &str, arguments: &[&str]) -> Result<()> {
    lab.controller().command(arguments)?.args(["--controller", &format!("ssh://{host}")]).input("")?.run()
}

fn sudo(lab: &Lab, machine: &'static Machine, port: u16, script: &str) -> Result<String> {
    let ssh = lab.vm(machine).ssh().option(&format!("Port={port}")).option(&format!("HostKeyAlias={}", machine.fqdn()));
    ssh.as_root(script).text()
}
