//! Disks, exports and mounts on real kernels. Booting is slow, so one run goes through every stage in turn.

mod disks;
mod mounts;
mod outage;
mod site;

use anyhow::Result;
use muster_tests::lab::{Lab, stage};

#[test]
#[ignore = "needs the lab: run make test-long as root"]
fn a_file_server_keeps_its_data_and_its_client_outlives_it() -> Result<()> {
    Lab::test_in_stages(|lab| {
        stage("prepare the disks, the SMB share and the inventory", || site::prepare(lab))?;
        stage("both VMs turn ready", || site::launch(lab))?;

        stage("NFS 3, NFS 4.2, SMB, a bind and a tmpfs are written to", || mounts::each_kind_is_written_to(lab))?;
        stage("a mount that is not required shows its failure", || mounts::optional_failure_is_shown(lab))?;
        stage("a first login finds its home, within a quota", || mounts::first_login_finds_a_home(lab))?;
        stage("a directory is shared by group", || mounts::group_counts_on_a_server_that_has_not_joined(lab))?;
        stage("RAID 0 spans the NVMe disks", || disks::scratch_is_striped(lab))?;
        stage("volumes grow while mounted, and foreign disks stay as they are", || disks::growth_and_refusals(lab))?;
        stage("a stale mount is mounted again", || mounts::stale_mount_is_replaced(lab))?;
        stage("a second run would change nothing", || site::nothing_is_planned(lab))?;
        stage("an unmounted disk is not exported", || disks::unmounted_disk_is_not_exported(lab))?;

        stage("the server dies", || outage::server_dies(lab))?;
        stage("the client reports and admits the admin", || outage::client_carries_on(lab))?;
        stage("the client reboots, and its blank NVMe is rebuilt", || outage::client_reboots(lab))?;
        stage("a rebuilt server serves its old data", || outage::server_returns(lab))
    })
}
