//! All that can be asked of a cluster without changing it. Each query has only a [`View`](crate::core::View).

pub mod bastion;
pub mod detail;
pub mod doctor;
pub mod drift;
pub mod events;
pub mod formats;
pub mod history;
pub mod known_hosts;
pub mod logs;
pub mod metrics;
pub mod proposal;
pub mod rotation;
pub mod secrets;
pub mod specs;
pub mod status;
pub mod users;

use std::time::Duration;

/// How long a call that asks for news may be held.
const LONG_POLL: Duration = Duration::from_secs(2);
