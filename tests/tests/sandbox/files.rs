//! Every kind of file, and expected hardware, from the inventory to a node.

use std::{fs, os::unix::fs::PermissionsExt, path::Path};

use anyhow::Result;
use muster_tests::sandbox::{Cluster, assert_has};

fn role(keys: &str) -> String {
    format!("nodes: {{n1: {{}}}}\nroles: {{all: {keys}}}\n")
}

#[test]
fn links_directories_and_binary_files_come_and_go() -> Result<()> {
    let cluster = Cluster::new(&role("{}"))?;
    let (_daemon, machine) = (cluster.serve()?, cluster.machine("n1")?);
    let mode = |path: &str| Ok::<_, anyhow::Error>(fs::metadata(machine.path(path))?.permissions().mode() & 0o7777);
    // Over gRPC's usual limit.
    let blob: Vec<u8> = (0..=255).cycle().take((4 << 20) + 1).collect();
    fs::write(cluster.path("blob"), &blob)?;
    machine.write("/srv/theirs/data", "kept")?;
    let before = mode("/srv/theirs")?;
    let files = role(
        "{files: {/opt/a: {directory: true, mode: '0750'}, /opt/a/blob: {source: blob}, /opt/a/b: {base64: AP8K},
          /opt/current: {link: a}, /srv/theirs: {directory: true, mode: '1777'}, /srv/used: {directory: true}}}",
    );
    cluster.apply(&files)?;
    machine.converge()?;
    assert!(fs::read(machine.path("/opt/current/blob"))? == blob);
    assert_eq!(fs::read(machine.path("/opt/a/b"))?, b"\0\xff\n");
    assert_eq!(fs::read_link(machine.path("/opt/current"))?, Path::new("a"));
    assert_eq!([mode("/opt/a")?, mode("/srv/theirs")?], [0o750, 0o1777]);
    assert_has(&machine.converge()?, " 0 changes");

    // The generation holds the file's content, so a rollback needs no copy of it.
    fs::write(cluster.path("blob"), b"\0other")?;
    assert_has(&cluster.ok("plan muster.yaml")?, "<6 bytes, sha256 ");
    cluster.apply(&files)?;
    fs::remove_file(cluster.path("blob"))?;
    cluster.ok("rollback")?;
    machine.converge()?;
    assert!(fs::read(machine.path("/opt/a/blob"))? == blob);

    machine.write("/srv/used/data", "kept")?;
    cluster.apply(&role("{files: {/opt/a: {content: now a file}, /opt/current: {directory: true}}}"))?;
    machine.converge()?;
    assert_eq!(machine.read("/opt/a")?, "now a file");
    assert!(fs::symlink_metadata(machine.path("/opt/current"))?.is_dir());
    assert_eq!((mode("/srv/theirs")?, machine.read("/srv/used/data")?), (before, "kept".into()));
    cluster.apply(&role("{}"))?;
    machine.converge()?;
    assert!(!machine.path("/opt").exists());
    Ok(())
}

#[test]
fn a_source_is_as_executable_as_it_was_when_applied() -> Result<()> {
    let cluster = Cluster::blank()?;
    let inventory = role("{files: {/opt/tool: {source: tool}}}");
    fs::write(cluster.path("tool"), "#!/bin/sh\n")?;
    fs::set_permissions(cluster.path("tool"), fs::Permissions::from_mode(0o700))?;
    cluster.apply(&inventory)?;
    let (_daemon, machine) = (cluster.serve()?, cluster.machine("n1")?);
    let mode = || {
        machine.converge()?;
        anyhow::Ok(fs::metadata(machine.path("/opt/tool"))?.permissions().mode() & 0o7777)
    };
    assert_eq!(mode()?, 0o755);
    fs::set_permissions(cluster.path("tool"), fs::Permissions::from_mode(0o600))?;
    assert_has(&cluster.apply(&inventory)?, "applied generation 2");
    assert_eq!(mode()?, 0o644);
    cluster.ok("rollback")?;
    assert_eq!(mode()?, 0o755);
    Ok(())
}

#[test]
fn plan_shows_who_is_let_through_to_the_metadata_service() -> Result<()> {
    let cluster = Cluster::new(&role("{}"))?;
    cluster.write(&role("{enrol: {metadata_users: [cwagent]}}"))?;
    assert_has(&cluster.ok("plan muster.yaml")?, "cwagent");
    Ok(())
}

#[test]
fn missing_hardware_fails_a_node_or_only_warns() -> Result<()> {
    let cluster = Cluster::new(&role("{expect: {gpus: 2}}"))?;
    let (_daemon, machine) = (cluster.serve()?, cluster.machine("n1")?);
    let add_gpu = |slot: u8| {
        machine.write(&format!("/sys/bus/pci/devices/0000:0{slot}:00.0/class"), "0x030200")?;
        machine.write(&format!("/sys/bus/pci/devices/0000:0{slot}:00.0/vendor"), "0x10de")
    };
    add_gpu(1)?;
    assert_has(&machine.fails_within("2m")?, "expect: GPUs: 1 of 2");
    assert_eq!(cluster.node("n1")?["state"], "failed");

    cluster.apply(&role("{expect: {gpus: 2, mode: warn}}"))?;
    machine.converge()?;
    assert_has(&cluster.ok("status")?, "(not required): GPUs: 1 of 2");

    add_gpu(2)?;
    machine.converge()?;
    assert_eq!(cluster.node("n1")?["cause"], "");
    Ok(())
}

#[test]
fn a_sandbox_runs_none_of_the_operators_programs() -> Result<()> {
    let cluster = Cluster::blank()?;
    let touch = format!("{{run: [touch, '{}']}}", cluster.path("touched").display());
    cluster.write(&role(&format!("{{hooks: {{a: {touch}}}, checks: {{b: {touch}}}, services: {{c: running}}}}")))?;
    cluster.ok("apply --create muster.yaml")?;
    let (_daemon, machine) = (cluster.serve()?, cluster.machine("n1")?);
    machine.converge()?;
    let node = cluster.node("n1")?;
    let is_program = |step: &&serde_json::Value| ["a", "b", "c"].iter().any(|item| step["item"] == *item);
    let states: Vec<_> =
        node["steps"].as_array().into_iter().flatten().filter(is_program).map(|it| &it["state"]).collect();
    assert_eq!(states, ["skipped"; 3]);
    assert!(!cluster.path("touched").exists());
    Ok(())
}
