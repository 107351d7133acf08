//! Who may hold a connection, and whose turn it is. A caller is a stranger until it has shown a certificate.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    net::IpAddr,
    sync::{Arc, Mutex},
    time::{Duration, Instant},
};

use anyhow::{Result, ensure};
use muster_proto::lock;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, oneshot};

use crate::identity::{Holder, NodeKey};

const MAX_STRANGERS: usize = 65_536;
const CONNECTIONS_OF_A_NODE: usize = 8;
const CONNECTIONS_OF_AN_OPERATOR: usize = 64;
/// Work that has begun is finished before more is taken on, so a storm is served at full speed whatever its size.
const TURNS: usize = 256;
const TURNS_OF_A_SOURCE: usize = 64;
const BETWEEN_CALLS_OF_A_SOURCE: Duration = Duration::from_millis(1);

pub struct Lobby {
    capacity: usize,
    turns: Arc<Semaphore>,
    guests: Mutex<Guests>,
}

#[derive(Default)]
struct Guests {
    last_ticket: u64,
    sources: HashMap<IpAddr, Source>,
    /// Each source, by its number of strangers.
    crowds: BTreeSet<(usize, IpAddr)>,
    stranger_count: usize,
    keys: HashMap<NodeKey, usize>,
    known_count: usize,
}

struct Source {
    /// By ticket. Dropping one evicts that stranger.
    strangers: BTreeMap<u64, oneshot::Sender<()>>,
    turns: Arc<Semaphore>,
    next_call: Instant,
}

/// A stranger's place, for as long as this lives.
pub struct Stranger {
    lobby: Arc<Lobby>,
    pub address: IpAddr,
    ticket: u64,
    turns: Arc<Semaphore>,
}

/// Ends when its stranger has to make room.
pub type Eviction = oneshot::Receiver<()>;

/// The place of a caller with a certificate, which is never evicted.
pub struct Known {
    lobby: Arc<Lobby>,
    key: NodeKey,
}

pub type Turn = [OwnedSemaphorePermit; 2];

impl Lobby {
    /// Some of the `files` that the process may open are kept for the store and for local operators.
    pub fn new(files: usize) -> Arc<Self> {
        let capacity = files - (files / 4).min(512);
        Arc::new(Self { capacity, turns: Semaphore::new(TURNS).into(), guests: Mutex::default() })
    }

    /// When it is full, the source with the most strangers loses its newest, which may be this one.
    pub fn enter(self: &Arc<Self>, address: IpAddr) -> Option<(Stranger, Eviction)> {
        let mut guests = lock(&self.guests);
        if guests.stranger_count >= MAX_STRANGERS || guests.stranger_count + guests.known_count >= self.capacity {
            let own_crowd = guests.sources.get(&address).map_or(0, |source| source.strangers.len());
            let (_, crowded) = *guests.crowds.last().filter(|(crowd, _)| *crowd > own_crowd + 1)?;
            guests.change(crowded, |source| source.strangers.pop_last());
        }
        guests.last_ticket += 1;
        let (ticket, (evict, eviction)) = (guests.last_ticket, oneshot::channel());
        let turns = guests.change(address, |source| {
            source.strangers.insert(ticket, evict);
            source.turns.clone()
        });
        Some((Stranger { lobby: self.clone(), address, ticket, turns }, eviction))
    }
}

impl Guests {
    fn change<T>(&mut self, address: IpAddr, change: impl FnOnce(&mut Source) -> T) -> T {
        let source = self.sources.entry(address).or_insert_with(|| Source {
            strangers: BTreeMap::new(),
            turns: Semaphore::new(TURNS_OF_A_SOURCE).into(),
            next_call: Instant::now(),
        });
        let before = source.strangers.len();
        let result = change(source);
        let after = source.strangers.len();
        self.stranger_count = self.stranger_count + after - before;
        self.crowds.remove(&(before, address));
        if after == 0 {
            self.sources.remove(&address);
        } else {
            self.crowds.insert((after, address));
        }
        result
    }
}

impl Stranger {
    /// A source queues for its own turns first, so a crowd from one address cannot stand before all others.
    pub async fn turn(&self) -> Result<Turn> {
        Ok([self.turns.clone().acquire_owned().await?, self.lobby.turns.clone().acquire_owned().await?])
    }

