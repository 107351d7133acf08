//! The audit log: reading it, copying it to the daemon's own log, and keeping it within bounds.

mod retention;

use std::{
    collections::{BTreeMap, HashSet},
    sync::{Arc, Mutex},
    time::{Duration, Instant},
};

use anyhow::{Result, bail};
use muster_proto::{
    plain_text,
    v1::{Event, Events, EventsRequest},
};
use tokio::time::{sleep, timeout};

use self::retention::{Sightings, Walk};
use super::{Cluster, LONG_POLL};
use crate::{
    audit::{Deed, Kind},
    clock,
    failure::bad_input,
    spelling,
    store::EventFilter,
    sync::lock,
};

const MAX_EVENTS_IN_A_REPLY: u32 = 10_000;
const MAX_SEARCH_BYTES: usize = 1000;
const KEPT_REFUSALS: u32 = 100_000;
const STRANGERS_A_MINUTE: usize = 20;
const PAUSE: Duration = Duration::from_millis(100);
const PRUNING_PERIOD: Duration = Duration::from_secs(3600);

/// When it began, and who has been recorded in it.
type Minute = (Instant, HashSet<String>);

#[derive(Default)]
pub struct Audit {
    refusals: Mutex<Option<Minute>>,
    /// Apart, so that a stranger cannot hide what an operator tried.
    denials: Mutex<Option<Minute>>,
    /// By kind, since the daemon started.
    pub counts: Mutex<BTreeMap<String, u64>>,
}

impl Audit {
    fn has_room_for(&self, deed: &Deed) -> bool {
        let mut strangers = lock(if matches!(deed.kind, Kind::Denial) { &self.denials } else { &self.refusals });
        strangers.take_if(|(since, _)| since.elapsed() >= Duration::from_secs(60));
        let (_, seen) = strangers.get_or_insert_with(|| (Instant::now(), HashSet::new()));
        seen.len() < STRANGERS_A_MINUTE && seen.insert(format!("{} {} {}", deed.source, deed.subject, deed.detail))
    }
}

impl Cluster {
    /// For what changes nothing else. What cannot be recorded is not done.
    pub(super) async fn record(&self, deed: Deed) -> Result<()> {
        self.store.write(move |db| Box::pin(async move { db.record(&deed).await })).await
    }

    /// For a refusal that anyone on the network can cause, as often as they like.
    pub async fn record_stranger(&self, deed: Deed) {
        if self.audit.has_room_for(&deed)
            && let Err(error) = self.record(deed).await
        {
            tracing::error!("record a refusal: {error:#}");
        }
    }

    pub async fn events(&self, request: EventsRequest) -> Result<Events> {
        if let Some(kind) = request.kinds.iter().find(|kind| !Kind::WORDS.contains(&kind.as_str())) {
            let hint = spelling::hint(kind, Kind::WORDS.iter().copied());
            bail!(bad_input(format!("`{}` is no kind of event{hint}", plain_text(kind, 40))));
        }
        if request.containing.len() > MAX_SEARCH_BYTES {
            bail!(bad_input(format!("the text to look for is longer than {MAX_SEARCH_BYTES} bytes")));
        }
        let mut commits = self.store.commits();
        let deadline = Instant::now() + LONG_POLL;
        loop {
            commits.mark_unchanged();
            let page = self.page_of_events(&request).await?;
            let waits = request.wait && page.serving && page.events.is_empty();
            if !waits || !matches!(timeout(deadline - Instant::now(), commits.changed()).await, Ok(Ok(()))) {
                return Ok(page);
            }
            sleep(PAUSE).await;
        }
    }

    async fn page_of_events(&self, request: &EventsRequest) -> Result<Events> {
        let mut db = self.store.read().await?;
        let newest = db.last_event_id().await?;
        let filter = EventFilter {
            ids: (
                request.after_id.unwrap_or(0),
                request.before_id.map_or(newest, |id| id.saturating_sub(1).min(newest)),
            ),
            since: request.within_seconds.map_or(0, |seconds| clock::now().saturating_sub_unsigned(seconds)),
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
        Ok(Events { events, last_id, serving: self.serving.is_some() })
    }

    /// Reads them back, so that only what was committed is logged.
    pub(super) async fn log_events(self: Arc<Self>, mut last_id: u64) {
        let mut commits = self.store.commits();
        while commits.changed().await.is_ok() {
            let request = EventsRequest { after_id: Some(last_id), ..EventsRequest::default() };
            if let Ok(page) = self.page_of_events(&request).await {
                last_id = page.last_id;
                if !page.events.is_empty() {
                    commits.mark_changed();
                }
                for Event { id, actor, source, kind, subject, detail, .. } in page.events {
                    tracing::info!(event = id, %actor, source, subject, detail, "{kind}");
                    *lock(&self.audit.counts).entry(kind).or_default() += 1;
                }
            }
            sleep(PAUSE).await;
        }
    }

    pub(super) async fn keep_events_pruned(self: Arc<Self>) {
        let Some(serving) = self.serving else { return };
        let mut sightings = Sightings::default();
        loop {
            if let Err(error) = self.prune_events(serving.keep_events, &mut sightings).await {
                tracing::error!("prune events: {error:#}");
            }
            sleep(PRUNING_PERIOD.min(retention::longest_gap(serving.keep_events))).await;
        }
    }

    async fn prune_events(&self, keep: Duration, sightings: &mut Sightings) -> Result<()> {
        let newest = self.store.read().await?.last_event_id().await?.try_into()?;
        let by_uptime = sightings.last_expired(newest, Instant::now(), keep);
        let last_expired = by_uptime.max(self.last_expired_by_dates(keep).await?).unwrap_or(0);
        self.store.write(move |db| Box::pin(db.prune_events(last_expired, KEPT_REFUSALS))).await
    }

    async fn last_expired_by_dates(&self, keep: Duration) -> Result<Option<i64>> {
        let (mut walk, mut before_id) = (Walk::new(clock::now(), keep), i64::MAX);
        loop {
            let page = self.store.read().await?.event_times(before_id, MAX_EVENTS_IN_A_REPLY).await?;
            let Some((oldest, _)) = page.last() else { return Ok(None) };
            before_id = *oldest;
            if let Some((id, _)) = page.into_iter().find(|(_, time)| walk.is_expired(*time)) {
                return Ok(Some(id));
            }
            // SQLite's calls do not yield.
            tokio::task::yield_now().await;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn refusals_cannot_crowd_out_a_denial() {
        let (audit, actor) = (Audit::default(), crate::audit::Actor::Machine([10, 0, 0, 1].into()));
        assert_eq!((0..99).filter(|name| audit.has_room_for(&actor.did(Kind::Refusal, name, ""))).count(), 20);
        assert!(audit.has_room_for(&actor.did(Kind::Denial, "Apply", "")));
    }
}
