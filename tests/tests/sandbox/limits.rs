//! The port's limits, against a controller of the test's own.

use std::{
    collections::BTreeMap,
    io::{Read, Write},
    net::{Ipv4Addr, TcpStream},
    time::{Duration, Instant},
};

use anyhow::Result;
use muster_proto::v1::{
    EnrolRequest, LoginRequest, RenewRequest, Report, access_client::AccessClient, node_client::NodeClient,
};
use muster_tests::sandbox::{Cluster, RawNode, assert_has, block_on};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpSocket,
};
use tonic::Code;

use crate::PAIR;

fn is_closed_by_the_controller(mut stream: &TcpStream) -> Result<bool> {
    stream.set_nonblocking(false)?;
    stream.set_read_timeout(Some(Duration::from_secs(120)))?;
    Ok(stream
        .read_to_end(&mut Vec::new())
        .map_or_else(|error| error.kind() == std::io::ErrorKind::ConnectionReset, |_| true))
}

#[test]
fn idle_connections_that_fill_the_port_make_way_for_a_node_and_are_closed() -> Result<()> {
    const FILES: usize = 200;
    let cluster = Cluster::new(PAIR)?;
    let (daemon, mut node) = (cluster.serve_with_file_limit(FILES)?, RawNode::new(&cluster, "n1")?);
    let idle = block_on(async {
        let mut idle = Vec::new();
        for _ in 0..2 * FILES {
            let socket = TcpSocket::new_v4()?;
            socket.bind((Ipv4Addr::new(127, 0, 0, 2), 0).into())?;
            idle.push(socket.connect(cluster.address).await?.into_std()?);
        }
        // It tries only once, so it cannot have waited for the others to time out.
        node.enrol().await?;
        node.open().await?.update().await?;
        Ok(idle)
    })?;
    assert_has(&daemon.log(), "the port is full");
    assert!(!daemon.log().contains("accept a connection"), "{}", daemon.log());
    for stream in &idle {
        assert!(is_closed_by_the_controller(stream)?);
    }
    Ok(())
}

#[test]
fn a_connection_with_no_certificate_is_closed_though_it_answers_keepalives() -> Result<()> {
    let cluster = Cluster::new(PAIR)?;
    let (_daemon, mut node) = (cluster.serve()?, RawNode::new(&cluster, "n1")?);
    block_on(async {
        let mut stranger = NodeClient::new(node.connect().await?.0);
        node.enrol().await?;
        let mut session = node.open().await?;
        let mut answers = 0;
        while stranger.renew(RenewRequest::default()).await.unwrap_err().code() == Code::PermissionDenied {
            answers += 1;
            tokio::time::sleep(Duration::from_secs(1)).await;
        }
        assert!(answers > 0);
        session.report(Default::default()).await
    })
}

#[test]
fn oversized_messages_and_other_protocols_are_refused() -> Result<()> {
    let cluster = Cluster::new(PAIR)?;
    let (_daemon, mut node) = (cluster.serve()?, RawNode::new(&cluster, "n1")?);
    let mut plain = TcpStream::connect(cluster.address)?;
    plain.write_all(b"GET / HTTP/1.1\r\n\r\n")?;
    assert!(is_closed_by_the_controller(&plain)?);
    block_on(async {
        let (channel, proof) = node.connect().await?;
        let request = EnrolRequest { hostname: "x".repeat(4096), ..node.enrol_request(proof) };
        assert_eq!(NodeClient::new(channel.clone()).enrol(request).await.unwrap_err().code(), Code::OutOfRange);
        let request = LoginRequest { name: "x".repeat(4096), ..Default::default() };
        assert_eq!(AccessClient::new(channel).login(request).await.unwrap_err().code(), Code::OutOfRange);
        node.enrol().await?;
        let mut session = node.open().await?;
        session.report(Report { error: "x".repeat(1 << 19), ..Report::default() }).await?;
        let refusal = session.report(Report { error: "x".repeat(1 << 20), ..Report::default() }).await.unwrap_err();
        assert_has(&format!("{refusal:#}"), "too large");
        Ok(())
    })
}

#[test]
fn a_connection_has_eight_streams_and_little_room_for_headers() -> Result<()> {
    let cluster = Cluster::new(PAIR)?;
    let (_daemon, node) = (cluster.serve()?, RawNode::new(&cluster, "n1")?);
    block_on(async {
        // The first frame of HTTP/2 is the server's settings, of six bytes each.
        let (mut stream, mut head) = (node.shake_hands().await?, [0; 9]);
        stream.write_all(b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n").await?;
        stream.read_exact(&mut head).await?;
        let mut settings = BTreeMap::new();
        for _ in 0..head[2] / 6 {
            settings.insert(stream.read_u16().await?, stream.read_u32().await?);
        }
        const MAX_CONCURRENT_STREAMS: u16 = 3;
        const MAX_HEADER_LIST_SIZE: u16 = 6;
        assert_eq!([settings[&MAX_CONCURRENT_STREAMS], settings[&MAX_HEADER_LIST_SIZE]], [8, 16 << 10]);
        Ok(())
    })
}

#[test]
fn a_flood_of_wrong_tokens_writes_little_and_a_node_enrols_meanwhile() -> Result<()> {
    let cluster = Cluster::new(PAIR)?;
    let (_daemon, node) = (cluster.serve()?, RawNode::new(&cluster, "n1")?);
    let agent = cluster.machine("n1")?.start()?;
    let began = Instant::now();
    // In bursts, each on a connection and with a deadline of its own, so that a busy machine only takes longer.
    for burst in 0..20 {
        block_on(async {
            let (channel, proof) = node.connect().await?;
            for guess in burst * 50..(burst + 1) * 50 {
                let (name, token) = (format!("n{}", guess % 500), format!("{guess:064}"));
                let request = EnrolRequest { name, token, ..node.enrol_request(proof.clone()) };
                let refusal = NodeClient::new(channel.clone()).enrol(request).await.unwrap_err();
                assert_eq!(refusal.code(), Code::PermissionDenied, "{refusal}");
            }
            Ok(())
        })?;
    }
    let allowed = 20 * (1 + began.elapsed().as_secs() / 60);
    cluster.wait("n1").map_err(|error| error.context(agent.log()))?;
    let recorded = cluster.ok("events --after 0 --kind refusal")?.lines().count() as u64;
    assert!((20..=allowed).contains(&recorded), "{recorded} refusals were recorded, and {allowed} are allowed");
    Ok(())
}

/// It counts what was stored by a moment, so a slow machine can only make it pass more easily.
#[test]
fn a_nodes_flood_of_reports_is_stored_at_its_own_pace_also_over_a_new_stream() -> Result<()> {
    let cluster = Cluster::new("nodes: {loud: {}, quiet: {}}")?;
    let _daemon = cluster.serve()?;
    block_on(async {
        let (mut loud, began) = (RawNode::new(&cluster, "loud")?, Instant::now());
        loud.enrol().await?;
        let mut stored = 0;
        for _ in 0..2 {
            let mut session = loud.open().await?;
            for _ in 0..65 {
                stored += 1;
                session.report(muster_proto::v1::Report { sequence: stored, ..Default::default() }).await?;
            }
        }
        let allowed = 100.0 + began.elapsed().as_secs_f64() * 10.0;
        assert!(stored as f64 <= allowed, "{stored} reports were stored, and {allowed} are allowed");
        cluster.machine("quiet")?.converge().map(drop)
    })
}
