//! Tells whether the agent that wrote a status still watches the node.

use std::fs;

use serde::{Deserialize, Serialize};

/// The state's lock would not do: testing it could keep an agent from starting, and a frozen one still holds it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Daemon {
    pid: u32,
    /// In ticks since the boot. It tells the process from a later one with the same id.
    started: u64,
}

impl Daemon {
    pub fn this_process() -> Option<Self> {
        Self::running_as(std::process::id())
    }

    pub fn is_running(self) -> bool {
        Self::running_as(self.pid) == Some(self)
    }

    /// Not one that is stopped by a signal, or a zombie. The fields are those of proc_pid_stat(5).
    fn running_as(pid: u32) -> Option<Self> {
        let stat = fs::read_to_string(format!("/proc/{pid}/stat")).ok()?;
        let mut fields = stat.rsplit_once(')')?.1.split_whitespace();
        let (state, started) = (fields.next()?, fields.nth(18)?.parse().ok()?);
        (!["T", "Z", "X"].contains(&state)).then_some(Self { pid, started })
    }
}
