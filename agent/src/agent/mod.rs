//! The running agent: one loop that joins the link, the steps and the stored state.

mod reporter;
mod upgrader;
mod worker;

use std::{
    sync::Arc,
    thread,
    time::{Duration, Instant},
};

use anyhow::Result;
use muster_proto::{
    Bootstrap, Progress, StepName,
    parts::Parts,
    v1::{AgentOffer, Report, Update},
};
use tokio::{
    runtime::Handle,
    signal::unix::{SignalKind, signal},
    sync::{Notify, mpsc, watch},
    time::{sleep, sleep_until},
};

use self::{reporter::Reporter, upgrader::Upgrader, worker::Worker};
use crate::{
    backoff,
    desired::Desired,
    host::Host,
    link::{Event, Identity, Link, Received, Trouble},
    plan::Contact,
    report::bounded_report,
    state::{Status, Store},
    steps, upgrade,
};

/// For a state file that cannot be read or written.
const STATE_RETRY: Duration = Duration::from_secs(5);

pub struct Options {
    /// With a timeout, the agent converges once and ends.
    pub once: Option<Duration>,
    /// How often to look for drift.
    pub recheck: Duration,
}

pub enum Ending {
    Ready,
    Failed,
    Refused(Trouble),
    TimedOut,
    Signalled,
    /// The offered agent is on disk, and is to be tried.
    Upgrade(AgentOffer),
    /// The agent has changed its own package, and systemd is to start whatever is now installed.
    PackageChanged,
}

pub struct Summary {
    pub ending: Ending,
    pub status: Status,
    pub changes: u32,
}

struct Agent {
    store: Store,
    worker: Worker,
    reporter: Reporter,
    upgrader: Upgrader,
    received: watch::Sender<Received>,
    once: bool,
    /// The stored spec, until the agent starts on it.
    dormant: Option<Arc<Desired>>,
    /// Why the latest update cannot be followed, or could not be stored.
    error: String,
    unsaved: Option<Arc<Desired>>,
}

