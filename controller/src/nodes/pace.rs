//! Keeps one node from taking more than its share of the controller. What is over the limit is delayed, and never lost.

use std::{
    collections::{HashMap, HashSet},
    sync::Mutex,
    time::{Duration, Instant},
};

use muster_proto::lock;
use tokio::sync::Notify;

use crate::{clock::Clock, identity::NodeKey};

/// Each is the time that a node has to let pass for one of these, once it has used up its burst.
pub const REPORT: Duration = Duration::from_millis(100);
pub const STREAM: Duration = Duration::from_millis(500);
pub const DOWNLOAD: Duration = Duration::from_secs(2);
pub const JOIN: Duration = Duration::from_secs(2);
const MESSAGE: Duration = Duration::from_millis(1);
const MEBIBYTE: Duration = Duration::from_secs(1);

pub const BURST: Duration = Duration::from_secs(10);
pub const BURST_OF_JOINS: Duration = Duration::from_secs(30);

pub fn cost_of_bytes(bytes: usize) -> Duration {
    MESSAGE + MEBIBYTE.mul_f64(bytes as f64 / f64::from(1 << 20))
}

/// It goes by the node's key, so a new connection starts with the debt of the last.
pub struct Pace {
    burst: Duration,
    clock: Clock,
    paid_up_at: Mutex<HashMap<NodeKey, Instant>>,
}

impl Pace {
    pub fn new(burst: Duration, clock: Clock) -> Self {
        Self { burst, clock, paid_up_at: Mutex::default() }
    }

    fn delay(&self, key: NodeKey, cost: Duration, now: Instant) -> Duration {
        let mut paid_up_at = lock(&self.paid_up_at);
        if paid_up_at.len() == paid_up_at.capacity() {
            paid_up_at.retain(|_, at| *at > now);
            // So that the next sweep is as far away as this one was long.
            let kept = paid_up_at.len();
            paid_up_at.reserve(kept);
        }
        let at = paid_up_at.entry(key).or_insert(now);
        *at = now.max(*at) + cost;
        (*at - now).saturating_sub(self.burst)
    }

    pub async fn pay(&self, key: NodeKey, cost: Duration) {
        let delay = self.delay(key, cost, self.clock.instant());
        if !delay.is_zero() {
            let refund = Refund { pace: self, key, cost };
            // Boxed, so that an idle stream does not hold the room for a timer.
            Box::pin(tokio::time::sleep(delay)).await;
            std::mem::forget(refund);
        }
    }
}

/// For a call that is given up while it waits. Otherwise a debt could grow without end.
struct Refund<'a> {
    pace: &'a Pace,
    key: NodeKey,
    cost: Duration,
}

impl Drop for Refund<'_> {
    fn drop(&mut self) {
        if let Some(at) = lock(&self.pace.paid_up_at).get_mut(&self.key) {
            *at = at.checked_sub(self.cost).unwrap_or(*at);
        }
    }
}

/// The nodes that have a call of some kind under way.
#[derive(Default)]
pub struct Busy {
    keys: Mutex<HashSet<NodeKey>>,
    ended: Notify,
}

pub struct Call<'a>(&'a Busy, NodeKey);

impl Busy {
    /// A node's second call waits for its first.
    pub async fn begin(&self, key: NodeKey) -> Call<'_> {
        loop {
            let ended = self.ended.notified();
            if lock(&self.keys).insert(key) {
                return Call(self, key);
            }
            ended.await;
        }
    }
}

impl Drop for Call<'_> {
    fn drop(&mut self) {
        lock(&self.0.keys).remove(&self.1);
        self.0.ended.notify_waiters();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn key(number: u16) -> NodeKey {
        NodeKey::from_bytes(&[&[4; 63][..], &number.to_be_bytes()].concat()).unwrap()
    }

    #[test]
    fn a_node_pays_for_its_own_flood_and_no_other_node_does() {
        let (pace, start) = (Pace::new(BURST, Clock::default()), Clock::default().instant());
        let delays: Vec<_> = (0..150).map(|_| pace.delay(key(0), REPORT, start)).collect();
        assert_eq!((delays[99], delays[100], delays[149]), (Duration::ZERO, REPORT, Duration::from_secs(5)));
        assert!((1..5000).all(|other| pace.delay(key(other), REPORT, start).is_zero()));
        assert_eq!(pace.delay(key(0), cost_of_bytes(1 << 20), start), Duration::from_millis(6001));
        assert!(pace.delay(key(0), REPORT, start + Duration::from_secs(7)).is_zero());

        let later = start + Duration::from_secs(60);
        (5000..12_000).for_each(|other| assert!(pace.delay(key(other), REPORT, later).is_zero()));
        assert_eq!(lock(&pace.paid_up_at).len(), 7000, "those that have paid are forgotten");
    }

    #[tokio::test]
    async fn a_call_that_is_given_up_leaves_no_debt() {
        let pace = Pace::new(Duration::ZERO, Clock::default());
        assert!(tokio::time::timeout(Duration::ZERO, pace.pay(key(1), Duration::from_secs(3600))).await.is_err());
        assert_eq!(pace.delay(key(1), REPORT, pace.clock.instant()), REPORT);
    }

    #[tokio::test]
    async fn a_node_has_one_call_at_a_time() {
        let busy = Busy::default();
        let (first, _of_another) = (busy.begin(key(1)).await, busy.begin(key(2)).await);
        let mut second = Box::pin(busy.begin(key(1)));
        assert!(tokio::time::timeout(Duration::ZERO, &mut second).await.is_err());
        drop(first);
        assert!(tokio::time::timeout(Duration::ZERO, second).await.is_ok());
    }
}
