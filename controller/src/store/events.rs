//! The audit log. An event is written in the same transaction as the change that it tells of.

use anyhow::Result;
use muster_proto::v1::Event;

use super::{
    Db, Transaction,
    value::{FromRow, Row, values},
};
use crate::{audit::AuditEvent, model::Effect, words};

pub struct EventFilter {
    /// Ids above the first and up to the second.
    pub ids: (u64, u64),
    pub since: i64,
    /// Any if empty.
    pub kinds: Vec<String>,
    pub limit: u32,
    /// Which end `limit` keeps.
    pub keeps_latest: bool,
}

impl FromRow for Event {
    fn read(row: &mut Row) -> Result<Self> {
        let (id, time) = (row.take()?, words::timestamp(row.take()?));
        let ((actor, source), (kind, subject, detail)) = row.take()?;
        Ok(Self { id, time, actor, source, kind, subject, detail })
    }
}

macro_rules! select_events {
    ($order:literal) => {
        concat!(
            "SELECT id, happened_at, actor, source, kind, subject, detail FROM events
             WHERE id > $1 AND id <= $2 AND happened_at >= $3
             AND ($4 = ',,' OR $4 LIKE '%,' || kind || ',%')
             AND ($6 = '%%' OR lower(actor) LIKE $6 ESCAPE '!' OR lower(subject) LIKE $6 ESCAPE '!'
                  OR lower(detail) LIKE $6 ESCAPE '!') ORDER BY ",
            $order,
            " LIMIT $5"
        )
    };
}

impl Db {
    pub async fn last_event_id(&mut self) -> Result<u64> {
        self.one("SELECT COALESCE(MAX(id), 0) FROM events", values![]).await
    }

    /// Oldest first.
    pub async fn events(&mut self, filter: &EventFilter) -> Result<Vec<Event>> {
        self.events_containing(filter, "").await
    }

    /// Those whose actor, subject or detail has the text. Both databases fold the case of ASCII letters only.
    pub async fn events_containing(&mut self, filter: &EventFilter, text: &str) -> Result<Vec<Event>> {
        let EventFilter { ids: (after, last), since, kinds, limit, keeps_latest } = filter;
        let select = if *keeps_latest { select_events!("id DESC") } else { select_events!("id") };
        let kinds = format!(",{},", kinds.join(","));
        let pattern =
            format!("%{}%", text.to_ascii_lowercase().replace('!', "!!").replace('%', "!%").replace('_', "!_"));
        let mut events: Vec<Event> = self.all(select, values![after, last, since, kinds, limit, pattern]).await?;
        events.sort_by_key(|event| event.id);
        Ok(events)
    }

    /// The latest few, oldest first.
    pub async fn refusal_events(&mut self, name: &str, limit: u32) -> Result<Vec<Event>> {
        let select = "SELECT id, happened_at, actor, source, kind, subject, detail FROM events
             WHERE kind = 'refusal' AND subject = $1 ORDER BY id DESC LIMIT $2";
        Ok(self.all(select, values![name, limit]).await?.into_iter().rev().collect())
    }

    /// Ids and times, newest first.
    pub async fn event_times(&mut self, before_id: i64, limit: u32) -> Result<Vec<(i64, i64)>> {
        let select = "SELECT id, happened_at FROM events WHERE id < $1 ORDER BY id DESC LIMIT $2";
        self.all(select, values![before_id, limit]).await
    }
}

impl Transaction {
    pub async fn record(&mut self, event: &AuditEvent) -> Result<()> {
        let AuditEvent { actor, source, kind, subject, detail } = event;
        self.cause(Effect::Event(*kind));
        let insert = "INSERT INTO events (id, happened_at, actor, source, kind, subject, detail)
             VALUES ((SELECT COALESCE(MAX(id), 0) + 1 FROM events), $1, $2, $3, $4, $5, $6)";
        let now = self.now();
        self.run(insert, values![now, actor, source, kind.word(), subject, detail]).await
    }

    /// Refusals have a count of their own, so that no caller can push other events out. The newest event always stays,
    /// so that no id is used twice.
    pub async fn prune_events(&mut self, last_expired_id: i64, kept_refusals: u32) -> Result<()> {
        let old = "DELETE FROM events WHERE id <= $1 AND id < (SELECT MAX(id) FROM events)";
        self.run(old, values![last_expired_id]).await?;
        let excess = "DELETE FROM events WHERE kind = 'refusal'
             AND id <= (SELECT id FROM events WHERE kind = 'refusal' ORDER BY id DESC LIMIT 1 OFFSET $1)";
        self.run(excess, values![kept_refusals]).await
    }
}
