//! Filesystems on the node's own disks. Only a blank device, or one that bears the volume's mark, is written to.
//!
//! A volume is built from the bottom up, one layer a round, and each round looks at the devices afresh.

mod adopt;
mod filesystem;
mod lvm;
mod mark;
mod members;
mod memory;
mod mounting;
mod patience;
mod quota;
mod raid;
#[cfg(test)]
mod tests;

use anyhow::Result;
use muster_proto::{
    StepName,
    spec::{Disk, Filesystem, Layout},
};

use self::{mark::Mark, members::Member, memory::Memory};
use super::{Step, package_unless_present, step};
use crate::{
    engine::JobResult,
    host::block::{self, Device, Signature},
    plan::{Context, Plan},
};

pub const STEP: Step = Step {
    packages: |context, path, _| packages(context, path),
    converge,
    parallel: true,
    unsafe_to_interrupt: true,
    ..Step::new(StepName::Disks, |context| context.desired.spec.disks.keys().map(ToString::to_string).collect(), plan)
};

/// One entry of `disks`, and what is known of it.
struct Volume<'a> {
    disk: &'a Disk,
    mark: Mark,
    members: Vec<Member>,
    memory: Memory,
}

/// A filesystem that can be mounted.
struct Found {
    device: Device,
    signature: Signature,
}

fn packages(context: &Context, path: &str) -> Vec<&'static str> {
    let Some(disk) = context.desired.spec.disks.get(path).filter(|disk| !disk.adopt) else { return Vec::new() };
    let for_filesystem = match disk.fs.unwrap_or_default() {
        Filesystem::Xfs => ("mkfs.xfs", "xfsprogs"),
        Filesystem::Ext4 => ("mkfs.ext4", "e2fsprogs"),
    };
    let for_layout = match disk.layout {
        Layout::Single => None,
        Layout::Lvm => Some(("lvm", "lvm2")),
        Layout::Raid0 => Some(("mdadm", "mdadm")),
    };
    let needed = [for_filesystem].into_iter().chain(for_layout);
    needed.flat_map(|(program, package)| package_unless_present(context, program, package)).collect()
}

fn converge(step: &Step, context: &Context, items: &[String]) -> JobResult {
    let disks = items.iter().filter_map(|path| context.desired.spec.disks.get(path.as_str()));
    for pattern in disks.filter(|disk| !disk.adopt).flat_map(|disk| &disk.devices) {
        block::matching(&context.host, pattern).iter().for_each(|(_, device)| device.rescan(&context.host));
    }
    let result = step::converge_each(step, context, items);
    result.outcomes.iter().filter(|(_, outcome)| outcome.state.is_done()).for_each(|(path, _)| patience::end(path));
    result
}

fn plan(plan: &mut Plan) -> Result<()> {
    let path = plan.key.item.as_str();
    let Some(disk) = plan.spec.disks.get(path) else { return mounting::plan_removal(plan) };
    let devices = members::find(plan.host, plan.spec, path, disk)?;
    let (mark, memory) = (Mark::new(&plan.spec.cluster, path), Memory::recall(plan));
    let mut volume = Volume { disk, mark, members: Vec::new(), memory };
    let found = if disk.adopt {
        Some(adopt::find(plan.host, path, disk, &devices)?)
    } else {
        volume.members = members::inspect(plan.host, &volume, devices)?;
        members::require_usable(&volume)?;
        if !mounting::has_room(plan, &volume)? {
            return Ok(());
        }
        let device = match disk.layout {
            Layout::Single => volume.members.first().map(|member| member.device.clone()),
            Layout::Lvm => lvm::plan(plan, &volume)?,
            Layout::Raid0 => raid::plan(plan, &volume)?,
        };
        device.map(|device| filesystem::plan(plan, &volume, device)).transpose()?.flatten()
    };
    match found {
        Some(found) => mounting::plan(plan, &volume, &found)?,
        None => plan.incomplete = true,
    }
    Ok(())
}
