//! apt. An installation is rehearsed first, to learn what it would take away.

use std::collections::BTreeMap;

use anyhow::{Result, bail, ensure};
use muster_proto::spec::PackageState;

use super::{
    DEADLINE, Manager, REFRESH_DEADLINE, Wanted, fail,
    survey::{Installed, Package, provided_names, split_name},
    unless_busy,
};
use crate::{
    engine::Waiting,
    host::{Command, Family},
};

/// What a node needs to be reached and managed. None ever makes way for another package.
const VITAL: [&str; 4] = ["openssh-server", "sudo", "sudo-rs", "muster-agent"];
/// What it needs to boot, to have a network and to keep time. These make way only if they are listed as absent.
const FOUNDATIONS: [&str; 13] = [
    "muster",
    "systemd",
    "systemd-sysv",
    "udev",
    "cloud-init",
    "netplan.io",
    "network-manager",
    "ifupdown",
    "isc-dhcp-client",
    "dhcpcd-base",
    "systemd-resolved",
    "nftables",
    TIME_DAEMON,
];
const TIME_DAEMON: &str = "time-daemon";
const CHRONY: &str = "chrony";

/// The arguments of `apt-get install`, by the package that each is about.
type Request = BTreeMap<String, String>;

/// What apt says that it would do.
#[derive(Debug, Default, PartialEq)]
struct DryRun {
    /// Each with its version.
    installs: Vec<(String, String)>,
    removals: Vec<String>,
}

pub(super) fn unattended(command: Command) -> Command {
    // needrestart would restart services, this agent among them.
    command.env("DEBIAN_FRONTEND", "noninteractive").env("UCF_FORCE_CONFFOLD", "1").env("NEEDRESTART_SUSPEND", "1")
}

/// Otherwise an unknown name with a dot in it is taken for a regular expression.
const NO_REGEX: &str = "-oAPT::Cmd::Pattern-Only=true";

pub(super) fn apt_get<const N: usize>(arguments: [&str; N]) -> Command {
    let options = [
        "--quiet",
        "--yes",
        NO_REGEX,
        "-oDPkg::Lock::Timeout=5",
        "-oDpkg::Use-Pty=0",
        "-oDpkg::Options::=--force-confdef",
        "-oDpkg::Options::=--force-confold",
        // A site may have turned it on, and it would remove what has nothing to do with the request.
        "-oAPT::Get::AutomaticRemove=false",
    ];
    unattended(Command::new("apt-get", options).args(arguments)).deadline(DEADLINE)
}

fn argument(Wanted { name, state }: Wanted<'_>) -> (String, String) {
    let argument = match state {
        PackageState::Present => name.to_owned(),
        PackageState::Absent => format!("{name}-"),
        PackageState::Version(version) => format!("{name}={version}"),
    };
    (name.to_owned(), argument)
}

