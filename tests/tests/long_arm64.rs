//! An arm64 VM under a controller on x86-64.

use std::fs;

use anyhow::{Result, ensure};
use muster_tests::lab::cluster::ADMIN;
use muster_tests::lab::{Guest, Lab, Machine, ssh, stage};
use muster_tests::programs;

static NODE: Machine = Machine { name: "arm1", address: std::net::Ipv4Addr::new(10, 77, 0, 31), memory_mib: 768 };

#[test]
#[ignore = "builds the agent again, and needs the lab: run make test-long as root"]
fn an_arm64_node_fetches_its_agent_and_turns_ready() -> Result<()> {
    let (guest, agent) = (Guest::prepare_arm64()?, programs::packaged_agent("aarch64")?);
    Lab::test_without_domain(|lab| {
        let (controller, node) = (lab.controller(), lab.vm(&NODE));
        controller.apply(&format!(
            "version: 1
cluster: arm
domain: lab.test
controller: {{addresses: [10.77.0.1]}}
admin: {{user: {ADMIN}, ssh_keys: ['{}']}}
nodes: {{arm1: {{ip: {}}}}}
secrets: {{token: {{generate: password}}}}
roles: {{all: {{files: {{/etc/token: {{secret: token}}}}, hooks: {{note: {{run: [sh, -c, 'uname -m >/etc/machine']}}}}}}}}
",
            ssh::admin_public_key(lab)?,
            NODE.address
        ))?;
        controller.trust_hosts()?;
        fs::create_dir(lab.path("agents"))?;
        fs::copy(&agent, lab.path("agents/muster-agent-aarch64"))?;
        controller.serve_with(&["--agents", &lab.path("agents").to_string_lossy()])?;

        stage("the node turns ready from its user data", || {
            node.launch(&guest, &controller.text(&["user-data", NODE.name])?, 0, &[])?;
            controller.wait_until_ready()
        })?;
        stage("the admin logs in, and finds the agent's work", || {
            node.wait_for_ssh()?;
            let seen = node.sudo("muster-agent status >/dev/null; cat /etc/machine /etc/token")?;
            ensure!(seen == format!("aarch64\n{}", controller.text(&["secret", "get", "token"])?), "it has {seen}");
            Ok(())
        })
    })
}
