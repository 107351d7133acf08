//! `users` and `groups`, on two nodes that have no directory.

use anyhow::{Result, ensure};
use muster_tests::command::Run;
use muster_tests::lab::directory::Account;
use muster_tests::lab::{Container, Lab, Machine, ssh, stage};

use crate::site;

static MACHINES: [Machine; 2] = [Machine::container("n1", 21), Machine::container("n2", 22)];

fn apply(lab: &Lab, groups: &str, users: &str) -> Result<()> {
    let users = users.replace("KEY", &format!("'{}'", ssh::admin_public_key(lab)?));
    site::apply(lab, &format!("nodes: {{'n[1-2]': {{config: {{groups: {{{groups}}}, users: {{{users}}}}}}}}}"))
}

fn guest(lab: &Lab, name: &'static str) -> Result<Account> {
    let password = lab.controller().text(&["secret", "get", "guest_password"])?;
    Ok(Account { name, password: password.leak().trim() })
}

/// The first `User` that ssh is given wins.
fn by_key(node: &Container, user: &str, command: &str) -> Result<String> {
    Ok(node.ssh().option(&format!("User={user}")).as_admin().arg(command).text()?.trim().to_owned())
}

#[test]
#[ignore = "needs the lab: run make test as root"]
fn users_and_groups_follow_the_inventory() -> Result<()> {
    const GUESTS: &str = "{uid_from: 70001, groups: [guests, video], password: {secret: guest_password}}";
    Lab::test(|lab| {
        let nodes = [lab.container(&MACHINES[0]), lab.container(&MACHINES[1])];
        let node = &nodes[0];
        stage("guests log in by passphrase, with the same ids on both nodes", || {
            let ann = "ann.lee: {uid: 5001, group: guests, ssh_keys: [KEY], sudo: true}";
            apply(lab, "guests: {gid: 6000}", &format!("'guest[01-03]': {GUESTS}, {ann}"))?;
            lab.controller().serve()?;
            nodes.iter().try_for_each(Container::launch)?;
            site::wait(lab, "n[1-2]")?;
            for node in &nodes {
                let seen = site::log_in(node, &guest(lab, "guest02")?, "echo $(id -u) $(id -G) $PWD")?;
                ensure!(seen == "70002 70002 44 6000 /home/guest02", "the login saw {seen}");
            }
            ensure!(!site::may_sudo(node, &guest(lab, "guest02")?)?);
            node.changes_nothing()
        })?;
        stage("a user logs in by key and has sudo", || {
            let seen = by_key(node, "ann.lee", "echo $(id -un) $(id -g) $(sudo -n id -u)")?;
            ensure!(seen == "ann.lee 6000 0", "the login saw {seen}");
            Ok(())
        })?;
        stage("a password that its user has chosen outlives a drift check", || {
            let (given, chosen) = (guest(lab, "guest01")?, Account { name: "guest01", password: "my-own-Pa55word" });
            // The guest has pam_pwquality, and no dictionary for it.
            node.sudo("apt-get -qq update; apt-get -qq install cracklib-runtime")?;
            site::change_password(node, &given, &chosen)?;
            node.changes_nothing()?;
            site::is_refused(node, &given)?;
            site::log_in(node, &chosen, "true")
        })?;
        stage("a new passphrase replaces the old, and drift is repaired", || {
            let old = Account { name: "guest01", password: "my-own-Pa55word" };
            lab.controller().text(&["secret", "rotate", "guest_password"])?;
            site::wait(lab, "n[1-2]")?;
            site::is_refused(node, &old)?;
            node.sudo("usermod --lock --shell /bin/false guest01; gpasswd --delete guest01 guests")?;
            node.converge()?;
            let new = guest(lab, "guest01")?;
            ensure!(site::log_in(node, &new, "id -Gn")? == "guest01 video guests");
            ensure!(!node.sudo("journalctl")?.contains(new.password), "the passphrase is in the journal");
            Ok(())
        })?;
        stage("an account that the machine has is neither renumbered nor removed", || {
            node.sudo(
                "useradd --uid 1500 clash; useradd --uid 1600 --create-home --shell /bin/bash old
                       systemd-run --uid guest03 --unit job sleep infinity; echo thesis >/home/guest02/data",
            )?;
            let old = "old: {uid: 1600, groups: [video], password: {secret: guest_password}}";
            apply(lab, "", &format!("guest01: {{uid: 70001}}, clash: {{uid: 1501}}, {old}"))?;
            lab.controller()
                .until_reported("n1", &["accounts user clash: failed: clash has the uid 1500 here, not 1501"])?;
            lab.controller().until_reported("n1", &["accounts user old: ok"])?;
            site::log_in(node, &guest(lab, "old")?, "true")
        })?;
        stage("a dropped user loses access at once, and keeps their files", || {
            lab.controller().until_reported("n1", &["accounts user guest03: failed", "currently used"])?;
            for name in ["guest01", "guest02", "guest03"] {
                site::is_refused(node, &guest(lab, name)?)?;
            }
            ensure!(by_key(node, "ann.lee", "true").is_err(), "a dropped user's key still works");
            node.sudo("systemctl stop job")?;
            apply(lab, "", "")?;
            site::wait(lab, "n[1-2]")?;
            let left = node.sudo(
                "cat /home/guest02/data; id -Gn old; id -u clash; ls /etc/sudoers.d | grep muster
                 grep -E '^(guest|ann)' /etc/passwd /etc/group || true",
            )?;
            ensure!(left == "thesis\nold\n1500\nmuster-admin\n", "what is left: {left}");
            site::is_refused(node, &guest(lab, "old")?)
        })?;
        stage("a shell that is not there is one error, and a package may bring it", || shells(lab, node))
    })
}

fn shells(lab: &Lab, node: &Container) -> Result<()> {
    let role = |shell: &str, packages: &str| {
        let users = format!("old: {{uid: 1600, shell: {shell}}}, new: {{uid: 1700, shell: {shell}}}");
        site::apply(lab, &format!("nodes: {{'n[1-2]': {{config: {{users: {{{users}}}, packages: {{{packages}}}}}}}}}"))
    };
    let shell_of = |name: &str| node.sudo(&format!("getent passwd {name} | cut -d: -f7"));
    role("/bin/bsh", "")?;
    lab.controller().until_reported("n1", &["packages shell /bin/bsh: failed: there is no program /bin/bsh"])?;
    lab.controller().until_reported("n1", &["accounts user old: ok"])?;
    ensure!(shell_of("old")? == "/bin/bash\n", "a user has lost a working shell");
    role("/usr/bin/hello", "hello: present")?;
    site::wait(lab, "n[1-2]")?;
    let said = node.sudo("su old; su new")?;
    ensure!(said == "Hello, world!\n".repeat(2), "the shells said {said}");
    Ok(())
}
