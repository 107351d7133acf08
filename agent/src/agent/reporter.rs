//! Tells the controller and the status file how the node stands, and only when that has changed.

use std::time::{Duration, Instant};

use muster_proto::v1::{Facts, Report, Timeline};
use tokio::{task::JoinHandle, time::timeout};

use crate::{
    facts,
    host::{Host, clock},
    link::{Session, Trouble},
    report::bounded_facts,
    state::{Daemon, Status, Store},
};

/// While steps are running, their progress is gathered for this long.
const COALESCE: Duration = Duration::from_millis(500);
const MOST_UNCONFIRMED: u64 = 4;
const FACTS_DEADLINE: Duration = Duration::from_secs(5);

/// What has been said in the open session.
struct Conversation {
    session: Session,
    /// The controller has sent an update, or said that it will not.
    heard: bool,
    facts: Option<Facts>,
    report: Option<Report>,
    sequence: u64,
    stored: u64,
}

pub struct Reporter {
    host: Host,
    store: Store,
    name: String,
    boot_id: String,
    daemon: Option<Daemon>,
    link: String,
    conversation: Option<Conversation>,
    status: Status,
    pub started: Instant,
    timeline: Timeline,
    /// When to publish what has happened since the last time.
    due: Option<Instant>,
    gathering: Option<JoinHandle<Facts>>,
    pub facts_may_differ: bool,
}

impl Reporter {
    pub fn new(host: &Host, store: &Store, name: &str, once: bool) -> Self {
        Self {
            host: host.clone(),
            store: store.clone(),
            name: name.to_owned(),
            boot_id: host.boot_id(),
            daemon: if once { None } else { Daemon::this_process() },
            link: "connecting".into(),
            conversation: None,
            status: Status::default(),
            started: Instant::now(),
            timeline: Timeline {
                uptime_at_start_ms: (!host.is_sandbox()).then(clock::uptime_ms),
                ..Timeline::default()
            },
            // At once, because an earlier run may have left a status that no longer holds.
            due: Some(Instant::now()),
            gathering: None,
            facts_may_differ: true,
        }
    }

    fn age_ms(&self) -> u64 {
        self.started.elapsed().as_millis().try_into().unwrap_or(u64::MAX)
    }

    pub fn open(&mut self, session: Session) {
        self.timeline.connected_ms = self.timeline.connected_ms.or(Some(self.age_ms()));
        tracing::info!("connected to the controller");
        self.remember_refusal(None);
        self.conversation =
            Some(Conversation { session, heard: false, facts: None, report: None, sequence: 0, stored: 0 });
        (self.link, self.facts_may_differ) = ("connected".into(), true);
    }

    pub fn hear(&mut self, paused: bool) {
        self.link = if paused { "connected; the controller is paused" } else { "connected" }.into();
        if let Some(conversation) = &mut self.conversation {
            conversation.heard = true;
        }
    }

    pub fn confirm(&mut self, sequence: u64) {
        if let Some(conversation) = &mut self.conversation {
            conversation.stored = conversation.stored.max(sequence);
        }
    }

    pub fn close(&mut self, trouble: &Trouble) {
        let link = trouble.to_string();
        if link != self.link {
            tracing::warn!("{link}");
        }
        (self.link, self.conversation) = (link, None);
        if let Trouble::Refused(reason) = trouble {
            self.remember_refusal(Some(reason));
        }
    }

    fn remember_refusal(&self, reason: Option<&str>) {
        if let Err(error) = self.store.save_refusal(reason) {
            tracing::warn!("{error:#}");
        }
    }

    /// For a fault that keeps the agent from connecting.
    pub fn fail_alone(&mut self, error: String) {
        if error != self.status.error {
            tracing::warn!("{error}");
        }
        self.save(Status::new(&self.name, &Report { error, ..Report::default() }, "", &self.boot_id));
    }

    pub fn session(&self) -> Option<&Session> {
        self.conversation.as_ref().map(|said| &said.session)
    }

    /// The latest report, if the controller has stored it.
    pub fn confirmed(&self) -> Option<&Report> {
        self.conversation.as_ref().filter(|said| said.stored >= said.sequence)?.report.as_ref()
    }

    /// Call it when there may be news. It answers yes once that has waited long enough.
    pub fn is_due(&mut self) -> bool {
        *self.due.get_or_insert_with(|| Instant::now() + COALESCE) <= Instant::now()
    }

    pub fn next_wake(&self) -> Option<Instant> {
        self.due
    }

    pub async fn publish(&mut self, name: Option<&str>, report: Report) {
        self.due = None;
        // First, so that the node never lags behind what the controller says of it.
        self.save(Status::new(name.unwrap_or(&self.name), &report, &self.link, &self.boot_id));
        let Some(said) = self.conversation.as_ref().filter(|said| said.heard) else { return };
        // The controller limits a node's reports, so more would only queue. Its answer leads here again.
        if said.sequence.saturating_sub(said.stored) >= MOST_UNCONFIRMED {
            return;
        }
        let facts = if self.facts_may_differ { self.gather().await } else { None };
        let timeline = Some(Timeline { sent_ms: self.age_ms(), ..self.timeline });
        let Some(said) = &mut self.conversation else { return };
        if let Some(facts) = facts.filter(|facts| said.facts.as_ref() != Some(facts)) {
            said.session.send_facts(facts.clone());
            // Only a report is confirmed, so one must follow.
            (said.facts, said.report) = (Some(facts), None);
        }
        if said.report.as_ref() != Some(&report) {
            said.sequence += 1;
            said.session.send_report(Report { sequence: said.sequence, timeline, ..report.clone() });
            said.report = Some(report);
        }
    }

    /// A wedged driver can block a read of `/sys`. That costs one thread, however long it lasts.
    async fn gather(&mut self) -> Option<Facts> {
        let host = self.host.clone();
        let (mut job, deadline) = match self.gathering.take() {
            Some(job) => (job, Duration::ZERO),
            None => (tokio::task::spawn_blocking(move || bounded_facts(facts::gather(&host))), FACTS_DEADLINE),
        };
        let Ok(facts) = timeout(deadline, &mut job).await else {
            self.gathering = Some(job);
            return None;
        };
        // What a late job saw may be out of date.
        self.facts_may_differ = deadline.is_zero();
        facts.ok()
    }

    fn save(&mut self, status: Status) {
        let status = Status { daemon: self.daemon, ..status };
        if status.is_ready() && (!self.status.is_ready() || status.generation != self.status.generation) {
            self.timeline.ready_ms = self.timeline.ready_ms.or(Some(self.age_ms()));
            tracing::info!("ready at generation {}", status.generation);
        }
        if let Err(error) = self.store.save_status(&status)
            && status != self.status
        {
            tracing::warn!("{error:#}");
        }
        self.status = status;
    }

    /// Returns the last status of the run.
    pub fn stop(mut self) -> Status {
        let last = self.status.clone();
        if self.conversation.is_some() {
            self.save(Status { link: "the agent has stopped".into(), ..last.clone() });
        }
        last
    }
}
