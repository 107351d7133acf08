//! The systemd units behind a mount point, for `mounts` and `disks` alike.

use std::{collections::BTreeSet, path::Path, time::Duration};

use anyhow::{Result, bail, ensure};

use super::{image, points};
use crate::{
    host::{
        Command, Host, mounts,
        systemd::{self, UNIT_DIRECTORY, systemctl},
    },
    plan::{Context, HEADER, Plan},
};

/// What systemd and the mount helpers say around the cause of a failure.
const BOILERPLATE: [&str; 9] = [
    "Failed to mount",
    "Failed with result",
    "Mount process exited",
    "Consumed ",
    "Killing process",
    "remains running",
    "Refer to the mount.cifs",
    "dmesg(1)",
    "Created symlink",
];

pub struct Unit {
    pub what: String,
    pub path: String,
    pub kind: String,
    pub options: String,
    /// Units, beyond those that systemd infers from the paths.
    pub after: String,
    /// How long mounting may take, and unmounting too.
    pub seconds: u32,
    pub is_on_demand: bool,
}

impl Unit {
    pub fn text(&self) -> Result<String> {
        let Self { kind, after, seconds, .. } = self;
        let mut order = if after.is_empty() { String::new() } else { format!("After={after}\n") };
        // systemd 239 infers this only for the lines of fstab, and services would start on the bare directory.
        if !self.is_on_demand && !self.options.split(',').any(|option| ["nofail", "_netdev"].contains(&option)) {
            order += "Before=local-fs.target\n";
        }
        let order = if order.is_empty() { order } else { format!("[Unit]\n{order}\n") };
        let (what, path, options) = (value(&self.what)?, value(&self.path)?, value(&self.options)?);
        Ok(format!("{order}[Mount]\nWhat={what}\nWhere={path}\nType={kind}\nOptions={options}\nTimeoutSec={seconds}\n"))
    }

    pub fn start(&self, context: &Context) -> Result<()> {
        let host = &context.host;
        // The new mount would hide Muster's earlier ones within it, which are mounted again in their turn.
        let within = points(&context.desired.spec)
            .filter(|it| it.item != self.path && Path::new(&it.item).starts_with(&self.path));
        for point in within.map(|key| key.item).collect::<BTreeSet<_>>().iter().rev() {
            if host.exists(&format!("{UNIT_DIRECTORY}/{}", systemd::mount_unit(point)))
                && mounts::mounted_at(host, point)?.is_some()
            {
                stop(host, point)?;
            }
        }
        if !mounts::is_set_aside(host, &self.path)? {
            return start(host, &self.path);
        }
        // To systemd, the unit is active already.
        if self.kind == "none" {
            host.run(&Command::new("mkdir", ["--parents", "--", &self.what]))?;
        }
        let mount = Command::new("mount", ["-t", &self.kind, "-o", &self.options, "--", &self.what, &self.path]);
        let output = host.output(&mount.deadline(Duration::from_secs(self.seconds.into())))?;
        ensure!(output.status.success(), "{}", output.complaint());
        Ok(())
    }
}

/// systemd refuses a mount point that a link leads to, in words that name neither.
pub fn require_real_path(host: &Host, path: &str) -> Result<()> {
    let ancestors: Vec<_> = Path::new(path).ancestors().filter_map(Path::to_str).collect();
    for ancestor in ancestors.into_iter().rev() {
        if let Ok(target) = std::fs::read_link(host.rooted(ancestor)) {
            bail!("{ancestor} is a link to {}, and systemd mounts only on a real path: name that", target.display());
        }
    }
    Ok(())
}

/// Whether Muster's unit mounts this source, even if the ledger has been lost. The kernel does not name a bind's.
pub fn is_musters(host: &Host, path: &str, source: &str) -> Result<bool> {
    let text = host.read_text(&format!("{UNIT_DIRECTORY}/{}", systemd::mount_unit(path)))?;
    Ok(text.starts_with(HEADER) && text.contains(&format!("\nWhat={}\n", value(source)?)))
}

pub fn value(text: &str) -> Result<String> {
    ensure!(
        !text.ends_with([' ', '\\']),
        "a systemd unit cannot hold {text:?}, which ends with a space or a backslash"
    );
    Ok(text.replace('%', "%%"))
}

/// `systemctl` says only that the job failed, so the cause is taken from the journal.
fn start(host: &Host, path: &str) -> Result<()> {
    let unit = systemd::mount_unit(path);
    let output = host.output(&systemctl("start", &[&unit]))?;
    if output.status.success() {
        ensure!(mounts::mounted_at(host, path)?.is_some(), "systemd did not mount it");
        return Ok(());
    }
    host.output(&Command::new("journalctl", ["--sync"]))?;
    bail!(cause(&unit, &systemd::last_words(host, &unit)).unwrap_or_else(|| output.complaint()))
}

/// `journal` has the newest line first.
pub fn cause(unit: &str, journal: &[String]) -> Option<String> {
    let telling =
        systemd::last_attempt(unit, journal).filter(|line| !BOILERPLATE.iter().any(|noise| line.contains(noise)));
    let mut lines: Vec<_> = telling.map(|line| line.trim_start_matches(&format!("{unit}: ")).trim()).collect();
    lines.reverse();
    lines.dedup();
    (!lines.is_empty()).then(|| lines.join(" "))
}

pub fn plan_stop(plan: &mut Plan) {
    let path = plan.key.item.clone();
    plan.call(format!("unmount {path}"), move |Context { host, .. }| stop(host, &path));
}

fn stop(host: &Host, path: &str) -> Result<()> {
    // systemd would also unmount the image's, beneath it.
    if mounts::is_set_aside(host, path)? {
        return host.run(&Command::new("umount", ["--", path])).map(drop);
    }
    // systemd would first unmount what lies within and stop the services that use it, and only then fail.
    let users = mounts::users_of(host.root(), path);
    ensure!(users.is_empty(), "unmount {path}: it is in use by {}", users.join(", "));
    let output = host.output(&systemctl("stop", &[&systemd::mount_unit(path)]))?;
    if mounts::mounted_at(host, path)?.is_some() {
        let journal = systemd::last_words(host, &systemd::mount_unit(path));
        let cause = journal.into_iter().find(|line| line.starts_with("umount") || line.contains("timed out"));
        bail!("unmount {path}: {}", cause.unwrap_or_else(|| output.complaint()));
    }
    Ok(())
}

/// Undoes all but the mount itself.
pub fn plan_removal(plan: &mut Plan) -> Result<()> {
    let is_in_fstab = image::plan_fstab(plan, false)?;
    if plan.finish_files()? || is_in_fstab {
        plan.reload_systemd();
    }
    plan.remove_scaffold(&plan.key.item);
    image::plan_return(plan, is_in_fstab)?;
    plan.remember(None);
    Ok(())
}