impl Manager<'_> {
    /// Returns the packages that made way, and that are not listed as absent.
    pub(super) fn install_with_apt(&self, wanted: &[Wanted<'_>], spec: &[Wanted<'_>]) -> Result<Vec<String>> {
        let installed = self.survey(spec)?;
        let added = self.add_architectures(wanted, &installed.native)?;
        let result = self.with_fresh_lists(|| self.rehearse_and_install(wanted, spec, &installed));
        for architecture in added.iter().filter(|_| result.is_err()) {
            // One that the mirror lacks would fail every later refresh. dpkg keeps one that is in use.
            self.host.output(&Command::new("dpkg", ["--remove-architecture", architecture]))?;
        }
        result
    }

    fn add_architectures<'w>(&self, wanted: &[Wanted<'w>], native: &str) -> Result<Vec<&'w str>> {
        let mut added = Vec::new();
        for architecture in wanted.iter().filter_map(|it| split_name(it.name, Family::Debian).1) {
            let foreign = self.host.run(&Command::new("dpkg", ["--print-foreign-architectures"]))?;
            if !foreign.lines().chain([native, "all"]).any(|known| known == architecture) {
                self.run("add an architecture", Command::new("dpkg", ["--add-architecture", architecture]))?;
                added.push(architecture);
            }
        }
        Ok(added)
    }

    fn rehearse_and_install(&self, wanted: &[Wanted<'_>], spec: &[Wanted<'_>], now: &Installed) -> Result<Vec<String>> {
        let mut request: Request = wanted.iter().copied().map(argument).collect();
        request.extend(now.pins(spec).map(|(name, version)| (name.to_owned(), format!("{name}={version}"))));
        // So that none comes back as a recommendation or a dependency.
        let gone: Vec<_> = spec.iter().filter(|it| it.is_absent() && now.meets(**it)).map(|it| it.name).collect();
        for name in self.known_to_apt(&gone)? {
            request.extend([argument(Wanted { name: &name, state: &PackageState::Absent })]);
        }
        let has_pin = wanted.iter().any(|it| matches!(it.state, PackageState::Version(_)));
        let held = self.host.run(&Command::new("apt-mark", ["showhold"]))?;
        let held: Vec<_> = held.lines().collect();

        // Each round that does not end adds a package to the request.
        let rehearsal = loop {
            let command = apt_get(["--simulate", "--allow-downgrades", "--allow-change-held-packages", "install"]);
            let output = self.host.output(&command.args(request.values()))?;
            if !output.status.success() {
                if has_pin && self.add_versioned_dependencies(&output.stdout, spec, &mut request)? {
                    continue;
                }
                let named = unmet_dependencies(&output.stdout).map(|(name, _)| name).find(|name| held.contains(name));
                return fail(&named.map_or("install".into(), is_held), &output);
            }
            let rehearsal = DryRun::parse(&output.stdout);
            match self.loss(&rehearsal, spec, now)? {
                None => break rehearsal,
                // freeipa-client throws timesyncd out, and only recommends chrony.
                Some(TIME_DAEMON) if !request.contains_key(CHRONY) => request.insert(CHRONY.into(), CHRONY.into()),
                Some(lost) => {
                    bail!("install: apt would remove {}, {}", rehearsal.removals.join(", "), why_kept(lost, spec))
                }
            };
        };
        for name in rehearsal.installs.iter().map(|(name, _)| name).chain(&rehearsal.removals) {
            ensure!(!held.contains(&name.as_str()), is_held(name));
        }
        let no_removal = rehearsal.removals.is_empty().then_some("--no-remove");
        self.run("install", apt_get(["--allow-downgrades", "install"]).args(no_removal).args(request.values()))?;
        let is_listed = |name: &String| spec.iter().any(|it| it.is_absent() && it.name == name);
        Ok(rehearsal.removals.into_iter().filter(|name| !is_listed(name)).collect())
    }

    /// apt considers only the newest version of a dependency. Returns whether there was any to add.
    fn add_versioned_dependencies(&self, refusal: &str, spec: &[Wanted<'_>], request: &mut Request) -> Result<bool> {
        let before = request.len();
        for (name, relation) in unmet_dependencies(refusal) {
            let Some((operator, bound)) = relation.filter(|_| !request.contains_key(name)) else { continue };
            if let Some(listed) = spec.iter().find(|it| it.name == name && *it.state != PackageState::Present) {
                request.extend([argument(*listed)]);
                continue;
            }
            // The newest comes first.
            let versions = self.host.run(&Command::new("apt-cache", [NO_REGEX, "madison", name]))?;
            for version in
                versions.lines().filter(|line| line.ends_with("Packages")).filter_map(|it| it.split('|').nth(1))
            {
                let comparison = Command::new("dpkg", ["--compare-versions", version.trim(), operator, bound]);
                if self.host.output(&comparison)?.status.success() {
                    request.insert(name.to_owned(), format!("{name}={}", version.trim()));
                    break;
                }
            }
        }
        Ok(request.len() > before)
    }

    /// Something that the node has and must keep, and would not have afterwards.
    fn loss<'s>(&self, rehearsal: &DryRun, spec: &[Wanted<'s>], now: &Installed) -> Result<Option<&'s str>> {
        if rehearsal.removals.is_empty() {
            return Ok(None);
        }
        let mut after = without(now, rehearsal.removals.iter().map(String::as_str));
        if !rehearsal.installs.is_empty() {
            let versions = rehearsal.installs.iter().map(|(name, version)| format!("{name}={version}"));
            let records = self.host.run(&Command::new("apt-cache", [NO_REGEX, "show"]).args(versions))?;
            after.packages.extend(records.split("\n\n").filter_map(package_of));
        }
        let unlisted = without(now, spec.iter().filter(|it| it.is_absent()).map(|it| it.name));
        let present = |name| Wanted { name, state: &PackageState::Present };
        let kept = VITAL.map(present).into_iter().chain(spec.iter().copied().filter(|it| !it.is_absent()));
        let kept = kept.filter(|it| now.meets(*it));
        let mut kept = kept.chain(FOUNDATIONS.map(present).into_iter().filter(|it| unlisted.meets(*it)));
        Ok(kept.find(|it| !after.meets(*it)).map(|it| it.name))
    }

    /// Those of the names that apt has a version of, as it writes them.
    pub(super) fn known_to_apt(&self, names: &[&str]) -> Result<Vec<String>> {
        if names.is_empty() {
            return Ok(Vec::new());
        }
        let policy = self.host.run(&Command::new("apt-cache", [NO_REGEX, "policy"]).args(names.iter().copied()))?;
        let lines: Vec<_> = policy.lines().collect();
        let known = lines.windows(3).filter(|it| it[1].starts_with("  Installed:") && !it[2].ends_with("(none)"));
        Ok(known.filter_map(|it| it[0].strip_suffix(':')).map(str::to_owned).collect())
    }

    /// One dead repository must not keep out the packages of the others.
    fn with_fresh_lists<T>(&self, work: impl FnOnce() -> Result<T>) -> Result<T> {
        match (unless_busy(self.refresh_lists(&[]))?, work()) {
            (Err(stale), Err(error)) if !error.is::<Waiting>() => bail!("{error:#}; before that, {stale:#}"),
            (_, result) => result,
        }
    }

    pub(super) fn refresh_lists(&self, options: &[&str]) -> Result<()> {
        let command = apt_get(["-oAPT::Update::Error-Mode=any", "update"]).args(options.iter().copied());
        self.run("refresh the package lists", command.deadline(REFRESH_DEADLINE))
    }

    /// A dpkg that was stopped half-way refuses all else until it has finished.
    pub(super) fn finish_interrupted(&self) -> Result<()> {
        const OPERATION: &str = "finish an interrupted installation";
        if self.family != Family::Debian || !self.is_interrupted()? {
            return Ok(());
        }
        let command = Command::new("dpkg", ["--force-confdef", "--force-confold", "--configure", "--pending"]);
        // It may have been stopped before it came to a dependency.
        unless_busy(self.run(OPERATION, unattended(command).deadline(DEADLINE)))?
            .or_else(|_| self.run(OPERATION, apt_get(["--fix-broken", "--no-remove", "install"])))
    }
}

