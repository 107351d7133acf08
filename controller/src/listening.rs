//! What the commands that listen share: their addresses, their sockets, and the signal to stop.

use std::{
    io,
    net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, ToSocketAddrs},
    sync::Arc,
    time::Duration,
};

use anyhow::Result;
use axum::Router;
use hyper::server::conn::http1;
use hyper_util::{
    rt::{TokioIo, TokioTimer},
    service::TowerToHyperService,
};
use muster_proto::Endpoint;
use tokio::{
    net::{TcpListener, TcpSocket},
    signal::unix::{SignalKind, signal},
    sync::Semaphore,
};

/// The kernel lowers it to `net.core.somaxconn`.
const BACKLOG: u32 = 65_535;

pub fn with_port(text: &str) -> Result<SocketAddr, String> {
    let has_port = text.rsplit_once(':').is_some_and(|(host, _)| !host.contains(':') || host.ends_with(']'));
    listen_address(text).ok().filter(|_| has_port).ok_or_else(|| "write ADDR:PORT or :PORT".into())
}

pub fn listen_address(text: &str) -> Result<SocketAddr, String> {
    if let Some(port) = text.strip_prefix(':').and_then(|port| port.parse().ok()) {
        return Ok((Ipv6Addr::UNSPECIFIED, port).into());
    }
    let bare = text.trim_matches(['[', ']']).parse::<IpAddr>().map(|ip| (ip, Endpoint::DEFAULT_PORT).into());
    let resolved = || text.to_socket_addrs().or_else(|_| (text, Endpoint::DEFAULT_PORT).to_socket_addrs()).ok()?.next();
    bare.ok().or_else(resolved).ok_or_else(|| "write ADDR, ADDR:PORT or :PORT".into())
}

pub fn stop_signal() -> Result<impl Future<Output = ()>> {
    let (mut interrupt, mut terminate) = (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
    Ok(async move {
        tokio::select! {
            _ = interrupt.recv() => {}
            _ = terminate.recv() => {}
        }
    })
}

/// The unspecified IPv6 address stands for every address, also on a machine with no IPv6.
pub fn bind(address: SocketAddr) -> io::Result<TcpListener> {
    let socket = match address {
        SocketAddr::V4(_) => TcpSocket::new_v4()?,
        SocketAddr::V6(_) => match TcpSocket::new_v6() {
            Err(_) if address.ip().is_unspecified() => return bind((Ipv4Addr::UNSPECIFIED, address.port()).into()),
            socket => {
                socket.and_then(|socket| Ok(rustix::net::sockopt::set_ipv6_v6only(&socket, false).map(|()| socket)?))?
            }
        },
    };
    socket.set_reuseaddr(true)?;
    socket.bind(address)?;
    socket.listen(BACKLOG)
}

/// So that idle connections here cannot take the descriptors that nodes need.
const MAX_CONNECTIONS: usize = 64;

/// Plain HTTP, for monitoring and the dashboard.
pub async fn serve_http(listener: TcpListener, router: Router) -> Result<()> {
    let slots = Arc::new(Semaphore::new(MAX_CONNECTIONS));
    loop {
        let slot = slots.clone().acquire_owned().await?;
        let Ok((socket, _)) = listener.accept().await else {
            tokio::time::sleep(Duration::from_millis(500)).await;
            continue;
        };
        let service = TowerToHyperService::new(router.clone());
        tokio::spawn(async move {
            let _ =
                http1::Builder::new().timer(TokioTimer::new()).serve_connection(TokioIo::new(socket), service).await;
            drop(slot);
        });
    }
}
