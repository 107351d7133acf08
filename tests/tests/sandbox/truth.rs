//! Ready means now: what `wait`, `status` and the metrics say when nodes or the controller are not what they were.

use std::process::Command;

use anyhow::Result;
use muster_tests::{
    command::{Run, printed},
    programs,
    sandbox::{Cluster, Machine, assert_has, fetch, free_address, until},
};

use crate::{PAIR, running::Running};

#[test]
fn dead_agents_are_remembered_and_not_waited_out() -> Result<()> {
    let mut running = Running::ready(PAIR, 2)?;
    let metrics = free_address();
    running.daemon = None;
    running.daemon = Some(running.cluster.serve_with(&format!("--metrics {metrics}"))?);
    let cluster = &running.cluster;
    cluster.wait("")?;
    running.agents.clear();
    assert_has(&cluster.is_not_ready("")?, "offline (last seen ");
    assert_has(cluster.ok("status")?.lines().next().unwrap(), "2 ready; 2 offline");
    assert_has(&cluster.ok("show n1")?, "n1: ready, offline (last seen ");
    let node = cluster.node("n1")?;
    assert!(node["state"] == "ready" && node["online"] == false && node["last_seen_at"].is_string(), "{node}");
    cluster.wait_even_offline("")?;
    let (_, text) = fetch(metrics, "GET /metrics", "", "")?;
    for line in
        ["muster_nodes_offline{state=\"ready\"} 2\n", "muster_nodes_not_ready 2\n", "muster_nodes_missing_age_seconds "]
    {
        assert_has(&text, line);
    }

    // A machine that is launched again with the same user data.
    cluster.machine("n1")?.refusal()?;
    assert_has(&cluster.is_not_ready("--allow-offline")?, "another machine has its user data");
    cluster.ok("revoke n[1-2]")?;
    assert_has(&cluster.is_not_ready("")?, "2 revoked");
    cluster.is_not_ready("--allow-offline").map(drop)
}

#[test]
fn a_last_report_does_not_hide_a_rebuilt_machine_at_a_wrong_address() -> Result<()> {
    let cluster = Cluster::new("nodes: {n1: {}}")?;
    let (_daemon, machine) = (cluster.serve()?, cluster.machine("n1")?);
    machine.converge()?;
    cluster.apply("nodes: {n1: {config: {enrol: {allow_from: [10.0.0.0/24]}}}}")?;
    machine.converge()?;
    cluster.wait_even_offline("")?;
    cluster.machine("n1")?.refusal()?;
    assert_has(&cluster.is_not_ready("--allow-offline")?, "is refused: the machine's address is outside");
    Ok(())
}

#[test]
fn a_last_report_does_not_hide_a_successor_that_waits_to_be_admitted() -> Result<()> {
    let cluster = Cluster::new("nodes: {n1: {config: {enrol: {reuse: when-offline, allow_from: [127.0.0.0/8]}}}}")?;
    let (_daemon, old_user_data) = (cluster.serve_with("--grace 1s")?, cluster.ok("user-data n1")?);
    let [first, second] = [cluster.machine_with(&old_user_data)?, cluster.machine_with(&old_user_data)?];
    first.converge()?;
    cluster.ok("rotate all --yes")?;
    first.converge()?;
    cluster.wait_even_offline("n1")?;
    let waiting = second.start()?;
    let key = Machine::key_to_admit(&waiting)?;
    assert_has(&cluster.is_not_ready("n1 --allow-offline")?, "is refused: the token is from before");
    let admitted = cluster.exits(0, &format!("admit n1 {key}"))?;
    assert!(!admitted.contains("reset"), "{admitted}");
    cluster.wait("n1").map(drop)
}

#[test]
fn a_frozen_agent_is_not_ready_though_its_stream_is_open() -> Result<()> {
    let running = Running::ready(PAIR, 2)?;
    running.agents[1].freeze()?;
    assert_has(&running.cluster.is_not_ready("")?, "n2");
    running.cluster.wait("n1")?;
    running.agents[1].thaw()?;
    running.cluster.wait("")
}

#[test]
fn a_controller_that_is_stopped_or_paused_vouches_for_nothing() -> Result<()> {
    let mut running = Running::ready(PAIR, 2)?;
    let cluster = &running.cluster;
    cluster.ok("backup b.age")?;
    running.daemon = None;
    assert_has(&cluster.is_not_ready("")?, "The controller is not running: `muster serve`");
    assert_has(&cluster.exits(0, "apply muster.yaml")?, "the controller is not running, so no node has this yet");

    std::fs::remove_dir_all(cluster.path("state"))?;
    cluster.ok("restore b.age")?;
    let _daemon = cluster.serve()?;
    until("both are back", || Ok(cluster.nodes()?.iter().all(|node| node["online"] == true)))?;
    assert_has(&cluster.is_not_ready("")?, "paused after a restore");
    cluster.ok("apply muster.yaml")?;
    cluster.wait("")
}

