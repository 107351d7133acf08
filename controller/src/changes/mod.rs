//! All that an operator, or the controller by itself, can change. Each reads, decides in `rules`, and commits once.

pub mod admission;
pub mod apply;
pub mod audit_log;
pub mod claims;
pub mod holds;
pub mod host_keys;
pub mod lifecycle;
pub mod maintenance;
mod master_key;
pub mod pools;
pub mod rollouts;
pub mod rotation;
pub mod run;
pub mod secrets;
pub mod upgrades;
pub mod user_data;
pub mod users;
pub mod wave_judge;

use crate::core::View;

const REEXPORT: &str = "SSH clients refuse the old host keys only with a new `muster export known-hosts`";

/// For the reply to a change that nodes should hear of.
pub async fn stopped_note(view: &View) -> Option<String> {
    let is_awaited = async || anyhow::Ok(view.read().await?.has_enrolled_nodes().await?);
    (!view.is_daemon() && is_awaited().await.unwrap_or(true))
        .then(|| format!("the controller is not running, so no node has this yet; {}", view.how_to_start()))
}
