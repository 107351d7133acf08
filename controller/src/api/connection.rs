//! One connection to the controller's port: it waits for its turn, does TLS, and tells each request who is calling.

use std::{
    future::pending,
    sync::{
        Arc, Mutex,
        atomic::{AtomicBool, Ordering},
    },
    time::{Duration, Instant},
};

use anyhow::{Context, Result, bail};
use axum::Router;
use hyper::{
    Request,
    body::Incoming,
    server::conn::{http1, http2},
    service::{Service, service_fn},
};
use hyper_util::{
    rt::{TokioExecutor, TokioIo, TokioTimer},
    service::TowerToHyperService,
};
use muster_proto::{KEEPALIVE_INTERVAL, KEEPALIVE_TIMEOUT, KEY_PROOF_BYTES, KEY_PROOF_LABEL, lock};
use tokio::{
    net::TcpStream,
    time::{sleep, timeout},
};
use tokio_rustls::{LazyConfigAcceptor, server::TlsStream};

use super::{
    Tls, download,
    lobby::{Eviction, Stranger, Turn},
    peer::Peer,
};
use crate::{core::Core, identity::Holder, operators};

const HELLO_TIMEOUT: Duration = Duration::from_secs(10);
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(30);
/// A slow caller goes on without its turn.
const LONGEST_TURN: Duration = Duration::from_secs(2);
const STRANGERS_STAY: Duration = Duration::from_secs(60);
const DOWNLOADS_STAY: Duration = Duration::from_secs(900);
const MAX_STREAMS: u32 = 8;
/// For each stream, beyond what the kernel takes.
const MAX_UNSENT_BYTES: usize = 64 << 10;
const MAX_HEADER_BYTES: u16 = 16 << 10;
/// Lets a removed operator hear why, before the connection goes.
const LAST_WORDS: Duration = Duration::from_secs(2);

/// What all connections share.
pub(super) struct Port {
    pub core: Arc<Core>,
    pub tls: Tls,
    pub for_strangers: Router,
    pub for_known: Router,
}

/// Held from the start of the handshake until the first answer.
#[derive(Clone)]
struct HeldTurn(Arc<Mutex<Option<Turn>>>);

impl HeldTurn {
    fn new(turn: Turn) -> Self {
        let held = Arc::new(Mutex::new(Some(turn)));
        let overdue = Arc::downgrade(&held);
        tokio::spawn(async move {
            sleep(LONGEST_TURN).await;
            overdue.upgrade().inspect(|held| drop(lock(held).take()));
        });
        Self(held)
    }

    fn end(&self) {
        lock(&self.0).take();
    }
}

type Stream = Box<TlsStream<TcpStream>>;

impl Port {
    pub async fn serve(&self, socket: TcpStream, stranger: Stranger, mut eviction: Eviction) -> Result<()> {
        // Boxed here and below, so that a lasting connection does not hold the room that these need.
        let (stream, turn) = tokio::select! {
            shaken = Box::pin(self.shake_hands(socket, &stranger)) => shaken?,
            _ = &mut eviction => bail!("the port is full"),
        };
        let (_, session) = stream.get_ref();
        let peer = Arc::new(Peer {
            address: stranger.address,
            holder: session.peer_certificates().and_then(|chain| Holder::parse(chain.first()?)),
            challenge: session.export_keying_material([0; KEY_PROOF_BYTES], KEY_PROOF_LABEL, None)?,
        });
        let Some(holder) = &peer.holder else {
            return Box::pin(self.serve_stranger(stream, peer, turn, stranger, eviction)).await;
        };
        let _place = stranger.prove(holder)?;
        let removal = Box::pin(async {
            let Holder::Operator(certificate) = holder else { return pending().await };
            Box::pin(operators::until_removed(&self.core, certificate)).await;
            sleep(LAST_WORDS).await;
        });
        tokio::select! {
            ended = answer(stream, self.for_known.clone(), peer.clone(), turn, |_| Duration::ZERO) => ended,
            () = removal => Ok(()),
        }
    }

    async fn shake_hands(&self, socket: TcpStream, stranger: &Stranger) -> Result<(Stream, HeldTurn)> {
        socket.set_nodelay(true)?;
        let hello = LazyConfigAcceptor::new(Default::default(), socket);
        let hello = timeout(HELLO_TIMEOUT, hello).await.context("wait for TLS")??;
        // A caller that gives up in the queue costs no cryptography. A client says nothing more until it is answered.
        let (turn, mut next_byte) = (stranger.turn(), [0]);
        let turn = tokio::select! {
            biased;
            turn = turn => HeldTurn::new(turn?),
            _ = hello.io.peek(&mut next_byte) => bail!("it did not wait for its turn"),
        };
        let handshake = hello.into_stream(self.tls.config(&self.core.snapshot().keys)?);
        Ok((timeout(HANDSHAKE_TIMEOUT, handshake).await.context("TLS")??.into(), turn))
    }

    async fn serve_stranger(
        &self,
        stream: Stream,
        peer: Arc<Peer>,
        turn: HeldTurn,
        stranger: Stranger,
        eviction: Eviction,
    ) -> Result<()> {
        let downloads = AtomicBool::new(false);
        let pace = |path: &str| {
            downloads.fetch_or(path.starts_with(download::PATH), Ordering::Relaxed);
            stranger.pace(Instant::now())
        };
        let stay = async {
            sleep(STRANGERS_STAY).await;
            if downloads.load(Ordering::Relaxed) {
                sleep(DOWNLOADS_STAY - STRANGERS_STAY).await;
            }
        };
        tokio::select! {
            ended = answer(stream, self.for_strangers.clone(), peer, turn, pace) => ended,
            () = stay => bail!("it has stayed too long with no certificate"),
            _ = eviction => bail!("the port is full"),
        }
    }
}

/// `pace` says how long the request for a path has to wait.
async fn answer(
    stream: Stream,
    router: Router,
    peer: Arc<Peer>,
    turn: HeldTurn,
    pace: impl Fn(&str) -> Duration,
) -> Result<()> {
    let router = TowerToHyperService::new(router);
    let service = service_fn(move |mut request: Request<Incoming>| {
        request.extensions_mut().insert(peer.clone());
        let (delay, turn) = (pace(request.uri().path()), turn.clone());
        let response = Box::pin(router.call(request));
        async move {
            if !delay.is_zero() {
                sleep(delay).await;
            }
            let response = response.await;
            turn.end();
            response
        }
    });
    if stream.get_ref().1.alpn_protocol() != Some(b"h2") {
        let mut http = http1::Builder::new();
        http.timer(TokioTimer::new()).max_buf_size(MAX_HEADER_BYTES.into());
        return Ok(Box::pin(http.serve_connection(TokioIo::new(stream), service)).await?);
    }
    let connection = http2::Builder::new(TokioExecutor::new())
        .timer(TokioTimer::new())
        .keep_alive_interval(KEEPALIVE_INTERVAL)
        .keep_alive_timeout(KEEPALIVE_TIMEOUT)
        .max_concurrent_streams(MAX_STREAMS)
        .max_send_buf_size(MAX_UNSENT_BYTES)
        .max_header_list_size(MAX_HEADER_BYTES.into())
        .serve_connection(TokioIo::new(stream), service);
    Ok(connection.await?)
}
