//! A laptop is stolen, and every key of a deployed cluster is rotated while people log in.

use std::{
    fs,
    process::Stdio,
    sync::atomic::{AtomicBool, Ordering},
    thread,
};

use anyhow::{Context, Result, ensure};
use muster_tests::{
    command::{Run, eventually},
    lab::{CONTAINER_PATIENCE, Flavour, Lab, Machine, directory::Account, repository, ssh, stage},
    manual::{Section, Shell},
    sandbox::assert_has,
};

static HEAD: Machine = Machine::container("head1", 21);
static SERVERS: [Machine; 2] = [Machine::container("dc1", 22), Machine::container("dc2", 23)];
static NODE: Machine = Machine::container("n1", 24);
static LATE: Machine = Machine::container("late", 25);
/// What the thief of the old state could use on the directory.
const DIRECTORY_KEYS: &str = "samba-tool user getpassword muster-admin --attributes=unicodePwd | grep ^unicodePwd
openssl s_client -connect localhost:636 </dev/null 2>/dev/null | openssl x509 -noout -fingerprint";

fn inventory(lab: &Lab) -> Result<String> {
    Ok(format!(
        "version: 1
cluster: lab
domain: lab.test
controller: {{addresses: [head1]}}
admin: {{user: labadmin, ssh_keys: ['{}']}}
secrets: {{munge: {{generate: bytes}}}}
nodes:
  head1: {{ip: 10.77.0.21, roles: [member]}}
  'dc[1-2]': {{ip_from: 10.77.0.22}}
  n1: {{ip: 10.77.0.24, roles: [member]}}
  late: {{ip: 10.77.0.25, roles: [member]}}
directory: {{type: hosted, domain: ad.lab.test, servers: [dc1, dc2], groups: {{lab1: {{}}}}, users: {{ann: {{groups: [lab1]}}}}}}
roles:
  member: {{ssh: {{password_login: true, trust_hosts: ['@member']}}, directory: {{login_groups: [lab1]}}, files: {{/etc/munge: {{secret: munge}}}}}}
",
        ssh::admin_public_key(lab)?
    ))
}

fn trust_hosts(lab: &Lab, shell: &mut Shell<'_>) -> Result<()> {
    shell.run(&format!("muster export known-hosts >{}", ssh::known_hosts(lab).display())).map(drop)
}

