//! When an open stream's node renews its certificate, and when it tries to move its key.

use std::{convert::Infallible, time::Duration};

use tokio::{
    sync::watch,
    time::{Instant, sleep_until},
};

use super::Link;
use crate::backoff;

const RENEWAL_RETRY: (Duration, Duration) = (Duration::from_secs(2), Duration::from_secs(600));
/// Bounds on the time between two renewals within one session.
const RENEWAL_PERIOD: (Duration, Duration) = (Duration::from_secs(1), Duration::from_secs(365 * 86_400));
const MOVE_RETRY: (Duration, Duration) = (Duration::from_secs(5), Duration::from_secs(120));

pub struct Renewals {
    next_at: Instant,
    failures: u32,
    /// The mark that the controller has last told of.
    due_mark: watch::Receiver<u32>,
}

impl Renewals {
    pub fn new(first_in: Duration, due_mark: watch::Receiver<u32>) -> Self {
        Self { next_at: Instant::now() + first_in.min(RENEWAL_PERIOD.1), failures: 0, due_mark }
    }

    /// `tell` gives the controller the mark that the node has stored. It may be dropped and called again.
    pub async fn keep_up(&mut self, link: &mut Link, tell: impl Fn(u32)) -> Infallible {
        loop {
            tokio::select! {
                () = sleep_until(self.next_at) => {}
                Ok(()) = self.due_mark.changed() => (self.next_at, self.failures) = (Instant::now(), 0),
            }
            let renewed = Box::pin(link.renew()).await;
            let mark = link.dialler.identity.root_mark();
            tell(mark);
            let delay = match renewed {
                Ok(due_in) if mark == *self.due_mark.borrow() => {
                    self.failures = 0;
                    due_in.clamp(RENEWAL_PERIOD.0, RENEWAL_PERIOD.1)
                }
                // Or the controller that renewed it is at another stage of a rotation.
                renewed => {
                    renewed.err().inspect(|trouble| tracing::warn!("renew the node's certificate: {trouble}"));
                    self.failures = self.failures.saturating_add(1);
                    backoff::delay(self.failures, RENEWAL_RETRY.0, RENEWAL_RETRY.1)
                }
            };
            self.next_at = Instant::now() + delay;
        }
    }
}

/// A move that succeeds ends the stream, so each that was due before has failed.
pub struct Moves {
    failures: u32,
    is_wanted: watch::Receiver<bool>,
}

impl Moves {
    pub fn new(is_wanted: watch::Receiver<bool>) -> Self {
        Self { failures: 0, is_wanted }
    }

    /// Returns when the controller says whether it wants a move, and now and again while it does.
    pub async fn is_due(&mut self) -> bool {
        self.failures = self.failures.saturating_add(1);
        let retry_at = Instant::now() + backoff::delay(self.failures, MOVE_RETRY.0, MOVE_RETRY.1);
        let is_wanted = *self.is_wanted.borrow();
        tokio::select! {
            Ok(()) = self.is_wanted.changed() => self.failures = 0,
            () = sleep_until(retry_at), if is_wanted => {}
            else => std::future::pending().await,
        }
        *self.is_wanted.borrow()
    }
}
