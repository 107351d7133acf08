//! What happens on one controller reaches the nodes and the operators of another.

use anyhow::Result;
use muster_proto::v1::{AgentProgram, Report, StepReport, StepState, agent_message};
use muster_tests::{
    command::Run,
    sandbox::{Fleet, Process, RawNode, assert_has, block_on, until},
};

fn motd(text: &str) -> String {
    let role = format!("{{files: {{/motd: {{content: \"{text} {{{{ secret('word') }}}}\"}}}}}}");
    format!("secrets: {{word: {{}}}}\nnodes: {{n1: {{}}}}\nroles: {{all: {role}}}")
}

fn done(name: &str, item: &str) -> Report {
    let step = StepReport { name: name.into(), item: item.into(), state: StepState::Ok.into(), ..Default::default() };
    Report { generation: 1, steps: vec![step], ..Report::default() }
}

#[test]
#[ignore = "needs PostgreSQL: run make test as root"]
fn an_apply_a_secret_a_question_and_a_revocation_cross_over() -> Result<()> {
    let mut fleet = Fleet::new(2, &motd("old"))?;
    fleet.cluster.set_secret("word", "one")?;
    let machine = fleet.cluster.machine("n1")?;
    fleet.start(1, "")?;
    let agent = machine.start()?;
    fleet.ok(1, "wait --timeout 2m")?;
    assert_has(&fleet.cluster.exits(1, "status")?, "other controllers serve the database muster");
    fleet.start(0, "")?;
    assert_eq!(fleet.cluster.node("n1")?["online"], true);

    fleet.cluster.apply(&motd("new"))?;
    assert_eq!(fleet.json(1, "status")?["generation"], 2);
    fleet.cluster.wait("n1")?;
    assert_eq!(machine.read("/motd")?, "new one");
    fleet.cluster.set_secret("word", "two")?;
    fleet.cluster.wait("n1")?;
    assert_eq!(machine.read("/motd")?, "new two");
    assert_has(&fleet.cluster.ok("logs n1")?, "ready at generation 2");
    assert_has(&fleet.cluster.ok("doctor").unwrap_or_else(|error| error.to_string()), "controllers that serve it: 2");

    fleet.cluster.ok("revoke n1")?;
    agent.until_logged("revoked")?;
    assert_eq!(agent.log().matches("connected to the controller").count(), 1, "{}", agent.log());
    Ok(())
}

#[test]
#[ignore = "needs PostgreSQL: run make test as root"]
fn a_mount_is_woken_by_an_export_on_another_controller() -> Result<()> {
    let body = r#"
nodes: {nfs: {ip: 127.0.0.1, config: {exports: {/srv: {to: ["@c"]}}}}, c1: {roles: [c]}}
roles: {c: {mounts: {/home: {type: nfs, source: "nfs:/srv"}}}}"#;
    let fleet = Fleet::serving(2, body)?;
    block_on(async {
        let (mut server, mut client) = (fleet.node_at(0, "nfs")?, fleet.node_at(1, "c1")?);
        server.enrol().await?;
        client.enrol().await?;
        let (mut server, mut client) = (server.open().await?, client.open().await?);
        assert_eq!(client.update().await?.waits[0].reason, "nfs has not exported /srv yet");
        server.report(done("exports", "/srv")).await?;
        while !client.update().await?.waits.is_empty() {}
        Ok(())
    })
}

#[test]
#[ignore = "needs PostgreSQL: run make test as root"]
fn a_key_holds_one_stream_among_all_controllers() -> Result<()> {
    let mut fleet = Fleet::new(2, "nodes: {n1: {}, n2: {}}")?;
    fleet.start(0, "")?;
    let machine = fleet.cluster.machine("n1")?;
    let _agent = machine.start()?;
    fleet.cluster.wait("n1")?;
    fleet.start(1, "")?;

    // A machine that answers keeps its stream against a copy of its disk.
    let mut twin = fleet.node_at(1, "n1")?;
    twin.take_identity_of(&machine)?;
    let refusal = block_on(async { Ok(twin.open().await.err()) })?;
    assert_has(&format!("{refusal:?}"), "another machine is connected with this node's key");

    // One that is silent loses it.
    block_on(async {
        let mut node = fleet.node_at(0, "n2")?;
        node.enrol().await?;
        let mut silent = node.open().await?;
        silent.update().await?;
        until("the other controller knows", || Ok(fleet.json(1, "show n2")?["online"] == true))?;
        node.settings.controllers.rotate_left(1);
        node.open().await?.update().await?;
        assert_has(&silent.end().await.to_string(), "a newer stream has replaced this one");
        Ok(())
    })
}