#[test]
#[ignore = "needs the lab: run make test-long as root"]
fn every_key_of_a_deployed_cluster_is_rotated_and_no_login_fails() -> Result<()> {
    Lab::test_without_domain(|lab| {
        repository::start_for_cloud_guests(lab)?;
        // One Samba reads a new certificate while it runs, and the other is too old for that.
        let servers = [lab.container(&SERVERS[0]).of_flavour(Flavour::UbuntuLike), lab.container(&SERVERS[1])];
        let shell = &mut lab.controller().shell();
        stage("deploy leaves a backup, and only the way to the bastion", || {
            fs::write(lab.controller().inventory_file(), inventory(lab)?)?;
            shell.run("muster apply muster.yaml --create; muster user-data late >late.yaml")?;
            lab.controller().trust_hosts()?;
            [&HEAD, &NODE].iter().try_for_each(|machine| lab.container(machine).launch())?;
            servers.iter().try_for_each(|server| server.launch())?;
            let said =
                shell.run("env -u MUSTER_BACKUP_PASSPHRASE muster deploy head1 --backup first.age </dev/null")?;
            let passphrase =
                said.split("keep it now: ").nth(1).and_then(|rest| rest.lines().next()).context("no passphrase")?;
            assert_eq!(shell.run("ls state")?.trim(), "bastion.json");
            shell.run(&format!(
                "MUSTER_BACKUP_PASSPHRASE={passphrase} muster --state stolen-backup restore first.age"
            ))?;
            shell.run("cp -a state stolen; cp -a state colleague\nexport MUSTER_CONTROLLER=ssh://head1")?;
            shell.run("muster wait head1,n1,dc1,dc2 --timeout 10m").map(drop)
        })?;
        let password = shell.run("muster user password ann")?.leak().trim();
        let ann = Account { name: "ann", password };
        let directory_keys = || servers.iter().map(|server| server.sudo(DIRECTORY_KEYS)).collect::<Result<String>>();
        let old_keys = directory_keys()?;
        stage("the manual's steps rotate every key, and people log in all the while", || {
            let [prepare, rotate] = Section::of("keys.md", "Without a warning for users")?.blocks()?;
            let [prepare, rotate] =
                [prepare, rotate].map(|text| text.replace("ssh-ca", "all").replace(">known_hosts", ">exported"));
            while_people_log_in(lab, &ann, || shell.run(&prepare))?;
            trust_hosts(lab, shell)?;
            while_people_log_in(lab, &ann, || shell.run(&rotate.replace("rotate all", "rotate all --yes")))?;
            trust_hosts(lab, shell)?;
            shell.run("muster wait head1,n1,dc1,dc2")?;
            let new_keys = directory_keys()?;
            ensure!(
                new_keys.lines().count() == 4 && new_keys.lines().all(|line| !old_keys.contains(line)),
                "{new_keys}"
            );
            servers.iter().try_for_each(|server| server.changes_nothing())
        })?;
        stage("neither the stolen copy nor the stolen backup gets in", || {
            assert_has(&shell.refusal("MUSTER_STATE=stolen muster status")?, "Host key verification failed");
            // A thief does not mind whose host key it is.
            let mut stolen: serde_json::Value = serde_json::from_slice(&fs::read(lab.path("stolen/bastion.json"))?)?;
            let present: serde_json::Value = serde_json::from_slice(&fs::read(lab.path("state/bastion.json"))?)?;
            stolen["access"]["ssh_cas"] = present["access"]["ssh_cas"].clone();
            fs::write(lab.path("stolen/bastion.json"), stolen.to_string())?;
            assert_has(&shell.refusal("MUSTER_STATE=stolen muster status")?, "Permission denied");
            shell.refusal("muster --state stolen-backup deploy head1 --timeout 3s").map(drop)
        })?;
        stage("a colleague's copy, and a new laptop, are connected with the admin's own key", || {
            let own_ssh = format!("#!/bin/sh\nexec /usr/bin/ssh -F {} \"$@\"\n", lab.path("ssh_config").display());
            fs::create_dir(lab.path("own"))?;
            fs::write(lab.path("own/ssh"), own_ssh)?;
            for state in ["colleague", "new-laptop"] {
                let connect = format!("muster --state {state} --controller ssh://labadmin@10.77.0.21 connect head1");
                shell.run(&format!(
                    "chmod +x own/ssh; PATH=$PWD/own:$PATH {connect}; MUSTER_STATE={state} muster status"
                ))?;
            }
            Ok(())
        })?;
        stage("a machine with old user data is admitted, and joins the directory", || {
            let late = lab.container(&LATE);
            late.launch_from(&fs::read_to_string(lab.path("late.yaml"))?)?;
            let command = eventually("it tells its key", CONTAINER_PATIENCE, || {
                let ssh = late.ssh().option("StrictHostKeyChecking=no").option("UserKnownHostsFile=/dev/null");
                ssh.as_root("(muster-agent status || true) | grep -o 'muster admit late [0-9a-f]*'").text()
            })?;
            shell.run(&format!("{}; muster wait --timeout 5m", command.lines().next().context("no command")?))?;
            late.ssh().as_user(&ann).arg("true").run()?;
            ensure!(!shell.run("muster status")?.contains("rotat"), "something has yet to follow");
            Ok(())
        })
    })
}

/// By key, by password, from node to node, and in one session that stays open.
fn while_people_log_in<T>(lab: &Lab, ann: &Account, work: impl FnOnce() -> Result<T>) -> Result<T> {
    let (head, is_over) = (lab.container(&HEAD), AtomicBool::new(false));
    let mut lasting =
        head.ssh().limit_seconds(900).as_root("read -r word; test $word = still").stdin(Stdio::piped()).spawn()?;
    let keep = |log_in: &dyn Fn() -> Result<()>| {
        let mut count = 0;
        while !is_over.load(Ordering::SeqCst) {
            log_in().with_context(|| format!("after {count} logins"))?;
            count += 1;
        }
        println!("{count} logins");
        anyhow::Ok(())
    };
    let onwards = "ssh -o BatchMode=yes -o PreferredAuthentications=hostbased -o StrictHostKeyChecking=yes n1 true";
    let outcome = thread::scope(|scope| {
        let people = [
            scope.spawn(|| keep(&|| lab.container(&HEAD).ssh().as_admin().arg(onwards).run())),
            scope.spawn(|| keep(&|| lab.container(&NODE).ssh().as_user(ann).arg("true").run())),
        ];
        let outcome = work();
        is_over.store(true, Ordering::SeqCst);
        people.into_iter().try_for_each(|person| person.join().ok().context("a login has panicked")?).and(outcome)
    })?;
    std::io::Write::write_all(&mut lasting.stdin.take().context("no stdin")?, b"still\n")?;
    ensure!(lasting.wait()?.success(), "the open session has ended");
    Ok(outcome)
}
