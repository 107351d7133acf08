//! A directory that the cluster makes for itself, from its first boot to the loss of a server.

use std::{collections::BTreeSet, fs, time::Duration};

use anyhow::{Context, Result, ensure};
use muster_tests::command::{Run, eventually};
use muster_tests::lab::directory::Account;
use muster_tests::lab::hosted::{self, CHOSEN, CLASS, apply, edit, wait, with_first_password};
use muster_tests::lab::{Container, Lab, repository, ssh, stage};

use crate::site;

/// The limit is below the 15 s for which sssd would remember that a user does not exist.
fn soon<T>(what: &str, attempt: impl FnMut() -> Result<T>) -> Result<T> {
    eventually(what, Duration::from_secs(12), attempt)
}

#[test]
#[ignore = "needs the lab: run make test as root"]
fn two_servers_and_a_member_boot_at_once_and_survive_the_loss_of_one() -> Result<()> {
    Lab::test_without_domain(|lab| {
        let [dc1, dc2, n1, n2] = &hosted::containers(lab);
        repository::start_for_cloud_guests(lab)?;
        stage("two servers and a member boot from user data alone", || {
            apply(lab, CLASS)?;
            lab.controller().serve()?;
            [n1, dc2, dc1].into_iter().try_for_each(Container::launch)?;
            lab.controller().until_reported("n1", &["directory: waiting: waits for the directory"])?;
            wait(lab, "dc[1-2],n1")?;
            ensure!(!dc2.sudo("cat /etc/nsswitch.conf /etc/pam.d/common-auth")?.contains("winbind"));
            [dc1, dc2, n1].into_iter().try_for_each(Container::changes_nothing)
        })?;
        stage("thirty users log in with different passwords", || thirty_users(lab, n1))?;
        stage("a changed password works on a second member, and outlives a drift check", || {
            let first = with_first_password(lab, CHOSEN.name)?;
            site::change_password(n1, &first, &CHOSEN)?;
            soon("the second member takes it", || site::log_in(dc2, &CHOSEN, "true"))?;
            [dc1, dc2].into_iter().try_for_each(Container::changes_nothing)?;
            [n1, dc2].into_iter().try_for_each(|node| {
                site::is_refused(node, &first).and_then(|()| site::log_in(node, &CHOSEN, "true").map(drop))
            })
        })?;
        stage("no member can change the directory", || cannot_write(n1))?;
        stage("a user is added and one removed, beside an account that was made by hand", || {
            add_and_remove(lab, dc1, n1)
        })?;
        stage("a lock, an expiry and a reset hold on every member", || lock_and_reset(lab, [n1, dc2]))?;
        stage("another primary group holds at once, and a user can become a local account", || move_users(lab, n1))?;
        stage("logins, joins and new users go on with the first server destroyed", || {
            dc1.destroy()?;
            eventually("a user who is new to n1 logs in", site::PATIENCE, || {
                site::log_in(n1, &with_first_password(lab, "cy")?, "true")
            })?;
            apply(lab, &format!("{CLASS}, di: {{groups: [class]}}"))?;
            n2.launch()?;
            wait(lab, "dc2,n[1-2]")?;
            [&CHOSEN, &with_first_password(lab, "di")?]
                .into_iter()
                .try_for_each(|user| site::log_in(n2, user, "true").map(drop))
        })?;
        stage("a server reboots to ready with no controller", || {
            lab.controller().stop()?;
            dc2.reboot()?;
            dc2.wait_until("it is ready", "muster-agent status")?;
            eventually("a user logs in", site::PATIENCE, || dc2.ssh().by_key("ann").arg("true").run())
        })
    })
}

fn thirty_users(lab: &Lab, member: &Container) -> Result<()> {
    let mut passwords = BTreeSet::new();
    for number in 1..=30 {
        let user = with_first_password(lab, &format!("student{number:02}"))?;
        let seen = site::log_in(member, &user, "touch thesis; echo $(id -u) $(id -Gn) $PWD $(stat -c %a .)")?;
        ensure!(seen == format!("{} {1} class /home/{1} 700", 60_000 + number, user.name), "the login saw {seen}");
        ensure!(passwords.insert(user.password), "{} shares a password", user.name);
    }
    site::is_refused(member, &Account { name: "student01", ..with_first_password(lab, "student02")? })?;
    ensure!(
        site::may_sudo(member, &with_first_password(lab, "ann")?)?
            && !site::may_sudo(member, &with_first_password(lab, "student02")?)?
    );
    member.ssh().by_key("ann").arg("true").run()
}

