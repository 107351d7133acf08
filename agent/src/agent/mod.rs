//! The running agent: one loop that joins the link, the steps and the stored state.

mod commands;
mod orders;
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
    v1::{AgentOffer, NodeHold, Report, Update},
};
use tokio::{
    runtime::Handle,
    signal::unix::{SignalKind, signal},
    sync::{Notify, mpsc, watch},
    time::{sleep, sleep_until},
};

use self::{commands::Commands, reporter::Reporter, upgrader::Upgrader, worker::Worker};
use crate::{
    backoff,
    desired::Desired,
    host::Host,
    link::{Dialler, Event, Identity, Link, Received, Trouble},
    maintenance::Maintenance,
    plan::Contact,
    report::bounded_report,
    state::{self, Status, Store},
    steps, upgrade,
};

/// For a state file that cannot be read or written.
const STATE_RETRY: Duration = Duration::from_secs(5);
/// How long a daemon that starts waits to hear whether it is held, before it follows its stored spec.
const FIRST_WORD: Duration = Duration::from_secs(3);

pub struct Options {
    /// With a timeout, the agent converges once and ends.
    pub once: Option<Duration>,
    /// How often to look for drift.
    pub recheck: Duration,
}

pub enum Ending {
    Ready,
    Failed,
    /// Changes are due, and the node is held.
    Held(NodeHold),
    Refused(Trouble),
    TimedOut,
    Signalled,
    /// The offered agent is on disk, and is to be tried.
    Upgrade(AgentOffer),
    /// The agent has changed its own package, and systemd is to start whatever is now installed.
    PackageChanged,
    /// Only a sandbox's agent ends by itself for a reboot.
    Rebooted,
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
    commands: Commands,
    maintenance: Maintenance,
    /// It has the node's hold too.
    received: watch::Sender<Received>,
    /// Why the hold, or its end, could not be stored.
    hold_error: String,
    /// Why the node's key cannot move into its TPM.
    key_error: String,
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
    let is_sandbox = host.is_sandbox();
    let (mut agent, mut events) = Agent::start(host, store, settings, identity, reporter, options.once.is_some())?;
    let mut timeout = std::pin::pin!(sleep(options.once.unwrap_or_default()));
    let mut first_word = std::pin::pin!(sleep(FIRST_WORD));
    let mut next_recheck = Instant::now() + backoff::about(options.recheck);

