//! From an inventory to a joined, mounted VM. Booting is slow, so one run goes through every stage in turn.

mod boot;
mod changes;
mod facts;
mod linking;
mod logins;
mod secrets;

use anyhow::Result;
use muster_tests::lab::{Lab, cluster, repository, stage};

#[test]
#[ignore = "needs the lab: run make test as root"]
fn two_blank_vms_become_a_file_server_and_a_domain_member() -> Result<()> {
    Lab::test(|lab| {
        repository::start_for_cloud_guests(lab)?;
        stage("apply the inventory and export the known hosts", || cluster::define(lab))?;

        stage("both VMs finish booting with no controller", || boot::without_a_controller(lab))?;
        stage("SSH trusts the first-boot keys", || logins::first_boot_keys_are_trusted(lab))?;
        stage("the server reboots with no controller", || boot::again_before_enrolment(lab))?;
        stage("the controller starts and both turn ready", || boot::late_controller_makes_both_ready(lab))?;
        stage("both clocks are right", || boot::clocks_are_right(lab))?;

        stage("SSH trusts the certified host keys", || logins::certified_keys_are_trusted(lab))?;
        stage("a domain user writes to the server", || logins::member_writes_to_the_server(lab, "first"))?;
        stage("a user in no login group is refused", || logins::outsider_is_refused(lab))?;
        stage("the server takes no passwords", || logins::server_takes_no_passwords(lab))?;
        stage("facts agree with the guests", || facts::agree_with_the_guests(lab))?;
        stage("packages came from the repository", || changes::packages_are_installed(lab))?;
        stage("the kernel has its modules, sysctls and firewall", || changes::kernel_is_set(lab))?;
        stage("a second run changes nothing", || changes::second_run_changes_nothing(lab))?;
        stage("an edit reaches the running nodes", || changes::edit_reaches_the_nodes(lab))?;

        stage("the client reboots to ready with no controller", || boot::to_ready_without_a_controller(lab))?;
        stage("the kernel has its settings again", || changes::kernel_is_set(lab))?;
        stage("a domain user writes to the server again", || logins::member_writes_to_the_server(lab, "second"))?;
        stage("secrets are only on the disks that need them", || secrets::stay_off_other_disks(lab))
    })
}
