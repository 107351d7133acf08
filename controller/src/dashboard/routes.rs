//! The dashboard's HTTP routes. Its files are open to all and hold no data; the data needs the token.

use std::sync::{Arc, Mutex};

use anyhow::Result;
use axum::{
    Router,
    extract::{Path, RawQuery, Request, State},
    http::{HeaderValue, StatusCode, header},
    middleware::{self, Next},
    response::{IntoResponse, Response},
    routing::get,
};
use muster_proto::{
    lock,
    v1::{EventsRequest, Named, Selection},
};
use serde::Serialize;
use serde_json::json;

use super::{
    caller::Caller,
    latest::{self, Latest},
    overview::Overview,
    search::{self, Found},
};
use crate::{audit::EventKind, failure::is_bad_input, identity::digest};

const EVENTS_ON_A_PAGE: u32 = 100;
/// No script but ours runs, and nothing that it does can turn a string into markup.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; img-src data:; \
    base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'";

macro_rules! files {
    ($($name:literal)*) => { &[$(($name, include_str!(concat!("../../dashboard/", $name)))),*] };
}

const FILES: &[(&str, &str)] = files! {
    "api.js" "events.js" "found.js" "grid.js" "header.js" "live.js" "main.js" "node.js" "overview.js" "parts.js"
    "patch.js" "style.css" "time.js" "token.js"
};

pub struct Shared {
    pub caller: Caller,
    pub token: String,
    pub latest: Mutex<Latest>,
}

pub fn router(shared: Arc<Shared>) -> Router {
    let page = ([(header::CONTENT_TYPE, "text/html; charset=utf-8")], include_str!("../../dashboard/index.html"));
    Router::new()
        .route("/api/overview/{seen}", get(overview))
        .route("/api/nodes/{name}", get(node))
        .route("/api/nodes/{name}/log", get(log))
        .route("/api/events", get(events))
        .route_layer(middleware::from_fn_with_state(shared.clone(), require_token))
        .route("/", get(async move || page))
        .route("/files/{name}", get(file))
        .layer(middleware::map_response(harden))
        .with_state(shared)
}

async fn require_token(State(shared): State<Arc<Shared>>, request: Request, next: Next) -> Response {
    let offered =
        request.headers().get(header::AUTHORIZATION).and_then(|value| value.as_bytes().strip_prefix(b"Bearer "));
    // Digests, so that the time of the comparison says nothing.
    if offered.is_none_or(|offered| digest([offered]) != digest([shared.token.as_bytes()])) {
        return (StatusCode::UNAUTHORIZED, "Open the whole address that `muster ui` printed.").into_response();
    }
    next.run(request).await
}

async fn harden(mut response: Response) -> Response {
    for (name, value) in [
        (header::CONTENT_SECURITY_POLICY, POLICY),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (header::REFERRER_POLICY, "no-referrer"),
        (header::CACHE_CONTROL, "no-store"),
    ] {
        response.headers_mut().insert(name, HeaderValue::from_static(value));
    }
    response
}

async fn file(Path(name): Path<String>) -> Result<impl IntoResponse, StatusCode> {
    let (name, text) = FILES.iter().copied().find(|(known, _)| *known == name).ok_or(StatusCode::NOT_FOUND)?;
    Ok(([(header::CONTENT_TYPE, if name.ends_with(".css") { "text/css" } else { "text/javascript" })], text))
}

#[derive(Serialize)]
struct OverviewReply<'a> {
    version: u64,
    age_ms: u128,
    trouble: Option<String>,
    /// Both are left out if the page has seen this version.
    overview: Option<&'a Overview>,
    found: Option<Found<'a>>,
}

/// Never held: a browser opens only six connections to one address, for all of its tabs.
async fn overview(State(shared): State<Arc<Shared>>, Path(seen): Path<u64>, query: RawQuery) -> Response {
    let (snapshot, age, trouble) = {
        let (latest, now) = (lock(&shared.latest), latest::now());
        (latest.snapshot.clone(), latest.age(now), latest.trouble(now))
    };
    let [text, only] = ["find", "only"].map(|name| parameter(&query, name));
    // A nodeset may have a million names.
    let reply = tokio::task::spawn_blocking(move || {
        let is_news = snapshot.version != seen;
        let is_search = !(text.trim().is_empty() && only.is_empty());
        respond(Ok(OverviewReply {
            version: snapshot.version,
            age_ms: age.as_millis(),
            trouble,
            overview: is_news.then_some(&snapshot.overview),
            found: (is_news && is_search).then(|| search::find(&snapshot.status.nodes, &text, &only)),
        }))
    });
    reply.await.unwrap_or_else(|_| StatusCode::INTERNAL_SERVER_ERROR.into_response())
}

async fn node(State(shared): State<Arc<Shared>>, Path(name): Path<String>) -> Response {
    let answer = shared.caller.ask(|mut client| async move {
        let detail = client.get_node(Named { name }).await?.into_inner();
        let sets = detail.status.iter().map(|node| node.name.clone()).collect();
        let facts =
            client.get_facts(Selection { sets, ..Selection::default() }).await?.into_inner().facts.into_values().next();
        Ok(json!({"node": detail, "facts": facts}))
    });
    respond(answer.await)
}

async fn log(State(shared): State<Arc<Shared>>, Path(name): Path<String>) -> Response {
    let answer =
        shared.caller.ask(|mut client| async move { Ok(client.get_log(Named { name }).await?.into_inner().lines) });
    respond(answer.await)
}

/// Newest first.
async fn events(State(shared): State<Arc<Shared>>, query: RawQuery) -> Response {
    let request = EventsRequest {
        // One more shows whether there is another page.
        limit: EVENTS_ON_A_PAGE + 1,
        kinds: parameter(&query, "kind").split_terminator(',').map(Into::into).collect(),
        before_id: parameter(&query, "before").parse().ok(),
        containing: parameter(&query, "find").trim().into(),
        ..EventsRequest::default()
    };
    let answer = shared.caller.ask(|mut client| async move {
        let mut newest_first = client.get_events(request).await?.into_inner().events.into_iter().rev();
        let events: Vec<_> = newest_first.by_ref().take(EVENTS_ON_A_PAGE as usize).collect();
        Ok(json!({"events": events, "has_older": newest_first.next().is_some(), "kinds": EventKind::WORDS}))
    });
    respond(answer.await)
}

/// Empty if it is absent.
fn parameter(RawQuery(query): &RawQuery, name: &str) -> String {
    let mut pairs = form_urlencoded::parse(query.as_deref().unwrap_or_default().as_bytes());
    pairs.find(|(key, _)| key == name).map(|(_, value)| value.into_owned()).unwrap_or_default()
}

fn respond(answer: Result<impl Serialize>) -> Response {
    match answer.and_then(|value| Ok(serde_json::to_vec(&value)?)) {
        Ok(json) => ([(header::CONTENT_TYPE, "application/json")], json).into_response(),
        Err(error) if is_bad_input(&error) => (StatusCode::NOT_FOUND, format!("{error:#}")).into_response(),
        Err(error) => (StatusCode::BAD_GATEWAY, format!("{error:#}")).into_response(),
    }
}
