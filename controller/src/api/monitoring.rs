//! `/metrics` and `/healthz`, and the plain HTTP that they and the dashboard are served over.

use std::{sync::Arc, time::Duration};

use axum::{Router, extract::State, http::StatusCode, response::IntoResponse, routing::get};
use hyper::server::conn::http1;
use hyper_util::{
    rt::{TokioIo, TokioTimer},
    service::TowerToHyperService,
};
use tokio::{net::TcpListener, sync::Semaphore};

use crate::cluster::Cluster;

/// So that idle connections here cannot take the descriptors that nodes need.
const MAX_CONNECTIONS: usize = 64;

pub async fn serve_monitoring(cluster: Arc<Cluster>, listener: TcpListener) {
    let router = Router::new().route("/metrics", get(metrics)).route("/healthz", get(health));
    serve_http(listener, router.with_state(cluster)).await;
}

pub async fn serve_http(listener: TcpListener, router: Router) {
    let slots = Arc::new(Semaphore::new(MAX_CONNECTIONS));
    while let Ok(slot) = slots.clone().acquire_owned().await {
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

/// The cause goes to the log, since anyone may ask.
fn unavailable(error: anyhow::Error) -> (StatusCode, &'static str) {
    tracing::error!("answer monitoring: {error:#}");
    (StatusCode::SERVICE_UNAVAILABLE, "the store cannot be read\n")
}

pub(super) async fn health(State(cluster): State<Arc<Cluster>>) -> impl IntoResponse {
    if !cluster.stores_reports() {
        return Err((StatusCode::SERVICE_UNAVAILABLE, "reports cannot be stored\n"));
    }
    cluster.health().await.map(|()| "ok\n").map_err(unavailable)
}

async fn metrics(State(cluster): State<Arc<Cluster>>) -> impl IntoResponse {
    cluster.metrics().await.map(|text| ([("content-type", prometheus::TEXT_FORMAT)], text)).map_err(unavailable)
}
