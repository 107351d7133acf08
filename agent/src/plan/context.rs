//! All that a step may consult.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::{Result, bail};
use tokio::{runtime::Handle, sync::watch};

use super::FailedTrials;
use crate::{
    desired::Desired,
    engine::{Cancellation, Key, Waiting},
    host::{Host, clock},
    link::{Session, Trouble},
    state::Ledger,
};

/// A clock that is nearer than this is left to NTP. Kerberos tolerates five minutes.
const FAR_OFF_MS: u64 = 60_000;
/// The monotonic clock stands still while a VM is paused, so an old reading of the controller's is not trusted.
const READING_LIFETIME: Duration = Duration::from_secs(600);

#[derive(Clone)]
pub struct Context {
    pub host: Host,
    pub ledger: Arc<Ledger>,
    pub desired: Arc<Desired>,
    pub failed_trials: Arc<FailedTrials>,
    pub contact: watch::Receiver<Option<Contact>>,
    /// That of the job that this belongs to.
    pub cancellation: Cancellation,
    /// An operator holds the node, so plans are made and not carried out.
    pub on_hold: bool,
}

/// The open session, for steps on other threads.
#[derive(Clone)]
pub struct Contact {
    pub session: Session,
    pub runtime: Handle,
    /// The controller's clock, and when it was read.
    pub time_ms: i64,
    pub at: Instant,
}

impl Contact {
    /// What to add to this machine's clock, if it is far from the controller's.
    pub fn clock_error_ms(&self) -> Option<i64> {
        let age = Some(self.at.elapsed()).filter(|age| *age < READING_LIFETIME && self.time_ms > 0)?;
        let error = self.time_ms.checked_add(age.as_millis().try_into().ok()?)?.checked_sub(clock::now_ms())?;
        (error.unsigned_abs() > FAR_OFF_MS).then_some(error)
    }
}

impl Context {
    /// Fails with [`Waiting`] while the controller says that the item must wait.
    pub fn heed_wait(&self, key: &Key) -> Result<()> {
        match self.desired.wait(key) {
            Some(wait) => bail!(Waiting { node: wait.node.clone(), reason: wait.reason.clone() }),
            None => Ok(()),
        }
    }

    /// Has the item fail with this error from now on, in place of trying the same change again.
    pub fn undone(&self, key: &Key, error: anyhow::Error) -> anyhow::Error {
        self.failed_trials.add(key, &self.desired, format!("{error:#}"));
        error
    }

    /// Blocks, so it belongs on a task's own thread. `which` says what the controller is waited for, if it is away.
    pub fn ask<T>(&self, which: &str, call: impl AsyncFnOnce(&Session) -> Result<T, Trouble>) -> Result<T> {
        let Some(contact) = self.contact.borrow().clone() else {
            bail!(Waiting::because(format!("waits for the controller, which {which}")));
        };
        match contact.runtime.block_on(call(&contact.session)) {
            Err(trouble @ Trouble::Unreachable(_)) => bail!(Waiting::because(trouble.to_string())),
            reply => Ok(reply?),
        }
    }
}
