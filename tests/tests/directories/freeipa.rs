//! The controller and FreeIPA's real client, against a stand-in that goes as far as a host's first keytab.

use anyhow::{Result, ensure};
use muster_tests::command::{Run, eventually};
use muster_tests::lab::directory::JOINER;
use muster_tests::lab::{Lab, Machine, freeipa, stage};
use serde_json::json;

use crate::site::{self, PATIENCE};

static NODE: Machine = Machine::container("login1", 21);
const INVENTORY: &str = "
directory: {type: freeipa, domain: lab.test, servers: [gone.lab.test, ipa.lab.test], ca_file: ca.pem,
            account: {user: joiner, secret: join_password}}
nodes:
  login1,n1,taken,forbidden: {config: {directory: {login_groups: [staff]}}}";
/// Leaves the two files of the real installer's that the agent looks at.
const INSTALLER: &str = r#"#!/bin/sh -e
if [ "$1" = --uninstall ]; then exec rm /etc/ipa/default.conf /etc/krb5.keytab; fi
cp "$3" /etc/krb5.keytab
mkdir -p /etc/ipa
touch /etc/ipa/default.conf
"#;

#[test]
#[ignore = "needs the lab: run make test as root"]
fn hosts_are_added_and_the_client_gets_its_keys() -> Result<()> {
    Lab::test(|lab| {
        let foreign = json!({"description": "someone else's", "keytab": true});
        freeipa::start(lab, &json!({"taken.lab.test": foreign}))?;
        site::open(lab, INVENTORY)?;
        let node = site::enrol(lab, "n1")?;
        let host = |name: &str| Ok::<_, anyhow::Error>(freeipa::hosts(lab)?[format!("{name}.lab.test")].take());
        let count = |line: &str| Ok::<_, anyhow::Error>(freeipa::log(lab)?.lines().filter(|own| *own == line).count());

        stage("a wrong password is tried once", || {
            lab.controller().set_secret("join_password", "wrong&user=x")?;
            (0..3).try_for_each(|_| site::is_denied(lab, &node, "password: the directory refused"))?;
            ensure!(count("login refused")? == 1);
            lab.controller().set_secret("join_password", JOINER.password)
        })?;
        stage("other refusals are named, and stop nothing", || {
            for (reason, said, cause) in [
                ("invalid-password", "kinit: Cannot contact any KDC for realm", "log joiner in: kinit: Cannot contact"),
                ("user-locked", "kinit: Clients credentials have been revoked", "joiner is locked or disabled"),
                ("password-expired", "kinit: Cannot read password", "that of joiner has expired"),
            ] {
                freeipa::refuse_next_login(lab, reason, said)?;
                site::is_denied(lab, &node, cause)?;
            }
            Ok(())
        })?;
        stage("a foreign host and missing rights are named", || {
            site::is_denied(lab, &site::enrol(lab, "taken")?, "exists and is not this node's")?;
            ensure!(host("taken")? == foreign, "the foreign host was changed");
            site::is_denied(lab, &site::enrol(lab, "forbidden")?, "rights: joiner may not host_add")
        })?;
        stage("a one-time password dies with its node", || {
            let ticket = site::ticket(lab, &node)?;
            ensure!(ticket.server == "ipa.lab.test" && ticket.time_ms > 0);
            ensure!(host("n1")?["password"] == ticket.one_time_password);
            lab.controller().text(&["revoke", "n1"])?;
            eventually("the password is replaced", PATIENCE, || {
                ensure!(host("n1")?["password"] != ticket.one_time_password);
                Ok(())
            })
        })?;
        stage("the real client turns the password into keys, and its installer takes them", || {
            lab.container(&NODE).launch()?;
            // The installer has accepted its options by the time it asks what kind of server this is.
            let parts = ["directory: failed: cannot install the FreeIPA client", "Failed to verify that ipa.lab.test"];
            lab.controller().until_reported(NODE.name, &parts)?;
            ensure!(
                count("enrol login1.lab.test")? > 0 && count("keytab login1.lab.test")? > 0 && count("search")? > 0
            );
            Ok(())
        })?;
        stage("the real installer runs again after it was interrupted", || {
            let node = lab.container(&NODE);
            node.sudo(
                "systemctl stop muster-agent; mkdir -p /etc/ipa /var/lib/ipa-client/sysrestore
                 printf '[global]\\nrealm = LAB.TEST\\n' >/etc/ipa/default.conf
                 printf '[installation]\\ncomplete = False\\n' >/var/lib/ipa-client/sysrestore/sysrestore.state
                 ipa-client-install --uninstall --unattended && exit 1 || test $? = 2
                 rm /var/log/ipaclient-install.log; systemctl start muster-agent",
            )?;
            node.wait_until("it runs", "grep 'Failed to verify that ipa.lab.test' /var/log/ipaclient-install.log")?;
            node.sudo("rm /var/lib/ipa-client/sysrestore/sysrestore.state").map(drop)
        })?;
        stage("past an installer that is a stand-in too, the real sssd takes its settings", || {
            let node = lab.container(&NODE);
            node.ssh().as_root("install /dev/stdin /usr/sbin/ipa-client-install").input(INSTALLER)?.run()?;
            site::apply(lab, &INVENTORY.replace("[staff]", "[everyone]"))?;
            lab.controller().until_reported(NODE.name, &["directory: ok: joined, but unconfirmed"])?;
            node.sudo(
                "sssctl config-check; systemctl is-active sssd; klist -k | grep host/login1.lab.test@LAB.TEST
                       grep -x 'access_provider = ipa' /etc/sssd/sssd.conf",
            )?;
            node.changes_nothing()?;
            // The stand-in has no groups to find. By the time the agent looks for one, both checks are in place.
            site::apply(lab, INVENTORY)?;
            node.wait_until(
                "HBAC and the groups must both admit",
                "grep pam_listfile /etc/pam.d/common-account; grep -x staff@lab.test /etc/security/muster-login-groups
                 grep -x 'access_provider = ipa' /etc/sssd/sssd.conf",
            )?;
            site::apply(lab, &INVENTORY.replace("  login1,", "  login1: {}\n  "))?;
            site::wait(lab, NODE.name)?;
            node.sudo("test ! -e /etc/ipa/default.conf; test ! -e /etc/sssd/sssd.conf")
        })?;
        stage("an enrolled host can enrol again, until it is revoked", || {
            eventually("the node has had keys twice", PATIENCE, || {
                ensure!(count("host_disable login1.lab.test")? > 0 && count("keytab login1.lab.test")? > 1);
                Ok(())
            })?;
            lab.controller().text(&["revoke", NODE.name])?;
            eventually("its keys are gone", PATIENCE, || {
                ensure!(host(NODE.name)?["keytab"].is_null());
                Ok(())
            })
        })
    })
}
