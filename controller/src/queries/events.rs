//! Reads the audit log.

use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use muster_inventory::spelling;
use muster_proto::{
    plain_text,
    v1::{Events, EventsRequest},
};
use tokio::time::{sleep, timeout};

use super::LONG_POLL;
use crate::{audit::EventKind, core::View, failure::bad_input, store::EventFilter};

const MAX_EVENTS_IN_A_REPLY: u32 = 10_000;
const MAX_SEARCH_BYTES: usize = 1000;
const PAUSE: Duration = Duration::from_millis(100);

pub async fn events(view: &View, request: EventsRequest) -> Result<Events> {
    if let Some(kind) = request.kinds.iter().find(|kind| !EventKind::WORDS.contains(&kind.as_str())) {
        let hint = spelling::hint(kind, EventKind::WORDS.iter().copied());
        bail!(bad_input(format!("`{}` is no kind of event{hint}", plain_text(kind, 40))));
    }
    if request.containing.len() > MAX_SEARCH_BYTES {
        bail!(bad_input(format!("the text to look for is longer than {MAX_SEARCH_BYTES} bytes")));
    }
    let mut changes = view.signals.audit_log.subscribe();
    let deadline = Instant::now() + LONG_POLL;
    loop {
        changes.mark_unchanged();
        let page = page_of_events(view, &request).await?;
        let waits = request.wait && page.serving && page.events.is_empty();
        if !waits || !matches!(timeout(deadline - Instant::now(), changes.changed()).await, Ok(Ok(()))) {
            return Ok(page);
        }
        sleep(PAUSE).await;
    }
}

pub async fn page_of_events(view: &View, request: &EventsRequest) -> Result<Events> {
    let mut db = view.read().await?;
    let newest = db.last_event_id().await?;
    let filter = EventFilter {
        ids: (request.after_id.unwrap_or(0), request.before_id.map_or(newest, |id| id.saturating_sub(1).min(newest))),
        since: request.within_seconds.map_or(0, |seconds| view.clock.now().saturating_sub_unsigned(seconds)),
        kinds: request.kinds.clone(),
        limit: Some(request.limit).filter(|limit| *limit > 0).unwrap_or(u32::MAX).min(MAX_EVENTS_IN_A_REPLY),
        keeps_latest: request.after_id.is_none(),
    };
    let events = match request.containing.as_str() {
        "" => db.events(&filter).await?,
        text => db.events_containing(&filter, text).await?,
    };
    let has_more = !filter.keeps_latest && events.len() >= filter.limit as usize;
    let last_id = events.last().filter(|_| has_more).map_or(newest, |event| event.id);
    Ok(Events { events, last_id, serving: view.is_daemon() })
}