pub async fn run(host: Host, settings: Bootstrap, options: Options) -> Result<Summary> {
    let (store, _lock) = Store::open(&host)?;
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let mut hangup = signal(SignalKind::hangup())?;
    let firewall_changed = Arc::new(Notify::new());
    if !host.is_sandbox() && options.once.is_none() {
        let changed = firewall_changed.clone();
        if let Err(error) = steps::watch_firewall(host.clone(), move || changed.notify_one()) {
            tracing::warn!("cannot watch nftables, so a flush is noticed only with other drift: {error}");
        }
    }
    let mut reporter = Reporter::new(&host, &store, settings.name.as_str(), options.once.is_some());
    // This sets a cloned disk's spec aside, so it comes first. With no key, only the node itself can be told.
    let identity = loop {
        let error = match store.identity(host.hardware_id()) {
            Ok(identity) => break identity,
            Err(error) => error,
        };
        reporter.fail_alone(format!("{error:#}"));
        if options.once.is_some() {
            return Err(error);
        }
        tokio::select! {
            () = sleep(STATE_RETRY) => continue,
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
        return Ok(Summary { ending: Ending::Signalled, status: reporter.stop(), changes: 0 });
    };
    let (mut agent, mut events) = Agent::start(host, store, settings, identity, reporter, options.once.is_some())?;
    let mut timeout = std::pin::pin!(sleep(options.once.unwrap_or_default()));
    let mut next_recheck = Instant::now() + backoff::about(options.recheck);

    let ending = loop {
        agent.worker.start_jobs();
        let idle = agent.worker.is_idle();
        if idle || agent.reporter.is_due() {
            agent.publish().await;
        }
        if let Some(ending) = agent.verdict().filter(|_| agent.once && idle) {
            break ending;
        }
        // Before an offer, which the new package may have made needless.
        if idle && agent.upgrader.take_restart_request() {
            break Ending::PackageChanged;
        }
        if let Some(offer) = agent.upgrader.fetched().filter(|_| idle) {
            break Ending::Upgrade(offer.clone());
        }
        let has_bad_state = agent.unsaved.is_some() || agent.worker.ledger().is_err();
        let state_retry = has_bad_state.then(|| Instant::now() + STATE_RETRY);
        let wake = [agent.worker.next_wake(), agent.reporter.next_wake(), state_retry]
            .into_iter()
            .flatten()
            .fold(next_recheck, Instant::min);
        tokio::select! {
            event = events.recv() => match event {
                Some(Event::Down(trouble @ Trouble::Refused(_))) if agent.once => {
                    agent.reporter.close(&trouble);
                    break Ending::Refused(trouble);
                }
                Some(event) => agent.handle(event),
                None => anyhow::bail!("the link to the controller has stopped"),
            },
            changed = agent.worker.next() => agent.reporter.facts_may_differ |= changed,
            () = agent.upgrader.finish_download() => {}
            () = sleep_until(wake.into()) => {
                agent.save();
                agent.worker.retry_ledger();
            }
            () = firewall_changed.notified() => agent.worker.recheck_step(StepName::Firewall),
            _ = hangup.recv() => next_recheck = Instant::now(),
            () = &mut timeout, if agent.once => break Ending::TimedOut,
            _ = terminate.recv() => break Ending::Signalled,
            _ = interrupt.recv() => break Ending::Signalled,
        }
        if next_recheck <= Instant::now() {
            next_recheck = Instant::now() + backoff::about(options.recheck);
            agent.recheck();
        }
    };
    if matches!(ending, Ending::Signalled) {
        agent.worker.wind_down().await;
    }
    agent.publish().await;
    Ok(Summary { ending, status: agent.reporter.stop(), changes: agent.worker.changes })
}

impl Agent {
    fn start(
        host: Host,
        store: Store,
        settings: Bootstrap,
        identity: Identity,
        reporter: Reporter,
        once: bool,
    ) -> Result<(Self, mpsc::UnboundedReceiver<Event>)> {
        store.save_settings(&settings)?;
        let stored =
            store.update().and_then(|update| update.map(|(update, parts)| Desired::new(update, parts)).transpose());
        let (dormant, error) = match stored {
            Ok(dormant) => (dormant, String::new()),
            Err(error) => {
                let error = format!("the stored spec is unusable, until the controller sends it again: {error:#}");
                tracing::warn!("{error}");
                (None, error)
            }
        };
        let received = dormant.as_ref().map(holdings_of).unwrap_or_default();
        let parts = dormant.as_ref().map(|desired| desired.parts.clone()).unwrap_or_default();

        let (received, held) = watch::channel(received);
        let (sender, events) = mpsc::unbounded_channel();
        let worker = Worker::new(host.clone(), once, reporter.started);
        if let Ok(ledger) = worker.ledger()
            && dormant.is_none()
            && !host.is_sandbox()
        {
            // Commands cannot be run from the runtime's own thread.
            let guarded = thread::scope(|scope| scope.spawn(|| steps::guard_before_enrolment(&host, ledger)).join());
            if let Ok(Err(error)) = guarded {
                tracing::warn!("the metadata service is unguarded until there is a spec: {error:#}");
            }
        }
        let upgrader = Upgrader::new(&host, &store, once);
        let saver = store.clone();
        let save = Arc::new(move |identity: &_| saver.save_identity(identity));
        tokio::spawn(
            Link {
                settings,
                identity,
                save,
                hostname: host.hostname(),
                received: held,
                parts,
                family: host.claimed_family(),
                known_parts: |_| None,
                events: sender,
                patience: Default::default(),
            }
            .run(),
        );

        let dormant = dormant.map(Arc::new);
        let mut agent = Self { store, worker, reporter, upgrader, received, once, dormant, error, unsaved: None };
        // A single run first gives the controller its chance, so as not to apply a spec that is about to be replaced.
        if !once {
            agent.follow_stored();
        }
        Ok((agent, events))
    }

    fn follow_stored(&mut self) {
        if let Some(desired) = self.dormant.take() {
            self.worker.follow(desired);
        }
    }

    fn handle(&mut self, event: Event) {
        match event {
            Event::Opened { session, welcome, at } => {
                self.reporter.open(session.clone());
                self.upgrader.set_session(Some(session.clone()));
                self.worker.set_contact(Some(Contact {
                    session,
                    runtime: Handle::current(),
                    time_ms: welcome.time_ms,
                    at,
                }));
                if welcome.paused {
                    self.reporter.hear(true);
                    self.follow_stored();
                }
            }
            Event::Update(update, parts) => {
                self.reporter.hear(false);
                self.upgrader.consider(update.agent_offer.as_ref());
                self.accept(*update, parts);
                self.follow_stored();
            }
            Event::Stored(sequence) => self.reporter.confirm(sequence),
            Event::Down(trouble) => {
                self.reporter.close(&trouble);
                self.worker.set_contact(None);
                self.upgrader.set_session(None);
                self.follow_stored();
            }
        }
    }

    fn accept(&mut self, update: Update, parts: Parts) {
        let held = self.received.borrow().update.generation;
        if update.generation < held {
            return tracing::warn!("ignoring generation {}, since this node has {held}", update.generation);
        }
        let generation = update.generation;
        match Desired::new(update, parts).map(Arc::new) {
            Ok(desired) => {
                self.received.send_replace(holdings_of(&desired));
                (self.dormant, self.unsaved) = (None, Some(desired.clone()));
                self.save();
                self.worker.follow(desired);
            }
            Err(error) => {
                (self.error, self.unsaved) = (format!("generation {generation}: {error:#}"), None);
                tracing::warn!("{}", self.error);
            }
        }
    }

    /// A node that cannot store its spec would go back to an older one at a reboot, so it is not ready.
    fn save(&mut self) {
        let Some(desired) = self.unsaved.take() else { return };
        self.error.clear();
        let saved = match upgrade::is_on_trial() {
            true => self.store.save_whole(&desired),
            false => self.store.save_update(&desired.update, &desired.parts),
        };
        if let Err(error) = saved {
            (self.error, self.unsaved) = (format!("store the spec: {error:#}"), Some(desired));
        }
    }

    fn recheck(&mut self) {
        // The stored spec can drift too, and the next boot may have no controller to ask.
        if self.error.is_empty() {
            self.unsaved = self.worker.desired();
            self.save();
        }
        self.worker.recheck();
        self.reporter.facts_may_differ = true;
    }

    async fn publish(&mut self) {
        let error = self.worker.ledger().err().unwrap_or(&self.error).to_owned();
        let agent = self.upgrader.program.clone();
        let report = bounded_report(Report { error, agent, ..self.worker.report() });
        self.reporter.publish(self.worker.node_name(), report).await;
    }

    /// The end of a single run, once the controller has its report.
    fn verdict(&self) -> Option<Ending> {
        match self.reporter.confirmed()?.progress() {
            Progress::Ready => Some(Ending::Ready),
            Progress::Failed => Some(Ending::Failed),
            Progress::Converging => None,
        }
    }
}

fn holdings_of(desired: &Desired) -> Received {
    Received { update: desired.update.clone(), controllers: desired.spec.controllers.clone() }
}
