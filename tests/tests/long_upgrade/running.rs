//! A cluster that 0.1.0 runs goes through the changelog's steps, and no machine is rebuilt or rebooted.

use std::fs;

use anyhow::{Result, ensure};
use muster_tests::{
    command::Run,
    lab::{Container, Controller, Lab, Machine, ssh, stage},
    sandbox::Postgres,
};

use crate::RELEASE;

static MACHINES: [Machine; 3] =
    [Machine::container("head1", 21), Machine::container("n1", 22), Machine::container("n2", 23)];
/// What a rebuild, a reboot, a new enrolment or a new secret would change.
const LASTING: &str = r#"systemctl show --property=UserspaceTimestampMonotonic; cat /etc/munge /etc/ssh/ssh_host_ed25519_key.pub
grep '"key"' /var/lib/muster-agent/identity.json | sha256sum; id kim"#;
const WAIT: &str = "--timeout=15m";

fn inventory(lab: &Lab, controller: &str, word: &str) -> Result<String> {
    Ok(format!(
        "version: 1
cluster: lab
domain: lab.test
controller: {{addresses: [{controller}]}}
admin: {{user: labadmin, ssh_keys: ['{}']}}
secrets: {{munge: {{generate: password}}}}
nodes: {{head1: {{ip: 10.77.0.21}}, 'n[1-2]': {{ip_from: 10.77.0.22}}}}
roles:
  all:
    ssh: {{trust_hosts: ['@all']}}
    users: {{kim: {{uid: 2001}}}}
    files: {{/etc/munge: {{secret: munge}}, /etc/word: {{content: {word}}}}}
",
        ssh::admin_public_key(lab)?
    ))
}

fn each(machines: &[Container], script: &str) -> Result<Vec<String>> {
    machines.iter().map(|machine| machine.sudo(script)).collect()
}

/// `muster` runs a command against the controller, wherever that is.
fn go_on(lab: &Lab, address: &str, before: &[String], muster: &dyn Fn(&[&str]) -> Result<String>) -> Result<()> {
    let machines = MACHINES.each_ref().map(|machine| lab.container(machine));
    let version = format!("muster-agent {}\n", env!("CARGO_PKG_VERSION"));
    stage("the agents are upgraded, and the machines are as they were", || {
        muster(&["wait", "head1,n1", WAIT])?;
        machines[..2].iter().try_for_each(|machine| {
            machine
                .wait_until("its trial is over", &format!("muster-agent --version | grep -F '{}'", version.trim()))
                .map(drop)
        })?;
        assert_eq!(each(&machines[..2], LASTING)?, before);
        Ok(())
    })?;
    stage("a machine boots from the old user data, and all follow a change", || {
        machines[2].launch_from(&fs::read_to_string(lab.path("n2.yaml"))?)?;
        fs::write(lab.controller().inventory_file(), inventory(lab, address, "second")?)?;
        muster(&["apply", &lab.controller().inventory_file().to_string_lossy()])?;
        muster(&["wait", WAIT])?;
        fs::write(ssh::known_hosts(lab), muster(&["export", "known-hosts"])?)?;
        assert_eq!(each(&machines, "cat /etc/word")?, ["second"; 3]);
        Ok(())
    })?;
    stage("the keys that 0.1.0 made are rotated", || {
        muster(&["rotate", "all", "--yes"])?;
        muster(&["wait", WAIT])?;
        fs::write(ssh::known_hosts(lab), muster(&["export", "known-hosts"])?)?;
        machines[1].ssh().as_admin().arg("ssh -o BatchMode=yes n2 true").run()
    })
}

/// The last machine only gets its user data.
fn launch(lab: &Lab, old: &Controller, address: &str) -> Result<()> {
    old.apply(&inventory(lab, address, "first")?)?;
    old.trust_hosts()?;
    for machine in &MACHINES[..2] {
        lab.container(machine).launch_from(&old.text(&["user-data", machine.name])?)?;
    }
    Ok(fs::write(lab.path("n2.yaml"), old.text(&["user-data", "n2"])?)?)
}

fn as_they_are(lab: &Lab) -> Result<Vec<String>> {
    let machines = [&MACHINES[0], &MACHINES[1]].map(|machine| lab.container(machine));
    assert_eq!(each(&machines, "muster-agent --version")?, ["muster-agent 0.1.0\n"; 2]);
    each(&machines, LASTING)
}

#[test]
#[ignore = "needs the lab: run make test-long as root"]
fn a_deployed_cluster_is_upgraded_by_deploying_again() -> Result<()> {
    Lab::test_without_domain(|lab| {
        let (old, new) = (lab.controller().of_release(RELEASE)?, lab.controller());
        let run = |controller: &Controller, arguments: &[&str]| {
            let mut command = controller.command(arguments)?;
            command.current_dir(lab.path("")).env("MUSTER_BACKUP_PASSPHRASE", "correct horse").input("")?.text()
        };
        let remote =
            |controller, arguments: &[&str]| run(controller, &[arguments, &["--controller", "ssh://head1"]].concat());
        stage("0.1.0 deploys its controller, and makes a backup", || {
            launch(lab, &old, "head1")?;
            run(&old, &["deploy", "head1"])?;
            remote(&old, &["wait", "head1,n1", WAIT])?;
            remote(&old, &["backup", "before.age"])
        })?;
        let before = as_they_are(lab)?;
        stage("the new deploy replaces the programs, and empties the frozen copy", || {
            run(&new, &["deploy", "head1", "--backup", "before.age"])?;
            let left: Vec<_> = fs::read_dir(lab.path("state"))?.flatten().map(|entry| entry.file_name()).collect();
            ensure!(left.len() == 2 && left.contains(&"bastion.json".into()), "{left:?}");
            Ok(())
        })?;
        go_on(lab, "head1", &before, &|arguments| remote(&new, arguments))
    })
}

#[test]
#[ignore = "needs the lab: run make test-long as root"]
fn a_cluster_on_postgresql_is_upgraded_by_starting_the_new_controller() -> Result<()> {
    Lab::test_without_domain(|lab| {
        let (old, new) = (lab.controller().of_release(RELEASE)?, lab.controller());
        // Its Unix socket reaches into the lab's network.
        let postgres = Postgres::start(muster_tests::sandbox::free_address())?;
        let url = format!(
            "postgresql://muster@/muster?host={}&port={}",
            postgres.dir.path().display(),
            postgres.address.port()
        );
        stage("0.1.0 serves from PostgreSQL", || {
            launch(lab, &old, "10.77.0.1")?;
            old.text(&["migrate", "--database", &url])?;
            old.serve()?;
            old.text(&["wait", "head1,n1", WAIT])
        })?;
        let before = as_they_are(lab)?;
        old.stop()?;
        new.serve()?;
        go_on(lab, "10.77.0.1", &before, &|arguments| new.text(arguments))
    })
}
