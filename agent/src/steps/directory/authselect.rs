//! A machine whose PAM and NSS are authselect's keeps its profile and its features. `--force` is never used.

use std::{fs, time::SystemTime};

use anyhow::{Context as _, Result};

use super::{
    access, pam,
    site_files::{self, Wanted},
    sssd,
};
use crate::{
    host::{Access, Command, Entry, Host, systemd::systemctl},
    plan::{HEADER, Plan, Undo, parent},
    state,
};

const CONFIG: &str = "/etc/authselect/authselect.conf";
const CUSTOM: &str = "/etc/authselect/custom";
const STOCK: &str = "/usr/share/authselect/default";
/// A profile here takes the place of the stock one of its name.
const VENDOR: &str = "/usr/share/authselect/vendor";
/// The stock `sssd` with the check of `login_groups`. A link in [`VENDOR`] switches it on whole.
const OVERLAY: &str = "/usr/share/muster-agent/authselect-sssd";
const BACKUPS: &str = "/var/lib/authselect/backups";
const SSSD: &str = "sssd";
const HOMES: &str = "with-mkhomedir";
const SUDO: &str = "with-sudo";

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Selection {
    profile: String,
    features: Vec<String>,
}

impl Selection {
    /// As `authselect current --raw` prints it, and as its configuration file holds it.
    fn parse(text: &str) -> Option<Self> {
        let mut words = text.lines().filter(|line| !line.starts_with('#')).flat_map(str::split_whitespace);
        Some(Self { profile: words.next()?.to_owned(), features: words.map(str::to_owned).collect() })
    }

    pub fn select(&self) -> Command {
        Command::new("authselect", ["select", "--quiet", &self.profile]).args(&self.features)
    }

    /// Whether it is what FreeIPA's installer selects, or what release 0.1.0 did.
    fn is_forced(&self) -> bool {
        self.profile == SSSD && self.features.iter().all(|own| [HOMES, SUDO].contains(&own.as_str()))
    }

    fn has_more_than(&self, other: &Self) -> bool {
        self.profile.starts_with("custom/") || self.features.iter().any(|own| !other.features.contains(own))
    }
}

/// Nothing if authselect was never used here, or if the files have been edited since.
pub fn current(host: &Host) -> Result<Option<Selection>> {
    if !host.exists(CONFIG)
        || !host.has_program("authselect")
        || !host.output(&Command::new("authselect", ["check"]))?.status.success()
    {
        return Ok(None);
    }
    Ok(Selection::parse(&host.run(&Command::new("authselect", ["current", "--raw"]))?))
}

/// Gives the profile's templates what they lack, and returns what to select.
pub fn plan_profile(plan: &mut Plan, current: &Selection, wanted: Wanted) -> Result<Selection> {
    let (host, mut selection) = (plan.host, current.clone());
    let vendors = |profile: &str| {
        let path = format!("{VENDOR}/{profile}");
        host.resolve(&path).map(|target| (target != OVERLAY && host.exists(&target)).then_some(path))
    };
    let mut own = match current.profile.strip_prefix("custom/") {
        Some(name) => Some(format!("{CUSTOM}/{name}")),
        None => vendors(&current.profile)?,
    };
    if own.is_none() {
        // The other stock profiles differ from this one in where users come from, and share its features.
        selection.profile = SSSD.into();
        own = vendors(SSSD)?;
    }
    let directory = own.clone().unwrap_or_else(|| format!("{STOCK}/{SSSD}"));
    let mut templates = String::new();
    for name in names_in(host, &directory)? {
        let path = format!("{directory}/{name}");
        let is_template = name.ends_with("-auth") || name == "nsswitch.conf";
        if is_template {
            templates += &host.read_text(&path)?;
        }
        if own.is_some() && is_template {
            plan_own_template(plan, &path, &name, wanted)?;
        } else if own.is_none() && wanted.group_rules {
            let copy = format!("{OVERLAY}/{name}");
            if !(is_template && plan_copy(plan, &path, &copy, &name, wanted)?) {
                plan.link(&copy, &path)?;
            }
        }
    }
    if own.is_none() && wanted.group_rules {
        plan.link(&format!("{VENDOR}/{SSSD}"), OVERLAY)?;
    }
    for feature in [HOMES].into_iter().chain(wanted.sudo.then_some(SUDO)) {
        if templates.contains(&format!("\"{feature}\"")) && !selection.features.iter().any(|own| own == feature) {
            selection.features.push(feature.into());
        }
    }
    Ok(selection)
}

