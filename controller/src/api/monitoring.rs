//! `/metrics`, `/targets` and `/healthz`.

use std::sync::Arc;

use aws_lc_rs::constant_time::verify_slices_are_equal;
use axum::{
    Router,
    extract::{Query, Request, State},
    http::{
        HeaderValue, StatusCode,
        header::{AUTHORIZATION, CONNECTION},
    },
    middleware::{Next, from_fn_with_state},
    response::{IntoResponse, Response},
    routing::get,
};
use muster_proto::v1::{ExportFormat, ExportRequest, Selection};
use serde::Deserialize;
use tokio::net::TcpListener;

use crate::{
    core::View,
    failure::is_bad_input,
    listening::serve_http,
    queries::{
        formats::export,
        metrics::{self, LastScrape},
    },
};

pub async fn serve_monitoring(view: Arc<View>, listener: TcpListener) -> anyhow::Result<()> {
    let router = Router::new().route("/metrics", get(scrape).with_state((view.clone(), Arc::default())));
    serve_http(listener, router.route("/healthz", get(health)).with_state(view)).await
}

/// For the controller's own port, where they need `controller.metrics_token`.
pub(super) fn for_bearers(view: &Arc<View>) -> Router {
    Router::new()
        .route("/metrics", get(scrape).with_state((view.clone(), Arc::default())))
        .route("/targets", get(targets).with_state(view.clone()))
        .route_layer(from_fn_with_state(view.clone(), require_token))
}

async fn require_token(State(view): State<Arc<View>>, request: Request, next: Next) -> Response {
    let offered = request.headers().get(AUTHORIZATION).and_then(|value| value.as_bytes().strip_prefix(b"Bearer "));
    let mut response = match is_token(&view, offered.unwrap_or_default()).await {
        Ok(true) => next.run(request).await,
        Ok(false) => {
            (StatusCode::UNAUTHORIZED, "this needs the bearer token of `controller.metrics_token`\n").into_response()
        }
        Err(error) => unavailable(error).into_response(),
    };
    // A caller with no certificate is cut off after a minute, which must not fall within a later scrape.
    response.headers_mut().insert(CONNECTION, HeaderValue::from_static("close"));
    response
}

async fn is_token(view: &View, offered: &[u8]) -> anyhow::Result<bool> {
    let Some(name) = view.inventory().metrics_token.clone().filter(|_| !offered.is_empty()) else { return Ok(false) };
    let Some(sealed) = view.read().await?.sealed_secret(&name).await? else { return Ok(false) };
    Ok(verify_slices_are_equal(&view.keys().open_secret(&name, &sealed)?, offered).is_ok())
}

#[derive(Deserialize)]
struct Wanted {
    nodes: Option<String>,
    port: Option<std::num::NonZeroU16>,
}

/// For Prometheus's `http_sd_configs`.
async fn targets(State(view): State<Arc<View>>, Query(Wanted { nodes, port }): Query<Wanted>) -> Response {
    let request = ExportRequest {
        format: ExportFormat::Prometheus.into(),
        selection: Some(Selection { sets: nodes.into_iter().collect(), is_single: false }),
        port: port.map(|port| port.get().into()),
        known_hosts_file: None,
    };
    match export(&view, request).await {
        Ok(json) => ([("content-type", "application/json")], json).into_response(),
        Err(error) if is_bad_input(&error) => (StatusCode::BAD_REQUEST, format!("{error}\n")).into_response(),
        Err(error) => unavailable(error).into_response(),
    }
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
