//! Which nodes hold a stream now, here or elsewhere, and since when the others have not. None of this is stored.

use std::{
    collections::{HashMap, HashSet},
    sync::{
        Arc, Mutex,
        atomic::{AtomicBool, Ordering},
    },
    time::{Duration, Instant},
};

use muster_proto::{
    NodeName, lock,
    v1::{CommandRequest, Log, NodeStream, Part},
};
use tokio::sync::{Notify, mpsc, oneshot};

use crate::{
    clock::Clock,
    identity::NodeKey,
    model::{NodeRow, Online},
};

/// How long a stream has to show that its machine is still there.
pub const PROBE_TIMEOUT: Duration = Duration::from_secs(5);
pub const LOG_TIMEOUT: Duration = Duration::from_secs(20);

/// How the rest of the controller reaches one stream.
pub struct Live {
    pub key: NodeKey,
    pub woken: Notify,
    pub ended: Notify,
    /// Something in the store that only this node uses has changed.
    pub is_stale: AtomicBool,
    /// Those who wait for a pong. `None` once the stream has closed.
    probes: Mutex<Option<Vec<oneshot::Sender<()>>>>,
    /// Why the node is sent no spec.
    fault: Mutex<Option<String>>,
    /// Until then, the stored report is from an earlier stream, and perhaps an earlier boot.
    has_reported: AtomicBool,
    /// Those who want the node's log, and have yet to be passed on to it.
    pub log_readers: Mutex<Vec<oneshot::Sender<Log>>>,
    /// Those that have yet to be passed on to it, each with the controller that wants the result.
    pub commands: Mutex<Vec<(u32, Arc<CommandRequest>)>>,
    /// Those that the latest update has announced, until the node asks for them.
    pub parts_to_fetch: Mutex<Option<mpsc::Receiver<Part>>>,
}

#[derive(Default)]
struct Streams {
    here: HashMap<NodeName, Arc<Live>>,
    /// By controller.
    elsewhere: HashMap<u32, HashMap<NodeName, Online>>,
    /// This lies ahead for a node that has enrolled, or lost its controller, and has yet to connect.
    offline_from: HashMap<NodeName, Instant>,
    /// By the wall clock.
    left_at: HashMap<NodeName, i64>,
    /// Names of `here` that the other controllers have yet to be told of. `None` if there can be no others.
    untold: Option<HashSet<NodeName>>,
}

/// The time in which this controller would have known of any stream.
struct Coverage {
    since: Instant,
    /// `None` while there can be no other controller.
    until: Option<Instant>,
}

pub struct Presence {
    grace: Duration,
    is_shared: bool,
    clock: Clock,
    streams: Mutex<Streams>,
    coverage: Mutex<Coverage>,
    pub has_untold: Notify,
}

impl Live {
    fn new(key: NodeKey) -> Self {
        let (woken, ended, is_stale, fault, has_reported, log_readers, commands, parts_to_fetch) = Default::default();
        Self {
            key,
            woken,
            ended,
            is_stale,
            probes: Some(vec![]).into(),
            fault,
            has_reported,
            log_readers,
            commands,
            parts_to_fetch,
        }
    }

    fn online(&self) -> Online {
        Online {
            key: self.key,
            fault: lock(&self.fault).clone(),
            has_reported: self.has_reported.load(Ordering::SeqCst),
        }
    }

    pub fn wake(&self) {
        self.woken.notify_one();
    }

    pub fn refresh(&self) {
        self.is_stale.store(true, Ordering::SeqCst);
        self.wake();
    }

    pub fn is_probed(&self) -> bool {
        lock(&self.probes).as_ref().is_some_and(|probes| !probes.is_empty())
    }

    pub fn answer_probes(&self) {
        for probe in lock(&self.probes).iter_mut().flat_map(|probes| probes.drain(..)) {
            let _ = probe.send(());
        }
    }

    pub async fn fetch_log(self: Arc<Self>) -> Option<Log> {
        let (reader, log) = oneshot::channel();
        lock(&self.log_readers).push(reader);
        self.wake();
        // So that the reader goes with a stream that ends.
        drop(self);
        tokio::time::timeout(LOG_TIMEOUT, log).await.ok()?.ok()
    }

    pub async fn answers(&self) -> bool {
        let (probe, answer) = oneshot::channel();
        if let Some(probes) = lock(&self.probes).as_mut() {
            probes.push(probe);
        } else {
            return false;
        }
        self.wake();
        matches!(tokio::time::timeout(PROBE_TIMEOUT, answer).await, Ok(Ok(())))
    }
}

