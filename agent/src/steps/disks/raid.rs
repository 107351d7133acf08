//! RAID 0, with mdadm.

use std::collections::BTreeSet;

use anyhow::{Context, Result, ensure};

use super::Volume;
use crate::{
    engine::Outcome,
    host::{Command, block::Device},
    plan::Plan,
};

/// Reaches past mdadm's own room to the first stripe, which would make the next array look like the old filesystem.
const HEAD_BYTES: u64 = 256 << 20;

/// The array, once it runs.
pub fn plan(plan: &mut Plan, volume: &Volume) -> Result<Option<Device>> {
    let Some((first, signature)) = volume.ours().next() else {
        volume.plan_to_make(plan)?;
        plan_creation(plan, volume);
        return Ok(None);
    };
    let is_one = volume.ours().all(|(_, other)| other.uuid == signature.uuid);
    ensure!(is_one, "{} belong to more than one array", volume.listed());
    let holders: BTreeSet<_> = volume.ours().flat_map(|(device, _)| device.holders(plan.host)).collect();
    if let Some(array) = holders.iter().find(|array| array.bytes(plan.host) > 0) {
        if let Some(spare) = volume.blanks().next() {
            plan.outcome = Outcome::warning(format!("{} is unused: RAID 0 does not grow", spare.link));
        }
        return Ok(Some(array.clone()));
    }

    let examined = plan.host.run(&Command::new("mdadm", ["--examine", "--export", &first.node()]))?;
    let expected = examined.lines().find_map(|line| line.strip_prefix("MD_DEVICES=")?.parse().ok());
    let expected =
        expected.with_context(|| format!("mdadm does not say how large the array of {} is", first.node()))?;
    let is_whole = volume.ours().count() >= expected;
    if !is_whole {
        volume.plan_to_give_up(plan, expected)?;
    }
    // udev leaves the members that it has seen in an array that is not started.
    holders.iter().for_each(|array| plan.run(Command::new("mdadm", ["--stop", &array.node()])));
    if is_whole {
        let members = volume.ours().map(|(device, _)| device.node());
        plan.run(Command::new("mdadm", ["--assemble", &link(volume)]).args(members));
    } else {
        volume.plan_to_wipe_ours(plan);
        for (device, _) in volume.ours() {
            let length = device.bytes(plan.host).min(HEAD_BYTES).to_string();
            plan.run(Command::new("blkdiscard", ["--zeroout", "--length", &length, &device.node()]));
        }
        plan_creation(plan, volume);
    }
    Ok(None)
}

fn link(volume: &Volume) -> String {
    format!("/dev/md/{}", volume.mark.label())
}

fn plan_creation(plan: &mut Plan, volume: &Volume) {
    // With the home host `any`, udev starts the array whatever the node is called, and with no mdadm.conf.
    let create = Command::new("mdadm", ["--create", &link(volume), "--run", "--level=0", "--metadata=1.2"])
        .args(["--homehost=any".to_owned(), format!("--name={}", volume.mark.label())])
        .args((volume.members.len() == 1).then_some("--force"))
        .args([format!("--raid-devices={}", volume.members.len())]);
    plan.run(create.args(volume.members.iter().map(|member| member.device.node())));
}
