//! `/metrics` and `/healthz`.

use std::sync::Arc;

use axum::{Router, extract::State, http::StatusCode, response::IntoResponse, routing::get};
use tokio::net::TcpListener;

use crate::{
    core::View,
    listening::serve_http,
    queries::metrics::{self, LastScrape},
};

pub async fn serve_monitoring(view: Arc<View>, listener: TcpListener) -> anyhow::Result<()> {
    let router = Router::new().route("/metrics", get(scrape).with_state((view.clone(), Arc::default())));
    serve_http(listener, router.route("/healthz", get(health)).with_state(view)).await
}

/// The cause goes to the log, since anyone may ask.
fn unavailable(error: anyhow::Error) -> (StatusCode, &'static str) {
    tracing::error!("answer monitoring: {error:#}");
    (StatusCode::SERVICE_UNAVAILABLE, "the store cannot be read\n")
}

pub(super) async fn health(State(view): State<Arc<View>>) -> impl IntoResponse {
    if view.unstored.fault().is_some() {
        return Err((StatusCode::SERVICE_UNAVAILABLE, "reports cannot be stored\n"));
    }
    metrics::health(&view).await.map(|()| "ok\n").map_err(unavailable)
}

async fn scrape(State((view, last)): State<(Arc<View>, Arc<LastScrape>)>) -> impl IntoResponse {
    metrics::metrics(&view, &last)
        .await
        .map(|text| ([("content-type", prometheus::TEXT_FORMAT)], text))
        .map_err(unavailable)
}
