//! Deletes the audit events that have expired.

use std::time::Duration;

use anyhow::Result;

use crate::{
    core::{Core, View},
    rules::retention::{SeenIds, Walk},
};

const KEPT_REFUSALS: u32 = 100_000;
const PAGE: u32 = 10_000;

pub async fn prune(core: &Core, keep: Duration, seen: &mut SeenIds) -> Result<()> {
    let newest = core.read().await?.last_event_id().await?.try_into()?;
    let by_uptime = seen.last_expired(newest, core.clock.instant(), keep);
    let last_expired = by_uptime.max(last_expired_by_dates(core, keep).await?).unwrap_or(0);
    core.commit(move |db| Box::pin(db.prune_events(last_expired, KEPT_REFUSALS))).await
}

async fn last_expired_by_dates(view: &View, keep: Duration) -> Result<Option<i64>> {
    let (mut walk, mut before_id) = (Walk::new(view.clock.now(), keep), i64::MAX);
    loop {
        let page = view.read().await?.event_times(before_id, PAGE).await?;
        let Some((oldest, _)) = page.last() else { return Ok(None) };
        before_id = *oldest;
        if let Some((id, _)) = page.into_iter().find(|(_, time)| walk.is_expired(*time)) {
            return Ok(Some(id));
        }
    }
}