fn names_in(host: &Host, directory: &str) -> Result<Vec<String>> {
    let entries = fs::read_dir(host.rooted(directory)).with_context(|| format!("list {directory}"))?;
    let mut names: Vec<_> = entries.flatten().filter_map(|entry| entry.file_name().into_string().ok()).collect();
    names.sort();
    Ok(names)
}

/// A template may be a link to a package's file, which is not Muster's to edit.
fn plan_own_template(plan: &mut Plan, path: &str, name: &str, wanted: Wanted) -> Result<()> {
    match plan.context.ledger.original(path)?.or(plan.host.read(path)?) {
        Some(Entry::Link { target }) => {
            let source = if target.starts_with('/') { target } else { format!("{}/{target}", parent(path)) };
            plan_copy(plan, &source, path, name, wanted).map(drop)
        }
        _ => site_files::plan_file(plan, path, wanted),
    }
}

/// Returns false, and plans nothing, if the source will do as it is.
fn plan_copy(plan: &mut Plan, source: &str, path: &str, name: &str, wanted: Wanted) -> Result<bool> {
    let original = plan.host.read_text(source)?;
    let mut text = wanted.with_sssd(name, &original).with_context(|| source.to_owned())?;
    if wanted.has_group_rules_in(&text) && !pam::rules(&text).any(|rule| access::is_group_rule(&rule)) {
        text.insert_str(0, &access::group_rules());
    }
    if text != original {
        plan.file(path, format!("{HEADER}{text}"), Access::root(0o644), Undo::Restore)?;
    }
    Ok(text != original)
}

/// Undoes an `authselect select --force` that cost the site something, from the backup that it made. Returns whether
/// there is one. With `is_in_use`, a backup that could not take sssd is left, since the users would lose their logins.
pub fn plan_recovery(plan: &mut Plan, is_in_use: bool) -> Result<bool> {
    let host = plan.host;
    let Some(current) = current(host)?.filter(Selection::is_forced) else { return Ok(false) };
    let Some(name) = newest_backup(host) else { return Ok(false) };
    let read = |file: &str| host.read_text(&format!("{BACKUPS}/{name}/{file}"));
    let stacks = [read("system-auth")?, read("password-auth")?];
    let has_more = match Selection::parse(&read("authselect.conf")?) {
        Some(earlier) => earlier.has_more_than(&current),
        None => {
            let now: Vec<_> = pam::stack(host, "system-auth")?.into_iter().map(|rule| rule.module).collect();
            stacks.iter().flat_map(|text| pam::rules(text)).any(|rule| !now.contains(&rule.module))
        }
    };
    if !has_more {
        return Ok(false);
    }
    if is_in_use && stacks.iter().any(|text| pam::with_sssd(text).is_err()) {
        tracing::warn!("authselect's backup {name} has PAM rules that are no longer in use, and no place for sssd");
        return Ok(false);
    }
    // The restored rules do not ask sssd, and would admit every user with a key whom NSS still finds.
    plan.run(systemctl("disable --now", &[sssd::UNIT]));
    plan.run(Command::new("authselect", ["backup-restore", &name]));
    Ok(true)
}

/// One that is older than the agent is of the image's making.
fn newest_backup(host: &Host) -> Option<String> {
    let agent_came = fs::metadata(host.rooted(state::DIRECTORY)).ok()?.created().ok()?;
    let made = |name: &str| fs::metadata(host.rooted(&format!("{BACKUPS}/{name}"))).ok()?.modified().ok();
    let backups = names_in(host, BACKUPS).ok()?.into_iter().filter_map(|name| Some((made(&name)?, name)));
    backups.filter(|(at, _): &(SystemTime, _)| *at >= agent_came).max().map(|(_, name)| name)
}
