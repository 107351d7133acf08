//! `muster deploy` onto a bastion that enforces SELinux, has firewalld and no semanage, and takes SSH on another port.
//! The bastion is then destroyed, and the manual's steps bring the cluster back on a new one.

use std::fs;

use anyhow::{Result, ensure};
use muster_tests::command::{Run, eventually};
use muster_tests::lab::cluster::{self, ADMIN, CLIENT, SERVER};
use muster_tests::lab::{Lab, Machine, PATIENCE, repository, ssh, stage, timeout_option};
use muster_tests::manual::Section;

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
            controller.deploy(CLIENT.name)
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
            remote(lab, "login1", &["wait", &timeout_option()])
        })?;
        stage("the bastion is destroyed, and comes back from a backup", || replace_bastion(lab))
    })
}

fn replace_bastion(lab: &Lab) -> Result<()> {
    let [backup] = Section::recovery("Making a backup")?.blocks()?;
    let [prepare, deploy] =
        Section::recovery("A lost bastion")?.blocks()?.map(|text| text.replace("head1", CLIENT.name));
    let [resume] = Section::recovery("Resuming")?.blocks()?;
    let (file, mut shell) = (lab.controller().inventory_file(), lab.controller().shell());
    let inventory = fs::read_to_string(&file)?;
    let write = |word| {
        fs::write(&file, inventory.replace("{all: {", &format!("{{all: {{files: {{/etc/word: {{content: {word}}}}}, ")))
    };
    let word_on = |machine| sudo(lab, machine, 2223, "cat /etc/word");
    let boot_id = || sudo(lab, &SERVER, 2223, "cat /proc/sys/kernel/random/boot_id");
    shell.run(&format!("export MUSTER_CONTROLLER=ssh://login1\n{backup}"))?;
    write("later")?;
    shell.run("muster apply muster.yaml; muster wait")?;
    let boot = boot_id()?;
    lab.vm(&CLIENT).destroy()?;
    fs::remove_dir_all(lab.path("state"))?;

    shell.run(&prepare)?;
    let user_data = fs::read_to_string(lab.path("login1.yaml"))?;
    lab.vm(&CLIENT).launch(&cluster::guest(&CLIENT)?.with_aes(), &user_data, 0, &[])?;
    // An emulated boot can outlast the ten minutes that `deploy` waits.
    eventually("the new bastion has booted", PATIENCE, || sudo(lab, &CLIENT, 2223, "true"))?;
    shell.run(&deploy)?;
    shell.until_online(&[CLIENT.name, SERVER.name], PATIENCE)?;
    ensure!(word_on(&SERVER)? == "later", "the node was rolled back");
    write("resumed")?;
    shell.run(&resume)?;
    ensure!([word_on(&CLIENT)?, word_on(&SERVER)?] == ["resumed"; 2], "a node lacks the last change");
    ensure!(boot_id()? == boot, "the node did not keep running");
    let left_open = sudo(lab, &CLIENT, 2223, "firewall-cmd --list-ports")?;
    ensure!(!left_open.contains("7443"), "what deploy opened for the pause is still open");
    Ok(())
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
