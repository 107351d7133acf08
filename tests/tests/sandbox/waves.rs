//! `apply --batch`: a wave is passed on evidence, and a halted change goes no further unasked.

use std::fs;

use anyhow::Result;
use muster_tests::{
    command::{Run, printed},
    sandbox::{Cluster, Process, assert_has, until},
};
use serde_json::json;

use crate::running::{NEW, OLD, Running, six};

/// Fails on a machine that has a file at `/blocked`.
const RISKY: &str = "/f: {content: new}, /blocked/g: {content: x}";

#[test]
fn a_good_change_goes_out_in_waves_and_the_absent_get_it_last() -> Result<()> {
    let mut running = Running::new()?;
    running.agents.remove(0);
    running.cluster.until("n1", "online", false)?;
    running.cluster.write(&six(NEW))?;
    let reply = running.cluster.json("apply muster.yaml --batch 40%")?;
    assert_eq!(reply["rollout"], json!({"wave": 1, "waves": 4, "nodes": "n[2-3]", "halted": ""}));
    assert_eq!(running.contents()?, "old new new new new new");
    running.machines[0].converge()?;
    running.cluster.wait_even_offline("@w")
}

#[test]
fn a_bad_change_halts_at_its_wave_and_is_rolled_back() -> Result<()> {
    let running = Running::new()?;
    let cluster = &running.cluster;
    running.machines[2].write("/blocked", "")?;
    cluster.write(&six(RISKY))?;
    assert_has(&cluster.exits(1, "apply muster.yaml --batch 2")?, "halted at wave 2 of 3: n3 failed: files /blocked/g");
    until("the wave has ended", || Ok(running.contents()? == "new new new new old old"))?;
    assert_has(&cluster.ok("status")?, "stays ready on generation 1 until its wave");
    assert_has(&cluster.is_not_ready("n5")?, "the rollout has halted at wave 2 of 3");
    assert_eq!(cluster.json("spec n5")?["files"]["/f"]["content"], "old");

    // A machine that is rebuilt meanwhile is held back too.
    cluster.ok("reset n6")?;
    let rebuilt = cluster.machine("n6")?;
    assert_has(&rebuilt.converge()?, "generation 1");
    let untouched = fs::metadata(running.machines[4].path("/f"))?.modified()?;
    cluster.ok("rollback")?;
    cluster.wait("n[1-5]")?;
    assert_eq!(running.contents()?, "old old old old old old");
    assert_eq!(fs::metadata(running.machines[4].path("/f"))?.modified()?, untouched);
    assert!(cluster.json("status")?["rollout"].is_null());

    // The file that halted is usually still in git.
    cluster.write(&six(RISKY).replace("idle", "other"))?;
    for again in ["apply muster.yaml --yes", "rollback 2"] {
        assert_has(&cluster.exits(1, again)?, "generation 2 was undone before its waves were over");
    }
    cluster.write(&six(RISKY))?;
    let halted = cluster.command("apply muster.yaml --batch 3 -o json")?.outcome()?;
    let reply: serde_json::Value = serde_json::from_slice(&halted.stdout)?;
    assert_has(reply["rollout"]["halted"].as_str().unwrap(), "n3 failed");
    assert_eq!(halted.status.code(), Some(1));
    cluster.ok("rollback")?;
    assert_has(&cluster.apply(&six(NEW))?, "applied generation 6");
    Ok(())
}

#[test]
fn wait_holds_until_the_last_wave_has_passed() -> Result<()> {
    let running = Running::new()?;
    let cluster = &running.cluster;
    cluster.write(&six(NEW))?;
    let _apply =
        Process::start(&mut cluster.command("apply muster.yaml --batch 100% --settle 1h")?, cluster.path("log"))?;
    until("only the wave is awaited", || {
        let said = printed(&cluster.command("wait @w --timeout 1s")?.outcome()?);
        Ok(said.ends_with("not ready after 1s:\n  wave 1 of 1 has not passed yet\n"))
    })?;
    cluster.ok("apply muster.yaml --batch 100% --settle 1s")?;
    cluster.wait("@w")
}

