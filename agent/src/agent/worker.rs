//! Runs the engine's jobs, each on a thread of its own, so that no step can stall the link.

use std::{
    future,
    panic::{self, AssertUnwindSafe},
    sync::Arc,
    thread,
    time::{Duration, Instant},
};

use muster_proto::{StepName, v1::Report};
use tokio::sync::{mpsc, watch};

use crate::{
    desired::Desired,
    engine::{Engine, JobResult, Outcome},
    host::Host,
    plan::{Contact, Context, FailedTrials},
    state::{Ledger, Store},
    steps,
    watch::Watcher,
};

/// Well within the time that systemd gives a service to stop.
const WIND_DOWN: Duration = Duration::from_secs(20);

type Finished = (StepName, Vec<String>, JobResult);

pub struct Worker {
    host: Host,
    /// Without it no step runs, since nothing could be undone and earlier files would be lost.
    ledger: Result<Arc<Ledger>, String>,
    /// What to follow once there is a ledger.
    postponed: Option<Arc<Desired>>,
    /// Absent from a sandbox and a single run.
    watcher: Option<Watcher>,
    failed_trials: Arc<FailedTrials>,
    engine: Engine,
    context: Option<Arc<Context>>,
    contact: watch::Sender<Option<Contact>>,
    sender: mpsc::UnboundedSender<Finished>,
    finished: mpsc::UnboundedReceiver<Finished>,
    on_hold: bool,
    /// A job has ended since the last [`Self::remember`] that found none running.
    is_unsettled: bool,
    /// Made since the agent started.
    pub changes: u32,
}

impl Worker {
    pub fn new(host: Host, once: bool, on_hold: bool, started: Instant) -> Self {
        let (sender, finished) = mpsc::unbounded_channel();
        let (engine, contact) = (Engine::new(once).counting_from(started), watch::Sender::new(None));
        Self {
            ledger: load_ledger(&host).inspect_err(|fault| tracing::warn!("{fault}")),
            postponed: None,
            watcher: (!once && !host.is_sandbox()).then(|| Watcher::start(host.clone())),
            host,
            failed_trials: Arc::default(),
            engine,
            context: None,
            contact,
            sender,
            finished,
            on_hold,
            is_unsettled: false,
            changes: 0,
        }
    }

    /// The error has the cure.
    pub fn ledger(&self) -> Result<&Ledger, &str> {
        self.ledger.as_deref().map_err(String::as_str)
    }

    /// Goes on if someone has mended the ledger.
    pub fn retry_ledger(&mut self) {
        if self.ledger.is_err() {
            self.ledger = load_ledger(&self.host);
            if let Some(desired) = self.postponed.take() {
                self.follow(desired);
            }
        }
    }

    pub fn follow(&mut self, desired: Arc<Desired>) {
        let Ok(ledger) = self.ledger.clone() else {
            self.postponed = Some(desired);
            return;
        };
        let (host, contact) = (self.host.clone(), self.contact.subscribe());
        let context = Context {
            host,
            ledger,
            desired: desired.clone(),
            failed_trials: self.failed_trials.clone(),
            contact,
            cancellation: Default::default(),
            on_hold: self.on_hold,
        };
        let earlier = self.context.replace(context.into());
        self.rebuild();
        if let Some(earlier) = earlier {
            if desired.assignment().digest != earlier.desired.assignment().digest {
                self.failed_trials.forget();
            }
            let same = desired.asks_the_same(&earlier.desired);
            self.engine.invalidate(|key| !same(key));
            // A new revision may stand for a change that shows only at the controller, such as the join account's.
            if (desired.update.generation, desired.update.revision)
                != (earlier.desired.update.generation, earlier.desired.update.revision)
            {
                self.engine.retry_now();
            }
        }
    }

    pub fn set_hold(&mut self, on_hold: bool) {
        if std::mem::replace(&mut self.on_hold, on_hold) != on_hold {
            self.context = self.context.as_deref().map(|context| Context { on_hold, ..context.clone() }.into());
            self.start_afresh();
        }
    }

    /// Forgets what was known of every item.
    pub fn start_afresh(&mut self) {
        self.failed_trials.forget();
        self.rebuild();
        self.engine.invalidate(|_| true);
    }

    /// Stores how the machine now stands, so that what changes from here on shows as drift.
    pub fn remember(&mut self) {
        let Some(context) = &self.context else { return };
        // Until all rest, one item may still undo another's work, as a package does that replaces a time daemon.
        if self.engine.is_idle() && std::mem::take(&mut self.is_unsettled) {
            let boot_id = self.host.boot_id();
            let basis = |key, is_right: bool| is_right.then(|| steps::basis_in_boot(context, key, &boot_id)).flatten();
            let items = self.engine.verdicts().map(|(key, is_right)| (key.to_string(), basis(key, is_right)));
            context.ledger.drift.settle(items);
        }
        if let Err(error) = context.ledger.drift.save() {
            tracing::debug!("{error:#}");
        }
    }

