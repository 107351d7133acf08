//! Reaches a node over its stream, whichever controller has that.

use std::{collections::HashSet, sync::Arc, time::Duration};

use muster_proto::{NodeName, v1::Log};
use tokio::{task::JoinSet, time::timeout};

use super::{
    presence::{LOG_TIMEOUT, PROBE_TIMEOUT},
    view::View,
};

async fn answers(view: &View, name: &NodeName) -> bool {
    match (view.presence.live(name), view.presence.host_elsewhere(name, None)) {
        (Some(live), _) => live.answers().await,
        (None, Some(host)) => answers_at(view, host, name).await,
        (None, None) => false,
    }
}

/// That controller ends a stream that does not answer.
pub async fn answers_at(view: &View, host: u32, name: &NodeName) -> bool {
    Box::pin(view.peers.ask_about(host, name, false, PROBE_TIMEOUT)).await.has_answered
}

/// A machine that loses its power or freezes leaves its stream open for most of a minute. An answer also shows that all
/// which the node said before it is stored.
pub async fn silent_among(view: &Arc<View>, names: Vec<NodeName>, patience: Duration) -> HashSet<NodeName> {
    let mut probes = JoinSet::new();
    for name in names.into_iter().filter(|name| view.presence.is_online(name)) {
        let view = view.clone();
        probes.spawn(async move {
            let answer = timeout(patience.min(PROBE_TIMEOUT), answers(&view, &name)).await;
            (answer != Ok(true)).then_some(name)
        });
    }
    probes.join_all().await.into_iter().flatten().collect()
}

/// `None` if it is offline, or does not answer.
pub async fn fetch_log(view: &View, name: &NodeName) -> Option<Log> {
    match view.presence.live(name) {
        Some(live) => live.fetch_log().await,
        None => view.peers.ask_about(view.presence.host_elsewhere(name, None)?, name, true, LOG_TIMEOUT).await.log,
    }
}
