//! What is installed, by the word of dpkg or rpm.

use std::collections::BTreeSet;

use anyhow::{Result, ensure};
use muster_proto::spec::PackageState;

use super::{Manager, Wanted};
use crate::host::{Command, Family};

/// Each line has a package's status, name, architecture and version, and then what else it provides.
const DPKG_FORMAT: &str = "--showformat=${db:Status-Status},${Package},${Architecture},${Version},${Provides}\\n";
const RPM_FORMAT: &str = "--queryformat=installed,%{NAME},%{ARCH},%{EPOCHNUM}:%{VERSION}-%{RELEASE},\\n";
const WHOLE: [&str; 3] = ["installed", "triggers-pending", "triggers-awaited"];
const HALF: [&str; 3] = ["unpacked", "half-configured", "half-installed"];
/// dnf writes these after a dot, which a name may hold too.
const RPM_ARCHITECTURES: [&str; 6] = ["x86_64", "i686", "aarch64", "ppc64le", "s390x", "noarch"];

#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) struct Package {
    pub name: String,
    pub architecture: String,
    pub version: String,
    pub provides: Vec<String>,
    /// Otherwise its installation was cut short.
    pub is_whole: bool,
}

#[derive(Clone)]
pub(super) struct Installed {
    family: Family,
    /// dpkg's own architecture.
    pub native: String,
    /// Names that apt takes for a foreign package, since there is no native one.
    only_foreign: BTreeSet<String>,
    pub packages: Vec<Package>,
}

/// A package's name, and the architecture that follows it.
pub(super) fn split_name(name: &str, family: Family) -> (&str, Option<&str>) {
    let dotted =
        || name.rsplit_once('.').filter(|(_, end)| family == Family::RedHat && RPM_ARCHITECTURES.contains(end));
    match name.split_once(':').or_else(dotted) {
        Some((name, "any" | "native")) => (name, None),
        Some((name, architecture)) => (name, Some(architecture)),
        None => (name, None),
    }
}

/// The names in a `Provides` field.
pub(super) fn provided_names(field: &str) -> Vec<String> {
    field.split(',').filter_map(|other| other.split_whitespace().next()).map(str::to_owned).collect()
}

impl Manager<'_> {
    pub fn list_installed(&self) -> Result<String> {
        let listing = self.host.run(&match self.family {
            Family::Debian => Command::new("dpkg-query", ["--show", DPKG_FORMAT]),
            Family::RedHat => Command::new("rpm", ["--query", "--all", RPM_FORMAT]),
        })?;
        // rpm lists the keys that it has imported among its packages, and in no fixed order.
        let lines: BTreeSet<_> = listing.lines().filter(|line| !line.contains(",gpg-pubkey,")).collect();
        Ok(lines.into_iter().flat_map(|line| [line, "\n"]).collect())
    }

    pub(super) fn survey(&self, wanted: &[Wanted<'_>]) -> Result<Installed> {
        let mut installed = Installed::parse(&self.list_installed()?, self.family);
        let is_foreign = |name: &&str| {
            installed.named(name).next().is_none() && installed.packages.iter().any(|package| package.name == *name)
        };
        let foreign: Vec<_> = wanted.iter().map(|it| it.name).filter(is_foreign).collect();
        let meant = self.known_to_apt(&foreign)?;
        installed.only_foreign = meant.iter().filter_map(|name| Some(name.split_once(':')?.0.to_owned())).collect();
        Ok(installed)
    }

    pub fn unmet<'w>(&self, wanted: &[Wanted<'w>]) -> Result<Vec<Wanted<'w>>> {
        if wanted.is_empty() {
            return Ok(Vec::new());
        }
        let installed = self.survey(wanted)?;
        let mut unmet: Vec<_> = wanted.iter().copied().filter(|it| !installed.meets(*it)).collect();
        let may_be_provided =
            |it: &Wanted| *it.state == PackageState::Present && split_name(it.name, self.family).0 == it.name;
        let present: Vec<_> = unmet.iter().filter(|it| may_be_provided(it)).map(|it| it.name).collect();
        if self.family == Family::RedHat && !present.is_empty() {
            let output = self.host.output(&Command::new("rpm", ["--query", "--whatprovides"]).args(present))?;
            let missing: Vec<_> =
                output.stdout.lines().filter_map(|it| it.strip_prefix("no package provides ")).collect();
            ensure!(output.status.success() || !missing.is_empty(), "query rpm: {}", output.complaint());
            unmet.retain(|it| !may_be_provided(it) || missing.contains(&it.name));
        }
        Ok(unmet)
    }

    /// The package that a file belongs to.
    pub(super) fn owner_of(&self, path: &str) -> Result<Option<String>> {
        let output = self.host.output(&match self.family {
            Family::Debian => Command::new("dpkg-query", ["--search", path]),
            Family::RedHat => Command::new("rpm", ["--query", "--queryformat=%{NAME}:\\n", "--file", path]),
        })?;
        let line = output.stdout.lines().last().filter(|_| output.status.success());
        Ok(line.and_then(|line| line.split_once(':')).map(|(name, _)| name.to_owned()))
    }

    pub(super) fn is_interrupted(&self) -> Result<bool> {
        let journal = std::fs::read_dir(self.host.root().join("var/lib/dpkg/updates"));
        Ok(journal.is_ok_and(|mut entries| entries.next().is_some())
            || self.survey(&[])?.packages.iter().any(|package| !package.is_whole))
    }
}

