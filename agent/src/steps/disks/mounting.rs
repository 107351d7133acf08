//! Mounts a volume's filesystem by its UUID, and tends it while it is mounted.

use anyhow::{Result, ensure};
use muster_proto::spec::Disk;

use super::{Found, Volume, filesystem, patience, quota};
use crate::{
    engine::{Kept, Outcome},
    host::{Access, block::Device, mounts::mounted_at, systemd},
    plan::Plan,
    steps::mounts::{
        image,
        unit::{self, Unit},
    },
};

/// Nothing is formatted for a mount point that something else holds. False until the image's mount is set aside.
pub fn has_room(plan: &mut Plan, volume: &Volume) -> Result<bool> {
    let tops: Vec<_> = volume.members.iter().flat_map(|member| member.device.tops(plan.host)).collect();
    has_room_for(plan, &tops)
}

fn has_room_for(plan: &mut Plan, devices: &[Device]) -> Result<bool> {
    let path = plan.key.item.as_str();
    let Some(mounted) = mounted_at(plan.host, path)? else {
        return unit::require_real_path(plan.host, path).map(|()| true);
    };
    let is_ours = Device::at(plan.host, &mounted.source).is_some_and(|device| devices.contains(&device));
    ensure!(
        is_ours || image::plan_covering(plan)?,
        "{} is mounted on {path}, and `devices` does not lead to it",
        mounted.source
    );
    Ok(is_ours)
}

pub fn plan(plan: &mut Plan, volume: &Volume, found: &Found) -> Result<()> {
    let (path, disk) = (plan.key.item.as_str(), volume.disk);
    let (by_uuid, options) = (format!("/dev/disk/by-uuid/{}", found.signature.uuid), options(disk));
    if !has_room_for(plan, std::slice::from_ref(&found.device))? {
        return Ok(());
    }
    let unit = Unit {
        what: by_uuid.clone(),
        path: path.into(),
        kind: found.signature.kind.clone(),
        options: options.clone(),
        after: String::new(),
        seconds: 600,
        is_on_demand: false,
    };
    // Only wanted: a boot that lacks the disk waits for it a while, and then goes on.
    plan.unit(&systemd::mount_unit(path), &unit.text()?, "local-fs.target")?;
    if plan.finish_files()? | image::plan_fstab(plan, true)? {
        plan.reload_systemd();
    }
    let mut memory = volume.memory.clone();
    let is_new = !std::mem::take(&mut memory.making).is_empty();
    if is_new {
        memory.bytes = found.device.bytes(plan.host);
    }
    // What is adopted must not pass for Muster's own once `adopt` is taken away.
    if !disk.adopt {
        memory.uuid = Some(found.signature.uuid.clone());
    }

    let Some(mounted) = mounted_at(plan.host, path)? else {
        if let Some(twin) = Device::at(plan.host, &by_uuid).filter(|device| *device != found.device) {
            anyhow::bail!("{} has the same UUID as {}: detach the copy", twin.node(), found.device.node());
        }
        memory.options = Some(options);
        plan.memorise(&memory)?;
        plan.scaffold(path)?;
        let point = path.to_owned();
        plan.call(format!("mount {} on {path}", found.device.node()), move |context| {
            unit.start(context).map_err(|cause| cause.context(format!("mount {point}")))?;
            if is_new { context.host.relabel(&point) } else { Ok(()) }
        });
        plan.incomplete = true;
        return Ok(());
    };

    plan.watch(Kept::Mount(path.into()));
    if let Some(mode) = disk.mode {
        plan.directory(path, Access::mode(mode.bits()))?;
    }
    if !disk.adopt && !mounted.options.starts_with("ro") {
        let bytes = found.device.bytes(plan.host);
        if std::mem::replace(&mut memory.bytes, bytes) != bytes {
            plan.run(filesystem::grow(found, path));
        }
        quota::plan(plan, volume, found, &mounted)?;
        memory.has_quota = disk.quota.is_some();
    }
    // An unmount, however short, would fail the clients of an export.
    if *memory.options.get_or_insert_with(|| options.clone()) != options {
        plan.outcome = Outcome::warning("its new options take effect at the next boot");
    }
    plan.memorise(&memory)
}

/// An ephemeral volume is often not there at boot, so the boot does not wait for it.
fn options(disk: &Disk) -> String {
    let own = disk.options.as_ref().map_or("defaults", |options| options.as_str());
    let added = [disk.quota.map(|_| quota::MOUNT_OPTION), disk.ephemeral.then_some("nofail")];
    [own].into_iter().chain(added.into_iter().flatten()).collect::<Vec<_>>().join(",")
}

/// The volume stays on its devices, and is taken over if the entry comes back.
pub fn plan_removal(plan: &mut Plan) -> Result<()> {
    let path = plan.key.item.as_str();
    let was_mounted_by_us = !plan.context.ledger.read(|records| records.files_of(plan.key)).is_empty();
    patience::end(path);
    if was_mounted_by_us && mounted_at(plan.host, path)?.is_some() {
        unit::plan_stop(plan);
    }
    unit::plan_removal(plan)
}
