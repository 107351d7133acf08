//! Installs and removes packages. What only apt or only dnf needs is in a file of its own.

mod apt;
mod dnf;
mod lock;
mod survey;

use std::{
    fmt,
    sync::{Mutex, MutexGuard},
    time::Duration,
};

use anyhow::{Result, bail, ensure};
pub use lock::is_at_work;
use muster_proto::{
    plain_text,
    spec::{PackageState, Proxy},
};

use super::{Command, Family, Host, Output};
use crate::engine::Waiting;

const DEADLINE: Duration = Duration::from_secs(3600);
const REFRESH_DEADLINE: Duration = Duration::from_secs(900);
const SIGNS_OF_A_LOCK: [&str; 5] = [
    "Could not get lock",
    "locked by",
    "already locked",
    "Failed to obtain the transaction lock",
    "transaction lock on",
];
/// The most telling first. The tools say more after these, and nothing of use.
const SIGNS_OF_A_CAUSE: [&str; 6] = [
    "unmet dependencies:",
    "dependency problems prevent removal",
    "dpkg: error processing",
    " is needed by ",
    " Problem",
    "Transaction test error",
];
/// Without one of these, nobody could get in to put it back.
const VITAL_PROGRAMS: [&str; 3] = ["/usr/sbin/sshd", "/usr/bin/sudo", "/usr/bin/muster-agent"];

#[derive(Debug, Clone, Copy)]
pub struct Wanted<'a> {
    pub name: &'a str,
    pub state: &'a PackageState,
}

impl Wanted<'_> {
    pub fn is_absent(&self) -> bool {
        *self.state == PackageState::Absent
    }
}

impl fmt::Display for Wanted<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.state {
            PackageState::Present => write!(f, "install {}", self.name),
            PackageState::Absent => write!(f, "remove {}", self.name),
            PackageState::Version(version) => write!(f, "install {} {version}", self.name),
        }
    }
}

pub struct Manager<'a> {
    host: &'a Host,
    pub family: Family,
    /// dnf takes its exceptions only from the environment, and a package's own scripts may fetch too.
    proxy: Option<&'a Proxy>,
}

/// The agent's own tasks queue here, so that "busy" always means someone else.
fn take_turn() -> MutexGuard<'static, ()> {
    static TURN: Mutex<()> = Mutex::new(());
    muster_proto::lock(&TURN)
}

/// Lets an error pass for now, unless it is one to wait out.
fn unless_busy(result: Result<()>) -> Result<Result<()>> {
    match result {
        Err(error) if error.is::<Waiting>() => Err(error),
        result => Ok(result),
    }
}

impl<'a> Manager<'a> {
    pub fn new(host: &'a Host) -> Result<Self> {
        Ok(Self { host, family: host.family()?, proxy: None })
    }

    pub fn through(self, proxy: Option<&'a Proxy>) -> Self {
        Self { proxy, ..self }
    }

    /// For a command that may fetch.
    fn output(&self, command: Command) -> Result<Output> {
        self.host.output(&command.through(self.proxy))
    }

    /// Makes the `changes`, and undoes nothing of `spec`, which is all that the node is to have and to lack.
    /// Configuration files that are there stay. Returns the packages that had to make way, though none is listed as absent.
    pub fn bring_about(&self, changes: &[Wanted<'_>], spec: &[Wanted<'_>]) -> Result<Vec<String>> {
        let _turn = take_turn();
        let (absent, present): (Vec<Wanted>, Vec<_>) = changes.iter().partition(|it| it.is_absent());
        self.require_none_vital(&absent)?;
        // A package that cannot be set up must not stand in the way of its own removal or upgrade.
        let _ = unless_busy(self.finish_interrupted())?;
        let mut removal = unless_busy(self.remove(&absent))?;
        let mut displaced = Vec::new();
        if !present.is_empty() {
            let installation = match self.family {
                Family::Debian => self.install_with_apt(&present, spec),
                Family::RedHat => self.install_with_dnf(&present, spec).map(|()| Vec::new()),
            };
            match installation {
                Ok(removed) => displaced = removed,
                // apt also fails for a package that it found half set up.
                Err(error) if self.unmet(&present)?.is_empty() => tracing::warn!("packages: {error:#}"),
                Err(error) => return Err(error),
            }
            // What depended on them may now have another to depend on.
            removal = self.remove(&absent);
        }
        removal?;
        let left: Vec<_> = self.unmet(changes)?.iter().map(ToString::to_string).collect();
        ensure!(left.is_empty(), "the package manager succeeded, but did not {}", left.join(", "));
        Ok(displaced)
    }

