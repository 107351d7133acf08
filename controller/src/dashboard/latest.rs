//! The latest status that the dashboard has, and whether it can still be taken for the present.

use std::{sync::Arc, time::Duration};

use muster_proto::v1::ClusterStatus;
use rustix::time::{ClockId, clock_gettime};

use super::overview::Overview;
use crate::client::watch::News;

/// A daemon is asked something cheap each second.
const LONGEST_SILENCE: Duration = Duration::from_secs(4);
/// A large cluster's status is read only every few seconds.
const LONGEST_AGE: Duration = Duration::from_secs(15);

/// Unlike `Instant`, this goes on while a laptop sleeps.
pub fn now() -> Duration {
    clock_gettime(ClockId::Boottime).try_into().unwrap_or_default()
}

pub struct Snapshot {
    /// Counts from 1.
    pub version: u64,
    pub status: ClusterStatus,
    pub overview: Overview,
}

impl Snapshot {
    fn new(version: u64, status: ClusterStatus) -> Arc<Self> {
        Arc::new(Self { version, overview: Overview::of(&status), status })
    }
}

pub struct Latest {
    pub snapshot: Arc<Snapshot>,
    /// When the controller last answered any call.
    pub answered_at: Duration,
    read_at: Duration,
    error: Option<String>,
}

impl Latest {
    pub fn new(status: ClusterStatus, now: Duration) -> Self {
        Self { snapshot: Snapshot::new(1, status), answered_at: now, read_at: now, error: None }
    }

    pub fn hear(&mut self, news: News, now: Duration) {
        match news {
            Ok(status) => {
                if status != self.snapshot.status {
                    self.snapshot = Snapshot::new(self.snapshot.version + 1, status);
                }
                (self.answered_at, self.read_at, self.error) = (now, now, None);
            }
            Err(error) => self.error = Some(error),
        }
    }

    pub fn age(&self, now: Duration) -> Duration {
        now.saturating_sub(self.read_at)
    }

    /// Why the snapshot is only remembered.
    pub fn trouble(&self, now: Duration) -> Option<String> {
        if let Some(error) = &self.error {
            return Some(format!("The controller does not answer: {}.", error.trim_end_matches('.')));
        }
        let is_silent = self.snapshot.status.serving && now.saturating_sub(self.answered_at) > LONGEST_SILENCE;
        (is_silent || self.age(now) > LONGEST_AGE).then(|| "The controller does not answer.".into())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn silence_an_old_status_and_an_error_are_each_trouble_until_the_next_status() {
        let (status, at) = (ClusterStatus { serving: true, ..ClusterStatus::default() }, Duration::from_secs);
        let mut latest = Latest::new(status.clone(), at(0));
        assert!(latest.trouble(at(3)).is_none() && latest.trouble(at(5)).is_some());
        latest.answered_at = at(14);
        assert!(latest.trouble(at(14)).is_none() && latest.trouble(at(16)).is_some());
        latest.hear(Ok(status.clone()), at(20));
        latest.hear(Err("it broke".into()), at(21));
        assert_eq!(latest.trouble(at(21)).unwrap(), "The controller does not answer: it broke.");
        assert_eq!(latest.age(at(22)), at(2));
        latest.hear(Ok(status), at(23));
        assert_eq!((latest.trouble(at(23)), latest.snapshot.version), (None, 1));
    }
}
