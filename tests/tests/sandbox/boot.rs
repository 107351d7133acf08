//! Boots that go wrong in the field, as far as they need no VM. The lab has the rest.

use std::{
    fs,
    net::{SocketAddr, TcpListener},
    os::unix::fs::PermissionsExt,
    process::{Command, Output},
};

use anyhow::{Context, Result};
use muster_tests::{
    command::{Run, printed},
    programs,
    sandbox::{Cluster, Fault, Process, Proxy, assert_has, free_address, until},
};

use crate::PAIR;

/// The content of one of the user data's `write_files`.
fn written(user_data: &str, path: &str) -> String {
    let lines = user_data.lines().skip_while(|line| *line != format!("- path: \"{path}\"")).skip(3);
    lines.map_while(|line| line.strip_prefix("    ")).map(|line| format!("{line}\n")).collect()
}

/// Serves a harmless script as the agent, since the real one would be started on this machine with no sandbox.
fn serve_stand_in(cluster: &Cluster) -> Result<Process> {
    fs::create_dir(cluster.path("agents"))?;
    fs::write(cluster.path("agents/muster-agent"), format!("#!/bin/sh\necho \"ran $1\"\n#{}\n", "x".repeat(1 << 20)))?;
    cluster.serve_with("--agents agents")
}

/// Runs the script as the unit does, with the machine's directories moved into the cluster's.
fn start_agent(cluster: &Cluster) -> Result<Output> {
    let user_data = cluster.ok("user-data n1")?;
    let moved = |text: String| {
        ["/usr/local/bin", "/usr/bin", "/etc/muster"]
            .iter()
            .fold(text, |text, directory| text.replace(directory, &directory[1..].replace('/', "-")))
    };
    fs::create_dir_all(cluster.path("etc-muster"))?;
    fs::write(cluster.path("etc-muster/root.pem"), written(&user_data, "/etc/muster/root.pem"))?;
    let script = moved(written(&user_data, "/etc/muster/start-agent"));
    assert!(!script.contains(" /") && !script.contains("=/"), "the script still names this machine's files:\n{script}");
    fs::write(cluster.path("etc-muster/start-agent"), script)?;
    let unit = written(&user_data, "/etc/systemd/system/muster-agent.service").replace("/etc/muster", "etc-muster");
    let words: Vec<_> =
        unit.lines().find_map(|line| line.strip_prefix("ExecStart=")).context("ExecStart")?.split(' ').collect();
    Command::new(words[0])
        .args(&words[1..])
        .current_dir(cluster.path(""))
        .env("https_proxy", free_address().to_string())
        .outcome()
}

#[test]
fn the_unit_cannot_deadlock_the_boot_and_is_started_without_waiting() -> Result<()> {
    let user_data = Cluster::new(PAIR)?.ok("user-data n1")?;
    let unit = written(&user_data, "/etc/systemd/system/muster-agent.service");
    let after: Vec<_> = unit.lines().filter(|line| line.starts_with("After=")).collect();
    assert_eq!(after, ["After=network-online.target"]);
    let commands = user_data.split_once("runcmd:\n").context("runcmd")?.1;
    let commands = commands.lines().last().context("a command")?;
    assert!(commands.contains(" --no-block muster-agent.service"), "{commands}");
    assert!(unit.contains("\nExecStart=/usr/bin/env "), "SELinux confines what a shell starts: {unit}");

    // A function stands in for a systemd that is busy for so many calls.
    let [shell, option, script]: [String; 3] = serde_json::from_str(commands.trim_start_matches("- "))?;
    for (busy, expected) in [(0, (true, 1)), (2, (true, 3)), (99, (false, 5))] {
        let busy = format!("systemctl() {{ echo; [ $((calls += 1)) -gt {busy} ]; }}; calls=0; {script}");
        let output = Command::new(&shell).args([&option, &busy]).outcome()?;
        assert_eq!((output.status.success(), output.stdout.len()), expected);
    }
    Ok(())
}