#[test]
fn a_second_try_goes_to_the_broken_node_and_a_rollback_passes_over_both() -> Result<()> {
    let running = Running::new()?;
    let cluster = &running.cluster;
    running.machines[1].write("/blocked", "")?;
    cluster.write(&six(RISKY))?;
    assert_has(&cluster.exits(1, "apply muster.yaml --batch 1")?, "wave 2 of 6: n2 failed");
    cluster.write(&six(&RISKY.replace("new", "newer")))?;
    assert_has(&cluster.exits(1, "apply muster.yaml --batch 1")?, "wave 1 of 6: n2 failed");
    assert_eq!(cluster.ok("history")?.matches("did not reach every node").count(), 2);
    assert_has(&cluster.exits(0, "rollback")?, "inventory of generation 1");
    cluster.wait("@w")?;
    assert_eq!(running.contents()?, "old old old old old old");
    Ok(())
}

#[test]
fn a_failed_node_that_is_offline_stays_failed_through_other_changes() -> Result<()> {
    let cluster = Cluster::new(&six(RISKY))?;
    let (_daemon, machine) = (cluster.serve()?, cluster.machine("n1")?);
    machine.write("/blocked", "")?;
    let agent = machine.start()?;
    cluster.until("n1", "state", "failed")?;
    drop(agent);
    cluster.until("n1", "online", false)?;
    cluster.apply(&six(RISKY).replace("idle", "other"))?;
    assert_eq!(cluster.node("n1")?["state"], "failed");
    assert_has(&cluster.ok("status --only offline")?, "generation 2: 1 failed; 1 offline\n");
    Ok(())
}

#[test]
fn a_halt_outlasts_a_restart_and_the_same_file_resumes_it() -> Result<()> {
    let mut running = Running::new()?;
    running.machines[0].write("/blocked", "")?;
    running.cluster.write(&six(RISKY))?;
    running.cluster.exits(1, "apply muster.yaml --batch 1")?;
    running.daemon = None;
    running.daemon = Some(running.cluster.serve()?);
    fs::remove_file(running.machines[0].path("/blocked"))?;
    running.cluster.wait("n1")?;
    running.cluster.until("n2", "online", true)?;
    assert_eq!(running.contents()?, "new old old old old old");
    assert_has(&running.cluster.exits(0, "apply muster.yaml --batch 1 --settle 0")?, "Every wave is done");
    assert_eq!(running.contents()?, "new new new new new new");
    Ok(())
}

#[test]
fn waves_go_on_after_a_restart_and_halt_for_a_node_that_never_answers() -> Result<()> {
    let mut running = Running::new()?;
    running.daemon = None;
    running.agents.remove(3);
    running.cluster.write(&six(NEW))?;
    assert_has(
        &running.cluster.exits(0, "apply muster.yaml --batch 2 --wave-timeout 25s")?,
        "start when the controller does",
    );
    running.daemon = Some(running.cluster.serve()?);
    until("the second wave is out", || Ok(running.contents()? == "new new new old old old"))?;
    running.daemon = None;
    running.daemon = Some(running.cluster.serve()?);
    until("it halts", || Ok(running.cluster.ok("status")?.contains("halted at wave 2 of 3: n4")))?;
    assert_eq!(running.contents()?, "new new new old old old");

    assert_has(&running.cluster.exits(1, "apply muster.yaml")?, "--allow halted");
    running.cluster.ok("apply muster.yaml --allow halted")?;
    running.cluster.wait("n[5-6]")
}