#[test]
#[ignore = "needs PostgreSQL: run make test as root"]
fn machines_that_race_on_two_controllers_get_one_name_each() -> Result<()> {
    let body = "
nodes: {spare: {config: {enrol: {reuse: when-offline, allow_from: [127.0.0.0/8]}}}}
pools: {p: {names: 'p[1-6]', allow_from: [127.0.0.0/8]}}";
    let fleet = Fleet::serving(2, body)?;
    for (name, winners) in [("p", "p1 p2 p3 p4 p5 p6"), ("spare", "spare")] {
        let machines = (0..12).map(|number| fleet.node_at(number % 2, name)).collect::<Result<Vec<RawNode>>>()?;
        let mut names: Vec<_> = block_on(async {
            let racing: tokio::task::JoinSet<_> =
                machines.into_iter().map(|mut machine| async move { machine.enrol().await }).collect();
            Ok(racing.join_all().await.into_iter().flatten().collect())
        })?;
        names.sort();
        assert_eq!(names.join(" "), winners);
    }
    Ok(())
}

#[test]
#[ignore = "needs PostgreSQL: run make test as root"]
fn of_applies_that_race_on_two_controllers_one_wins() -> Result<()> {
    let fleet = Fleet::serving(2, "nodes: {n1: {}}")?;
    let mut applies = Vec::new();
    for (state, name) in [("state", "a"), ("state1", "b"), ("state", "c"), ("state1", "d")] {
        fleet.cluster.write(&format!("nodes: {{n1: {{}}, {name}: {{}}}}"))?;
        std::fs::rename(fleet.cluster.path("muster.yaml"), fleet.cluster.path(name))?;
        applies.push(fleet.cluster.command(&format!("--state {state} apply {name} --if-generation 1"))?);
    }
    let running: Vec<_> = applies.into_iter().map(|mut apply| std::thread::spawn(move || apply.text())).collect();
    let losers: Vec<_> = running.into_iter().filter_map(|apply| apply.join().unwrap().err()).collect();
    assert_eq!(losers.len(), 3);
    losers.iter().for_each(|error| assert_has(&error.to_string(), "the current generation is 2, not 1"));
    Ok(())
}

#[test]
#[ignore = "needs PostgreSQL: run make test as root"]
fn the_leader_offers_a_new_agent_to_a_node_of_another_controller() -> Result<()> {
    let mut fleet = Fleet::new(2, "nodes: {n1: {}}")?;
    std::fs::create_dir(fleet.cluster.path("agents"))?;
    std::fs::write(fleet.cluster.path("agents/muster-agent-x86_64"), "new")?;
    fleet.start(0, "--agents agents")?;
    fleet.daemons[0].iter().try_for_each(|daemon| daemon.until_logged("does the background work"))?;
    fleet.start(1, "--agents agents")?;
    block_on(async {
        let mut node = fleet.node_at(1, "n1")?;
        node.enrol().await?;
        let mut session = node.open().await?;
        let agent = AgentProgram { architecture: "x86_64".into(), sha256: "old".into(), ..AgentProgram::default() };
        // `report` would pass over the updates that come before its answer.
        session.send(agent_message::Body::Report(Report { agent: Some(agent), ..done("hostname", "") }))?;
        while session.update().await?.agent_offer.is_none() {}
        until("both say so", || {
            let trying = |index| anyhow::Ok(fleet.json(index, "status")?["agent_upgrade"]["trying"] == "n1");
            Ok(trying(0)? && trying(1)?)
        })
    })
}

#[test]
#[ignore = "needs PostgreSQL: run make test as root"]
fn a_command_its_cancellation_a_hold_and_a_patch_cross_over() -> Result<()> {
    let mut fleet = Fleet::new(2, "nodes: {n1: {}}")?;
    let machine = fleet.cluster.machine("n1")?;
    fleet.start(1, "")?;
    let _agent = machine.start_obedient()?;
    fleet.ok(1, "wait --timeout 2m")?;
    fleet.start(0, "")?;
    let cluster = &fleet.cluster;
    let said = cluster.ok("run n1 -- seq 9000")?;
    assert!(said.starts_with("n1: ok\n  1\n") && said.ends_with("\n  9000\n"), "{said}");

    let script = "trap 'touch ended; exit' TERM; touch begun; sleep 600 & wait";
    let run = Process::start(cluster.command("run n1 -- sh -c")?.arg(script), cluster.path("run.log"))?;
    until("it runs", || Ok(machine.path("/begun").exists()))?;
    drop(run);
    until("it is ended", || Ok(machine.path("/ended").exists()))?;

    cluster.ok("hold n1 --reason disk")?;
    machine.write("/etc/hostname", "other")?;
    assert_has(&cluster.ok("drift --now")?, "hostname: replace /etc/hostname");
    cluster.ok("unhold n1")?;
    cluster.wait("n1")?;
    cluster.ok("patch n1 --settle 0")?;
    assert_eq!(cluster.node("n1")?["maintenance"]["changed"], true);
    Ok(())
}
