//! Finds the daemon that has a state directory open, or else takes the directory's lock.

use std::time::{Duration, Instant};

use anyhow::{Result, bail};

use super::{Lock, StateDir};
use crate::console;

const LOCK_TIMEOUT: Duration = Duration::from_secs(60);

pub enum Reached {
    Daemon(tokio::net::UnixStream),
    Files(Lock),
}

/// Waits for any other command that has the state open.
pub async fn reach(state: &StateDir) -> Result<Reached> {
    state.require_state()?;
    reach_directory(state).await
}

/// As `reach`, for one that may hold no state yet.
pub async fn reach_directory(state: &StateDir) -> Result<Reached> {
    let (mut attempt, started) = (0_u64, Instant::now());
    loop {
        if let Some(socket) = state.connect().await? {
            return Ok(Reached::Daemon(socket));
        }
        if let Some(lock) = state.try_lock()? {
            return Ok(Reached::Files(lock));
        }
        if attempt == 250 {
            console::note(format_args!("waiting for another muster that has {} open", state.path().display()));
        }
        if started.elapsed() > LOCK_TIMEOUT {
            let path = state.path().display();
            bail!("another muster has had {path} open for a minute, and does not answer; `fuser -v {path}` names it");
        }
        attempt += 1;
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
}
