//! dnf. It removes nothing to make way for a package, unless that is listed as absent.

use anyhow::{Result, ensure};
use muster_proto::spec::PackageState;

use super::{DEADLINE, Manager, Wanted, fail, survey::split_name};
use crate::host::{Command, Family};

pub(super) fn dnf<const N: usize>(arguments: [&str; N]) -> Command {
    let options = ["--assumeyes", "--setopt=exit_on_lock=True", "--setopt=clean_requirements_on_remove=False"];
    Command::new("dnf", options).args(arguments).deadline(DEADLINE)
}

/// `NAME-VERSION-RELEASE.ARCHITECTURE`, with the parts that there are.
pub(super) fn argument(name: &str, version: Option<&str>) -> String {
    let (name, architecture) = split_name(name, Family::RedHat);
    let part = |separator: char, part: Option<&str>| part.map(|part| format!("{separator}{part}")).unwrap_or_default();
    // dnf reads an architecture only after a name or a release.
    let release = (architecture.is_some() && version.is_some_and(|version| !version.contains('-'))).then_some("*");
    format!("{name}{}{}{}", part('-', version), part('-', release), part('.', architecture))
}

impl Manager<'_> {
    pub(super) fn install_with_dnf(&self, wanted: &[Wanted<'_>], spec: &[Wanted<'_>]) -> Result<()> {
        let installed = self.survey(spec)?;
        let (gone, to_go): (Vec<Wanted>, Vec<_>) =
            spec.iter().filter(|it| it.is_absent()).partition(|it| installed.meets(**it));
        // So that none comes back as a weak dependency. On the command line, this adds to the site's own exclusions.
        let mut request: Vec<_> = gone.iter().map(|it| format!("--exclude={}", argument(it.name, None))).collect();
        request.extend(wanted.iter().map(|it| match it.state {
            PackageState::Version(version) => argument(it.name, Some(version)),
            _ => argument(it.name, None),
        }));
        request.extend(installed.pins(spec).map(|(name, version)| argument(name, Some(version))));
        if to_go.is_empty() {
            return self.run("install", dnf(["install"]).args(request));
        }

        let rehearsal = self.output(dnf(["--assumeno", "install", "--allowerasing"]).args(&request))?;
        if !rehearsal.stdout.contains("Dependencies resolved.") {
            return fail("install", &rehearsal);
        }
        let is_listed = |name: &&str| to_go.iter().any(|it| split_name(it.name, Family::RedHat).0 == *name);
        let (listed, others): (Vec<_>, Vec<_>) = removals(&rehearsal.stdout).partition(is_listed);
        ensure!(others.is_empty(), "install: dnf would remove {}; list what may go as absent", others.join(", "));
        let going = to_go.iter().filter(|it| listed.contains(&split_name(it.name, Family::RedHat).0));
        self.require_none_vital(&going.copied().collect::<Vec<_>>())?;
        self.run("install", dnf(["install"]).args((!listed.is_empty()).then_some("--allowerasing")).args(request))
    }
}

/// The names in dnf's table that stand under a heading such as `Removing dependent packages:`.
fn removals(table: &str) -> impl Iterator<Item = &str> {
    let mut is_removing = false;
    table.lines().filter_map(move |line| {
        let Some(row) = line.strip_prefix(' ') else {
            is_removing = line.starts_with("Removing");
            return None;
        };
        // The rest of a row with a long name is on a line of its own, further in.
        row.split(' ').next().filter(|name| is_removing && !name.is_empty())
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    const TABLE: &str = "Installing:\n clock-b  noarch 1.0-1 site 6 k\nRemoving dependent packages:\n \
        clock-a  noarch 1.0-1 @site 4\n a-very-long-name\n          noarch 1.0-1 @site 4\n\nTransaction Summary\n";

    #[test]
    fn names_are_written_and_read_as_dnf_has_them() {
        assert_eq!(Vec::from_iter(removals(TABLE)), ["clock-a", "a-very-long-name"]);
        assert_eq!(argument("glibc.i686", Some("2.34")), "glibc-2.34-*.i686");
        assert_eq!(argument("glibc:i686", None), "glibc.i686");
        assert_eq!(argument("python3.11", Some("3.11.*")), "python3.11-3.11.*");
    }

    #[test]
    fn fuzz_dnf_tables() {
        muster_fuzz::text(&[TABLE], |table| assert!(table.contains("Removing") || removals(table).next().is_none()));
    }
}