fn is_held(name: &str) -> String {
    format!("{name} is held on this node, and would have to change; `apt-mark unhold {name}` allows that")
}

fn why_kept(lost: &str, spec: &[Wanted<'_>]) -> String {
    if VITAL.contains(&lost) {
        format!("and the node cannot be managed without {lost}")
    } else if spec.iter().any(|it| it.name == lost) {
        format!("and the inventory needs {lost}")
    } else {
        format!("and leave the node without {lost}; list what may go as absent")
    }
}

fn without<'a>(installed: &'a Installed, names: impl Iterator<Item = &'a str>) -> Installed {
    let gone: Vec<_> = names.flat_map(|name| installed.named(name)).collect();
    let mut rest = installed.clone();
    rest.packages.retain(|package| !gone.contains(&package));
    rest
}

/// From a record of `apt-cache show`.
fn package_of(record: &str) -> Option<Package> {
    let field = |name: &str| record.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(": "));
    Some(Package {
        name: field("Package")?.into(),
        architecture: field("Architecture")?.into(),
        version: field("Version")?.into(),
        provides: provided_names(field("Provides").unwrap_or_default()),
        is_whole: true,
    })
}

/// From lines such as ` tool : Depends: lib (= 1.0) but 2.0 is to be installed`: the name, the operator and the version.
fn unmet_dependencies(refusal: &str) -> impl Iterator<Item = (&str, Option<(&str, &str)>)> {
    refusal.lines().filter_map(|line| {
        let mut words = line.split_once("Depends: ")?.1.split_whitespace();
        let name = words.next()?;
        let operator = words.next().and_then(|word| word.strip_prefix('('));
        // apt prints `<` for what dpkg writes `<<`.
        let operator = operator.map(|operator| match operator {
            "<" => "<<",
            ">" => ">>",
            other => other,
        });
        Some((name, operator.zip(words.next().and_then(|word| word.strip_suffix(')')))))
    })
}

impl DryRun {
    fn parse(simulation: &str) -> Self {
        let mut rehearsal = Self::default();
        for line in simulation.lines() {
            match line.split_whitespace().collect::<Vec<_>>()[..] {
                ["Remv" | "Purg", name, ..] => rehearsal.removals.push(name.to_owned()),
                ["Inst", name, ref rest @ ..] => {
                    let version = rest.iter().find_map(|word| word.strip_prefix('('));
                    rehearsal.installs.extend(version.map(|version| (name.to_owned(), version.to_owned())));
                }
                _ => {}
            }
        }
        rehearsal
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SIMULATION: &str = "Remv systemd-timesyncd [252.39-1] [c:amd64 ]\n\
        Inst libc6:i386 [2.35-1] (2.36-9 Debian:12/stable [i386])\nConf libc6:i386 (2.36-9 Debian:12/stable [i386])\n";
    const REFUSAL: &str = " tool : Depends: lib (< 2.0) but 2.0 is to be installed\n        \
        PreDepends: other but it is not going to be installed\n";

    #[test]
    fn what_apt_says_is_read() {
        let installs = vec![("libc6:i386".into(), "2.36-9".into())];
        assert_eq!(DryRun::parse(SIMULATION), DryRun { installs, removals: vec!["systemd-timesyncd".into()] });
        assert_eq!(Vec::from_iter(unmet_dependencies(REFUSAL)), [("lib", Some(("<<", "2.0"))), ("other", None)]);
    }

    #[test]
    fn fuzz_apt_output() {
        muster_fuzz::text(&[SIMULATION, REFUSAL], |text| {
            let removals = DryRun::parse(text).removals;
            let mut names = removals.iter().map(String::as_str).chain(unmet_dependencies(text).map(|(name, _)| name));
            assert!(names.all(|name| !name.is_empty() && !name.contains(char::is_whitespace)));
        });
    }
}
