//! The operator's commands, their exit statuses and their JSON.

use std::{fs, os::unix::fs::PermissionsExt, process::Command};

use anyhow::Result;
use muster_tests::{
    command::{Run, printed},
    programs,
    sandbox::{Cluster, assert_has},
};
use serde_json::json;

use crate::PAIR;

#[test]
fn the_starter_inventory_is_valid_and_is_never_overwritten() -> Result<()> {
    let cluster = Cluster::blank()?;
    cluster.ok("init")?;
    assert_has(&cluster.ok("check muster.yaml")?, "is valid");
    assert!(!cluster.path("state").exists());
    assert_has(&cluster.exits(2, "init")?, "exists already");
    Ok(())
}

#[test]
fn only_create_makes_state_and_bad_input_makes_none() -> Result<()> {
    let cluster = Cluster::blank()?;
    cluster.write(PAIR)?;
    for command in ["apply muster.yaml", "status", "user-data n1", "serve"] {
        assert_has(&cluster.exits(2, command)?, "holds no Muster state");
    }
    cluster.write("nodes: {n1: {roles: [x], ipp: 1}}")?;
    let printed = cluster.exits(2, "apply muster.yaml --create")?;
    assert_has(&printed, "muster.yaml:4:22: unknown role `x`");
    assert_has(&printed, "muster.yaml:4:26: unknown key `ipp` in a node; did you mean `ip`?");
    assert!(!cluster.path("state").exists());

    cluster.write(PAIR)?;
    assert_has(&cluster.exits(2, "--state . apply muster.yaml --create")?, "holds other files");
    cluster.apply(PAIR)?;
    assert_eq!(fs::metadata(cluster.path("state"))?.permissions().mode() & 0o777, 0o700);
    Ok(())
}

#[test]
fn a_repeat_a_bad_file_and_another_clusters_file_store_nothing() -> Result<()> {
    let cluster = Cluster::new(PAIR)?;
    let before = cluster.ok("user-data n1")?;
    assert_has(&cluster.apply(PAIR)?, "unchanged at generation 1");
    let text = fs::read_to_string(cluster.path("muster.yaml"))?;
    for (edited, why) in
        [(text.replace("cluster: test", "cluster: other"), "this state is test's"), (text + "x: 1", "unknown key")]
    {
        fs::write(cluster.path("muster.yaml"), edited)?;
        assert_has(&cluster.exits(2, "apply muster.yaml --create")?, why);
    }
    assert_eq!((cluster.json("status")?["generation"].clone(), cluster.ok("user-data n1")?), (json!(1), before));
    Ok(())
}

#[test]
fn commands_that_race_to_create_agree_on_one_cluster() -> Result<()> {
    let cluster = Cluster::blank()?;
    cluster.write(PAIR)?;
    let race = || cluster.ok("apply muster.yaml --create").and_then(|_| cluster.ok("user-data n1"));
    let printed =
        std::thread::scope(|scope| [(); 6].map(|()| scope.spawn(race)).map(|racer| racer.join().unwrap().unwrap()));
    assert!(printed.iter().all(|user_data| *user_data == printed[0]));
    Ok(())
}

#[test]
fn user_data_is_small_and_survives_edits_byte_for_byte() -> Result<()> {
    let admin = "\nadmin: {user: ops, ssh_keys: [ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIIoTnpO+M9VGz3lqBiaSAdacLTrzCRHRlNnge0Ul823b]}";
    let cluster = Cluster::new(&format!("{PAIR}{admin}"))?;
    let before = cluster.ok("user-data n1")?;
    assert!(before.len() < 6000, "{} bytes", before.len());
    cluster.apply(&format!("{}{admin}", PAIR.replace("1-2", "1-2000").replace("hello", "bye")))?;
    assert_eq!(cluster.ok("user-data n1")?, before);
    assert_ne!(cluster.ok("user-data n2")?.replace("n2", "n1"), before);

    for (encoding, decode) in [("base64", "base64 -d"), ("gzip-base64", "base64 -d | gunzip")] {
        let encoded = cluster.ok(&format!("user-data n1 --encoding {encoding}"))?;
        assert_eq!(Command::new("sh").args(["-c", decode]).input(&encoded)?.text()?, before);
    }
    cluster.ok("user-data n[1-3] --out seeds")?;
    assert_eq!(
        (fs::read_to_string(cluster.path("seeds/n1.yaml"))?, fs::read_dir(cluster.path("seeds"))?.count()),
        (before, 3)
    );
    assert_eq!(fs::metadata(cluster.path("seeds/n1.yaml"))?.permissions().mode() & 0o777, 0o600);
    assert_has(&cluster.exits(2, "user-data n[1-2]")?, "exactly one");
    Ok(())
}

