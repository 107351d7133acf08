//! A real OpenLDAP server, searched with a `bind` account and then anonymously.

use anyhow::{Result, ensure};
use muster_tests::lab::directory::{MEMBER, OUTSIDER};
use muster_tests::lab::ldap::{self, READER, VISITOR};
use muster_tests::lab::{Lab, Machine, stage};

use crate::{authselect, site};

static NODE: Machine = Machine::container("login1", 21);

fn apply(lab: &Lab, settings: &str, group: &str) -> Result<()> {
    let role = format!("{{directory: {{login_groups: [{group}], sudo_groups: [{group}]}}}}");
    site::apply(lab, &format!("directory: {{type: ldap, {settings}}}\nnodes: {{login1: {{config: {role}}}}}"))
}

#[test]
#[ignore = "needs the lab: run make test as root"]
fn users_come_from_ldap() -> Result<()> {
    Lab::test(|lab| {
        let node = lab.container(&NODE);
        let reports = |text| lab.controller().until_reported(NODE.name, &[text]).map(drop);
        let bound = format!("base: 'dc=lab,dc=test', bind: {{user: '{}', secret: bind_password}}", READER.name);
        let working = format!("{bound}, servers: [gone.lab.test, ldap.lab.test], ca_file: ca.pem");
        stage("the node waits for the bind password, and names a wrong one", || {
            ldap::start(lab)?;
            apply(lab, &working, "Lab Users")?;
            lab.controller().serve()?;
            node.launch()?;
            reports("directory: waiting: the secret bind_password is not set")?;
            lab.controller().set_secret("bind_password", "wrong")?;
            reports("directory: failed: password: ")?;
            lab.controller().set_secret("bind_password", READER.password)?;
            site::wait(lab, NODE.name)
        })?;
        stage("a member logs in and an outsider does not", || {
            let seen = site::log_in(&node, &MEMBER, "echo $(id -u) $PWD")?;
            ensure!(seen == "20001 /home/staff/alice", "the login saw {seen}");
            ensure!(site::may_sudo(&node, &MEMBER)?);
            site::log_in(&node, &MEMBER, "test ! -r /etc/sssd/sssd.conf")?;
            site::is_refused_by_group(&node, &OUTSIDER)?;
            node.changes_nothing()
        })?;
        stage("a key opens nothing while its user is locked or expired", || {
            site::give_key(lab, &node, &MEMBER)?;
            for (attribute, value) in [("pwdAccountLockedTime", "000001010000Z"), ("shadowExpire", "1")] {
                site::until_key(&node, &MEMBER, true)?;
                ldap::set(lab, &MEMBER, attribute, Some(value))?;
                site::until_key(&node, &MEMBER, false)?;
                ldap::set(lab, &MEMBER, attribute, None)?;
            }
            site::until_key(&node, &MEMBER, true)
        })?;
        stage("an option that sssd does not know is named, and one that stops it is undone", || {
            apply(lab, &format!("{working}, sssd_options: {{ldap_shema: rfc2307}}"), "Lab Users")?;
            reports("failed: `sssd_options` has ldap_shema")?;
            apply(lab, &format!("{working}, sssd_options: {{auth_provider: typo}}"), "Lab Users")?;
            reports("the change was undone")?;
            site::log_in(&node, &MEMBER, "true")?;
            apply(lab, &working, "Lab Users")?;
            site::wait(lab, NODE.name)
        })?;
        stage("the bind password is in no log and no view", || {
            let views = [lab.controller().text(&["spec", NODE.name])?, node.sudo("journalctl; muster-agent plan")?];
            ensure!(views.iter().all(|text| text.contains("sssd") && !text.contains("#only")));
            Ok(())
        })?;
        stage("bad settings name their cause, and leave the good ones in force", || {
            let before = node.sudo("cat /etc/sssd/sssd.conf")?;
            for (settings, cause) in [
                (format!("{bound}, servers: [gone.lab.test], ca_file: ca.pem"), "failed: DNS: "),
                (format!("{bound}, servers: ['ldap.lab.test:1636'], ca_file: ca.pem"), "failed: reachability: "),
                (format!("{bound}, servers: [ldap.lab.test]"), "failed: TLS: "),
                ("base: 'dc=lab,dc=test', servers: [ldap.lab.test], ca_file: ca.pem".into(), "failed: rights: "),
            ] {
                apply(lab, &settings, "Lab Users")?;
                reports(cause)?;
            }
            ensure!(node.sudo("cat /etc/sssd/sssd.conf")? == before, "sssd was given settings that do not work");
            site::log_in(&node, &MEMBER, "true")
        })?;
        apply(lab, &working, "Lab Users")?;
        site::wait(lab, NODE.name)?;
        authselect::keeps_the_sites_rules(&node)?;
        stage("an anonymous search works, over StartTLS", || {
            let settings = "base: 'ou=public,dc=lab,dc=test', servers: ['ldap://ldap.lab.test'], ca_file: ca.pem";
            apply(lab, &format!("{settings}, home: /home/%u"), "visitors")?;
            site::wait(lab, NODE.name)?;
            ensure!(site::log_in(&node, &VISITOR, "pwd")? == "/home/vera");
            node.sudo("test -z \"$(grep authtok /etc/sssd/sssd.conf)\"")?;
            site::is_refused(&node, &MEMBER)
        })?;
        stage("the node stays ready while the server is away", || {
            ldap::stop(lab)?;
            node.changes_nothing()?;
            reports("directory: ok: set up, but unconfirmed: reachability")?;
            site::log_in(&node, &VISITOR, "true").map(drop)
        })
    })
}
