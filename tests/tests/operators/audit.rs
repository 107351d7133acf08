//! `muster events`.

use std::io::{BufRead, BufReader};

use anyhow::{Context, Result};
use expect_test::expect;
use muster_tests::{
    command::Run,
    sandbox::{Cluster, Fleet, RawNode, assert_has, block_on, until},
};
use serde_json::Value;

use crate::Remote;

const INVENTORY: &str = "nodes: {'n[1-2]': {}}\nsecrets: {key: {generate: password}}";

fn events(cluster: &Cluster, options: &str) -> Result<Vec<Value>> {
    cluster.ok(&format!("events -o json {options}"))?.lines().map(|line| Ok(serde_json::from_str(line)?)).collect()
}

#[test]
fn who_did_what_is_recorded_and_logged() -> Result<()> {
    let cluster = Cluster::new(INVENTORY)?;
    let daemon = cluster.serve()?;
    let (first, second) = (cluster.machine("n1")?, cluster.machine("n1")?);
    let ada = Remote::invited(&cluster, "ada", "--role writer --may-elevate-to admin")?;
    first.converge()?;
    second.refusal()?;
    cluster.write(&INVENTORY.replace("1-2", "1,3"))?;
    for command in
        ["apply muster.yaml", "reset n1 --new-token", "revoke n3", "rotate-host-keys n1", "secret rotate key"]
    {
        ada.ok(command)?;
    }
    ada.refusal("secret get key")?;
    ada.ok("elevate --for 5m --reason restore")?;
    ada.ok("secret get key")?;
    cluster.command("operator remove ada")?.env("SUDO_USER", "grace").run()?;

    let all = events(&cluster, "--after 3")?;
    let tell = |event: &Value| {
        let [actor, source, kind, subject, detail] =
            ["actor", "source", "kind", "subject", "detail"].map(|field| event[field].as_str().unwrap_or("?"));
        format!("{} {source} {kind} {subject}: {detail}", actor.split(':').next().unwrap_or(actor))
            .trim_end()
            .to_owned()
            + "\n"
    };
    expect![[r#"
        local  operator-add ada: writer, and may elevate to admin
        operator 127.0.0.1 login ada:
        machine 127.0.0.1 enrol n1:
        machine 127.0.0.1 refusal n1: the token was already used by another machine
        operator 127.0.0.1 apply generation 2: muster.yaml; added n3; removed n2
        operator 127.0.0.1 reset n1: with a new token
        operator 127.0.0.1 revoke n3:
        operator 127.0.0.1 rotate-host-keys n1:
        operator 127.0.0.1 secret-rotate key:
        operator 127.0.0.1 denial GetSecret: this needs the role admin, and ada has writer
        operator 127.0.0.1 elevate ada: to admin for 5m: restore
        operator 127.0.0.1 secret-read key:
        local  operator-remove ada:
    "#]]
    .assert_eq(&all.iter().map(tell).collect::<String>());
    assert_eq!([&all[all.len() - 2]["actor"], &all[all.len() - 1]["actor"]], ["operator:ada", "local:grace"]);
    daemon.until_logged("operator-remove")?;
    assert_has(&daemon.log(), "secret-read");
    Ok(())
}

/// The text is no pattern, on either database.
fn finds_events_by_their_text(cluster: &Cluster) -> Result<()> {
    for user in ["a_b", "axb", "100%!"] {
        cluster.command("reset n2")?.env("SUDO_USER", user).run()?;
    }
    for (text, count) in [("A_B", 1), ("%", 1), ("%!", 1), ("N2", 3), ("MUSTER.yaml", 1), ("nothing", 0)] {
        assert_eq!(events(cluster, &format!("--kind apply,reset --containing {text}"))?.len(), count, "{text}");
    }
    assert_has(&cluster.exits(2, &format!("events --containing {}", "x".repeat(2000)))?, "longer than");
    Ok(())
}

#[test]
fn events_are_found_by_their_text() -> Result<()> {
    finds_events_by_their_text(&Cluster::new(INVENTORY)?)
}

#[test]
#[ignore = "needs PostgreSQL: run make test as root"]
fn events_are_found_and_pruned_on_postgresql() -> Result<()> {
    let mut fleet = Fleet::new(1, INVENTORY)?;
    finds_events_by_their_text(&fleet.cluster)?;
    fleet.start(0, "--keep-events 4s")?;
    until("only the newest is left", || Ok(events(&fleet.cluster, "--after 0")?.len() == 1))
}

#[test]
fn following_misses_nothing_across_a_restart_and_ends_with_its_reader() -> Result<()> {
    let cluster = Cluster::new(INVENTORY)?;
    let daemon = cluster.serve()?;
    let mut follower = cluster.command("events --follow -o json")?.stdout(std::process::Stdio::piped()).spawn()?;
    let mut lines = BufReader::new(follower.stdout.take().context("no pipe")?).lines();
    let mut next = || anyhow::Ok(serde_json::from_str::<Value>(&lines.next().context("it ended")??)?["kind"].take());
    assert_eq!(next()?, "apply");
    cluster.ok("reset n1")?;
    assert_eq!(next()?, "reset");
    drop(daemon);
    cluster.ok("revoke n1")?;
    let _daemon = cluster.serve()?;
    cluster.ok("secret get key")?;
    assert_eq!([next()?, next()?], ["revoke", "secret-read"]);
    drop(lines);
    until("it ends", || cluster.ok("reset n1").and_then(|_| Ok(follower.try_wait()?.is_some())))?;
    assert!(follower.wait()?.success());
    Ok(())
}

#[test]
fn wrong_tokens_cannot_fill_the_log_and_old_events_go() -> Result<()> {
    let cluster = Cluster::new(INVENTORY)?;
    let daemon = cluster.serve()?;
    let mut stranger = RawNode::new(&cluster, "n1")?;
    for number in 2..200 {
        stranger.settings.name = format!("n{number}").parse()?;
        assert!(block_on(stranger.enrol()).is_err());
    }
    assert!((20..100).contains(&events(&cluster, "--kind refusal --since 1h")?.len()));
    assert_has(&cluster.ok("show n2")?, "a wrong or outdated token (from 127.0.0.1)");
    assert_eq!(cluster.node("n2")?["cause"], "not enrolled");
    drop(daemon);
    let _daemon = cluster.serve_with("--keep-events 4s")?;
    until("only the newest is left", || Ok(events(&cluster, "--after 0")?.len() == 1))
}
