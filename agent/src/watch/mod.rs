//! Sees that the units and mounts of items that are done stay up.
//!
//! An event only says where to `look`, and `health` judges what is seen. A repair is another run of the item, which may
//! be slow or held up, so the report is corrected here and does not wait for that.

mod events;
mod health;
mod look;

use std::{
    collections::BTreeMap,
    future,
    time::{Duration, Instant},
};

use anyhow::Result;
use muster_proto::{
    StepName,
    v1::{StepReport, StepState},
};
use tokio::{sync::mpsc, task::JoinHandle};

use self::{events::Event, health::Health, look::Look};
use crate::{
    engine::{Engine, Kept, Key},
    host::Host,
};

/// One change of a unit comes as several signals.
const SETTLING: Duration = Duration::from_millis(200);
const LOOK_AGAIN: Duration = Duration::from_secs(2);

struct Watched {
    health: Health,
    /// Of its item. What an earlier definition did is not held against a new one.
    signature: String,
    look_at: Option<Instant>,
}

pub struct Watcher {
    host: Host,
    events: mpsc::UnboundedReceiver<Event>,
    watched: BTreeMap<Key, BTreeMap<Kept, Watched>>,
    looking: Option<JoinHandle<Result<Look>>>,
    /// When it was last advanced.
    now: Instant,
}

/// What [`Watcher::next`] waited for.
pub struct News(Source);

enum Source {
    Event(Event),
    Look(Result<Look>),
}

impl Watcher {
    pub fn start(host: Host) -> Self {
        Self { host, events: events::listen(), watched: BTreeMap::new(), looking: None, now: Instant::now() }
    }

    fn all(&mut self) -> impl Iterator<Item = (&Key, &Kept, &mut Watched)> {
        self.watched.iter_mut().flat_map(|(key, all)| all.iter_mut().map(move |(kept, watched)| (key, kept, watched)))
    }

    /// Takes up what the engine's items keep, asks for the repairs that are due, and starts a look if one is.
    pub fn advance(&mut self, engine: &mut Engine, now: Instant) {
        self.now = now;
        // An item that is not done for now keeps its history, and is the engine's to retry.
        self.watched.retain(|key, _| engine.has(key));
        let mut repairs = Vec::new();
        for (key, outcome) in engine.done() {
            if outcome.keeps.is_empty() {
                self.watched.remove(key);
                continue;
            }
            let all = self.watched.entry(key.clone()).or_default();
            all.retain(|kept, watched| outcome.keeps.contains(kept) && watched.signature == outcome.signature);
            for kept in &outcome.keeps {
                let watched = all.entry(kept.clone()).or_insert_with(|| Watched {
                    health: Health::default(),
                    signature: outcome.signature.clone(),
                    look_at: Some(now),
                });
                if !engine.is_running(key) && watched.health.advance(now) {
                    repairs.push(key.clone());
                }
            }
        }
        repairs.iter().for_each(|key| engine.recheck_item(key));
        if self.looking.is_none() {
            self.start_look(now);
        }
    }

    fn start_look(&mut self, now: Instant) {
        let mut wanted = BTreeMap::new();
        for (_, kept, watched) in self.all() {
            if watched.look_at.take_if(|at| *at <= now).is_some() {
                wanted.insert(kept.clone(), watched.health.restarts);
            }
        }
        if !wanted.is_empty() {
            let host = self.host.clone();
            self.looking = Some(tokio::task::spawn_blocking(move || look::look(&host, wanted)));
        }
    }

    /// Nothing is lost if this is cancelled.
    pub async fn next(&mut self) -> News {
        loop {
            let look = async {
                let Some(looking) = &mut self.looking else { return future::pending().await };
                looking.await.map_err(Into::into).flatten()
            };
            tokio::select! {
                look = look => {
                    self.looking = None;
                    return News(Source::Look(look));
                }
                Some(event) = self.events.recv() => {
                    if matches!(event, Event::Hostname | Event::SilentServer) || self.all().any(|(_, kept, _)| concerns(&event, kept)) {
                        return News(Source::Event(event));
                    }
                }
            }
        }
    }

    /// `redact` takes secrets out of a program's words.
    pub fn hear(&mut self, News(news): News, engine: &mut Engine, redact: impl Fn(&str) -> String) {
        let now = Instant::now();
        match news {
            Source::Event(Event::Hostname) => engine.recheck_step(StepName::Hostname),
            Source::Event(Event::SilentServer) => engine.recheck_step(StepName::Mounts),
            Source::Event(event) => self.look_at(now + SETTLING, |kept| concerns(&event, kept)),
            Source::Look(Err(error)) => {
                tracing::warn!("look at units and mounts: {error:#}");
                self.look_at(now + LOOK_AGAIN, |_| true);
            }
            Source::Look(Ok(mut look)) => {
                look.observations.values_mut().for_each(|seen| seen.last_words = redact(&seen.last_words));
                self.judge(&look, engine, now);
            }
        }
    }

    fn look_at(&mut self, time: Instant, which: impl Fn(&Kept) -> bool) {
        for (_, _, watched) in self.all().filter(|(_, kept, _)| which(kept)) {
            watched.look_at = Some(watched.look_at.map_or(time, |at| at.min(time)));
        }
    }

    fn judge(&mut self, look: &Look, engine: &Engine, now: Instant) {
        let is_changing = engine.is_changing();
        for (key, kept, watched) in self.all() {
            let Some(seen) = look.observations.get(kept) else { continue };
            // A package's scripts, a hook or a step may stop it for a while, and a start meanwhile could do harm.
            let excuse = if look.is_shutting_down {
                Some("the machine shuts down")
            } else if seen.has_failed {
                None
            } else if look.is_installing {
                Some("packages are being installed")
            } else {
                (is_changing || engine.is_running(key)).then_some("the node is being changed")
            };
            let before = watched.health.fault(kept, now);
            watched.health.see(seen, excuse, now);
            if let Some((_, detail)) = watched.health.fault(kept, now).filter(|fault| before.as_ref() != Some(fault)) {
                tracing::warn!("{key}: {detail}");
            }
            if watched.health.is_excused() {
                watched.look_at.get_or_insert(now + LOOK_AGAIN);
            }
        }
    }

    pub fn is_looking(&self) -> bool {
        self.looking.is_some()
    }

    pub fn next_wake(&self) -> Option<Instant> {
        let times = |watched: &Watched| {
            [watched.health.next_wake(self.now), if self.is_looking() { None } else { watched.look_at }]
        };
        self.watched.values().flat_map(BTreeMap::values).flat_map(times).flatten().min()
    }

    /// Takes `ok` from an item whose unit or mount is down, or does not stay up.
    pub fn correct(&self, line: &mut StepReport) {
        let all = StepName::named(&line.name).and_then(|step| self.watched.get(&Key::new(step, &line.item)));
        let faults = all.into_iter().flatten().filter_map(|(kept, watched)| watched.health.fault(kept, self.now));
        if let Some((state, detail)) = faults.min_by_key(|(state, _)| *state != StepState::Failed)
            && line.state().is_done()
        {
            (line.state, line.detail, line.warns) = (state.into(), detail, false);
        }
    }
}

fn concerns(event: &Event, kept: &Kept) -> bool {
    match (event, kept) {
        (Event::Unit(changed), Kept::Unit(name)) => changed == name,
        (Event::AnyUnit, Kept::Unit(_)) | (Event::Mounts, Kept::Mount(_) | Kept::Automount(_)) => true,
        _ => false,
    }
}
