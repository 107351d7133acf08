//! Clusters of the real programs on loopback, with each agent in a sandbox directory. They need no privilege.

mod browser;
mod cluster;
mod dashboard;
mod fleet;
mod http;
mod machine;
mod postgres;
mod process;
mod proxy;
mod raw;
mod theft;

use std::{net::SocketAddr, time::Duration};

use anyhow::{Result, ensure};
pub use browser::Browser;
pub use cluster::Cluster;
pub use dashboard::Dashboard;
pub use fleet::Fleet;
pub use http::fetch;
pub use machine::Machine;
pub use postgres::Postgres;
pub use process::Process;
pub use proxy::{Fault, Proxy};
pub use raw::{RawNode, RawSession, block_on, settings_in};

/// Only turns a hang into an error.
const PATIENCE: Duration = Duration::from_secs(120);

/// One of sixteen million loopback addresses, so that tests need not agree on ports.
pub fn free_address() -> SocketAddr {
    ([127, fastrand::u8(1..), fastrand::u8(..), fastrand::u8(1..255)], fastrand::u16(20_000..30_000)).into()
}

pub fn until(what: &str, mut holds: impl FnMut() -> Result<bool>) -> Result<()> {
    crate::command::eventually(what, PATIENCE, || {
        ensure!(holds()?, "it is not so");
        Ok(())
    })
}

#[track_caller]
pub fn assert_has(text: &str, part: &str) {
    assert!(text.contains(part), "{part:?} is not in:\n{text}");
}
