//! From an inventory to a joined, mounted VM. Booting is slow, so one run goes through every stage in turn.

mod boot;
mod changes;
mod facts;
mod images;
mod linking;
mod logins;
mod secrets;

use anyhow::Result;
use muster_tests::lab::{Lab, cluster, repository, stage};

#[test]
#[ignore = "needs the lab: run make test as root"]
fn two_cloud_images_become_file_servers_and_domain_members() -> Result<()> {
    Lab::test_in_stages(|lab| {
        stage("serve the package repository", || repository::start_for_cloud_guests(lab))?;
        stage("apply the inventory and export the known hosts", || cluster::define(lab))?;

        stage("both VMs finish booting with no controller", || boot::without_a_controller(lab))?;
        stage("SSH trusts the first-boot keys", || logins::first_boot_keys_are_trusted(lab))?;
        stage("the images are as unfriendly as they should be", || images::are_unfriendly(lab))?;
        stage("the controller starts and both turn ready", || boot::late_controller_makes_both_ready(lab))?;
        stage("both clocks are right", || boot::clocks_are_right(lab))?;

        stage("SSH trusts the certified host keys", || logins::certified_keys_are_trusted(lab))?;
        stage("a domain user works on both", || logins::member_works_on_both(lab, "first"))?;
        stage("a user in no login group is refused", || logins::outsider_is_refused(lab))?;
        stage("what the images had is kept", || images::keep_what_they_had(lab))?;
        stage("firewalld and ufw open what is asked for", || images::firewalls_are_open(lab))?;
        stage("facts agree with the guests", || facts::agree_with_the_guests(lab))?;
        stage("packages came from the repository", || changes::packages_are_installed(lab))?;
        stage("the kernel has its modules, sysctls and firewall", || changes::kernel_is_set(lab))?;
        stage("a second run changes nothing", || changes::second_run_changes_nothing(lab))?;
        stage("daemons that are stopped or killed come back", || changes::daemons_come_back(lab))?;
        stage("an edit reaches the running nodes", || changes::edit_reaches_the_nodes(lab))?;

        stage("both reboot to ready with no controller", || boot::to_ready_without_a_controller(lab))?;
        stage("the kernel has its settings again", || changes::kernel_is_set(lab))?;
        stage("only the roles' mounts are mounted", || images::mounts_have_given_way(lab))?;
        stage("a domain user works on both again", || logins::member_works_on_both(lab, "second"))?;
        stage("a disabled user's key is refused", || logins::disabled_members_key_is_refused(lab))?;
        stage("secrets are only on the disks that need them", || secrets::stay_off_other_disks(lab))
    })
}
