//! From an inventory to files on a node, and from an edit to running nodes.

use std::{fs, os::unix::fs::PermissionsExt};

use anyhow::Result;
use muster_tests::{
    command::Run,
    sandbox::{Cluster, assert_has, until},
};

use crate::PAIR;

#[test]
fn a_node_converges_and_a_second_run_changes_nothing() -> Result<()> {
    let cluster = Cluster::new(&PAIR.replace("}}\"}", "}}\", mode: '0640'}"))?;
    let _daemon = cluster.serve()?;
    let machine = cluster.machine("n1")?;
    assert!(!machine.converge()?.contains(" 0 changes"));
    assert_eq!(cluster.node("n1")?["state"], "ready");
    assert_eq!((machine.read("/etc/motd")?, machine.read("/etc/hostname")?), ("hello n1".into(), "n1\n".into()));
    assert_eq!(fs::metadata(machine.path("/etc/motd"))?.permissions().mode() & 0o777, 0o640);
    assert_has(&machine.read("/etc/hosts")?, "n1.test.internal");
    assert_has(&machine.converge()?, " 0 changes");
    assert_has(&machine.command("status")?.text()?, "ready");

    machine.write("/etc/motd", "drifted")?;
    machine.converge()?;
    assert_eq!(machine.read("/etc/motd")?, "hello n1");
    Ok(())
}

#[test]
fn an_apply_reaches_running_nodes_and_what_it_drops_is_undone() -> Result<()> {
    let cluster = Cluster::new(PAIR)?;
    let _daemon = cluster.serve()?;
    let machines = [cluster.machine("n1")?, cluster.machine("n2")?];
    machines[0].write("/etc/motd", "the image's own")?;
    let _agents = [machines[0].start()?, machines[1].start()?];
    cluster.wait("")?;
    until("n1 learns of n2", || Ok(machines[0].read("/etc/hosts")?.contains("n2.test.internal")))?;

    cluster.apply(&PAIR.replace("/etc/motd", "/etc/issue"))?;
    cluster.wait("")?;
    assert_eq!(
        (machines[0].read("/etc/motd")?, machines[1].read("/etc/issue")?),
        ("the image's own".into(), "hello n2".into())
    );
    assert!(!machines[1].path("/etc/motd").exists());
    Ok(())
}

#[test]
fn items_wait_for_another_node_say_for_whom_and_are_woken() -> Result<()> {
    let cluster = Cluster::new(
        r#"
nodes: {nfs1: {roles: [server]}, n1: {roles: [client]}}
roles:
  server: {exports: {/srv: {to: ["@client"]}}}
  client:
    mounts: {/data: {type: nfs, source: "nfs1:/srv"}}
    files: {/etc/server: {content: "{{ roles.server[0].ip }}"}, /etc/free: {content: x}}"#,
    )?;
    let _daemon = cluster.serve()?;
    let client = cluster.machine("n1")?;
    let _agent = client.start()?;
    until("the free file is written", || Ok(client.path("/etc/free").exists()))?;
    until("show names the server", || Ok(cluster.ok("show n1")?.contains("Run `muster show nfs1`")))?;
    assert_eq!(cluster.node("n1")?["state"], "converging");
    assert!(!client.path("/etc/server").exists());

    cluster.machine("nfs1")?.converge()?;
    cluster.wait("n1")?;
    assert_eq!(client.read("/etc/server")?, "127.0.0.1");
    Ok(())
}

#[test]
fn a_failed_step_is_named_blocks_nothing_else_and_is_retried() -> Result<()> {
    let cluster = Cluster::new("nodes: {n1: {config: {files: {/opt/a/f: {content: x}, /etc/ok: {content: x}}}}}")?;
    let _daemon = cluster.serve()?;
    let machine = cluster.machine("n1")?;
    machine.write("/opt/a", "a file where a directory must be")?;
    assert_has(&machine.fails_within("2m")?, "/opt/a/f");
    assert!(machine.path("/etc/ok").exists());
    assert_has(&cluster.exits(1, "wait --timeout 0s")?, "files /opt/a/f: ");
    assert_eq!(cluster.node("n1")?["state"], "failed");

    let _agent = machine.start()?;
    cluster.until("n1", "online", true)?;
    fs::remove_file(machine.path("/opt/a"))?;
    cluster.wait("")
}

#[test]
fn a_node_repairs_itself_from_its_last_spec_while_the_controller_is_down() -> Result<()> {
    let cluster = Cluster::new(PAIR)?;
    let (daemon, machine) = (cluster.serve()?, cluster.machine("n1")?);
    machine.converge()?;
    drop(daemon);
    fs::remove_file(machine.path("/etc/motd"))?;
    let _agent = machine.start()?;
    until("the file is back", || Ok(machine.read("/etc/motd")? == "hello n1"))
}
