//! A controller that has gone back in time overwrites nothing that only its nodes still have.

use std::{fs, process::Command};

use anyhow::Result;
use muster_proto::v1::{Hello, Stamp};
use muster_tests::{
    command::Run,
    manual::Section,
    programs,
    sandbox::{Cluster, Machine, RawNode, assert_has, block_on, until},
};
use prost::Message;

fn holding(secrets: &[&str]) -> String {
    let declared: Vec<_> = secrets.iter().map(|name| format!("{name}: {{generate: password}}")).collect();
    let files: Vec<_> =
        secrets.iter().map(|name| format!("/{name}: {{content: \"{{{{ secret('{name}') }}}}\"}}")).collect();
    format!(
        "nodes: {{n1: {{}}}}\nsecrets: {{{}}}\nroles: {{all: {{files: {{{}}}}}}}",
        declared.join(", "),
        files.join(", ")
    )
}

/// A restored cluster whose node has a secret `new`, and a value of `old`, that the backup lacks.
fn restored() -> Result<(Cluster, Machine)> {
    let cluster = Cluster::blank()?;
    cluster.apply(&holding(&["old"]))?;
    let (daemon, machine) = (cluster.serve()?, cluster.machine("n1")?);
    machine.converge()?;
    cluster.ok("backup b.age")?;
    cluster.ok("secret rotate old")?;
    cluster.apply(&holding(&["old", "new"]))?;
    machine.converge()?;
    drop(daemon);
    fs::remove_dir_all(cluster.path("state"))?;
    cluster.ok("restore b.age")?;
    Ok((cluster, machine))
}

/// Runs the manual's command, with a sandbox in place of the node.
fn recover(cluster: &Cluster, machine: &Machine, secret: &str) -> Result<()> {
    let [command] = Section::recovery("Secrets that are newer than the backup")?.blocks()?;
    let agent = format!("{} secret --root {}", programs::agent()?.display(), machine.path("/").display());
    let command = command.replace("ssh n1 sudo muster-agent secret", &agent).replace("munge", secret);
    cluster.shell().run(&command).map(drop)
}

#[test]
fn secrets_that_are_newer_than_the_backup_are_named_and_taken_back_from_a_node() -> Result<()> {
    let (cluster, machine) = restored()?;
    let held = [machine.read("/old")?, machine.read("/new")?];
    let refusal = cluster.exits(1, "apply muster.yaml")?;
    ["new has no value in the restored state", "muster secret set new", "--allow new-secrets"]
        .iter()
        .for_each(|part| assert_has(&refusal, part));

    let _running = (cluster.serve()?, machine.start()?);
    cluster.until("n1", "generation", 2)?;
    assert_has(
        &cluster.exits(1, "apply muster.yaml")?,
        "`ssh n1 sudo muster-agent secret old | muster secret set old`",
    );
    ["old", "new"].iter().try_for_each(|secret| recover(&cluster, &machine, secret))?;
    cluster.ok("apply muster.yaml")?;
    cluster.wait("")?;
    assert_eq!([machine.read("/old")?, machine.read("/new")?], held);

    // Every node has been heard, so this one is known to be new.
    cluster.apply(&holding(&["old", "new", "later"]))?;
    assert_has(&cluster.command("secret set typo")?.input("x")?.text().unwrap_err().to_string(), "declares no secret");
    Ok(())
}

#[test]
fn a_node_that_comes_back_late_keeps_its_newer_secret_until_that_is_given_up() -> Result<()> {
    let (cluster, machine) = restored()?;
    let held = machine.read("/old")?;
    recover(&cluster, &machine, "new")?;
    cluster.ok("apply muster.yaml")?;
    let _running = (cluster.serve()?, machine.start()?);
    until("n1 is held", || Ok(cluster.ok("status")?.contains("a value of the secret old that the restore lost")))?;
    assert_eq!(machine.read("/old")?, held);

    cluster.ok("apply muster.yaml --allow new-secrets")?;
    cluster.wait("")?;
    assert_eq!(machine.read("/old")?, cluster.ok("secret get old")?);
    assert_ne!(machine.read("/old")?, held);
    Ok(())
}

