//! What `muster-agent status` says of a node that is revoked, unwatched or damaged.

use std::{fs, process::Command};

use anyhow::{Context, Result, ensure};
use muster_tests::{
    command::{Run, printed},
    sandbox::{Cluster, Machine, assert_has, until},
};

use crate::PAIR;

const MANUAL: &str = include_str!("../../../docs/agent.md");
const STATE: &str = "/var/lib/muster-agent";

/// Waits until it opens with these words, and checks that it exits 0 only for `ready`.
fn says(machine: &Machine, words: &str) -> Result<String> {
    let mut said = String::new();
    until(&format!("the status opens with {words:?}"), || {
        let output = machine.command("status")?.outcome()?;
        said = printed(&output);
        assert_eq!(output.status.code(), Some(if said.starts_with("ready") { 0 } else { 1 }), "{said}");
        Ok(said.starts_with(words))
    })
    .with_context(|| said.clone())?;
    Ok(said)
}

/// Runs the command that the error names, which must be the manual's.
fn cure(machine: &Machine, error: &str, file: &str) -> Result<()> {
    let command = error.split('`').nth(1).with_context(|| format!("{error:?} names no command"))?;
    let root = format!("{}/", machine.path("/").canonicalize()?.display());
    let in_manual = command.replace(&root, "/").replace(file, "FILE");
    ensure!(MANUAL.contains(&in_manual), "the manual does not say `{in_manual}`");
    Command::new("sh").args(["-c", command]).run()
}

#[test]
fn a_revoked_node_says_so_with_no_controller_and_after_a_reboot() -> Result<()> {
    let cluster = Cluster::new(PAIR)?;
    let (daemon, machine) = (cluster.serve()?, cluster.machine("n1")?);
    let agent = machine.start()?;
    cluster.wait("n1")?;
    cluster.ok("revoke n1")?;
    says(&machine, "revoked")?;

    drop((daemon, agent));
    machine.write("/proc/sys/kernel/random/boot_id", "the next boot")?;
    says(&machine, "revoked")?;
    let _agent = machine.start()?;
    until("it has followed its stored spec", || {
        let said = says(&machine, "revoked")?;
        Ok(said.contains("ok       files /etc/motd") && said.contains("cannot reach the controller"))
    })
}

#[test]
fn a_refusal_ends_when_the_controller_accepts_the_node_again() -> Result<()> {
    let cluster = Cluster::new(PAIR)?;
    let (daemon, machine) = (cluster.serve()?, cluster.machine("n1")?);
    let _agent = machine.start()?;
    cluster.wait("n1")?;
    cluster.ok("backup before.age")?;
    cluster.ok("revoke n1")?;
    says(&machine, "revoked")?;

    drop(daemon);
    fs::remove_dir_all(cluster.path("state"))?;
    cluster.ok("restore before.age")?;
    let _daemon = cluster.serve()?;
    says(&machine, "ready").map(drop)
}

#[test]
fn a_node_is_not_ready_on_the_word_of_an_agent_that_is_frozen_or_dead() -> Result<()> {
    let cluster = Cluster::new(PAIR)?;
    let (_daemon, machine) = (cluster.serve()?, cluster.machine("n1")?);
    let agent = machine.start()?;
    assert!(!says(&machine, "ready")?.contains("no agent watches"));
    for (signal, word) in [("STOP", "stopped"), ("CONT", "ready")] {
        Command::new("sh").args(["-c", &format!("kill -{signal} {}", agent.id())]).run()?;
        says(&machine, word)?;
    }
    drop(agent);
    assert_has(&says(&machine, "stopped")?, "the agent is not running, and last found the node ready");

    machine.converge()?;
    assert_has(&machine.command("status")?.text()?, "ago; no agent watches the node");
    Ok(())
}

#[test]
fn a_damaged_ledger_is_reported_left_alone_and_cured_as_the_manual_says() -> Result<()> {
    for (file, content) in [("ledger.json", ""), ("ledger.json", "[]"), ("version", "")] {
        let cluster = Cluster::new(PAIR)?;
        let (_daemon, machine) = (cluster.serve()?, cluster.machine("n1")?);
        machine.write("/etc/motd", "the image's own")?;
        machine.converge()?;
        let path = format!("{STATE}/{file}");
        machine.write(&path, content)?;
        assert_has(&machine.fails_within("2m")?, &format!("{file} is damaged"));

        let _agent = machine.start()?;
        cluster.apply(&PAIR.replace("hello", "welcome"))?;
        let said = says(&machine, "failed")?;
        cluster.until("n1", "online", true)?;
        cluster.until("n1", "state", "failed")?;
        assert_has(&cluster.ok("show n1")?, "damaged");
        assert_eq!([machine.read(&path)?, machine.read("/etc/motd")?], [content, "hello n1"]);

        cure(&machine, &said, file)?;
        cluster.wait("n1")?;
        assert_eq!(machine.read("/etc/motd")?, "welcome n1");
        Command::new("grep").args(["-rqx", "the image's own"]).arg(machine.path(STATE)).run()?;
    }
    Ok(())
}

#[test]
fn a_damaged_key_is_cured_as_the_manual_says() -> Result<()> {
    let cluster = Cluster::new(PAIR)?;
    let (_daemon, machine) = (cluster.serve()?, cluster.machine("n1")?);
    machine.converge()?;
    machine.write(&format!("{STATE}/identity.json"), r#"{"key": "AAAA"}"#)?;
    let mut agent = machine.start()?;
    let said = says(&machine, "failed")?;
    assert!(said.contains("`muster reset NODE`") && MANUAL.contains("`muster reset NODE`") && agent.is_running());
    cure(&machine, &said, "identity.json")?;
    cluster.ok("reset n1")?;
    cluster.wait("n1")?;
    says(&machine, "ready").map(drop)
}

#[test]
fn a_drift_check_stores_a_lost_spec_again() -> Result<()> {
    let cluster = Cluster::new(PAIR)?;
    let (daemon, machine) = (cluster.serve()?, cluster.machine("n1")?);
    let agent =
        muster_tests::sandbox::Process::start(machine.command("run")?.arg("--recheck=200ms"), cluster.path("log"))?;
    cluster.wait("n1")?;
    drop(daemon);
    machine.write(&format!("{STATE}/update.pb"), "")?;
    muster_tests::sandbox::until("it is stored", || {
        Ok(machine.path(&format!("{STATE}/update.pb")).metadata()?.len() > 0)
    })?;
    drop(agent);
    machine.write("/etc/motd", "edited")?;
    let _agent = machine.start()?;
    muster_tests::sandbox::until("it is repaired", || Ok(machine.read("/etc/motd")? == "hello n1"))
}

#[test]
fn what_can_be_made_again_needs_no_cure() -> Result<()> {
    let cluster = Cluster::new(PAIR)?;
    let (daemon, machine) = (cluster.serve()?, cluster.machine("n1")?);
    machine.converge()?;
    drop(daemon);
    for file in ["update.pb", "settings.json", "status.json", "upgrade.json"] {
        machine.write(&format!("{STATE}/{file}"), "")?;
    }
    let _agent = machine.start()?;
    says(&machine, "failed: the stored spec is unusable")?;
    let _daemon = cluster.serve()?;
    says(&machine, "ready").map(drop)
}
