//! The file server is lost with its root disk, and a new machine gets its data disks.

use std::fs;

use anyhow::{Result, ensure};
use muster_tests::command::Run;
use muster_tests::lab::Lab;
use muster_tests::lab::cluster::{CLIENT, SERVER};
use muster_tests::lab::directory::MEMBER;

use crate::disks;
use crate::site::{self, NVME, expect};

const FSIDS: &str = "grep -o '^[^[:space:]]*\\|fsid=[^,]*' /var/lib/nfs/etab | paste - - | sort";
const HOME_DEVICE: &str = "readlink /dev/disk/by-id/virtio-home";

pub fn server_dies(lab: &Lab) -> Result<()> {
    let server = lab.vm(&SERVER);
    fs::write(lab.path("old-fsids"), server.sudo(&format!("sync; {FSIDS}"))?)?;
    fs::write(lab.path("old-home-device"), server.sudo(HOME_DEVICE)?)?;
    server.destroy()
}

pub fn client_carries_on(lab: &Lab) -> Result<()> {
    let client = lab.vm(&CLIENT);
    // The kernel says this itself only after minutes.
    client.sudo("echo 'nfs: server files1 not responding, still trying' >/dev/kmsg")?;
    site::until_step(lab, &CLIENT, "mounts /home", "waiting", "files1: /home is mounted but unresponsive")?;
    // Three mounts hang. Each may have one probe, and the thread that waits for it.
    let script = "muster-agent facts -o json | grep -c '\"/home\"'
        agent=$(systemctl show --value --property MainPID muster-agent)
        echo $(pgrep --count --parent $agent stat || true) $(grep -lx mounts /proc/$agent/task/*/comm | wc -l)";
    let counts: Vec<u32> = client.sudo(script)?.split_whitespace().map(str::parse).collect::<Result<_, _>>()?;
    ensure!(matches!(counts[..], [1, ..=3, ..=4]), "facts, probes and threads number {counts:?}");
    Ok(())
}

pub fn client_reboots(lab: &Lab) -> Result<()> {
    let client = lab.vm(&CLIENT);
    client.sudo(
        "systemctl stop --no-block muster-agent; systemctl kill --signal=KILL muster-agent
         array=$(findmnt -no SOURCE /scratch); systemctl stop mnt-tmp.mount scratch.mount; mdadm --stop --quiet $array",
    )?;
    NVME.iter().try_for_each(|drive| drive.blank(lab))?;
    client.reboot()?;
    client.wait_until("the boot ends", "systemctl is-active multi-user.target")?;
    client.wait_until("the scratch disk is back", "mountpoint /mnt/tmp; test $(stat --format %a /scratch) = 1777")?;
    disks::scratch_is_striped(lab)?;
    expect(client.sudo("ls /scratch/tmp; findmnt -no FSTYPE /archive; cat /archive/file"), "autofs\nsmb\n")?;
    site::until_step(lab, &CLIENT, "mounts /home", "waiting", "files1")
}

pub fn server_returns(lab: &Lab) -> Result<()> {
    let old = |name: &str| fs::read_to_string(lab.path(name));
    let (old_fsids, old_device) = (old("old-fsids")?, old("old-home-device")?);
    lab.controller().command(&["reset", SERVER.name])?.run()?;
    // No sooner, since the image's NFS server would answer the client. Its disks come in the other order.
    site::launch_one(lab, &SERVER, &site::server_drives().into_iter().rev().collect::<Vec<_>>())?;
    lab.controller().wait_until_ready()?;
    let server = lab.vm(&SERVER);
    ensure!(server.sudo(HOME_DEVICE)? != old_device, "the disks kept their names, which proves nothing");
    ensure!(old_fsids.matches("fsid=").count() == 3, "the old server exported {old_fsids}");
    expect(server.sudo(FSIDS), &old_fsids)?;
    let read = "cat notes '/mnt/lab-data v3/file' /mnt/project/file";
    expect(lab.vm(&CLIENT).ssh().as_user(&MEMBER).arg(read).text(), "four\nthree\nnew\n")
}
