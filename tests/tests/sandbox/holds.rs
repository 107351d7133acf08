//! `muster hold`: a held node looks, reports what is due, and changes nothing.

use std::fs;

use anyhow::Result;
use muster_tests::{
    command::Run,
    sandbox::{Cluster, Dashboard, assert_has, fetch, until},
};
use serde_json::json;

use crate::running::{NEW, OLD, Running, six};

#[test]
fn a_held_node_changes_nothing_across_restarts_and_is_passed_over() -> Result<()> {
    let mut running = Running::ready(&six(OLD), 3)?;
    let (cluster, n1) = (&running.cluster, &running.machines[0]);
    cluster.command("hold n1 --reason")?.arg("new disk\x1b[2J").env("SUDO_USER", "ann").run()?;
    n1.write("/f", "mine")?;
    let due = json!([{"nodes": "n1", "step": "files", "item": "/f", "changes": "replace /f"}]);
    assert_eq!(cluster.json("drift n1 --now")?["due"], due);
    let cause = r"held by local:ann: new disk\u{1b}[2J; 1 change due";
    assert_has(&cluster.ok("status --only held")?, cause);
    assert_eq!(cluster.node("n1")?["hold"]["who"], "local:ann");
    let dashboard = Dashboard::start(cluster)?;
    let authorised = format!("Authorization: Bearer {}\r\n", dashboard.token);
    assert_has(&fetch(dashboard.address, "GET /api/overview/0", &authorised, "")?.1, &json!(cause).to_string());

    cluster.write(&six(NEW))?;
    assert_has(
        &cluster.exits(0, "apply muster.yaml --batch 1 --settle 0")?,
        "held, so they are passed over until `muster unhold`: n1",
    );
    assert_has(&cluster.exits(0, "wait n[1-3]")?, "held, and are passed over: n1");
    assert_has(&cluster.exits(0, "rotate-host-keys n[1-2]")?, "passed over until `muster unhold`: n1");
    cluster.until("n1", "generation", 2)?;
    assert_eq!(running.contents()?, "mine new new");

    running.daemon = None;
    running.agents.remove(0);
    n1.write("/proc/sys/kernel/random/boot_id", "another")?;
    let _agent = n1.start()?;
    let status = || Ok(String::from_utf8(n1.command("status")?.outcome()?.stdout)?);
    until("it has looked", || status().map(|text| text.contains("replace /f") && text.contains("held by local:ann")))?;
    assert_eq!(n1.read("/f")?, "mine");

    let _daemon = cluster.serve()?;
    cluster.ok("unhold @all")?;
    cluster.wait("n1")?;
    let drift = cluster.json("drift")?;
    assert_eq!([n1.read("/f")?, n1.read(drift["repairs"][0]["kept"]["n1"].as_str().unwrap())?], ["new", "mine"]);
    assert_has(&cluster.ok("events --kind hold,unhold")?, "new disk");
    Ok(())
}

#[test]
fn a_node_that_is_held_while_it_is_off_waits_for_the_controller_and_a_hold_can_expire() -> Result<()> {
    let cluster = Cluster::new(&six(OLD))?;
    let (_daemon, machine) = (cluster.serve()?, cluster.machine("n1")?);
    machine.converge()?;
    cluster.until("n1", "online", false)?;
    machine.write("/f", "mine")?;
    assert_has(&cluster.exits(0, "hold n1 --reason a")?, "offline, and learn of the hold when they connect: n1");
    assert_has(&machine.fails_within("2m")?, ": a; `muster-agent plan` shows what is due");
    assert_eq!(machine.read("/f")?, "mine");

    let _agent = machine.start()?;
    assert_has(&cluster.exits(0, "hold n1 --reason b --for 2s")?, "this replaces the hold of n1");
    until("the hold has ended", || Ok(machine.read("/f")? == "old"))?;
    assert_has(&cluster.ok("events --kind unhold")?, "its time is up");
    assert_has(&cluster.command("hold n1 --reason")?.arg(" ").text().unwrap_err().to_string(), "give a reason");
    Ok(())
}