    let ending = loop {
        agent.worker.start_jobs();
        agent.advance_maintenance();
        let idle = agent.worker.is_idle();
        if idle || agent.reporter.is_due() {
            agent.publish().await;
        }
        if let Some(ending) = agent.verdict().filter(|_| agent.once && idle) {
            break ending;
        }
        if idle && agent.reporter.confirmed().is_some() {
            agent.commands.finish_rechecks().into_iter().for_each(|result| agent.answer(result));
        }
        if is_sandbox && agent.maintenance.is_rebooting {
            break Ending::Rebooted;
        }
        let may_end = idle && !agent.commands.is_busy() && !agent.maintenance.is_busy();
        // Before an offer, which the new package may have made needless.
        if may_end && agent.upgrader.take_restart_request() {
            break Ending::PackageChanged;
        }
        if let Some(offer) = agent.upgrader.fetched().filter(|_| may_end && agent.hold().is_none()) {
            break Ending::Upgrade(offer.clone());
        }
        let has_bad_state = agent.unsaved.is_some() || !agent.hold_error.is_empty() || agent.worker.ledger().is_err();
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
            result = agent.commands.next() => agent.finish_command(result),
            job = agent.maintenance.next() => agent.finish_maintenance(job),
            () = &mut first_word, if !agent.once && agent.dormant.is_some() => agent.follow_stored(),
            () = sleep_until(wake.into()) => {
                if !agent.hold_error.is_empty() {
                    agent.save_hold();
                }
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
        let hold = store.hold();
        let received = Received { hold: hold.clone(), ..dormant.as_ref().map(holdings_of).unwrap_or_default() };
        let parts = dormant.as_ref().map(|desired| desired.parts.clone()).unwrap_or_default();

        let (received, held) = watch::channel(received);
        let (sender, events) = mpsc::unbounded_channel();
        let worker = Worker::new(host.clone(), once, hold.is_some(), reporter.started);
        if let Ok(ledger) = worker.ledger()
            && dormant.is_none()
            && !host.is_sandbox()
            // A machine that was adopted has no token in its metadata, and may be held for a dry run.
            && !host.exists(state::EARLIER_HOST_KEYS)
        {
            // Commands cannot be run from the runtime's own thread.
            let guarded = thread::scope(|scope| scope.spawn(|| steps::guard_before_enrolment(&host, ledger)).join());
            if let Ok(Err(error)) = guarded {
                tracing::warn!("the metadata service is unguarded until there is a spec: {error:#}");
            }
        }
        let upgrader = Upgrader::new(&host, &store, once);
        let credentials = vec![("token", settings.token.clone()), ("node key", identity.key_text().clone())];
        let (commands, maintenance) = (Commands::new(host.clone(), credentials), Maintenance::new(&host, &store));
        let saver = store.clone();
        let save = Arc::new(move |identity: &_| saver.save_identity(identity));
        tokio::spawn(
            Link {
                dialler: Dialler { settings, identity, patience: Default::default() },
                save,
                hostname: host.hostname(),
                may_move_key: !upgrade::is_on_trial(),
                received: held,
                parts,
                family: host.claimed_family(),
                known_parts: |_| None,
                events: sender,
            }
            .run(),
        );

        let dormant = dormant.map(Arc::new);
        let (hold_error, key_error, unsaved) = Default::default();
        let agent = Self {
            store,
            worker,
            reporter,
            upgrader,
            commands,
            maintenance,
            received,
            hold_error,
            key_error,
            once,
            dormant,
            error,
            unsaved,
        };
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
                if let Some(orders) = welcome.orders {
                    self.obey(orders);
                }
                if welcome.paused {
                    self.reporter.hear(true);
                }
                // A single run waits for its update, so as not to apply a spec that is about to be replaced.
                if welcome.paused || !self.once {
                    self.follow_stored();
                }
            }
            Event::Orders(orders) => self.obey(*orders),
            Event::Command(request) => self.hear_command(*request),
            Event::Update(update, parts) => {
                self.reporter.hear(false);
                self.upgrader.consider(update.agent_offer.as_ref());
                self.accept(*update, parts);
                self.follow_stored();
            }
            Event::Stored(sequence) => self.reporter.confirm(sequence),
            Event::KeyStays(trouble) => {
                let error = trouble.map(|why| format!("move the node's key into a TPM: {why}")).unwrap_or_default();
                if !error.is_empty() && error != self.key_error {
                    tracing::warn!("{error}");
                }
                self.key_error = error;
            }
            Event::Down(trouble) => {
                self.key_error.clear();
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
                self.received.send_replace(Received { hold: self.hold(), ..holdings_of(&desired) });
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

    fn report(&self) -> Report {
        let own_error =
            [&self.error, &self.hold_error].into_iter().find(|error| !error.is_empty()).unwrap_or(&self.key_error);
        let error = self.worker.ledger().err().unwrap_or(own_error).to_owned();
        let (agent, maintenance, report) =
            (self.upgrader.program.clone(), self.maintenance.report(), self.worker.report());
        Report { error, agent, maintenance, on_hold: report.on_hold && !self.maintenance.is_busy(), ..report }
    }

    async fn publish(&mut self) {
        self.worker.remember();
        let report = bounded_report(self.report());
        self.reporter.publish(self.worker.node_name(), report).await;
    }

    /// The end of a single run, once the controller has its report.
    fn verdict(&self) -> Option<Ending> {
        let report = self.reporter.confirmed()?;
        let has_looked = report.steps.iter().all(|step| step.due || !step.state().is_unjudged());
        match report.progress() {
            Progress::Ready => Some(Ending::Ready),
            Progress::Failed => Some(Ending::Failed),
            Progress::Converging => self.hold().filter(|_| has_looked && !report.steps.is_empty()).map(Ending::Held),
        }
    }
}

fn holdings_of(desired: &Desired) -> Received {
    Received { update: desired.update.clone(), controllers: desired.spec.controllers.clone(), hold: None }
}