#[test]
fn the_json_of_status_spec_and_facts_is_the_same_with_and_without_a_daemon() -> Result<()> {
    let cluster = Cluster::new(
        "vars: {a: 1}\nnodes: {gpu01: {roles: [compute], ip: 127.0.0.1}}\nroles: {compute: {files: {/f: {content: x}}}}",
    )?;
    let daemon = cluster.serve()?;
    let agent = cluster.machine("gpu01")?.start()?;
    cluster.wait("gpu01")?;
    // It leaves in a later second than that of its last report.
    std::thread::sleep(std::time::Duration::from_secs(1));
    drop(agent);
    cluster.until("gpu01", "online", false)?;
    let read = || anyhow::Ok([cluster.nodes()?.remove(0), cluster.json("spec gpu01")?, cluster.json("facts gpu01")?]);
    let served = read()?;
    drop(daemon);
    let mut stored = read()?;
    // Only the daemon saw the stream end. Without it, the node was last heard when it reported.
    assert_eq!(stored[0]["last_seen_at"], cluster.node("gpu01")?["reported_at"]);
    assert!(stored[0]["last_seen_at"].as_str() < served[0]["last_seen_at"].as_str());
    stored[0]["last_seen_at"] = served[0]["last_seen_at"].clone();
    assert_eq!(stored, served);

    let [node, spec, facts] = served;
    let expected = json!({"name": "gpu01", "roles": ["compute"], "ip": "127.0.0.1", "state": "ready", "online": false, "sandbox": true, "generation": 1});
    expected.as_object().unwrap().iter().for_each(|(key, value)| assert_eq!(node[key], *value, "{key}"));
    let step = node["steps"].as_array().unwrap().iter().find(|step| step["name"] == "files").unwrap();
    assert_eq!([&step["item"], &step["state"]], ["/f", "ok"]);
    assert!(step["detail"].is_string());
    assert_eq!(
        json!([spec["name"], spec["roles"], spec["ip"], spec["vars"], spec["files"]["/f"]["content"], spec["mounts"]]),
        json!(["gpu01", ["compute"], "127.0.0.1", {"a": 1}, "x", {}])
    );
    let facts = &facts["gpu01"];
    assert_eq!(facts["kernel"], Command::new("uname").arg("-r").text()?.trim());
    assert!(
        facts["cpus"].as_u64() > Some(0) && facts["memory_bytes"].as_u64() > Some(0) && facts["os"]["id"].is_string()
    );
    assert!(["gpus", "disks", "interfaces", "mounts"].iter().all(|key| facts[key].is_array()));
    Ok(())
}

#[test]
fn unknown_names_are_bad_input_and_wait_gives_its_reasons() -> Result<()> {
    let cluster = Cluster::new("nodes: {'login[1-2]': {roles: [front]}}\nroles: {front: }")?;
    assert_has(&cluster.exits(2, "show logn1")?, "did you mean `login1`?");
    assert_has(&cluster.exits(2, "status @frnt")?, "did you mean `front`?");
    assert_has(&cluster.exits(2, "wait login[1-")?, "has no `]`");
    assert_has(&cluster.exits(1, "wait @front --timeout 1s")?, "pending  login[1-2]  not enrolled");
    let _daemon = cluster.serve()?;
    assert_has(&cluster.exits(1, "serve")?, "already");
    Ok(())
}

#[test]
fn removing_an_enrolled_node_needs_yes() -> Result<()> {
    let cluster = Cluster::new(PAIR)?;
    let _daemon = cluster.serve()?;
    cluster.machine("n1")?.converge()?;
    cluster.write("nodes: {n1: {}}")?;
    assert_has(&cluster.ok("apply muster.yaml")?, "removed n2");
    cluster.write("")?;
    assert_has(&cluster.exits(2, "apply muster.yaml")?, "n1; add --yes");
    assert_eq!(cluster.nodes()?.len(), 1);
    cluster.ok("apply muster.yaml --yes")?;
    assert_eq!(cluster.nodes()?.len(), 0);
    Ok(())
}

/// The lab has the real ssh. This one runs the command here, after a login script that prints.
#[test]
fn a_remote_controller_is_reached_past_a_noisy_login_and_a_typed_state_wins() -> Result<()> {
    let cluster = Cluster::new(PAIR)?;
    fs::create_dir(cluster.path("bin"))?;
    let script = "cat >bin/ssh; chmod +x bin/ssh";
    let ssh = "#!/bin/sh\nprintf 'Loading modules\\nno newline'\nfor command; do :; done\nMUSTER_CONTROLLER=nonsense exec sh -c \"$command\"\n";
    Command::new("sh").args(["-c", script]).current_dir(cluster.path("")).input(ssh)?.run()?;
    let path =
        format!("{}:{}:/usr/bin:/bin", cluster.path("bin").display(), programs::muster()?.with_file_name("").display());
    let url = |state: &str| format!("ssh://localhost{}", cluster.path(state).display());
    let run = |arguments: &str, state: &str| {
        let mut command = cluster.command(arguments)?;
        anyhow::Ok(printed(
            &command.env("PATH", &path).env("MUSTER_STATE", "none").env("MUSTER_CONTROLLER", url(state)).outcome()?,
        ))
    };
    assert_has(&run("status", "state")?, "2 pending");
    assert_has(&run("status", "missing")?, "missing holds no Muster state");
    assert_has(&run("--state state status", "missing")?, "2 pending");
    Ok(())
}

#[test]
fn a_closed_pipe_is_no_error() -> Result<()> {
    let (reader, writer) = std::io::pipe()?;
    drop(reader);
    let cluster = Cluster::new(PAIR)?;
    assert!(cluster.command("status")?.stdout(writer.try_clone()?).stderr(writer).status()?.success());
    Ok(())
}

#[test]
fn the_demo_turns_a_dozen_nodes_ready() -> Result<()> {
    assert_has(&Cluster::blank()?.ok("demo")?, "demo, generation 1: 12 ready");
    Ok(())
}
