//! A node's recent log, fetched over its stream when someone asks. Nothing of it is stored.

use anyhow::{Context, Result, ensure};
use muster_proto::v1::Log;

use crate::{
    core::{View, streams::fetch_log},
    model::selection::find_node,
};

pub async fn log(view: &View, name: &str) -> Result<Log> {
    view.require_here()?;
    let name = find_node(&view.inventory(), name)?.name.clone();
    view.require_daemon("ask a node for its log")?;
    ensure!(
        view.presence.is_online(&name),
        "{name} is offline, so it cannot be asked; `muster show {name}` has what is known, and \
         `journalctl -u muster-agent` there has its log"
    );
    fetch_log(view, &name).await.with_context(|| format!("{name} did not answer"))
}
