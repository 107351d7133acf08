//! A node that 0.1.0 set up, and locked its admin out of, is mended by the upgrade of its agent alone.

use anyhow::{Result, ensure};
use muster_tests::command::{Run, eventually, printed};
use muster_tests::lab::cluster::{self, CLIENT};
use muster_tests::lab::{Lab, PATIENCE, repository, ssh, stage};

use crate::RELEASE;

/// Not the image's own account, so that its home is in /var/home.
const ADMIN: &str = "ops";

#[test]
#[ignore = "needs the lab: run make test-long as root"]
fn a_node_of_the_last_release_takes_the_fixes_without_a_rebuild() -> Result<()> {
    Lab::test_without_domain(|lab| {
        repository::start_for_cloud_guests(lab)?;
        let (old, new) = (lab.controller().of_release(RELEASE)?, lab.controller());
        let as_admin = |script: &str| lab.vm(&CLIENT).ssh().by_key(ADMIN).arg(script).outcome();
        stage("0.1.0 calls the node ready, and its admin is locked out", || {
            old.apply(&inventory(lab, "")?)?;
            old.trust_hosts()?;
            old.serve()?;
            lab.vm(&CLIENT).launch(
                &cluster::guest(&CLIENT)?.with_aes(),
                &old.text(&["user-data", CLIENT.name])?,
                0,
                &[],
            )?;
            old.wait_until_ready()?;
            let login = as_admin("true")?;
            ensure!(printed(&login).contains("Permission denied"), "the admin is not locked out: {login:?}");
            old.stop()
        })?;
        stage("the new agent lets the admin in", || {
            new.serve_with(&["--agent-trial", "20m"])?;
            eventually("the new agent has taken over", PATIENCE, || {
                let status = new.json(&["status"])?;
                let login = as_admin(
                    "sudo muster-agent status && grep -c ^ExecStart=/usr/bin/env /etc/systemd/system/muster-agent.service",
                )?;
                ensure!(login.status.success() && status["agent_upgrade"].is_null(), "{login:?}\n{status:#}");
                Ok(())
            })?;
            let label = printed(&as_admin("stat --format %C .ssh/authorized_keys")?);
            ensure!(label.contains(":ssh_home_t:"), "the admin's keys are {label}");
            Ok(())
        })?;
        stage("the admin gives up the uid that 0.1.0 let it take", || {
            let uid = printed(&as_admin("id -u")?);
            new.apply(&inventory(lab, &format!("users: {{kim: {{uid: {}}}}}", uid.trim()))?)?;
            new.until_reported(CLIENT.name, &["accounts user kim: ok"])?;
            let uids = printed(&as_admin("id -u kim; id -u")?);
            ensure!(uids == uid + "60900\n", "kim and the admin have {uids:?}");
            Ok(())
        })
    })
}

fn inventory(lab: &Lab, config: &str) -> Result<String> {
    Ok(format!(
        "version: 1
cluster: lab
domain: lab.test
controller: {{addresses: [10.77.0.1]}}
admin: {{user: {ADMIN}, ssh_keys: ['{}']}}
nodes: {{login1: {{ip: {}, config: {{{config}}}}}}}
",
        ssh::admin_public_key(lab)?,
        CLIENT.address
    ))
}