#[test]
fn a_state_that_goes_back_with_its_disk_is_treated_as_restored() -> Result<()> {
    // With or without a generation in the time that is lost.
    for change in ["apply muster.yaml", "secret rotate old"] {
        let cluster = Cluster::blank()?;
        cluster.apply(&holding(&["old"]))?;
        let (daemon, machine) = (cluster.serve()?, cluster.machine("n1")?);
        machine.converge()?;
        drop(daemon);
        Command::new("cp").arg("-a").args([cluster.path("state"), cluster.path("snapshot")]).run()?;
        let daemon = cluster.serve()?;
        cluster.write(&holding(&["old"]).replace("/old", "/moved"))?;
        cluster.ok(change)?;
        machine.converge()?;
        let value = cluster.ok("secret get old")?;
        drop(daemon);
        fs::remove_dir_all(cluster.path("state"))?;
        fs::rename(cluster.path("snapshot"), cluster.path("state"))?;

        let _daemon = cluster.serve()?;
        machine.converge()?;
        assert_eq!(cluster.json("status")?["paused"], true);
        assert_has(&cluster.ok("events --kind restore")?, "n1 remembers more than this state");
        if change.starts_with("secret") {
            assert_has(&cluster.exits(1, "apply muster.yaml")?, "old has a value on n1");
            recover(&cluster, &machine, "old")?;
        }
        assert_has(&cluster.ok("apply muster.yaml")?, "applied generation");
        let _agent = machine.start()?;
        cluster.wait("")?;
        assert_eq!(machine.read("/moved")?, value);
    }
    Ok(())
}

#[test]
fn a_revocation_that_a_restore_lost_comes_back_with_any_node_that_knew_of_it() -> Result<()> {
    let cluster = Cluster::blank()?;
    cluster.apply(crate::PAIR)?;
    let (daemon, witness, stolen) = (cluster.serve()?, cluster.machine("n1")?, cluster.machine("n2")?);
    stolen.converge()?;
    cluster.ok("backup b.age")?;
    cluster.ok("revoke n2")?;
    witness.converge()?;
    drop(daemon);
    fs::remove_dir_all(cluster.path("state"))?;
    cluster.ok("restore b.age")?;

    let _daemon = cluster.serve()?;
    witness.converge()?;
    cluster.ok("apply muster.yaml")?;
    assert_has(&stolen.refusal()?, "the node is revoked");
    Ok(())
}

#[test]
fn a_secret_that_is_taken_back_is_still_marked_for_a_node_that_was_revoked_with_it() -> Result<()> {
    let body = |secrets| holding(secrets).replace("n1: ", "'n[1-2]': ");
    let cluster = Cluster::blank()?;
    cluster.apply(&body(&["old"]))?;
    let (daemon, witness, stolen) = (cluster.serve()?, cluster.machine("n1")?, cluster.machine("n2")?);
    stolen.converge()?;
    cluster.ok("backup b.age")?;
    cluster.ok("secret rotate old")?;
    cluster.apply(&body(&["old", "new"]))?;
    stolen.converge()?;
    cluster.ok("revoke n2")?;
    witness.converge()?;
    drop(daemon);
    fs::remove_dir_all(cluster.path("state"))?;
    cluster.ok("restore b.age")?;

    let _daemon = cluster.serve()?;
    witness.converge()?;
    ["old", "new"].iter().try_for_each(|secret| recover(&cluster, &witness, secret))?;
    cluster.ok("apply muster.yaml")?;
    assert_eq!(cluster.ok("secret list")?.matches("since n2 had it").count(), 2);
    assert_eq!(cluster.json("secret rotate new")?["nodes"], "n1");
    assert_eq!(cluster.ok("secret list")?.matches("since n2 had it").count(), 1);
    Ok(())
}

#[test]
fn no_node_can_pause_the_cluster_with_a_stamp_of_its_own() -> Result<()> {
    let cluster = Cluster::new(&holding(&["old"]))?;
    let (_daemon, mut node) = (cluster.serve()?, RawNode::new(&cluster, "n1")?);
    let stamp = Stamp { restored_at: i64::MAX, event: u64::MAX, ..Stamp::default() }.encode_to_vec();
    let update = block_on(async {
        node.enrol().await?;
        node.open_with(Hello { stamp, generation: 99, ..Hello::default() }).await?.update().await
    })?;
    assert_eq!((update.generation, &cluster.json("status")?["paused"]), (1, &false.into()));
    Ok(())
}