#[test]
#[ignore = "mounts over /var/lib in a namespace of its own: run make test as root"]
fn on_a_deployed_bastion_the_advice_is_to_start_the_service() -> Result<()> {
    let cluster = Cluster::blank()?;
    cluster.apply(PAIR)?;
    let daemon = cluster.serve()?;
    cluster.machine("n1")?.converge()?;
    drop(daemon);
    let deployed = "mount -t tmpfs disk /var/lib && cp -a state /var/lib/muster && exec \"$@\"";
    for command in ["status", "apply muster.yaml", "wait --timeout 0", "show n2", "logs n1", "revoke n2", "doctor"] {
        let mut muster = Command::new("unshare");
        muster.args(["--mount", "sh", "-c", deployed, "sh"]).arg(programs::muster()?).args(command.split(' '));
        let said = printed(&muster.current_dir(cluster.path("")).env("MUSTER_STATE", "/var/lib/muster").outcome()?);
        assert!(
            said.contains("`sudo systemctl start muster`") && !said.contains("`muster serve`"),
            "{command}: {said}"
        );
    }
    Ok(())
}

#[test]
fn every_command_ends_on_a_frozen_controller() -> Result<()> {
    let running = Running::ready(PAIR, 1)?;
    running.daemon.as_ref().unwrap().freeze()?;
    let commands = [
        "wait --timeout 2s",
        "status",
        "status --watch",
        "show n1",
        "apply muster.yaml",
        "backup b.age",
        "events",
        "logs n1",
        "revoke n2",
    ];
    std::thread::scope(|scope| {
        let runs = commands.map(|command| scope.spawn(|| running.cluster.exits(1, command)));
        for run in runs {
            assert_has(&run.join().unwrap()?, "the controller does not answer");
        }
        Ok(())
    })
}

#[test]
fn a_node_whose_ip_changes_in_the_inventory_alone_says_so() -> Result<()> {
    let body =
        |ip: &str| format!("nodes: {{n1: {{ip: {ip}}}}}\nroles: {{all: {{enrol: {{allow_from: [127.0.0.0/8]}}}}}}");
    let running = Running::ready(&body("127.0.0.1"), 1)?;
    let cluster = &running.cluster;
    cluster.write(&body("10.0.0.7"))?;
    assert_has(&cluster.exits(0, "apply muster.yaml")?, "Muster sets no addresses");
    cluster.until("n1", "state", "failed")?;
    assert_has(&cluster.ok("status")?, "the inventory says 10.0.0.7, and the machine has another address: 127.0.0.1");
    cluster.ok("rollback")?;
    cluster.wait("")
}

const LISTED: &str = r#"
nodes: {n1: {roles: [server]}, "n[2-3]": {roles: [client]}}
roles:
  client: {}
  server:
    files:
      /f: {content: "{% for node in roles.client %}{{ node.name }}={{ node.ip }} {% endfor %}"}
      /second: {content: "{{ roles.client[1].name }}"}"#;

#[test]
fn a_server_is_not_ready_until_it_has_dropped_a_revoked_node() -> Result<()> {
    let mut running = Running::ready(LISTED.rsplit_once('\n').unwrap().0, 3)?;
    let (cluster, server) = (&running.cluster, &running.machines[0]);
    assert_eq!(server.read("/f")?, "n2=127.0.0.1 n3=127.0.0.1 ");
    running.agents[0].freeze()?;
    cluster.ok("revoke n2")?;
    assert_eq!(cluster.node("n1")?["state"], "converging");
    running.agents.remove(0);
    cluster.until("n1", "online", false)?;
    assert_has(&cluster.is_not_ready("n1 --allow-offline")?, "has yet to take another node's revocation");

    let _agent = server.start()?;
    cluster.wait("")?;
    assert_eq!(server.read("/f")?, "n3=127.0.0.1 ");
    assert!(!running.machines[2].read("/etc/hosts")?.contains("n2"));
    Ok(())
}

#[test]
fn a_value_that_needs_a_revoked_node_stays_as_it_is() -> Result<()> {
    let running = Running::ready(LISTED, 3)?;
    running.cluster.ok("revoke n3")?;
    until("n1 waits", || Ok(running.cluster.ok("status")?.contains("waits for n3, which is revoked")))?;
    assert_eq!(running.machines[0].read("/second")?, "n3");
    Ok(())
}

#[test]
fn an_inventory_that_no_longer_parses_leaves_the_cluster_running() -> Result<()> {
    // The first leaves all that matters readable, and the second nothing.
    for (from, to, stays_ready) in
        [("version: 1", "version: 1\\nbygone: true", true), ("roles: {", "roles: {{[", false)]
    {
        let cluster = Cluster::blank()?;
        cluster.apply(PAIR)?;
        let (daemon, machine) = (cluster.serve()?, cluster.machine("n1")?);
        let _agent = machine.start()?;
        cluster.wait("n1")?;
        drop(daemon);
        cluster.database()?.execute("UPDATE generations SET source = replace(source, ?1, ?2)", [from, to])?;

        cluster.ok("backup b.age")?;
        let _daemon = cluster.serve()?;
        cluster.until("n1", "online", true)?;
        cluster.until("n1", "state", if stays_ready { "ready" } else { "failed" })?;
        assert_has(&cluster.exits(0, "status")?, "cannot read the inventory of generation 1");
        assert_has(&cluster.exits(1, "user-data n2")?, "apply one that `muster check` accepts");
        assert_eq!(machine.read("/etc/motd")?, "hello n1");

        cluster.apply(&PAIR.replace("hello", "again"))?;
        cluster.wait("n1")?;
        assert_eq!(machine.read("/etc/motd")?, "again n1");
    }
    Ok(())
}
