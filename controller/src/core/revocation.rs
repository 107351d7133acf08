//! The parts of a write that end the trust in a machine.

use anyhow::Result;
use muster_proto::NodeName;

use super::keys::Keys;
use crate::{
    audit::{Actor, EventKind},
    identity::ssh,
    model::{NodeRow, selection::fold},
    store::{Ban, Transaction},
};

/// The caller stores or deletes the row.
pub async fn revoke(db: &mut Transaction, keys: &Keys, row: &mut NodeRow) -> Result<()> {
    let now = db.now();
    row.enrolment.revoked_at.get_or_insert(now);
    retire_host_keys(db, keys, row.name.as_str(), row.enrolled_at.is_some()).await?;
    db.queue_disable(&row.name).await?;
    db.expose_secrets(&row.name).await?;
    db.release(row, Ban::Key, now).await.map(drop)
}

/// Keys that no machine ever had need no `@revoked` line.
pub async fn retire_host_keys(db: &mut Transaction, keys: &Keys, owner: &str, were_delivered: bool) -> Result<()> {
    if were_delivered && let Some(row) = db.host_keys(owner).await? {
        let now = db.now();
        for key in keys.open_host_keys(&row, true)? {
            db.revoke_host_key(&ssh::public_text(&key)?, owner, now).await?;
        }
    }
    db.delete_host_keys(owner).await
}

/// For user data that will never be used again.
pub async fn revoke_first_boot_key(db: &mut Transaction, keys: &Keys, row: &NodeRow) -> Result<()> {
    if row.pool.is_some() {
        return Ok(());
    }
    let (key, now) = (ssh::public_text(&keys.first_boot_key(&row.name, &row.seed)?)?, db.now());
    db.revoke_host_key(&key, row.name.as_str(), now).await
}

/// One event for all of the names, and none if there are none.
pub async fn record_for(
    db: &mut Transaction,
    actor: &Actor,
    kind: EventKind,
    names: &[NodeName],
    detail: &str,
) -> Result<()> {
    if names.is_empty() {
        return Ok(());
    }
    db.record(&actor.event(kind, fold(names), detail)).await
}