    pub fn is_changing(&self) -> bool {
        self.engine.is_changing()
    }

    fn rebuild(&mut self) {
        if let Some(context) = &self.context {
            self.engine.set_tasks(steps::tasks(context));
        }
    }

    pub fn set_contact(&mut self, contact: Option<Contact>) {
        if let Some(contact) = &contact {
            if !self.host.is_sandbox() && contact.clock_error_ms().is_some() {
                self.engine.invalidate(|key| *key == steps::clock_key());
            }
            self.engine.retry_now();
        }
        self.contact.send_replace(contact);
    }

    /// The last that it was told to follow.
    pub fn desired(&self) -> Option<Arc<Desired>> {
        self.postponed.clone().or_else(|| Some(self.context.as_ref()?.desired.clone()))
    }

    pub fn recheck(&mut self) {
        self.failed_trials.forget();
        self.rebuild();
        self.engine.recheck();
    }

    pub fn recheck_step(&mut self, step: StepName) {
        self.engine.recheck_step(step);
    }

    pub fn start_jobs(&mut self) {
        if let Some(watcher) = &mut self.watcher {
            watcher.advance(&mut self.engine, Instant::now());
        }
        for job in self.engine.start_jobs(Instant::now()) {
            let (sender, step, items) = (self.sender.clone(), job.step, job.items.clone());
            let spawned = thread::Builder::new().name(step.to_string()).spawn(move || {
                // The engine fails the items that a result leaves out.
                let result = panic::catch_unwind(AssertUnwindSafe(|| job.run())).unwrap_or_default();
                let _ = sender.send((step, job.items, result));
            });
            if let Err(error) = spawned {
                let outcome = Outcome::of(Err(anyhow::Error::new(error).context("start a thread")));
                let outcomes = items.iter().map(|item| (item.clone(), outcome.clone())).collect();
                let _ = self.sender.send((step, items, JobResult { outcomes, changes: 0 }));
            }
        }
    }

    /// Waits for a job to end or for the watcher's news, and returns whether a job has changed the machine. Nothing is
    /// lost if this is cancelled.
    pub async fn next(&mut self) -> bool {
        let news = async {
            let Some(watcher) = &mut self.watcher else { return future::pending().await };
            watcher.next().await
        };
        tokio::select! {
            Some(finished) = self.finished.recv() => self.finish(finished),
            news = news => {
                if let Some((watcher, context)) = self.watcher.as_mut().zip(self.context.as_ref()) {
                    watcher.hear(news, &mut self.engine, |words| context.desired.redact(words));
                }
                false
            }
        }
    }

    fn finish(&mut self, (step, items, result): Finished) -> bool {
        let changes = result.changes;
        (self.changes, self.is_unsettled) = (self.changes.saturating_add(changes), true);
        if self.engine.finish(step, &items, result, Instant::now()) {
            self.rebuild();
        }
        changes > 0
    }

    /// Gives the running jobs a moment to end. One that is cut short is finished by the next run.
    pub async fn wind_down(&mut self) {
        let drain = async {
            while !self.engine.is_idle() {
                self.next().await;
            }
        };
        let _ = tokio::time::timeout(WIND_DOWN, drain).await;
    }

    pub fn is_idle(&self) -> bool {
        self.engine.is_idle() && !self.watcher.as_ref().is_some_and(Watcher::is_looking)
    }

    pub fn next_wake(&self) -> Option<Instant> {
        self.engine.next_wake().into_iter().chain(self.watcher.as_ref().and_then(Watcher::next_wake)).min()
    }

    pub fn node_name(&self) -> Option<&str> {
        self.context.as_ref().map(|context| context.desired.spec.name.as_str())
    }

    pub fn report(&self) -> Report {
        let desired = self.context.as_ref().map(|context| &context.desired).or(self.postponed.as_ref());
        let update = desired.map(|desired| &desired.update);
        let mut steps = self.engine.steps();
        if let Some(watcher) = &self.watcher {
            steps.iter_mut().for_each(|line| watcher.correct(line));
        }
        let (generation, revision) = update.map(|update| (update.generation, update.revision)).unwrap_or_default();
        Report {
            generation,
            revision,
            key_mark: Some(desired.map_or(0, |desired| desired.assignment().key_mark)),
            steps,
            sandbox: self.host.is_sandbox(),
            on_hold: self.on_hold && !self.engine.has_cancelled_jobs(),
            repairs: self.ledger().map(|ledger| ledger.drift.repairs()).unwrap_or_default(),
            ..Report::default()
        }
    }
}

fn load_ledger(host: &Host) -> Result<Arc<Ledger>, String> {
    Ledger::load(&Store::at(host)).map(Arc::new).map_err(|error| format!("{error:#}"))
}