    /// How long a call that arrives at `now` has to wait.
    pub fn pace(&self, now: Instant) -> Duration {
        lock(&self.lobby.guests).change(self.address, |source| {
            let due = source.next_call.max(now);
            source.next_call = due + BETWEEN_CALLS_OF_A_SOURCE;
            due - now
        })
    }

    pub fn prove(self, holder: &Holder) -> Result<Known> {
        let (key, limit) = match holder {
            Holder::Node(certificate) => (certificate.key, CONNECTIONS_OF_A_NODE),
            Holder::Operator(certificate) => (certificate.key, CONNECTIONS_OF_AN_OPERATOR),
        };
        let mut guests = lock(&self.lobby.guests);
        let held = guests.keys.entry(key).or_default();
        ensure!(*held < limit, "its key has {limit} connections already");
        *held += 1;
        guests.known_count += 1;
        Ok(Known { lobby: self.lobby.clone(), key })
    }
}

impl Drop for Stranger {
    fn drop(&mut self) {
        lock(&self.lobby.guests).change(self.address, |source| source.strangers.remove(&self.ticket));
    }
}

impl Drop for Known {
    fn drop(&mut self) {
        let mut guests = lock(&self.lobby.guests);
        guests.known_count -= 1;
        if let Some(held @ 2..) = guests.keys.remove(&self.key) {
            guests.keys.insert(self.key, held - 1);
        }
    }
}

#[cfg(test)]
mod tests {
    use std::{
        pin::pin,
        task::{Context, Poll, Waker},
    };

    use tokio::sync::oneshot::error::TryRecvError;

    use super::*;
    use crate::identity::NodeCertificate;

    fn enter(lobby: &Arc<Lobby>, host: u8) -> Option<(Stranger, Eviction)> {
        lobby.enter([10, 0, 0, host].into())
    }

    fn turn_at_once(stranger: &Stranger) -> Option<Turn> {
        match pin!(stranger.turn()).poll(&mut Context::from_waker(Waker::noop())) {
            Poll::Ready(turn) => turn.ok(),
            Poll::Pending => None,
        }
    }

    #[test]
    fn a_full_lobby_makes_room_only_at_the_cost_of_a_larger_crowd() {
        let lobby = Lobby::new(4);
        let mut crowd: Vec<_> = (0..9).map_while(|_| enter(&lobby, 1)).collect();
        let others: Vec<_> = (2..9).map_while(|host| enter(&lobby, host)).collect();
        let evicted: Vec<_> = crowd.iter_mut().map(|(_, it)| it.try_recv() == Err(TryRecvError::Closed)).collect();
        assert_eq!((evicted, others.len()), (vec![false, true, true], 2));
        drop((crowd, others));
        let guests = lock(&lobby.guests);
        assert_eq!((guests.stranger_count, guests.sources.len(), guests.crowds.len()), (0, 0, 0));
    }

    #[test]
    fn one_source_gets_a_quarter_of_the_turns() {
        let lobby = Lobby::new(1000);
        let strangers: Vec<_> = (1..=5).filter_map(|host| enter(&lobby, host)).collect();
        let turns: Vec<Vec<_>> =
            strangers.iter().map(|(stranger, _)| (0..999).map_while(|_| turn_at_once(stranger)).collect()).collect();
        assert_eq!(turns.iter().map(Vec::len).collect::<Vec<_>>(), [64, 64, 64, 64, 0]);
    }

    #[test]
    fn a_source_makes_a_thousand_calls_a_second_over_all_its_connections() {
        let lobby = Lobby::new(1000);
        let [first, second, other] = [1, 1, 2].map(|host| enter(&lobby, host).unwrap().0);
        let now = Instant::now();
        assert_eq!((0..1000).map(|_| first.pace(now)).min(), Some(Duration::ZERO));
        assert_eq!([second.pace(now), other.pace(now)], [Duration::from_secs(1), Duration::ZERO]);
    }

    #[test]
    fn a_node_has_eight_connections_and_gets_each_back() {
        let (lobby, key) = (Lobby::new(1000), NodeKey::from_bytes(&[4; 65]).unwrap());
        let node = Holder::Node(NodeCertificate { name: "n1".parse().unwrap(), key, issued_at: 0, expires_at: 0 });
        let connect_all = || (0..99).map_while(|_| enter(&lobby, 1)?.0.prove(&node).ok()).collect::<Vec<_>>();
        let mut held = connect_all();
        assert_eq!(held.len(), 8);
        held.truncate(5);
        assert_eq!(connect_all().len(), 3);
    }
}