impl Presence {
    pub fn new(grace: Duration, is_shared: bool, clock: Clock) -> Self {
        let now = clock.instant();
        Self {
            grace,
            is_shared,
            clock,
            streams: Streams { untold: is_shared.then(HashSet::new), ..Streams::default() }.into(),
            coverage: Coverage { since: now, until: is_shared.then_some(now) }.into(),
            has_untold: Notify::new(),
        }
    }

    pub fn live(&self, name: &NodeName) -> Option<Arc<Live>> {
        lock(&self.streams).here.get(name).cloned()
    }

    /// The other controller that has a stream of this node, with this key if one is given.
    pub fn host_elsewhere(&self, name: &NodeName, key: Option<NodeKey>) -> Option<u32> {
        let hosts =
            |streams: &HashMap<_, Online>| streams.get(name).is_some_and(|it| key.is_none_or(|key| it.key == key));
        lock(&self.streams).elsewhere.iter().find(|(_, streams)| hosts(streams)).map(|(controller, _)| *controller)
    }

    pub fn is_online(&self, name: &NodeName) -> bool {
        self.live(name).is_some() || self.host_elsewhere(name, None).is_some()
    }

    pub fn online(&self, name: &NodeName, key: NodeKey) -> Option<Online> {
        let streams = lock(&self.streams);
        let here = streams.here.get(name).map(|live| live.online());
        let elsewhere = streams.elsewhere.values().filter_map(|streams| streams.get(name).cloned());
        here.into_iter().chain(elsewhere).find(|online| online.key == key)
    }

    /// Returns how many streams there are here.
    pub fn each(&self, visit: impl Fn(&Live)) -> usize {
        let all: Vec<_> = lock(&self.streams).here.values().cloned().collect();
        all.iter().for_each(|live| visit(live));
        all.len()
    }

    /// How long the machine that holds a name has been offline. `None` if it is online, or may yet turn out to be.
    pub fn absence(&self, row: &NodeRow) -> Option<Duration> {
        let absence = self.offline_for(&row.name)?;
        if !self.is_shared {
            return Some(absence);
        }
        // It may have enrolled with another controller an instant ago.
        let held_for = u64::try_from(self.clock.now() - row.key_changed_at - 1).ok()?;
        Some(absence.min(Duration::from_secs(held_for).checked_sub(self.grace)?))
    }

    fn offline_for(&self, name: &NodeName) -> Option<Duration> {
        let (now, Coverage { since, until }) = (self.clock.instant(), &*lock(&self.coverage));
        if self.is_online(name) || until.is_some_and(|until| until <= now) {
            return None;
        }
        let left = lock(&self.streams).offline_from.get(name).copied().filter(|left| left >= since);
        now.checked_duration_since(left.unwrap_or(*since + self.grace))
    }

    /// Gives a machine that has just enrolled the time to connect.
    pub fn expect(&self, name: &NodeName) {
        lock(&self.streams).offline_from.insert(name.clone(), self.clock.instant() + self.grace);
    }

    /// `None` while another stream with this key answers here.
    pub async fn arrive(&self, name: &NodeName, key: NodeKey) -> Option<Arc<Live>> {
        let mut silent: Option<Arc<Live>> = None;
        loop {
            let rival = {
                let mut streams = lock(&self.streams);
                let is_untried = |rival: &&Arc<Live>| silent.as_ref().is_none_or(|silent| !Arc::ptr_eq(silent, rival));
                let Some(rival) = streams.here.get(name).filter(|rival| rival.key == key).filter(is_untried) else {
                    let live = Arc::new(Live::new(key));
                    streams.here.insert(name.clone(), live.clone()).inspect(|old| old.ended.notify_one());
                    self.note_change(&mut streams, name);
                    return Some(live);
                };
                rival.clone()
            };
            if rival.answers().await {
                return None;
            }
            silent = Some(rival);
        }
    }

    pub fn leave(&self, name: &NodeName, live: &Arc<Live>) {
        let mut streams = lock(&self.streams);
        if streams.here.get(name).is_some_and(|current| Arc::ptr_eq(current, live)) {
            streams.here.remove(name);
            streams.offline_from.insert(name.clone(), self.clock.instant());
            streams.left_at.insert(name.clone(), self.clock.now());
            self.note_change(&mut streams, name);
        }
        lock(&live.probes).take();
    }

