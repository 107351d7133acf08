//! `muster doctor`.

use std::{fs, os::unix::fs::PermissionsExt};

use anyhow::Result;
use muster_tests::sandbox::{Cluster, Fleet, assert_has, free_address};

#[test]
fn a_sound_controller_passes_with_or_without_a_daemon() -> Result<()> {
    let cluster = Cluster::new("nodes: {n1: {}}")?;
    assert_has(&cluster.ok("doctor")?, "warn  controller  not running");
    let _daemon = cluster.serve()?;
    let said = cluster.ok("doctor")?;
    for check in ["controller", "address", "agent", "secrets", "file limit", "key", "state"] {
        assert_has(&said, &format!("ok    {check}"));
    }
    Ok(())
}

#[test]
fn each_fault_is_named() -> Result<()> {
    let (mut cluster, other, dead) = (Cluster::blank()?, Cluster::new("")?, free_address());
    cluster.controller = format!("{{addresses: ['{}', '{dead}', '{}']}}", cluster.address, other.address);
    cluster.apply(
        "secrets: {join: {}}\n\
         directory: {type: active-directory, domain: corp.test, id_mapping: true, account: {user: j, secret: join}}",
    )?;
    fs::create_dir(cluster.path("agents"))?;
    fs::write(cluster.path("agents/muster-agent-aarch64"), "<html>404</html>")?;
    fs::set_permissions(cluster.path("state"), fs::Permissions::from_mode(0o755))?;
    let _daemons = (cluster.serve_with("--agents agents")?, other.serve()?);
    let said = cluster.exits(1, "doctor")?;
    for fault in [
        &format!("fail  address     connect to {dead}"),
        &format!("fail  address     {} is not this cluster's controller", other.address),
        "fail  directory   ",
        "muster-agent-aarch64 is not a Linux program for aarch64",
        "warn  secrets     not set: join",
        "has mode 755",
        "5 checks failed",
    ] {
        assert_has(&said, fault);
    }
    Ok(())
}

#[test]
fn a_database_that_does_not_open_is_a_finding() -> Result<()> {
    let cluster = Cluster::blank()?;
    cluster.exits(2, "doctor")?;
    cluster.apply("nodes: {n1: {}}")?;
    fs::write(cluster.path("state/muster.db"), [7; 8192])?;
    let said = cluster.exits(1, "doctor")?;
    assert_has(&said, "fail  database    open state/muster.db");
    assert_has(&said, "ok    state");
    assert_has(&cluster.exits(1, "doctor -o json")?, r#""check": "database""#);
    Ok(())
}

#[test]
#[ignore = "needs PostgreSQL: run make test as root"]
fn a_database_that_is_down_is_a_finding_with_or_without_a_daemon() -> Result<()> {
    let mut fleet = Fleet::serving(1, "nodes: {n1: {}}")?;
    fleet.postgres.stop();
    let said = fleet.cluster.exits(1, "doctor")?;
    for finding in ["fail  database", "skip  secrets", "ok    key", "ok    state"] {
        assert_has(&said, finding);
    }
    fleet.daemons.clear();
    let said = fleet.cluster.exits(1, "doctor")?;
    assert_has(&said, "fail  database    connect to the database muster on ");
    assert!(!said.contains("sesame"));
    Ok(())
}
