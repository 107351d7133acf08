//! The only code that changes the operating system or runs its programs.

pub mod archive;
pub mod block;
pub mod clock;
mod command;
pub mod download;
mod entry;
mod files;
pub mod homes;
pub mod mounts;
pub mod name_server;
pub mod network;
pub mod packages;
pub mod reboot;
pub mod samba;
pub mod selinux;
pub mod sshd;
pub mod systemd;
mod temporary;
pub mod users;
mod walk;

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
pub use command::{Command, Interruption, Output, TimedOut};
pub use entry::{Access, Entry, Owner};
pub use files::streams::Found;
pub use muster_proto::Family;
use muster_proto::SysctlName;

use crate::engine::Cancellation;

/// The machine, or a directory that stands in for it. Paths are given as the machine would see them.
#[derive(Debug, Clone)]
pub struct Host {
    root: PathBuf,
    sandbox: bool,
    /// It runs the programs of `muster run` and of `drain`.
    obeys: bool,
}

impl Host {
    pub fn machine() -> Self {
        Self { root: "/".into(), sandbox: false, obeys: true }
    }

    /// Writes only under `root`, applies no owners and runs no commands.
    pub fn sandbox(root: impl Into<PathBuf>) -> Self {
        Self { root: root.into(), sandbox: true, obeys: false }
    }

    /// Lets a sandbox run the programs of `muster run` and of `drain`.
    pub fn allowing_commands(self) -> Self {
        Self { obeys: true, ..self }
    }

    /// Passes for a machine, for tests that ask what its steps would be and run none of them.
    #[cfg(test)]
    pub fn staged(root: impl Into<PathBuf>) -> Self {
        Self { root: root.into(), sandbox: false, obeys: false }
    }

    pub fn is_sandbox(&self) -> bool {
        self.sandbox
    }

    pub fn root(&self) -> &Path {
        &self.root
    }

    /// Where the path lies under the root. Links in it are not checked.
    pub fn rooted(&self, path: &str) -> PathBuf {
        self.root.join(path.trim_start_matches('/'))
    }

    /// For system paths, which only root can influence.
    pub fn exists(&self, path: &str) -> bool {
        self.rooted(path).exists()
    }

    pub fn has_program(&self, name: &str) -> bool {
        command::PATH.split(':').any(|directory| self.exists(&format!("{directory}/{name}")))
    }

    pub fn family(&self) -> Result<Family> {
        if self.exists("/etc/debian_version") {
            return Ok(Family::Debian);
        }
        ensure!(self.has_program("dnf"), "this system is of neither the Debian nor the RHEL family");
        Ok(Family::RedHat)
    }

    /// The one whose `os` branches it follows. A sandbox goes by its own os-release, or else by this machine's.
    pub fn claimed_family(&self) -> Option<Family> {
        let release = "/etc/os-release";
        if !self.sandbox || !self.exists(release) && self.family().is_ok() {
            return self.family().ok();
        }
        let text = std::fs::read_to_string(self.observed(release)).ok()?;
        let ids = text.lines().filter_map(|line| line.strip_prefix("ID=").or(line.strip_prefix("ID_LIKE=")));
        ids.flat_map(|ids| ids.split(['"', '\'', ' '])).find_map(|id| match id {
            "debian" | "ubuntu" => Some(Family::Debian),
            "rhel" | "fedora" | "centos" | "rocky" | "almalinux" => Some(Family::RedHat),
            _ => None,
        })
    }

    pub fn has_selinux(&self) -> bool {
        !self.sandbox && self.exists("/sys/fs/selinux/enforce")
    }

    /// Runs a command to its end, whatever its exit status.
    pub fn output(&self, command: &Command) -> Result<Output> {
        ensure!(!self.sandbox, "a sandbox does not run `{command}`");
        command.execute().with_context(|| format!("`{command}`"))
    }

    /// Runs a program of `muster run` or of `drain`.
    pub fn obey(&self, command: Command, cancellation: &Cancellation) -> Result<(Output, Option<Interruption>)> {
        self.require_obedience()?;
        command.within(self.root.clone()).execute_until(Some(cancellation))
    }

    pub fn require_obedience(&self) -> Result<()> {
        ensure!(self.obeys, "a sandbox takes no commands, unless its agent has --allow-commands");
        Ok(())
    }

    /// Runs a command that must succeed, and returns what it printed.
    pub fn run(&self, command: &Command) -> Result<String> {
        let output = self.output(command)?;
        ensure!(output.status.success(), "`{command}`: {}", output.complaint());
        Ok(output.stdout)
    }

    pub fn hostname(&self) -> String {
        let named = self.sandbox.then(|| self.read_text("/etc/hostname").ok()).flatten();
        match named.as_deref().map(str::trim) {
            Some(name) if !name.is_empty() => name.to_owned(),
            _ => rustix::system::uname().nodename().to_string_lossy().into_owned(),
        }
    }

    pub fn set_hostname(&self, name: &str) -> Result<()> {
        ensure!(!self.sandbox, "a sandbox does not set the hostname");
        rustix::system::sethostname(name.as_bytes()).with_context(|| format!("set the hostname to {name}"))
    }

    /// With one space between its words.
    pub fn sysctl(&self, name: &SysctlName) -> Result<String> {
        ensure!(self.exists(&name.path()), "this kernel has no {name}");
        let value = std::fs::read_to_string(self.observed(&name.path())).with_context(|| format!("read {name}"))?;
        Ok(value.split_whitespace().collect::<Vec<_>>().join(" "))
    }

    pub fn set_sysctl(&self, name: &SysctlName, value: &str) -> Result<()> {
        ensure!(!self.sandbox, "a sandbox does not set {name}");
        std::fs::write(name.path(), format!("{value}\n")).with_context(|| format!("set {name} to {value}"))
    }

    pub fn is_container(&self) -> bool {
        self.exists("/run/systemd/container")
    }

    /// Gives a path its SELinux label, where there are labels.
    pub fn relabel(&self, path: &str) -> Result<()> {
        if self.has_selinux() {
            self.run(&Command::new("restorecon", ["--", path]))?;
        }
        Ok(())
    }

    pub fn relabel_tree(&self, path: &str) -> Result<()> {
        if self.has_selinux() {
            self.run(&Command::new("restorecon", ["-R", "--", path]))?;
        }
        Ok(())
    }

    /// Where to read about the system. A sandbox describes the machine that it runs on, unless it has its own copy.
    pub fn observed(&self, path: &str) -> PathBuf {
        if self.exists(path) { self.rooted(path) } else { path.into() }
    }

    /// Differs from one boot to the next.
    pub fn boot_id(&self) -> String {
        attribute(self.observed(reboot::BOOT_ID))
    }

    /// Differs from one machine to the next, whatever its disk holds.
    pub fn hardware_id(&self) -> Option<String> {
        let uuid = attribute(self.root.join("sys/class/dmi/id/product_uuid")).to_ascii_lowercase();
        // Firmware without an id gives all zeros or all ones.
        let blank = ["0-", "f-"].iter().any(|filler| uuid.chars().all(|c| filler.contains(c)));
        (!blank).then_some(uuid)
    }
}

/// A one-line file of the kernel's. Empty if it cannot be read.
pub fn attribute(path: impl AsRef<Path>) -> String {
    std::fs::read_to_string(path).unwrap_or_default().trim().to_owned()
}
