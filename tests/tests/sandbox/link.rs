//! The link between agent and controller, through faults, restarts and renewals.

use std::time::Duration;

use anyhow::Result;
use muster_proto::{KEEPALIVE_INTERVAL, KEEPALIVE_TIMEOUT};
use muster_tests::sandbox::{Cluster, Fault, Proxy, RawNode, block_on, free_address, until};

use crate::PAIR;

#[test]
fn a_store_that_is_briefly_unavailable_spends_no_token() -> Result<()> {
    let cluster = Cluster::new(PAIR)?;
    let _daemon = cluster.serve()?;
    block_on(async {
        let (database, mut node) = (cluster.database()?, RawNode::new(&cluster, "n1")?);
        database.execute_batch("BEGIN IMMEDIATE")?;
        let error = node.enrol().await.unwrap_err().downcast::<tonic::Status>()?;
        assert_eq!(error.code(), tonic::Code::Unavailable, "{error}");
        Ok(database.execute_batch("ROLLBACK")?)
    })?;
    cluster.machine("n1")?.converge().map(drop)
}

#[test]
fn keepalives_end_a_stream_on_both_sides_when_the_peer_vanishes() -> Result<()> {
    assert!(KEEPALIVE_INTERVAL + KEEPALIVE_TIMEOUT < Duration::from_secs(60));
    let mut cluster = Cluster::blank()?;
    let proxy = Proxy::before(&mut cluster)?;
    cluster.apply(PAIR)?;
    let _daemon = cluster.serve()?;
    let agent = cluster.machine("n1")?.start()?;
    cluster.wait("n1")?;
    proxy.set(Fault::Silence);
    cluster.until("n1", "online", false)?;
    agent.until_logged("the stream ended")?;
    proxy.set(Fault::None);
    proxy.cut_connections();
    cluster.until("n1", "online", true)
}

#[test]
fn a_controller_that_takes_calls_and_never_answers_is_passed_over() -> Result<()> {
    let (mut cluster, hung) = (Cluster::blank()?, std::net::TcpListener::bind(free_address())?);
    cluster.controller = format!("{{addresses: ['{}', '{}']}}", hung.local_addr()?, cluster.address);
    cluster.apply(PAIR)?;
    let agent = cluster.machine("n1")?.start()?;
    let _call = hung.accept()?;
    let _daemon = cluster.serve()?;
    cluster.wait("n1").map_err(|error| error.context(agent.log()))
}

#[test]
fn a_hundred_nodes_return_after_a_restart_and_no_spec_is_sent_again() -> Result<()> {
    const SPEC_BYTES: usize = 50_000;
    let mut cluster = Cluster::blank()?;
    let proxy = Proxy::before(&mut cluster)?;
    std::fs::write(cluster.path("noise"), Vec::from_iter((0..SPEC_BYTES).map(|_| fastrand::u8(..))))?;
    cluster.apply("nodes: {'n[1-100]': {config: {files: {/big: {source: noise, template: false}}}}}")?;
    let daemon = cluster.serve()?;
    let mut agents =
        (1..=100).map(|number| cluster.machine(&format!("n{number}"))?.start()).collect::<Result<Vec<_>>>()?;
    cluster.wait("")?;
    assert!(proxy.take_bytes_down() > 100 * SPEC_BYTES);

    drop(daemon);
    let _daemon = cluster.serve()?;
    until("all are back", || {
        let nodes = cluster.nodes()?;
        assert!(nodes.iter().all(|node| node["state"] != "failed"));
        Ok(nodes.iter().all(|node| node["online"] == true && node["state"] == "ready"))
    })?;
    let resent = proxy.take_bytes_down();
    assert!(resent < 20 * SPEC_BYTES, "{resent} bytes were sent after the restart");
    assert!(agents.iter_mut().all(|agent| agent.is_running()));
    Ok(())
}

#[test]
fn both_certificates_renew_themselves_with_no_restart() -> Result<()> {
    let cluster = Cluster::new(PAIR)?;
    let _daemon = cluster.serve_with("--node-certificate-lifetime 6s --controller-certificate-lifetime 6s")?;
    let agent = cluster.machine("n1")?.start()?;
    // By the fourth renewal, the first certificates of both have expired.
    until("the agent has renewed four times", || Ok(agent.log().matches("renewed").count() >= 4))?;
    assert_eq!(cluster.node("n1")?["online"], true);
    cluster.machine("n2")?.converge().map(drop)
}

#[test]
fn new_addresses_of_the_controller_reach_running_agents_and_outlive_them() -> Result<()> {
    let mut cluster = Cluster::new(PAIR)?;
    let (daemon, machine) = (cluster.serve()?, cluster.machine("n1")?);
    let agent = machine.start()?;
    cluster.wait("n1")?;
    cluster.address = free_address();
    cluster.controller = format!("{{addresses: ['{}']}}", cluster.address);
    cluster.apply(PAIR)?;
    cluster.wait("n1")?;
    drop(daemon);
    let _daemon = cluster.serve()?;
    cluster.until("n1", "online", true)?;

    // A mistake can be taken back, since the agent remembers where it was last answered.
    cluster.controller = format!("{{addresses: ['{}']}}", free_address());
    cluster.apply(PAIR)?;
    cluster.wait("n1")?;
    drop(agent);
    machine.converge().map(drop)
}
