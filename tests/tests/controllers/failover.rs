//! A controller that dies, or loses its database.

use anyhow::Result;
use muster_tests::sandbox::{Fault, Fleet, Machine, Process, Proxy, assert_has, until};

fn body(content: &str) -> String {
    format!(
        "nodes: {{'n[1-3]': {{}}}}\npools: {{p: {{names: 'p[1-2]', allow_from: [127.0.0.0/8], forget_after: 3s}}}}
roles: {{all: {{files: {{/f: {{content: {content}}}}}}}}}"
    )
}

fn boot(fleet: &Fleet, names: &str) -> Result<(Vec<Machine>, Vec<Process>)> {
    let machines = names.split(' ').map(|name| fleet.cluster.machine(name)).collect::<Result<Vec<_>>>()?;
    let agents = machines.iter().map(Machine::start).collect::<Result<_>>()?;
    until("all are ready", || Ok(fleet.cluster.ok("status")?.contains(&format!(" {} ready", machines.len()))))?;
    Ok((machines, agents))
}

#[test]
#[ignore = "needs PostgreSQL: run make test as root"]
fn waves_and_the_freeing_of_names_go_on_once_when_the_leader_dies() -> Result<()> {
    let mut fleet = Fleet::new(3, &body("old"))?;
    fleet.start(0, "--grace 20s")?;
    let (machines, mut agents) = boot(&fleet, "n1 n2 n3 p p")?;
    fleet.start(1, "--grace 20s")?;
    fleet.start(2, "--grace 20s")?;

    fleet.cluster.write(&body("new"))?;
    let _apply = Process::start(&mut fleet.cluster.command("apply muster.yaml --batch 1")?, fleet.cluster.path("log"))?;
    until("the first wave starts", || Ok(fleet.json(1, "status")?["rollout"]["wave"] == 1))?;
    // The second wave cannot end before the leader does.
    agents[1].freeze()?;
    until("the second wave starts", || Ok(fleet.json(1, "status")?["rollout"]["wave"] == 2))?;
    fleet.daemons[0] = None;
    assert_eq!(machines[2].read("/f")?, "old");
    agents[1].thaw()?;
    until("the rollout ends", || Ok(fleet.json(2, "status")?["rollout"].is_null()))?;
    let waves = fleet.ok(1, "events --kind rollout")?;
    assert!((1..=5).all(|wave| waves.matches(&format!("wave {wave} is done")).count() == 1), "{waves}");
    assert_eq!(machines[4].read("/f")?, "new");

    agents.pop();
    until("its name is freed", || Ok(!fleet.ok(1, "events --kind forget")?.is_empty()))?;
    assert_eq!(fleet.json(2, "status")?["pools"][0]["members"], 1);
    assert_eq!(fleet.ok(2, "events --kind forget -o json")?.lines().count(), 1);
    Ok(())
}

#[test]
#[ignore = "needs PostgreSQL: run make test as root"]
fn a_controller_that_loses_the_database_hands_its_nodes_over_and_comes_back() -> Result<()> {
    let mut fleet = Fleet::new(2, &body("old"))?;
    let (proxy, address) = Proxy::to(fleet.postgres.address)?;
    let url = fleet.postgres.url().replace(&fleet.postgres.address.to_string(), &address.to_string());
    fleet.start_with(0, "", &url)?;
    let (machines, agents) = boot(&fleet, "n1 n2 n3")?;
    fleet.start(1, "")?;

    proxy.set(Fault::Silence);
    fleet.cluster.write(&body("new"))?;
    fleet.ok(1, "apply muster.yaml")?;
    fleet.ok(1, "wait --timeout 2m")?;
    assert!(machines.iter().all(|machine| machine.read("/f").is_ok_and(|text| text == "new")));
    assert_has(&agents[0].log(), "this controller cannot reach its database");
    fleet.daemons[1].iter().try_for_each(|daemon| daemon.until_logged("does the background work"))?;

    proxy.set(Fault::None);
    proxy.cut_connections();
    until("it has caught up", || {
        Ok(fleet.cluster.node("n1").is_ok_and(|node| node["online"] == true && node["generation"] == 2))
    })
}