#[test]
fn holding_a_name_before_install_gives_a_dry_run() -> Result<()> {
    let cluster = Cluster::new(&six("/f: {content: old}, /etc/new/g: {content: x}"))?;
    let (_daemon, machine) = (cluster.serve()?, cluster.machine("n1")?);
    machine.write("/f", "theirs")?;
    machine.write("/etc/hosts", "127.0.0.1 localhost\n")?;
    cluster.ok("hold n1 --reason adoption")?;
    machine.command("install")?.arg("--user-data").arg(machine.path("/../user-data")).run()?;
    let _agent = machine.start()?;
    until("it has looked", || Ok(cluster.json("drift n1")?["out_of_date"] == ""))?;
    let due = cluster.ok("drift n1")?;
    for change in [
        "create /etc/hostname",
        "edit /etc/hosts",
        "create /etc/ssh/ssh_host_ed25519_key",
        "create /etc/new/g",
        "replace /f",
    ] {
        assert_has(&due, change);
    }
    assert_eq!([machine.read("/f")?, machine.read("/etc/hosts")?], ["theirs", "127.0.0.1 localhost\n"]);
    let mut in_etc: Vec<_> = fs::read_dir(machine.path("/etc"))?.map(|entry| entry.unwrap().file_name()).collect();
    in_etc.sort();
    assert_eq!(in_etc, ["hosts", "muster", "systemd"]);

    cluster.ok("unhold n1")?;
    cluster.wait("n1")?;
    assert_eq!((machine.read("/f")?, &cluster.json("drift")?["repairs"]), ("old".into(), &json!([])));
    Ok(())
}

#[test]
fn a_revocation_names_each_held_node_that_still_admits_the_machine() -> Result<()> {
    let inventory = |clients: &str| {
        format!(
            "nodes: {{'n[1-2]': {{}}, {clients}}}\n\
             roles: {{c: {{}}, all: {{enrol: {{allow_from: [127.0.0.0/8]}}}}}}"
        )
        .replace("'n[1-2]': {}", "n1: {config: {exports: {/srv: {to: ['@c']}}}}, n2: {}")
    };
    let cluster =
        Cluster::new(&inventory("n3: {roles: [c], ip: 10.0.0.3}, 'n[4-5]': {roles: [c], ip_from: 10.0.0.4}"))?;
    let _daemon = cluster.serve()?;
    ["n1", "n2", "n4"].iter().try_for_each(|name| cluster.machine(name)?.converge().map(drop))?;
    cluster.ok("hold n[1-2] --reason disk")?;
    let note = "still admit the revoked machine until `muster unhold 'n1'`";
    assert_has(&cluster.exits(0, "revoke n3")?, note);
    cluster.write(&inventory("n3: {roles: [c], ip: 10.0.0.3}, n5: {roles: [c], ip: 10.0.0.5}"))?;
    assert_has(&cluster.exits(0, "apply muster.yaml --yes")?, note);
    Ok(())
}

#[test]
fn a_hold_that_a_restore_has_lost_comes_back_from_its_node() -> Result<()> {
    let mut running = Running::ready(&six(OLD), 1)?;
    let cluster = &running.cluster;
    cluster.ok("backup before.age")?;
    cluster.ok("hold n1 --reason disk")?;
    running.machines[0].write("/f", "mine")?;
    running.daemon = None;
    fs::remove_dir_all(cluster.path("state"))?;
    cluster.ok("restore before.age")?;
    cluster.apply(&six(OLD))?;
    let _daemon = cluster.serve()?;
    cluster.until("n1", "online", true)?;
    assert_eq!(cluster.json("drift n1 --now")?["held"], "n1");
    assert_has(&cluster.ok("status")?, "held by a restore: disk");
    assert_eq!(running.contents()?, "mine");
    cluster.ok("unhold n1")?;
    until("it is repaired", || Ok(running.contents()? == "old"))
}