#[test]
fn the_agent_is_put_in_place_only_when_its_download_is_whole() -> Result<()> {
    let mut cluster = Cluster::blank()?;
    let proxy = Proxy::before(&mut cluster)?;
    cluster.apply(PAIR)?;
    let installed = cluster.path("usr-local-bin/muster-agent");
    assert!(!start_agent(&cluster)?.status.success(), "there is no controller yet");

    let _daemon = serve_stand_in(&cluster)?;
    proxy.set(Fault::CutAfter(500_000));
    // curl may notice the cut before it has written what came.
    muster_tests::sandbox::until("a part of it is on disk", || {
        let cut = start_agent(&cluster)?;
        assert!(!cut.status.success() && cut.stdout.is_empty() && !installed.exists(), "{cut:?}");
        Ok(fs::metadata(cluster.path("usr-local-bin/muster-agent.part"))?.len() > 100_000)
    })?;

    proxy.set(Fault::None);
    assert_has(&printed(&start_agent(&cluster)?), "ran run");
    assert_eq!(fs::read(&installed)?, fs::read(cluster.path("agents/muster-agent"))?);
    assert_eq!(fs::metadata(installed)?.permissions().mode() & 0o777, 0o755);
    Ok(())
}

#[test]
fn neither_the_download_nor_the_agent_trusts_another_clusters_controller() -> Result<()> {
    let ours = Cluster::new(PAIR)?;
    let mut theirs = Cluster::new(PAIR)?;
    theirs.address = ours.address;
    let _daemon = serve_stand_in(&theirs)?;
    assert_has(&printed(&start_agent(&ours)?), "is another cluster's, or this machine's clock is wrong");
    let machine = ours.machine("n1")?;
    machine.start()?.until_logged("is not this cluster's controller")?;
    machine.fails_within("3s").map(drop)
}

#[test]
fn an_ipv6_literal_works_behind_a_first_address_that_is_dead() -> Result<()> {
    let mut cluster = Cluster::blank()?;
    cluster.address = format!("[::1]:{}", free_address().port()).parse::<SocketAddr>()?;
    cluster.controller = format!("{{addresses: ['{}', '{}']}}", free_address(), cluster.address);
    cluster.apply(PAIR)?;
    let _daemon = serve_stand_in(&cluster)?;
    assert_has(&printed(&start_agent(&cluster)?), "ran run");
    cluster.machine("n1")?.converge()?;
    assert_eq!(cluster.node("n1")?["ip"], "::1");

    let mute = TcpListener::bind(free_address())?;
    cluster.controller = format!("{{addresses: ['{}', '{}']}}", mute.local_addr()?, cluster.address);
    cluster.apply(PAIR)?;
    cluster.machine("n2")?.converge().map(drop)
}

#[test]
fn a_controller_that_comes_late_finds_the_node_waiting() -> Result<()> {
    let cluster = Cluster::new(PAIR)?;
    let machine = cluster.machine("n1")?;
    machine.start()?.until_logged("cannot reach the controller")?;
    let _restarted = machine.start()?;
    let _daemon = cluster.serve()?;
    cluster.wait("n1")
}

#[test]
#[ignore = "needs libfaketime: run make test as root"]
fn a_wrong_clock_is_no_obstacle_or_is_named() -> Result<()> {
    let library = programs::libfaketime()?;
    let cluster = Cluster::new(&PAIR.replace("1-2", "1-4"))?;
    let _daemon = cluster.serve()?;
    let clock = cluster.path("clock");
    let start = |name: &str, offset: &str| {
        fs::write(&clock, offset)?;
        let mut agent = cluster.machine(name)?.command("run")?;
        agent.env("LD_PRELOAD", &library).env("FAKETIME_TIMESTAMP_FILE", &clock);
        agent.env("FAKETIME_NO_CACHE", "1").env("FAKETIME_DONT_FAKE_MONOTONIC", "1");
        Process::start(&mut agent, cluster.path(format!("{name}.log")))
    };
    for (name, offset) in [("n1", "-6m"), ("n2", "+30d"), ("n3", "-9y")] {
        let _agent = start(name, offset)?;
        cluster.wait(name)?;
    }
    let agent = start("n4", "+2y")?;
    agent.until_logged("clock")?;
    assert_eq!(cluster.node("n4")?["state"], "pending");
    fs::write(&clock, "+0")?;
    until("the node has kept trying", || Ok(cluster.node("n4")?["state"] == "ready"))
}
