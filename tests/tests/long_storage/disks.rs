//! What becomes of the nodes' disks.

use std::fs;

use anyhow::{Result, ensure};
use muster_tests::lab::cluster::{CLIENT, SERVER};
use muster_tests::lab::{Lab, Vm};

use crate::site::{self, FOREIGN, HOME, SINGLE, expect};

pub fn scratch_is_striped(lab: &Lab) -> Result<()> {
    let script = r#"
        array=/sys/block/$(basename "$(findmnt -no SOURCE /scratch)")
        echo $(cat "$array/md/level"; ls "$array/slaves"; findmnt -no FSTYPE /scratch; stat --format %a /scratch)
        grep -c "^What=/dev/disk/by-uuid/$(findmnt -no UUID /scratch)$" /etc/systemd/system/scratch.mount"#;
    expect(lab.vm(&CLIENT).sudo(script), "raid0 nvme0n1 nvme1n1 xfs 1777\n1\n")
}

/// The sizes of two filesystems in MiB, and what a second mounting of either would change.
fn measure(server: &Vm) -> Result<(Vec<u64>, String)> {
    let printed = server.sudo(
        "df --block-size=1M --output=size /srv/home /srv/single | tail -n 2 | xargs
         systemctl show --property InvocationID srv-home.mount srv-single.mount",
    )?;
    let (sizes, mountings) = printed.split_once('\n').unwrap_or_default();
    Ok((sizes.split(' ').map(str::parse).collect::<Result<_, _>>()?, mountings.to_owned()))
}

pub fn growth_and_refusals(lab: &Lab) -> Result<()> {
    let server = lab.vm(&SERVER);
    let foreign = || FOREIGN.iter().map(|drive| fs::read(drive.file(lab))).collect::<Result<Vec<_>, _>>();
    let (theirs, (small, mountings)) = (foreign()?, measure(&server)?);
    HOME.grow(&server, HOME.mib + 200)?;
    SINGLE.grow(&server, SINGLE.mib + 32)?;
    site::apply(lab, &["grown", "foreign"])?;

    for (item, words) in [
        ("/srv/a", "virtio-foreign-fs (/dev/vd"),
        ("/srv/a", "is left untouched: it holds data that Muster did not make for this mount point (ext4)"),
        ("/srv/b", "virtio-foreign-raw (/dev/vd"),
        ("/srv/c", "(dos partition table)"),
        ("/srv/d", "after 1s, no device matches /dev/disk/by-id/virtio-never-*"),
    ] {
        site::until_step(lab, &SERVER, &format!("disks {item}"), "failed", words)?;
    }
    site::apply(lab, &["grown"])?;
    lab.controller().wait_until_ready()?;
    server.sudo("sync")?;
    ensure!(foreign()? == theirs, "a foreign disk has changed");

    // Neither the added disk nor the grown one would be enough alone.
    let (large, still) = measure(&server)?;
    ensure!(large[0] > small[0] + 280 && large[1] > small[1] + 24, "{small:?} MiB became {large:?}");
    ensure!(still == mountings, "a volume was unmounted to grow it");
    Ok(())
}

pub fn unmounted_disk_is_not_exported(lab: &Lab) -> Result<()> {
    let try_it =
        "if mount -o vers=3,retry=0 files1:/srv/single /media 2>/dev/null; then umount /media; echo served; fi";
    expect(lab.vm(&CLIENT).sudo(try_it), "served\n")?;
    lab.vm(&SERVER).sudo(
        "systemctl stop muster-agent; exportfs -f; umount /srv/single; exportfs -r
         systemctl daemon-reload; ! systemctl show --property RequiresMountsFor nfs-server | grep /srv",
    )?;
    expect(lab.vm(&CLIENT).sudo(try_it), "")
}
