//! Finds a domain's servers in its SRV records, through the name servers of `/etc/resolv.conf`.

use std::cmp::Reverse;

use anyhow::{Result, anyhow, ensure};
use hickory_resolver::{
    Resolver,
    config::{ResolverConfig, ResolverOpts, ServerOrderingStrategy},
    net::runtime::TokioRuntimeProvider,
    proto::rr::RData,
    system_conf::read_system_conf,
};
use muster_proto::DnsName;

/// At least one, best first. The answer is only a hint: TLS or Kerberos then proves who each is.
pub async fn servers(record: &str) -> Result<Vec<DnsName>> {
    let found = async { ask(read_system_conf()?, record).await };
    found.await.map_err(|cause| {
        anyhow!(
            "DNS: the controller finds no SRV record {record} ({cause:#}); give it the domain's name servers, or list \
             `directory.servers`"
        )
    })
}

async fn ask((mut config, mut options): (ResolverConfig, ResolverOpts), record: &str) -> Result<Vec<DnsName>> {
    // A cloud's resolver often stands before the domain's own, and knows nothing of it.
    config.name_servers.iter_mut().for_each(|server| server.trust_negative_responses = false);
    options.server_ordering_strategy = ServerOrderingStrategy::UserProvidedOrder;
    let resolver =
        Resolver::builder_with_config(config, TokioRuntimeProvider::default()).with_options(options).build()?;
    let reply = resolver.srv_lookup(format!("{record}.")).await?;
    let mut found: Vec<_> = (reply.answers().iter())
        .filter_map(|record| match &record.data {
            RData::SRV(srv) => {
                Some(((srv.priority, Reverse(srv.weight)), srv.target.to_ascii().trim_end_matches('.').parse().ok()?))
            }
            _ => None,
        })
        .collect();
    found.sort_by_key(|(rank, _)| *rank);
    ensure!(!found.is_empty(), "it names no server");
    Ok(found.into_iter().map(|(_, server)| server).collect())
}

#[cfg(test)]
mod tests {
    use hickory_resolver::config::NameServerConfig;
    use simple_dns::{
        CLASS, Name, Packet, PacketFlag, RCODE, ResourceRecord,
        rdata::{RData, SRV},
    };
    use tokio::{
        io::{AsyncReadExt, AsyncWriteExt},
        net::{TcpListener, UdpSocket},
    };

    use super::*;

    fn reply_to(query: &[u8]) -> Packet<'_> {
        let query = Packet::parse(query).unwrap();
        let mut reply = Packet::new_reply(query.id());
        reply.questions = query.questions;
        reply
    }

    async fn answer_once(socket: &UdpSocket, amend: impl Fn(&mut Packet<'_>)) {
        let mut buffer = [0; 512];
        let (length, client) = socket.recv_from(&mut buffer).await.unwrap();
        let mut reply = reply_to(&buffer[..length]);
        amend(&mut reply);
        socket.send_to(&reply.build_bytes_vec().unwrap(), client).await.unwrap();
    }

    #[tokio::test]
    async fn a_long_answer_is_fetched_over_tcp_and_ranked() {
        let tcp = TcpListener::bind("127.53.0.1:0").await.unwrap();
        let udp = UdpSocket::bind(tcp.local_addr().unwrap()).await.unwrap();
        let ignorant = UdpSocket::bind("127.53.0.2:0").await.unwrap();
        let name_servers = async {
            answer_once(&ignorant, |reply| *reply.rcode_mut() = RCODE::NameError).await;
            answer_once(&udp, |reply| reply.set_flags(PacketFlag::TRUNCATION)).await;
            let mut stream = tcp.accept().await.unwrap().0;
            let mut query = vec![0; stream.read_u16().await.unwrap().into()];
            stream.read_exact(&mut query).await.unwrap();
            let mut reply = reply_to(&query);
            for (priority, weight, target) in [(10, 100, "far.a.org"), (0, 1, "small.a.org"), (0, 9, "Big.a.org")] {
                let srv = RData::SRV(SRV { priority, weight, port: 389, target: Name::new(target).unwrap() });
                reply.answers.push(ResourceRecord::new(Name::new("_ldap._tcp.a.org").unwrap(), CLASS::IN, 60, srv));
            }
            let bytes = reply.build_bytes_vec_compressed().unwrap();
            stream.write_u16(bytes.len() as u16).await.unwrap();
            stream.write_all(&bytes).await.unwrap();
            std::future::pending::<()>().await;
        };
        let servers = [&ignorant, &udp].map(|socket| {
            let address = socket.local_addr().unwrap();
            let mut server = NameServerConfig::udp_and_tcp(address.ip());
            server.connections.iter_mut().for_each(|connection| connection.port = address.port());
            server
        });
        let settings = (ResolverConfig::from_name_servers(servers.into()), ResolverOpts::default());
        let found = tokio::select! {
            found = ask(settings, "_ldap._tcp.a.org") => found,
            () = name_servers => unreachable!("it never ends"),
        };
        assert_eq!(crate::words::list(found.unwrap()), "big.a.org, small.a.org, far.a.org");
    }
}
