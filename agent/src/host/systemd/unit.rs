//! All that systemd says of one unit, and the files that it would read for it.

use std::{path::Path, time::Duration};

use anyhow::{Result, ensure};

use super::{UNIT_DIRECTORY, UnitState, systemctl};
use crate::host::Host;

/// The search path of systemd.unit(5), less what generators and `systemd-run` fill.
const DIRECTORIES: [&str; 9] = [
    "/etc/systemd/system.control",
    "/run/systemd/system.control",
    UNIT_DIRECTORY,
    "/etc/systemd/system.attached",
    "/run/systemd/system",
    "/run/systemd/system.attached",
    "/usr/local/lib/systemd/system",
    "/usr/lib/systemd/system",
    "/lib/systemd/system",
];
const SHOW: &str = "show --property=Id,Names,LoadState,ActiveState,UnitFileState,FragmentPath,SourcePath,Job,\
    Type,RemainAfterExit,Result,ExecMainCode,ExecMainStatus,TriggeredBy,Triggers,NRestarts,ActiveEnterTimestampMonotonic";

pub struct Unit {
    /// Its own name. `systemctl enable` takes no alias.
    pub id: String,
    /// With the aliases.
    pub names: Vec<String>,
    pub state: UnitState,
    pub is_masked: bool,
    /// It does its work and is then inactive.
    pub runs_once: bool,
    /// Its last run ended well. systemd forgets this of a unit that nothing refers to.
    pub has_succeeded: bool,
    /// It is starting or stopping, or is about to.
    pub is_busy: bool,
    /// systemd has been asked to start or stop it.
    pub has_job: bool,
    /// Its last run ended badly.
    pub has_failed: bool,
    /// How often `Restart=` has started it, since anything else last did.
    pub restarts: u32,
    /// When it last turned active, on the monotonic clock.
    pub active_at: Option<Duration>,
    /// The sockets, timers and paths that start it.
    pub triggered_by: Vec<String>,
    pub triggers: Vec<String>,
    /// Its unit file, and what a generator made that from.
    pub sources: Vec<String>,
}

impl Unit {
    pub fn find(host: &Host, name: &str) -> Result<Self> {
        Ok(Self::parse(name, &host.run(&systemctl(SHOW, &[name]))?))
    }

    /// With one command. There must be a name, or systemd describes itself.
    pub fn find_all(host: &Host, names: &[&str]) -> Result<Vec<Self>> {
        let shown = host.run(&systemctl(SHOW, names))?;
        let units: Vec<_> =
            names.iter().zip(shown.split("\n\n")).map(|(name, shown)| Self::parse(name, shown)).collect();
        ensure!(units.len() == names.len(), "`systemctl show` described {} of {} units", units.len(), names.len());
        Ok(units)
    }

    fn parse(name: &str, shown: &str) -> Self {
        let value = |key: &str| {
            let value = shown.lines().find_map(|line| line.strip_prefix(key)?.strip_prefix('='));
            value.filter(|value| !value.is_empty())
        };
        // Newer versions quote a name that has a backslash.
        let unquoted = |word: &str| match word.strip_prefix('"') {
            Some(quoted) => quoted.trim_end_matches('"').replace(r"\\", r"\"),
            None => word.to_owned(),
        };
        let list = |key| value(key).unwrap_or_default().split_whitespace().map(unquoted).collect();
        let is = |key, wanted| value(key) == Some(wanted);
        let state = UnitState::parse(shown);
        let has_job = value("Job").is_some_and(|job| job != "0");
        let active_at = value("ActiveEnterTimestampMonotonic").and_then(|micros| micros.parse().ok());
        Self {
            id: value("Id").unwrap_or(name).to_owned(),
            names: list("Names"),
            state,
            is_masked: is("LoadState", "masked"),
            runs_once: is("Type", "oneshot") && is("RemainAfterExit", "no"),
            // `reset-failed` clears the result, and leaves the status.
            has_succeeded: is("Result", "success") && is("ExecMainCode", "1") && is("ExecMainStatus", "0"),
            is_busy: state.starting || is("ActiveState", "deactivating") || has_job,
            has_job,
            has_failed: value("Result").is_some_and(|result| result != "success"),
            restarts: value("NRestarts").and_then(|count| count.parse().ok()).unwrap_or(0),
            active_at: active_at.filter(|micros| *micros > 0).map(Duration::from_micros),
            triggered_by: list("TriggeredBy"),
            triggers: list("Triggers"),
            sources: ["FragmentPath", "SourcePath"].into_iter().filter_map(value).map(str::to_owned).collect(),
        }
    }
}

/// Whether systemd must reload to see a change of this file.
pub fn is_unit_file(path: &str) -> bool {
    DIRECTORIES.iter().any(|directory| Path::new(path).starts_with(directory) && path != *directory)
}

/// Every file and drop-in directory that systemd looks for under this name.
pub fn paths_of(unit: &str) -> Vec<String> {
    let (stem, kind) = unit.rsplit_once('.').unwrap_or((unit, "service"));
    let (prefix, instance) = stem.split_once('@').map_or((stem, None), |(prefix, instance)| (prefix, Some(instance)));
    let forms = |prefix: &str| match instance {
        Some(instance) => vec![format!("{prefix}@{instance}.{kind}"), format!("{prefix}@.{kind}")],
        None => vec![format!("{prefix}.{kind}")],
    };
    let mut names = forms(prefix);
    let mut drop_ins = [names.clone(), vec![kind.to_owned()]].concat();
    for (dash, _) in prefix.match_indices('-') {
        drop_ins.extend(forms(&prefix[..=dash]));
        drop_ins.extend(instance.map(|_| format!("{}.{kind}", &prefix[..=dash])));
    }
    names.extend(drop_ins.iter().map(|name| format!("{name}.d")));
    DIRECTORIES.iter().flat_map(|directory| names.iter().map(move |name| format!("{directory}/{name}"))).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_instance_reads_its_template_its_prefixes_and_its_type() {
        let paths = paths_of("site-worker@a-1.service");
        let names: Vec<_> = paths.iter().filter_map(|path| path.strip_prefix("/usr/lib/systemd/system/")).collect();
        assert_eq!(
            names.join(" "),
            "site-worker@a-1.service site-worker@.service site-worker@a-1.service.d site-worker@.service.d service.d \
             site-@a-1.service.d site-@.service.d site-.service.d"
        );
        assert!(paths.iter().all(|path| is_unit_file(path)) && !is_unit_file("/etc/systemd/system.conf"));
    }

    #[test]
    fn names_are_read_with_and_without_quotes() {
        let unit = Unit::parse("b.service", "Id=a\\x2d.service\nNames=\"a\\\\x2d.service\" b.service\nJob=\n");
        assert_eq!(unit.names, [unit.id.as_str(), "b.service"]);
    }
}
