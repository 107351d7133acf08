//! A hosted directory loses each of its servers in turn, and then both.

use std::fs;

use anyhow::{Result, ensure};
use muster_tests::command::eventually;
use muster_tests::lab::directory::Account;
use muster_tests::lab::hosted::{self, CHOSEN, CLASS, apply, edit, wait, with_first_password};
use muster_tests::lab::{Container, Lab, logins, repository, stage};

const CHOSEN_AGAIN: Account = Account { password: "picked once more", ..CHOSEN };

fn rebuild(lab: &Lab, server: &Container) -> Result<()> {
    lab.controller().text(&["reset", server.machine.name])?;
    server.launch()
}

#[test]
#[ignore = "needs the lab: run make test-long as root"]
fn a_hosted_directory_survives_the_loss_of_its_servers() -> Result<()> {
    Lab::test_without_domain(|lab| {
        let [dc1, dc2, n1, n2] = &hosted::containers(lab);
        repository::start_for_cloud_guests(lab)?;
        stage("the directory holds a chosen password, a lock and an account that was made by hand", || {
            apply(lab, CLASS)?;
            lab.controller().serve()?;
            [n1, dc2, dc1].into_iter().try_for_each(Container::launch)?;
            wait(lab, "dc[1-2],n1")?;
            dc1.sudo("samba-tool user add eve By-hand-1234 --uid-number 7000 --gid-number 7000")?;
            logins::change_password(n1, &with_first_password(lab, CHOSEN.name)?, &CHOSEN)?;
            logins::log_in(n1, &CHOSEN, "touch thesis")?;
            lab.controller().text(&["user", "lock", "student03"])?;
            dc2.wait_until("the second server has the account", "samba-tool user show eve")?;
            eventually("it has the password", logins::PATIENCE, || logins::log_in(dc2, &CHOSEN, "true"))
        })?;
        stage("a user and a member are added with the first server destroyed", || {
            dc1.destroy()?;
            apply(lab, &format!("{CLASS}, di: {{groups: [class]}}"))?;
            n2.launch()?;
            wait(lab, "dc2,n[1-2]")
        })?;
        stage("the rebuilt server has everything, and takes over alone", || {
            rebuild(lab, dc1)?;
            wait(lab, "dc[1-2]")?;
            dc2.destroy()?;
            eventually("the password is changed on dc1", logins::PATIENCE, || {
                logins::change_password(n2, &CHOSEN, &CHOSEN_AGAIN)
            })
        })?;
        stage("with both rebuilt in turn, nothing is lost and no role is orphaned", || {
            rebuild(lab, dc2)?;
            wait(lab, "dc[1-2]")?;
            dc1.wait_until(
                "every role has an owner",
                "samba-tool fsmo show | grep -c 'NTDS Settings,CN=DC[12],' | grep -x 5",
            )?;
            dc2.sudo("samba-tool user show eve; samba-tool dbcheck")?;
            logins::log_in(dc2, &CHOSEN_AGAIN, "true").map(drop)
        })?;
        stage("a server hands over its last change, goes on as a member, and comes back", || {
            retire_and_return(lab, dc2, n1)
        })?;
        stage("a rebuilt server makes no second domain while its partner is away", || {
            dc2.destroy()?;
            dc1.destroy()?;
            rebuild(lab, dc1)?;
            lab.controller().until_reported("dc1", &["samba domain: waiting", "muster reset dc2"])?;
            dc1.sudo("test ! -e /var/lib/samba/private/sam.ldb").map(drop)
        })?;
        stage("after the loss of both, users have their ids, their files and their first passwords", || {
            rebuild(lab, dc2)?;
            wait(lab, "dc[1-2],n[1-2]")?;
            let seen =
                logins::log_in(n1, &with_first_password(lab, CHOSEN.name)?, "echo $(id -u) $(stat -c %U thesis)")?;
            ensure!(seen == "60001 student01", "the login saw {seen}");
            logins::is_refused(n1, &CHOSEN_AGAIN)?;
            logins::is_refused(n1, &with_first_password(lab, "student03")?)
        })?;
        stage("a server whose disk outlives it needs no other", || {
            logins::change_password(dc2, &with_first_password(lab, CHOSEN.name)?, &CHOSEN)?;
            dc2.sudo("systemctl stop muster-agent samba-ad-dc")?;
            fs::rename(dc2.changes().join("var/lib/samba"), lab.path("disk"))?;
            [dc1, dc2].into_iter().try_for_each(Container::destroy)?;
            lab.controller().text(&["reset", "dc1"])?;
            fs::create_dir_all(dc2.changes().join("var/lib"))?;
            fs::rename(lab.path("disk"), dc2.changes().join("var/lib/samba"))?;
            rebuild(lab, dc2)?;
            wait(lab, "dc2")?;
            eventually("the chosen password works", logins::PATIENCE, || logins::log_in(dc2, &CHOSEN, "true"))
        })
    })
}

fn retire_and_return(lab: &Lab, server: &Container, member: &Container) -> Result<()> {
    let last = Account { name: "student05", password: "at the last moment" };
    server.sudo(&format!("samba-tool user setpassword {} --newpassword '{}'", last.name, last.password))?;
    edit(lab, "servers: [dc1, dc2]", "servers: [dc1]")?;
    wait(lab, "dc[1-2],n[1-2]")?;
    server.sudo(
        "! systemctl is-active samba-ad-dc; adcli testjoin --domain=ad.lab.test --domain-controller=dc1.ad.lab.test",
    )?;
    [server, member].into_iter().try_for_each(|node| logins::log_in(node, &last, "true").map(drop))?;

    edit(lab, "servers: [dc1]", "servers: [dc1, dc2]")?;
    wait(lab, "dc[1-2],n[1-2]")?;
    logins::log_in(server, &with_first_password(lab, "student06")?, "true").map(drop)
}
