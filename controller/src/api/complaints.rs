//! Warnings that anyone on the network can cause, as often as they like.

use std::{
    fmt::Display,
    sync::Mutex,
    time::{Duration, Instant},
};

use muster_proto::lock;

/// At most one a second is logged.
pub(super) fn complain(what: impl Display) {
    static LAST: Mutex<Option<Instant>> = Mutex::new(None);
    let mut last = lock(&LAST);
    if last.is_none_or(|at| at.elapsed() >= Duration::from_secs(1)) {
        *last = Some(Instant::now());
        tracing::warn!("{what}");
    }
}