    fn require_none_vital(&self, absent: &[Wanted<'_>]) -> Result<()> {
        if absent.is_empty() {
            return Ok(());
        }
        let installed = self.survey(absent)?;
        for program in VITAL_PROGRAMS {
            if let Some(owner) = self.owner_of(&self.host.resolve(program)?)? {
                let goes = absent.iter().flat_map(|it| installed.named(it.name)).any(|package| package.name == owner);
                ensure!(!goes, "{owner} is listed as absent, but the node cannot be managed without its {program}");
            }
        }
        Ok(())
    }

    /// dpkg and rpm refuse where apt and dnf would also remove whatever depends on it.
    fn remove(&self, absent: &[Wanted<'_>]) -> Result<()> {
        if absent.is_empty() {
            return Ok(());
        }
        let (command, separator) = match self.family {
            Family::Debian => (apt::unattended(Command::new("dpkg", ["--remove"])), ':'),
            Family::RedHat => (Command::new("rpm", ["--erase", "--allmatches"]), '.'),
        };
        let installed = self.survey(absent)?;
        let packages = absent.iter().flat_map(|it| installed.named(it.name));
        let mut names: Vec<_> = packages.map(|it| format!("{}{separator}{}", it.name, it.architecture)).collect();
        names.dedup();
        if names.is_empty() { Ok(()) } else { self.run("remove", command.args(names).deadline(DEADLINE)) }
    }

    /// What `spec` pins stays as it is. apt has files that say so.
    pub fn upgrade_all(&self, spec: &[Wanted<'_>]) -> Result<()> {
        let _turn = take_turn();
        self.finish_interrupted()?;
        if self.family == Family::RedHat {
            let pinned = spec.iter().filter(|it| matches!(it.state, PackageState::Version(_)) || it.is_absent());
            let excluded = pinned.map(|it| format!("--exclude={}", dnf::argument(it.name, None)));
            return self.run("upgrade", dnf::dnf(["--refresh", "upgrade"]).args(excluded));
        }
        self.refresh_lists(&[])?;
        self.run("upgrade", apt::apt_get(["--with-new-pkgs", "upgrade"]))
    }

    /// Fails unless the one repository answers and, for apt, its signature holds.
    pub fn read_repository(&self, id: &str, file: &str) -> Result<()> {
        let _turn = take_turn();
        match self.family {
            Family::Debian => self.refresh_lists(&[
                &format!("-oDir::Etc::SourceList={file}"),
                "-oDir::Etc::SourceParts=/dev/null",
                "--no-list-cleanup",
            ]),
            Family::RedHat => {
                let command = dnf::dnf(["--refresh", "--repo", id, "makecache"]);
                self.run("read the repository", command.deadline(REFRESH_DEADLINE))
            }
        }
    }

    fn run(&self, operation: &str, command: Command) -> Result<()> {
        let output = self.output(command)?;
        if output.status.success() { Ok(()) } else { fail(operation, &output) }
    }
}

/// Fails with the lines that name the cause.
fn fail<T>(operation: &str, output: &Output) -> Result<T> {
    let lines: Vec<_> = output.stderr.lines().chain(output.stdout.lines()).collect();
    let find = |signs: &[&str]| signs.iter().find_map(|sign| lines.iter().position(|line| line.contains(sign)));
    if let Some(index) = find(&SIGNS_OF_A_LOCK) {
        bail!(Waiting::because(format!("the package manager is busy: {}", lines[index].trim())));
    }
    let Some(index) = find(&SIGNS_OF_A_CAUSE) else { bail!("{operation}: {}", output.complaint()) };
    let details = lines[index + 1..].iter().take_while(|line| line.starts_with([' ', '\t'])).take(5);
    let words: Vec<_> = [&lines[index]].into_iter().chain(details).flat_map(|line| line.split_whitespace()).collect();
    bail!("{operation}: {}", plain_text(&words.join(" "), 700))
}
