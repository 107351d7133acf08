//! The controller's one port: what it serves, and whom it lets in.

use std::{sync::Arc, time::Duration};

use axum::{
    Router,
    routing::{get, post},
};
use muster_inventory::admits;
use muster_proto::{
    MAX_REPORT_BYTES,
    v1::{access_server::AccessServer, node_server::NodeServer},
};
use rustix::process::{Resource, getrlimit};
use tokio::net::TcpListener;

use super::{
    Services, Tls, complaints::complain, connection::Port, download, gate, lobby::Lobby, login::AccessApi, monitoring,
    node::NodeApi,
};
use crate::nodes::Nodes;

const MAX_STRANGER_BYTES: usize = 4096;

fn routes(services: &Services, nodes: &Arc<Nodes>, max_node_bytes: usize) -> Router {
    let Services { core, agents, .. } = services;
    let node = NodeServer::new(NodeApi(nodes.clone(), agents.clone())).max_decoding_message_size(max_node_bytes);
    tonic::service::Routes::new(node)
        .add_service(AccessServer::new(AccessApi(core.clone())).max_decoding_message_size(MAX_STRANGER_BYTES))
        .into_axum_router()
        .route("/muster.v1.Operator/{method}", post(gate::serve_remote_call).with_state(services.clone()))
        .route("/healthz", get(monitoring::health).with_state(core.view.clone()))
        .route(&format!("{}{{architecture}}", download::PATH), get(download::agent).with_state(agents.clone()))
        .merge(monitoring::for_bearers(&core.view))
}

fn is_rejection(error: &anyhow::Error) -> bool {
    use rustls::AlertDescription::{BadCertificate, CertificateUnknown, DecryptError, UnknownCA};
    let of_tls = error.downcast_ref::<std::io::Error>().and_then(|error| error.get_ref()?.downcast_ref());
    matches!(of_tls, Some(rustls::Error::AlertReceived(BadCertificate | CertificateUnknown | DecryptError | UnknownCA)))
}

pub async fn serve_network(
    services: Services,
    nodes: Arc<Nodes>,
    listener: TcpListener,
    tls: Tls,
) -> anyhow::Result<()> {
    let [for_strangers, for_known] = [MAX_STRANGER_BYTES, MAX_REPORT_BYTES].map(|max| routes(&services, &nodes, max));
    let port = Arc::new(Port { core: services.core, tls, for_strangers, for_known });
    let files = getrlimit(Resource::Nofile).current.and_then(|files| files.try_into().ok());
    let lobby = Lobby::new(files.unwrap_or(usize::MAX));
    loop {
        let (socket, address) = match listener.accept().await {
            Ok((socket, from)) => (socket, from.ip().to_canonical()),
            Err(error) => {
                // Callers wait in the kernel's queue meanwhile.
                tracing::error!("accept a connection: {error}");
                tokio::time::sleep(Duration::from_millis(500)).await;
                continue;
            }
        };
        if !admits(port.core.inventory().controller_allow_from.as_deref(), address) {
            complain(format_args!("refused {address}: the address is outside `controller.allow_from`"));
            continue;
        }
        if port.core.peers.is_cut_off() {
            continue;
        }
        let Some((stranger, eviction)) = lobby.enter(address) else {
            complain(format_args!(
                "refused {address}: the port is full; `muster doctor` checks the limit on open files"
            ));
            continue;
        };
        let port = port.clone();
        tokio::spawn(async move {
            if let Err(error) = port.serve(socket, stranger, eviction).await {
                if is_rejection(&error) {
                    complain(format_args!(
                        "{address} rejects this controller's certificate; it belongs to another cluster, \
                         or this state is from before a rotation of the root"
                    ));
                }
                tracing::debug!(source = %address, "a connection ended: {error:#}");
            }
        });
    }
}
