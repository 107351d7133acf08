//! A device that is missing is late for a while, and an error after that.

use std::{
    collections::BTreeMap,
    sync::Mutex,
    time::{Duration, Instant},
};

use anyhow::anyhow;
use muster_proto::spec::Disk;

use crate::engine::Waiting;

/// By mount point. A restarted agent waits anew.
static MISSING_SINCE: Mutex<BTreeMap<String, Instant>> = Mutex::new(BTreeMap::new());

pub fn missing(path: &str, disk: &Disk, what: String) -> anyhow::Error {
    let mut missing = muster_proto::lock(&MISSING_SINCE);
    let limit = Duration::from_secs(disk.wait_seconds);
    if missing.entry(path.to_owned()).or_insert_with(Instant::now).elapsed() < limit {
        Waiting::because(format!("waits for a disk: {what}")).into()
    } else {
        anyhow!("after {}, {what}", humantime::format_duration(limit))
    }
}

pub fn end(path: &str) {
    muster_proto::lock(&MISSING_SINCE).remove(path);
}