fn cannot_write(member: &Container) -> Result<()> {
    let said = member.sudo(
        "kinit -k 'N1$'; ldap() { \"$@\" -Q -N -Y GSSAPI -H ldap://dc1.ad.lab.test 2>&1; }; unit=OU=Muster,DC=ad,DC=lab,DC=test
         ldap ldapsearch -LLL -b CN=ann,$unit uidNumber
         printf '%s\\n' \"dn: CN=ann,$unit\" 'changetype: modify' 'replace: uidNumber' 'uidNumber: 0' | ldap ldapmodify || true
         printf '%s\\n' \"dn: CN=mine,$unit\" 'objectClass: user' | ldap ldapadd || true",
    )?;
    ensure!(said.contains("uidNumber: 60031") && said.matches("Insufficient access").count() == 2, "{said}");
    Ok(())
}

fn add_and_remove(lab: &Lab, server: &Container, member: &Container) -> Result<()> {
    server.sudo("samba-tool user add eve By-hand-1234 --uid-number 7000 --gid-number 7000; samba-tool group addmembers class eve")?;
    let ann = with_first_password(lab, "ann")?;
    member.sudo("! getent passwd bo")?;
    apply(
        lab,
        "'student[01-30]': {groups: [class]}, bo: {groups: [class], ssh_keys: [KEY]}, cy: {groups: [class]}, out: {}",
    )?;
    wait(lab, "dc[1-2]")?;
    let seen = soon("the new user logs in", || member.ssh().by_key("bo").arg("echo $(id -u) $PWD").text())?;
    ensure!(seen.ends_with("60034 /home/bo\n"), "the login saw {seen}");
    soon("the removed user's key is refused", || refuses_key(member, "ann"))?;
    site::is_refused(member, &ann)?;
    site::is_refused_by_group(member, &with_first_password(lab, "out")?)?;
    ensure!(member.sudo("stat -c '%u %U' /home/ann")? == "60031 ann\n");
    site::log_in(member, &Account { name: "eve", password: "By-hand-1234" }, "true").map(drop)
}

fn refuses_key(member: &Container, user: &str) -> Result<()> {
    let login = member.ssh().by_key(user).arg("true").outcome()?;
    ensure!(login.status.code() == Some(255), "{user} was not refused: {login:?}");
    Ok(())
}

fn lock_and_reset(lab: &Lab, members: [&Container; 2]) -> Result<()> {
    let (controller, [old, locked, expired]) =
        (lab.controller(), ["student02", "student03", "student04"].map(|name| with_first_password(lab, name)));
    let (old, locked, expired) = (old?, locked?, expired?);
    for member in members {
        site::give_key(lab, member, &locked)?;
        site::log_in(member, &locked, "true")?;
        member.ssh().by_key(locked.name).arg("true").run()?;
    }
    controller.text(&["user", "lock", locked.name])?;
    for member in members {
        soon("the key in a locked user's home is refused", || refuses_key(member, locked.name))?;
        site::is_refused(member, &locked)?;
    }
    controller.text(&["user", "password", old.name, "--reset"])?;
    for member in members {
        site::log_in(member, &with_first_password(lab, old.name)?, "true")?;
        site::is_refused(member, &old)?;
    }
    let inventory = fs::read_to_string(controller.inventory_file())?;
    let expiry = "student04: {groups: [class], expires: 2020-01-01}, 'student[01-03,05-30]'";
    controller.apply(&inventory.replace("'student[01-30]'", expiry))?;
    wait(lab, "dc[1-2]")?;
    members.into_iter().try_for_each(|member| site::is_refused(member, &expired))
}

fn move_users(lab: &Lab, member: &Container) -> Result<()> {
    let groups = || member.ssh().by_key("bo").arg("id -gn").text();
    ensure!(groups()? == "bo\n");
    edit(lab, "bo: {groups", "bo: {group: teachers, groups")?;
    soon("bo has the new group", || groups().and_then(|group| (group == "teachers\n").then_some(()).context(group)))?;

    let key = ssh::admin_public_key(lab)?;
    edit(lab, ", out: {}", "")?;
    edit(lab, "  member: {", &format!("  member: {{users: {{out: {{uid: 60036, ssh_keys: ['{key}']}}}}, "))?;
    wait(lab, "dc[1-2],n1")?;
    ensure!(member.ssh().by_key("out").arg("id -u").text()? == "60036\n");
    Ok(())
}
