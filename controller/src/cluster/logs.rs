//! A node's recent log, fetched over its stream when someone asks. Nothing of it is stored.

use std::{sync::Arc, time::Duration};

use anyhow::{Context, Result, bail};
use muster_proto::v1::Log;
use tokio::{sync::oneshot, time::timeout};

use super::{Cluster, presence::Live, selection::find_node};
use crate::sync::lock;

pub const PATIENCE: Duration = Duration::from_secs(20);

impl Cluster {
    pub async fn log(&self, name: &str) -> Result<Log> {
        self.require_here()?;
        let name = find_node(&self.inventory(), name)?.name.clone();
        self.require_daemon("ask a node for its log")?;
        let log = match (self.presence.live(&name), self.presence.host_elsewhere(&name, None)) {
            (Some(live), _) => fetch(live).await,
            (None, Some(host)) => self.log_from(host, &name).await,
            (None, None) => bail!(
                "{name} is offline, so it cannot be asked; `muster show {name}` has what is known, and \
                 `journalctl -u muster-agent` there has its log"
            ),
        };
        log.with_context(|| format!("{name} did not answer"))
    }
}

pub async fn fetch(live: Arc<Live>) -> Option<Log> {
    let (reader, log) = oneshot::channel();
    lock(&live.log_readers).push(reader);
    live.wake();
    drop(live);
    timeout(PATIENCE, log).await.ok()?.ok()
}