impl Installed {
    pub fn parse(listing: &str, family: Family) -> Self {
        let package = |line: &str| {
            let [status, name, architecture, version, provides] = line.splitn(5, ',').collect::<Vec<_>>()[..] else {
                return None;
            };
            let (provides, is_whole) = (provided_names(provides), WHOLE.contains(&status));
            let [name, architecture, version] = [name, architecture, version].map(str::to_owned);
            (is_whole || HALF.contains(&status)).then_some(Package { name, architecture, version, provides, is_whole })
        };
        let packages: Vec<_> = listing.lines().filter_map(package).collect();
        let native = packages.iter().find(|it| it.name == "dpkg").map(|it| it.architecture.clone()).unwrap_or_default();
        Self { family, native, only_foreign: BTreeSet::new(), packages }
    }

    /// The packages that the package manager means by this name.
    pub fn named<'a>(&'a self, name: &'a str) -> impl Iterator<Item = &'a Package> {
        let (name, architecture) = split_name(name, self.family);
        let is_any = architecture.is_none() && (self.family == Family::RedHat || self.only_foreign.contains(name));
        let architecture = architecture.unwrap_or(&self.native);
        self.packages.iter().filter(move |it| it.name == name && (is_any || self.is_for(it, architecture)))
    }

    fn is_for(&self, package: &Package, architecture: &str) -> bool {
        package.architecture == architecture || package.architecture == "all" && architecture == self.native
    }

    pub fn meets(&self, Wanted { name, state }: Wanted<'_>) -> bool {
        let (bare, architecture) = split_name(name, self.family);
        let provides = |it: &&Package| {
            it.provides.iter().any(|other| other == bare) && architecture.is_none_or(|wanted| self.is_for(it, wanted))
        };
        match state {
            PackageState::Present => {
                self.named(name).chain(self.packages.iter().filter(provides)).any(|it| it.is_whole)
            }
            PackageState::Absent => self.named(name).next().is_none(),
            PackageState::Version(wanted) => {
                self.named(name).any(|it| it.is_whole && fits(&it.version, wanted, self.family))
            }
        }
    }

    /// The versions that are pinned and in place, which an installation must leave alone.
    pub fn pins<'a>(&'a self, spec: &'a [Wanted<'a>]) -> impl Iterator<Item = (&'a str, &'a str)> {
        spec.iter().filter_map(|wanted| {
            let PackageState::Version(version) = wanted.state else { return None };
            let package = self.named(wanted.name).find(|it| fits(&it.version, version, self.family))?;
            Some((wanted.name, package.version.as_str()))
        })
    }
}

/// dnf lets a version go without its epoch or its release, and apt does not.
fn fits(version: &str, wanted: &str, family: Family) -> bool {
    let mut forms = vec![version];
    if family == Family::RedHat {
        forms.extend(version.split_once(':').map(|(_, rest)| rest));
        forms.extend(forms.clone().iter().filter_map(|form| Some(form.rsplit_once('-')?.0)));
    }
    forms.iter().any(|form| wanted.strip_suffix('*').map_or(*form == wanted, |start| form.starts_with(start)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn states_are_judged_as_the_package_managers_mean_them() {
        let listing = "installed,dpkg,amd64,1,\ninstalled,mawk,amd64,1.3-1,awk, other (= 1)\nconfig-files,vim,amd64,9,\n\
            unpacked,adcli,amd64,1,\ninstalled,r,x86_64,2:4.1-3.el9,\ninstalled,libz,i386,1,\ninstalled,py3.9,all,1,\n";
        for (name, state, family, expected) in [
            ("other", "present", Family::Debian, true),
            ("vim", "present", Family::Debian, false),
            ("adcli", "present", Family::Debian, false),
            ("adcli", "absent", Family::Debian, false),
            ("vim", "absent", Family::Debian, true),
            ("awk", "absent", Family::Debian, true),
            ("mawk", "1.3-1", Family::Debian, true),
            ("mawk", "1.3", Family::Debian, false),
            ("mawk", "1.*", Family::Debian, true),
            ("libz", "present", Family::Debian, false),
            ("libz:i386", "present", Family::Debian, true),
            ("mawk:i386", "present", Family::Debian, false),
            ("mawk:i386", "absent", Family::Debian, true),
            ("py3.9:amd64", "present", Family::Debian, true),
            ("r", "4.1", Family::RedHat, true),
            ("r", "2:4.1-3.el9", Family::RedHat, true),
            ("r", "4", Family::RedHat, false),
            ("r.x86_64", "4.1", Family::RedHat, true),
            ("r.i686", "present", Family::RedHat, false),
            ("py3.9", "present", Family::RedHat, true),
        ] {
            let wanted = Wanted { name, state: &state.parse().unwrap() };
            assert_eq!(Installed::parse(listing, family).meets(wanted), expected, "{name}: {state}");
        }
    }

    #[test]
    fn fuzz_package_lists() {
        muster_fuzz::text(&[&format!("{},a,all,1:2.3-4,b (= 1), c\n{},b,i386,2,\n", WHOLE[0], HALF[0])], |listing| {
            let installed = Installed::parse(listing, Family::RedHat);
            let is = |state: &str| installed.meets(Wanted { name: "a", state: &state.parse().unwrap() });
            assert!(!is("2.*") || is("present") && !is("absent"));
        });
    }
}
