//! The time. The controller's logic reads it from a [`Clock`], which a test can stop and move.

use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

/// Seconds since 1970, for what must agree with the world outside: TLS, and times that are shown.
pub fn now() -> i64 {
    Clock::default().now()
}

pub fn after(time: i64, duration: Duration) -> i64 {
    time.saturating_add_unsigned(duration.as_secs())
}

/// The default is the system's.
#[derive(Clone, Default)]
pub struct Clock {
    #[cfg(test)]
    stopped_at: Option<std::sync::Arc<std::sync::Mutex<(SystemTime, Instant)>>>,
}

impl Clock {
    /// Seconds since 1970.
    pub fn now(&self) -> i64 {
        self.now_ms() / 1000
    }

    pub fn now_ms(&self) -> i64 {
        let since_epoch = self.read().0.duration_since(UNIX_EPOCH).unwrap_or_default();
        since_epoch.as_millis().try_into().unwrap_or(i64::MAX)
    }

    /// For lengths of time, since it never jumps.
    pub fn instant(&self) -> Instant {
        self.read().1
    }

    fn read(&self) -> (SystemTime, Instant) {
        #[cfg(test)]
        if let Some(stopped_at) = &self.stopped_at {
            return *muster_proto::lock(stopped_at);
        }
        (SystemTime::now(), Instant::now())
    }
}

#[cfg(test)]
impl Clock {
    pub fn stopped() -> Self {
        Self { stopped_at: Some(std::sync::Mutex::new(Self::default().read()).into()) }
    }

    pub fn advance(&self, by: Duration) {
        let mut time = muster_proto::lock(self.stopped_at.as_ref().expect("the system's clock cannot be moved"));
        *time = (time.0 + by, time.1 + by);
    }
}
