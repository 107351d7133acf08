//! Network filesystems, binds and tmpfs, each as a systemd mount unit. A mount that is in use is never forced.

pub(super) mod clients;
mod health;
mod homes;
pub(super) mod image;
pub(super) mod labels;
mod settings;
mod smb;
#[cfg(test)]
mod tests;
mod tree;
pub(super) mod unit;

use std::time::Duration;

use anyhow::{Result, ensure};
use muster_proto::{
    StepName,
    spec::{Mount, Source},
    v1::StepState,
};
use serde::{Deserialize, Serialize};

use self::{health::Health, unit::Unit};
use super::Step;
use crate::{
    engine::{Kept, Outcome},
    host::{
        Access,
        mounts::{has_automount, is_set_aside, mounted_at},
        systemd::{self, systemctl},
    },
    plan::{Context, Plan, parent},
};

pub(super) use self::tree::{is_remote, point_under, points};

pub const STEP: Step = Step {
    packages: |context, path, family| {
        context.desired.spec.mounts.get(path).map(|mount| clients::packages(mount, family)).unwrap_or_default()
    },
    optional: |context, path| context.desired.spec.mounts.get(path).is_some_and(|mount| !mount.required),
    // One dead server must not hold up the mounts from the others.
    parallel: true,
    // No deadline can end a look at a mount point that lies on a dead server.
    patience: Duration::from_secs(900),
    unsafe_to_interrupt: true,
    ..Step::new(StepName::Mounts, items, plan)
};

/// How Muster last mounted the item.
#[derive(PartialEq, Eq, Serialize, Deserialize)]
struct Note {
    source: String,
    options: String,
    automount: bool,
}

fn items(context: &Context) -> Vec<String> {
    let spec = &context.desired.spec;
    let homes = homes::points(spec).next().map(|_| homes::ITEM.to_owned());
    let labels = context.host.has_selinux().then(|| labels::ITEM.to_owned());
    spec.mounts.keys().map(ToString::to_string).chain(homes).chain(labels).collect()
}

fn plan(plan: &mut Plan) -> Result<()> {
    let path = plan.key.item.as_str();
    if path == homes::ITEM {
        return homes::plan(plan);
    } else if path == labels::ITEM {
        return labels::plan(plan);
    }
    let note = plan.recall::<Note>();
    let (found, mut is_armed) = (mounted_at(plan.host, path)?, has_automount(plan.host, path)?);
    let Some(mount) = plan.spec.mounts.get(path) else {
        if note.is_some() {
            plan_unmount(plan, found.is_some(), is_armed);
        }
        return unit::plan_removal(plan);
    };
    let (source, options) = (mount.source.to_string(), settings::options(plan.spec, path, mount));
    let wanted = Note { source, options, automount: mount.automount };
    let is_current = note.as_ref() == Some(&wanted);
    // Unmounting a tmpfs would empty it.
    let is_resized = !is_current
        && mount.source == Source::Tmpfs
        && note.as_ref().is_none_or(|note| (&note.source, note.automount) == (&wanted.source, wanted.automount));

    let stays = match &found {
        Some(found) if note.is_none() => {
            let source = &found.source;
            let is_same = *source == wanted.source
                || matches!(mount.source, Source::Cvmfs(_)) && source == "cvmfs2"
                || unit::is_musters(plan.host, path, &wanted.source)?;
            if !is_same && image::plan_covering(plan)? {
                return Ok(());
            }
            ensure!(is_same, "{source} is mounted on {path}, and Muster did not mount it");
            true
        }
        Some(_) if is_current => {
            !tree::is_remote(plan.spec, path) || health::probe(plan.host, path, mount)? == Health::Sound
        }
        Some(_) => is_resized,
        None => is_current && is_armed && mount.automount && !has_failed(plan)?,
    };
    if !stays {
        // What is mounted stays until its replacement can be had.
        if !is_current || found.is_some() {
            plan.context.heed_wait(plan.key)?;
        }
        plan_unmount(plan, found.is_some(), is_armed && !is_current);
        if found.is_none() && !is_armed {
            plan_mount_point(plan)?;
        }
        is_armed &= is_current;
    }
    if let Some(credentials) = &mount.credentials {
        smb::plan_credentials(plan, credentials)?;
    }
    settings::plan_units(plan, mount)?;
    if plan.finish_files()? | image::plan_fstab(plan, true)? {
        plan.reload_systemd();
    }
    if stays && is_resized {
        plan.run(systemctl("reload", &[&systemd::mount_unit(path)]));
    }
    if !is_current {
        plan.memorise(&wanted)?;
    }
    if !stays {
        // systemd arms no automount on a path that has a mount.
        if mount.automount && !is_armed && !is_set_aside(plan.host, path)? {
            plan.run(systemctl("start", &[&systemd::automount_unit(path)]));
        }
        // An automount too, so that a mistake shows now and not at some user's first access.
        plan_mount(plan, mount.clone(), settings::unit(plan.spec, path, mount));
    } else if found.is_none() {
        plan.outcome = Outcome::new(StepState::Ok, "mounts at its first use");
    }
    plan.watch(if mount.automount { Kept::Automount(path.into()) } else { Kept::Mount(path.into()) });
    Ok(())
}

fn has_failed(plan: &Plan) -> Result<bool> {
    Ok(plan.host.output(&systemctl("is-failed --quiet", &[&systemd::mount_unit(&plan.key.item)]))?.status.success())
}

fn plan_mount_point(plan: &mut Plan) -> Result<()> {
    let path = plan.key.item.as_str();
    unit::require_real_path(plan.host, path)?;
    if !tree::is_remote(plan.spec, parent(path)) {
        return plan.scaffold(path);
    }
    // On a share it is never removed, since that would detach what other nodes have mounted on it.
    if plan.host.directory(path)?.is_none() {
        plan.directory(path, Access::mode(0o755))?;
    }
    Ok(())
}

fn plan_mount(plan: &mut Plan, mount: Mount, unit: Unit) {
    let key = plan.key.clone();
    plan.call(format!("mount {} on {}", mount.source, key.item), move |context| {
        let mounted = clients::prepare(&context.host, &mount).and_then(|()| unit.start(context));
        let Err(cause) = mounted else { return Ok(()) };
        context.heed_wait(&key)?;
        Err(health::explain(&key.item, &mount, &format!("{cause:#}")))
    });
}

/// Stopping an automount detaches whatever is on it, busy or not, so the mount goes first.
fn plan_unmount(plan: &mut Plan, is_mounted: bool, disarm: bool) {
    if is_mounted {
        unit::plan_stop(plan);
    }
    if disarm {
        plan.run(systemctl("stop", &[&systemd::automount_unit(&plan.key.item)]));
    }
}
