//! The VM lab: an isolated network with a domain controller, a time server and an apt repository, in which the real
//! controller meets QEMU guests. See `docs/lab.md`.
//!
//! All that a lab knows is in its directory, so one process can start it and another can explore or end it.

pub mod cloud;
pub mod cluster;
mod container;
mod controller;
mod daemons;
mod diagnostics;
pub mod directory;
mod disk;
mod drive;
pub mod freeipa;
mod guest;
pub mod hosted;
pub mod ldap;
mod lifecycle;
pub mod logins;
pub mod metadata;
mod network;
pub mod replica;
pub mod repository;
pub mod slurm;
pub mod ssh;
mod stages;
mod time_server;
mod uefi;
mod vm;
pub mod web_proxy;
pub mod workshop;

use std::path::{Path, PathBuf};
use std::time::Duration;

pub use container::Container;
pub use controller::Controller;
pub use drive::Drive;
pub use guest::{Flavour, Guest};
pub use network::Network;
pub use ssh::Ssh;
pub use stages::{DEFAULT_LAB, stage};
pub use uefi::Uefi;
pub use vm::{Machine, Vm};

/// Only turns a hang into an error. Emulated guests that share a CPU can take ten minutes to boot.
pub const PATIENCE: Duration = Duration::from_secs(25 * 60);

/// The same for containers, which boot in seconds.
pub const CONTAINER_PATIENCE: Duration = Duration::from_secs(5 * 60);

/// [`PATIENCE`], for `muster`'s `--timeout`.
pub fn timeout_option() -> String {
    format!("--timeout={}s", PATIENCE.as_secs())
}

pub struct Lab {
    name: String,
    dir: PathBuf,
}

impl Lab {
    pub fn name(&self) -> &str {
        &self.name
    }

    pub fn path(&self, relative: impl AsRef<Path>) -> PathBuf {
        self.dir.join(relative)
    }

    pub fn network(&self) -> Network<'_> {
        Network::of(self)
    }

    pub fn controller(&self) -> Controller<'_> {
        Controller::of(self)
    }

    pub fn vm(&self, machine: &'static Machine) -> Vm<'_> {
        Vm::of(self, machine)
    }

    pub fn container(&self, machine: &'static Machine) -> Container<'_> {
        Container::of(self, machine)
    }

    fn daemons(&self) -> daemons::Daemons<'_> {
        daemons::Daemons::of(self)
    }
}

fn script(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("lab").join(name)
}
