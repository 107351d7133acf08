//! Every call to the `Operator` service comes through here. The caller's role is checked before its message is read.

use std::{
    convert::Infallible,
    net::IpAddr,
    pin::Pin,
    sync::Arc,
    task::{Context, Poll},
    time::Duration,
};

use anyhow::{Result, bail};
use axum::{Extension, extract::State};
use http::{Request, Response};
use hyper::{
    body::{Bytes, Frame, Incoming},
    server::conn::http2,
    service::{Service, service_fn},
};
use hyper_util::{
    rt::{TokioExecutor, TokioIo},
    service::TowerToHyperService,
};
use muster_proto::v1::operator_server::OperatorServer;
use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::UnixListener,
};
use tonic::{Status, body::Body};

use super::{Services, operator::OperatorApi, peer::Peer};
use crate::{
    audit::{Actor, EventKind},
    core::Core,
    failure::{refusal, to_status},
    identity::{Holder, NodeCertificate, operators::Role},
    nodes::callers::held_row,
    operators,
    threads::{all_heavy, heavy},
};

pub const MAX_OPERATOR_BYTES: usize = 1 << 30;
const MAX_READER_BYTES: usize = 4 << 20;
/// How a local caller names the person behind it.
pub const USER_HEADER: &str = "muster-user";
/// Takes its place for one that comes over SSH.
pub const SSH_USER_HEADER: &str = "muster-ssh-user";

/// Each keeps a launcher to its pools.
const FOR_LAUNCHERS: [&str; 4] = ["Claim", "Release", "GetStatus", "GetNode"];

/// A method that is not listed is for admins.
fn required_role(method: &str) -> Role {
    match method {
        "GetStatus" | "GetNode" | "GetSpec" | "ExplainSpec" | "GetFacts" | "GetLog" | "GetEvents" | "GetHistory"
        | "GetInventory" | "Doctor" | "ExportKnownHosts" | "Export" | "GetSshLogin" | "GetIdentity" | "ListSecrets"
        | "ListOperators" | "ListUsers" | "GetDrift" | "GetRotation" | "GetLeftovers" | "Elevate" => Role::Reader,
        "Plan" | "Apply" | "GetUserData" | "GetBakeUserData" | "Claim" | "Release" | "SetSecret" | "RotateSecret"
        | "Reset" | "Admit" | "Revoke" | "RotateHostKeys" | "UpgradeAgents" | "LockUsers" | "Hold" | "Unhold"
        | "Run" | "StartMaintenance" | "CancelMaintenance" => Role::Writer,
        _ => Role::Admin,
    }
}

pub async fn serve_socket(services: Services, socket: UnixListener) -> Result<()> {
    loop {
        match socket.accept().await {
            Ok((stream, _)) => drop(tokio::spawn(serve_local_operator(services.clone(), stream))),
            Err(_) => tokio::time::sleep(Duration::from_millis(500)).await,
        }
    }
}

/// Whoever can open the state directory holds its keys, and is asked for nothing more.
pub async fn serve_local_operator(services: Services, io: impl AsyncRead + AsyncWrite + Unpin + Send + 'static) {
    let service = service_fn(move |request: Request<Incoming>| {
        let header = |name| Some(request.headers().get(name)?.to_str().ok()?.to_owned());
        let local = || Actor::Local(header(USER_HEADER).unwrap_or_else(|| "unknown".into()));
        let actor = header(SSH_USER_HEADER).map_or_else(local, Actor::Ssh);
        let api = OperatorApi { services: services.clone(), actor };
        async { Ok::<_, Infallible>(call(api, MAX_OPERATOR_BYTES, request.map(Body::new)).await) }
    });
    let _ = http2::Builder::new(TokioExecutor::new()).serve_connection(TokioIo::new(io), service).await;
}

pub(super) async fn serve_remote_call(
    State(services): State<Services>,
    Extension(peer): Extension<Arc<Peer>>,
    request: axum::extract::Request,
) -> Response<Body> {
    let method = request.uri().path().rsplit('/').next().unwrap_or_default().to_owned();
    match admit(&services.core, &peer, &method).await {
        Ok(actor) => {
            let is_small = required_role(&method) == Role::Reader || actor.pools().is_some();
            let limit = if is_small { MAX_READER_BYTES } else { MAX_OPERATOR_BYTES };
            call(OperatorApi { services, actor }, limit, request.map(Body::new)).await
        }
        Err(error) => to_status(error).into_http(),
    }
}

async fn admit(core: &Core, peer: &Peer, method: &str) -> Result<Actor> {
    let certificate = match &peer.holder {
        Some(Holder::Operator(certificate)) => certificate,
        Some(Holder::Node(certificate)) if FOR_LAUNCHERS.contains(&method) => {
            return admit_node(core, certificate, peer.address).await;
        }
        _ => bail!(Status::unauthenticated("this call needs an operator's certificate")),
    };
    let operator = match operators::operator(core, certificate).await {
        Ok(operator) => operator,
        Err(error) => {
            let subject = format!("operator:{}", certificate.name);
            core.record_stranger(Actor::Machine(peer.address).event(EventKind::Refusal, subject, &error)).await;
            return Err(error);
        }
    };
    let (held, required) = (operator.role_at(core.clock.now()), required_role(method));
    let hint = if operator.may_elevate_to >= Some(required) { "; `muster elevate --reason TEXT` gives it" } else { "" };
    let why = format!("this needs the role {}, and {} has {}", required.word(), operator.name, held.word());
    let actor = Actor::Operator(operator.into(), peer.address);
    if held < required && !(held == Role::Launcher && FOR_LAUNCHERS.contains(&method)) {
        core.record_stranger(actor.event(EventKind::Denial, muster_proto::plain_text(method, 40), &why)).await;
        bail!(refusal(why + hint));
    }
    Ok(actor)
}

/// Asked for each call, so that a revocation or a change of `launches` takes effect at once.
async fn admit_node(core: &Core, certificate: &NodeCertificate, address: IpAddr) -> Result<Actor> {
    core.catch_up().await?;
    let (name, snapshot) = (&certificate.name, core.snapshot());
    let pools = snapshot.inventory().node(name.as_str()).map(|node| snapshot.resolver.access(node).launches);
    let Some(pools) = pools.filter(|pools| !pools.is_empty()) else {
        bail!(Status::unauthenticated(
            "this call needs an operator's certificate, or a node whose roles have `launches`"
        ));
    };
    held_row(&mut core.read().await?, name, &certificate.key).await?;
    Ok(Actor::Launcher(name.clone(), pools, address))
}

async fn call(api: OperatorApi, limit: usize, request: Request<Body>) -> Response<Body> {
    // The doctor reports on a database that is down.
    if !request.uri().path().ends_with("/Doctor")
        && let Err(error) = api.services.core.catch_up().await
    {
        return to_status(error).into_http();
    }
    // Merely to decode an inventory, or to encode the status of a large cluster, takes long.
    let service = TowerToHyperService::new(OperatorServer::new(api).max_decoding_message_size(limit));
    let Ok(response) = all_heavy(service.call(request)).await;
    response.map(|body| Body::new(HeavyBody(body)))
}

/// A reply is encoded as its body is read.
struct HeavyBody(Body);

impl hyper::body::Body for HeavyBody {
    type Data = Bytes;
    type Error = Status;

    fn poll_frame(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Result<Frame<Bytes>, Status>>> {
        heavy(|| Pin::new(&mut self.0).poll_frame(context))
    }

    fn is_end_stream(&self) -> bool {
        self.0.is_end_stream()
    }
}