    pub fn set_fault(&self, name: &NodeName, live: &Live, fault: Option<String>) {
        let before = std::mem::replace(&mut *lock(&live.fault), fault.clone());
        if before != fault {
            self.note_change(&mut lock(&self.streams), name);
        }
    }

    pub fn note_reported(&self, name: &NodeName, live: &Live) {
        if !live.has_reported.swap(true, Ordering::SeqCst) {
            self.note_change(&mut lock(&self.streams), name);
        }
    }

    /// When its last stream ended, if this controller saw that.
    pub fn left_at(&self, name: &NodeName) -> Option<i64> {
        lock(&self.streams).left_at.get(name).copied()
    }

    /// Ends the stream of a key that has lost the name.
    pub fn dismiss(&self, name: &NodeName, key: &NodeKey) {
        if let Some(live) = self.live(name).filter(|live| live.key == *key) {
            live.ended.notify_one();
        }
    }

    fn note_change(&self, streams: &mut Streams, name: &NodeName) {
        if let Some(untold) = &mut streams.untold {
            untold.insert(name.clone());
            self.has_untold.notify_one();
        }
    }
}

/// What passes between controllers.
impl Presence {
    /// The streams that are here, and the names that no longer are: all of them, or those that are untold.
    pub fn take_news(&self, is_whole: bool) -> (Vec<NodeStream>, Vec<NodeName>) {
        let Streams { here, untold, .. } = &mut *lock(&self.streams);
        let mut names = untold.replace(HashSet::new()).unwrap_or_default();
        names.extend(here.keys().filter(|_| is_whole).cloned());
        let describe = |name: &NodeName| {
            let Online { key, fault, has_reported } = here.get(name)?.online();
            Some(NodeStream { name: name.to_string(), key: key.as_bytes().into(), fault, has_reported })
        };
        (
            names.iter().filter_map(describe).collect(),
            names.into_iter().filter(|name| !here.contains_key(name)).collect(),
        )
    }

    /// `None` for a controller that has gone. Its nodes get the time to find another.
    pub fn replace_elsewhere(&self, controller: u32, now_there: Option<HashMap<NodeName, Online>>) {
        let mut streams = lock(&self.streams);
        let from = self.clock.instant() + self.grace;
        let before = streams.elsewhere.remove(&controller).unwrap_or_default();
        streams.offline_from.extend(before.into_keys().map(|name| (name, from)));
        streams.elsewhere.extend(now_there.map(|there| (controller, there)));
    }

    pub fn note_elsewhere(&self, controller: u32, name: NodeName, online: Option<Online>) {
        let Streams { elsewhere, offline_from, left_at, .. } = &mut *lock(&self.streams);
        let Some(there) = elsewhere.get_mut(&controller) else { return };
        if let Some(online) = online {
            there.insert(name, online);
        } else {
            there.remove(&name);
            left_at.insert(name.clone(), self.clock.now());
            offline_from.insert(name, self.clock.instant());
        }
    }

    pub fn other_controllers(&self) -> Vec<u32> {
        lock(&self.streams).elsewhere.keys().copied().collect()
    }

    /// Every other controller's streams are known, as of now. After a lapse, no earlier absence counts.
    pub fn extend_coverage(&self, lasting: Duration, has_lapsed: bool) {
        let (now, mut coverage) = (self.clock.instant(), lock(&self.coverage));
        *coverage = Coverage { since: if has_lapsed { now } else { coverage.since }, until: Some(now + lasting) };
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const HOUR: Duration = Duration::from_secs(3600);

    #[test]
    fn no_node_is_offline_while_another_controller_might_have_it() {
        let (name, key): (NodeName, _) = ("n1".parse().unwrap(), NodeKey::from_bytes(&[4; 65]).unwrap());
        let presence = Presence::new(Duration::ZERO, true, Clock::default());
        assert_eq!(presence.offline_for(&name), None);
        presence.extend_coverage(HOUR, true);
        assert!(presence.offline_for(&name).is_some());
        presence.replace_elsewhere(7, Some([(name.clone(), Online { key, fault: None, has_reported: true })].into()));
        assert_eq!(presence.offline_for(&name), None);
        presence.note_elsewhere(7, name.clone(), None);
        assert!(presence.offline_for(&name).is_some());
        presence.extend_coverage(Duration::ZERO, false);
        assert_eq!(presence.offline_for(&name), None);
    }
}
