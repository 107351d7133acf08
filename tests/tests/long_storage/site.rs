//! What the site has before the run, and how the test looks at its nodes.

use std::fs::{self, File};
use std::io::Write;
use std::os::unix::fs::FileExt;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use muster_tests::command::{Run, eventually};
use muster_tests::lab::cluster::{self, CLIENT, MACHINES, SERVER};
use muster_tests::lab::{Drive, Guest, Lab, Machine, PATIENCE, directory, ssh};
use serde_json::Value;

const fn virtio(serial: &'static str, mib: u64) -> Drive {
    Drive { serial, is_nvme: false, mib }
}

pub const HOME: Drive = virtio("home", 320);
pub const SINGLE: Drive = virtio("single", 32);
const OLD: Drive = virtio("old", 8);
pub const FOREIGN: [Drive; 3] = [virtio("foreign-fs", 8), virtio("foreign-raw", 8), virtio("foreign-table", 8)];
const OTHERS: [Drive; 3] = [virtio("added", 100), virtio("stripe0", 32), virtio("stripe1", 32)];
pub const NVME: [Drive; 2] =
    [Drive { serial: "local0", is_nvme: true, mib: 200 }, Drive { serial: "local1", is_nvme: true, mib: 200 }];

pub const SMB_PASSWORD: &str = "Arch1ve,with=a comma";

pub fn server_drives() -> Vec<&'static Drive> {
    [&HOME, &SINGLE, &OLD].into_iter().chain(&OTHERS).chain(&FOREIGN).collect()
}

/// Applies the inventory, with the lines that these words hide.
pub fn apply(lab: &Lab, words: &[&str]) -> Result<()> {
    let text = include_str!("../../lab/storage.yaml").replace("ADMIN_KEY", &ssh::admin_public_key(lab)?);
    lab.controller().apply(&words.iter().fold(text, |text, word| text.replace(&format!("  #{word} "), "  ")))
}

pub fn prepare(lab: &Lab) -> Result<()> {
    server_drives().into_iter().chain(&NVME).try_for_each(|drive| drive.blank(lab))?;
    fs::create_dir(lab.path("theirs"))?;
    fs::write(lab.path("theirs/thesis"), "ten years of work\n")?;
    let [with_filesystem, with_archive, with_table] = &FOREIGN;
    for drive in [&OLD, with_filesystem] {
        Command::new("mke2fs").args(["-q", "-t", "ext4", "-d"]).arg(lab.path("theirs")).arg(drive.file(lab)).run()?;
    }
    let open = |drive: &Drive| File::options().write(true).open(drive.file(lab));
    open(with_archive)?.write_all_at(b"a raw dump that no tool knows", 1 << 20)?;
    // One Linux partition of 4 MiB at 1 MiB, and the boot signature. The partition itself is blank.
    open(with_table)?.write_all_at(&[0, 0, 0, 0, 0x83, 0, 0, 0, 0, 8, 0, 0, 0, 32, 0, 0], 446)?;
    open(with_table)?.write_all_at(&[0x55, 0xaa], 510)?;

    fs::create_dir(lab.path("archive"))?;
    directory::samba_tool(lab, &["user", "add", "archivist", SMB_PASSWORD]).run()?;
    // The lab's directory is root's alone.
    let share =
        format!("[archive]\npath = {}\nread only = no\nadmin users = archivist\n", lab.path("archive").display());
    File::options().append(true).open(lab.path("dc/etc/smb.conf"))?.write_all(share.as_bytes())?;

    cluster::define(lab)?;
    apply(lab, &["nested"])?;
    lab.controller().set_secret("archive_password", SMB_PASSWORD)?;
    lab.controller().serve()
}

pub fn launch_one(lab: &Lab, machine: &'static Machine, drives: &[&Drive]) -> Result<()> {
    lab.vm(machine).launch(&Guest::prepare()?, &lab.controller().text(&["user-data", machine.name])?, 0, drives)
}

pub fn launch(lab: &Lab) -> Result<()> {
    launch_one(lab, &SERVER, &server_drives())?;
    launch_one(lab, &CLIENT, &NVME.each_ref())?;
    lab.controller().wait_until_ready()?;
    // Otherwise each login starts a user manager, which takes seconds under emulation.
    MACHINES.iter().try_for_each(|machine| lab.vm(machine).sudo("loginctl enable-linger labadmin").map(drop))
}

/// Waits until the controller shows the item in that state, with those words in its detail.
pub fn until_step(lab: &Lab, machine: &Machine, step_and_item: &str, state: &str, words: &str) -> Result<()> {
    let (name, item) = step_and_item.split_once(' ').context("write STEP ITEM")?;
    eventually(&format!("{step_and_item} on {} is {state}: {words}", machine.name), PATIENCE, || {
        let node = lab.controller().json(&["show", machine.name])?;
        let mut steps = node["steps"].as_array().context("there are no steps")?.iter();
        let step = steps.find(|step| step["name"] == name && step["item"] == item).context("there is no such item")?;
        let says_so = step["detail"].as_str().is_some_and(|detail| detail.contains(words));
        ensure!(node["online"] == true && step["state"] == state && says_so, "it is {step}");
        Ok(())
    })
}

pub fn look_for_drift(lab: &Lab, machine: &'static Machine) -> Result<()> {
    lab.vm(machine).sudo("systemctl kill --signal=HUP --kill-who=main muster-agent").map(drop)
}

pub fn nothing_is_planned(lab: &Lab) -> Result<()> {
    for machine in MACHINES {
        let planned: Value = serde_json::from_str(&lab.vm(machine).sudo("muster-agent plan -o json")?)?;
        let steps = planned["steps"].as_array().context("the plan lists no steps")?;
        let unsettled: Vec<_> =
            steps.iter().filter(|step| step["state"] != "ok" && step["item"] != "/lustre").collect();
        ensure!(steps.len() > 5 && unsettled.is_empty(), "{} plans {unsettled:#?}", machine.name);
    }
    Ok(())
}

#[track_caller]
pub fn expect(printed: Result<String>, wanted: &str) -> Result<()> {
    let printed = printed?;
    ensure!(printed == wanted, "at {}, expected {wanted:?} and got {printed:?}", std::panic::Location::caller());
    Ok(())
}