#[test]
fn nodes_that_all_wait_for_a_secret_go_in_waves_and_are_judged_by_what_gets_worse() -> Result<()> {
    let body =
        |files: &str| six(&format!("{files}, /key: {{content: \"{{{{ secret('key') }}}}\"}}")) + "\nsecrets: {key: {}}";
    let running = Running::started(&body(OLD), 6)?;
    let cluster = &running.cluster;
    until("all wait", || {
        let waits =
            |node: &&serde_json::Value| node["cause"].as_str().is_some_and(|cause| cause.contains("secret key"));
        Ok(cluster.nodes()?.iter().filter(waits).count() == 6 && running.contents().is_ok())
    })?;
    running.machines[1].write("/blocked", "")?;
    cluster.write(&body(RISKY))?;
    assert_has(&cluster.exits(1, "apply muster.yaml --batch 1")?, "wave 2 of 6: n2 failed: files /blocked/g");
    until("the wave has ended", || Ok(running.contents()? == "new new old old old old"))?;
    cluster.write(&body(NEW))?;
    assert_has(&cluster.exits(0, "apply muster.yaml --batch 2 --settle 0")?, "Every wave is done");
    assert_eq!(running.contents()?, "new new new new new new");
    Ok(())
}

#[test]
fn after_a_halt_only_an_undoing_a_batch_or_leave_gets_an_apply_through() -> Result<()> {
    let running = Running::new()?;
    let cluster = &running.cluster;
    running.machines[0].write("/blocked", "")?;
    cluster.write(&six(RISKY))?;
    cluster.exits(1, "apply muster.yaml --batch 1")?;
    let with_node = |files| six(files).replace("idle: {}", "idle: {}, more: {}");

    cluster.write(&with_node(RISKY))?;
    assert_has(&cluster.ok("plan muster.yaml")?, "would refuse: generation 2 has halted");
    let refusal = cluster.exits(1, "apply muster.yaml")?;
    ["take its change to n[2-6]", "--allow halted"].iter().for_each(|part| assert_has(&refusal, part));
    assert_eq!(cluster.json("status")?["generation"], 2);
    // The node that it broke does not change, and must still recover first.
    assert_has(&cluster.exits(1, "apply muster.yaml --batch 2")?, "wave 1 of 4: n1 failed");
    until("the wave has ended", || Ok(running.contents()? == "new old old old old old"))?;

    cluster.apply(&with_node("/f: {content: old}, /other: {content: x}"))?;
    cluster.wait("@w")?;
    assert_eq!(running.contents()?, "old old old old old old");

    cluster.write(&with_node(RISKY))?;
    cluster.exits(1, "apply muster.yaml --batch 1")?;
    assert_has(&cluster.exits(0, "apply muster.yaml --batch 1 --settle 0 --allow halted")?, "no longer judges n1");
    assert_eq!(running.contents()?, "new new new new new new");
    Ok(())
}

#[test]
fn a_wave_whose_node_drops_off_or_hangs_after_it_is_ready_halts() -> Result<()> {
    for hangs in [false, true] {
        let mut running = Running::ready(&six(OLD), 2)?;
        running.cluster.write(&six(NEW))?;
        let mut apply = running.cluster.command("apply muster.yaml --batch 1 --settle 20s")?;
        let apply = Process::start(&mut apply, running.cluster.path("apply.log"))?;
        running.cluster.until("n1", "generation", 2)?;
        running.cluster.until("n1", "state", "ready")?;
        if hangs {
            running.agents[0].freeze()?
        } else {
            drop(running.agents.remove(0))
        }
        apply.until_logged("halted at wave 1 of 3: n1 went quiet")?;
        assert_eq!(running.contents()?, "new old");
    }
    Ok(())
}

#[test]
fn with_every_node_off_the_waves_wait_for_them() -> Result<()> {
    let mut running = Running::ready(&six(OLD), 2)?;
    running.agents.clear();
    until("both are off", || Ok(running.cluster.ok("status")?.contains("; 2 offline")))?;
    running.cluster.write(&six(NEW))?;
    assert_has(&running.cluster.exits(1, "apply muster.yaml --batch 1 --wave-timeout 1s")?, "n1 did not turn ready");
    running.machines[1].converge()?;
    assert_eq!(running.contents()?, "old old");
    Ok(())
}
