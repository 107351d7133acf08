//! An image that was not made for Muster, and specs that follow each other on it.

use std::fs;
use std::os::unix::fs::symlink;

use anyhow::Result;
use muster_tests::command::Run;
use muster_tests::lab::{Container, Lab, stage};
use muster_tests::programs;

use crate::site::{self, N1, prints, reports, succeeds};

/// A stand-in. As Google's does, it makes new host keys at the first boot and before sshd, here after cloud-init.
const GUEST_AGENT: &str =
    "[Unit]\nAfter=cloud-init.service\nBefore=ssh.service\nConditionPathExists=!/etc/google_instance_id
[Service]\nType=oneshot\nExecStart=sh -c 'rm /etc/ssh/ssh_host_*; ssh-keygen -A; touch /etc/google_instance_id'\n";
const OVER_SCRATCH: &str = "mounts: {/scratch: {type: bind, source: /srv/scratch}}
files: {/srv/scratch: {directory: true}, /srv/scratch/ours: {content: ours}}";

#[test]
#[ignore = "needs the lab: run make test as root"]
fn an_image_keeps_what_it_had_and_any_spec_follows_any_other() -> Result<()> {
    Lab::test_without_domain(|lab| {
        let node = &lab.container(&N1);
        stage("the trusted host key outlasts a guest agent", || first_boot(lab, node))?;
        stage("user data is kept from users before there is a controller", || before_enrolment(lab, node))?;
        stage("a role's mount takes the place of the image's, and gives it back", || over_the_images_mount(lab, node))?;
        stage("a directory becomes a mount, and a mount gets one around it", || paths_change_hands(lab, node))?;
        stage("the admin makes way for a user with its uid", || admin_makes_way(lab, node))?;
        stage("a mistyped package fails alone, also after a reboot", || mistake(lab, node))
    })
}

fn first_boot(lab: &Lab, node: &Container) -> Result<()> {
    let units = node.changes().join("etc/systemd/system");
    fs::create_dir_all(units.join("multi-user.target.wants"))?;
    fs::write(units.join("google-guest-agent.service"), GUEST_AGENT)?;
    symlink("../google-guest-agent.service", units.join("multi-user.target.wants/google-guest-agent.service"))?;
    site::apply(lab, &site::lone("vars: {}"))?;
    node.launch()?;
    node.wait_until("cloud-init is done", "cloud-init status | grep done")?;
    node.sudo("test -e /etc/google_instance_id; test ! -e /etc/muster/first-boot-key")?;
    node.sudo("mkdir /scratch; echo 'tmpfs /scratch tmpfs size=1M' >>/etc/fstab")?;
    node.reboot()
}

fn before_enrolment(lab: &Lab, node: &Container) -> Result<()> {
    node.wait_until("it still tries to fetch the agent", "journalctl -b -u muster-agent | grep 'cannot fetch'")?;
    // NoCloud keeps user data out of this file, so it is added as Google Cloud's data source would.
    let leak = "f=/run/cloud-init/instance-data.json; cloud-init status --wait >/dev/null; stat --format %a $f
        sed -i '1a \"user-data\": \"/etc/muster/bootstrap.json\",' $f
        cloud-init single --name bootcmd >/dev/null 2>&1; stat --format %a $f";
    prints(node, leak, "644 600")?;

    let install = "install -m 755 /dev/stdin /root/agent; mv /root/agent /usr/local/bin/muster-agent";
    node.ssh().as_root(install).stdin(fs::File::open(programs::agent()?)?).run()?;
    node.wait_until("the metadata service is guarded", "nft list table inet muster_metadata | grep 'skuid != 0'")?;
    node.sudo("env PATH=/sbin:/bin:/usr/sbin:/usr/bin muster-agent --version")?;
    lab.controller().serve()?;
    site::wait(lab)
}

fn over_the_images_mount(lab: &Lab, node: &Container) -> Result<()> {
    // It is in use, so it could not have been unmounted.
    node.sudo("echo theirs >/scratch/theirs; systemd-run --quiet --working-directory /scratch sleep infinity")?;
    succeeds(lab, OVER_SCRATCH)?;
    prints(node, "ls /scratch", "ours")?;
    node.changes_nothing()?;
    succeeds(lab, "vars: {}")?;
    prints(node, "cat /scratch/theirs /etc/fstab", "theirs tmpfs /scratch tmpfs size=1M")?;

    succeeds(lab, OVER_SCRATCH)?;
    node.reboot()?;
    node.wait_until("it is ready", "muster-agent status")?;
    prints(node, "ls /scratch; grep -c ' /scratch ' /proc/mounts", "ours 1")?;
    succeeds(lab, "vars: {}")?;
    node.wait_until("the image's mount is back", "findmnt -no FSTYPE /scratch | grep -x tmpfs")?;

    // The same, where the image has a unit and no line in fstab.
    node.sudo(
        "cd /usr/lib/systemd/system; printf '[Mount]\\nWhat=tmpfs\\nWhere=/scratch\\nType=tmpfs\\n' >scratch.mount
        ln -s ../scratch.mount local-fs.target.wants/; : >/etc/fstab; systemctl daemon-reload; touch /scratch/theirs",
    )?;
    succeeds(lab, OVER_SCRATCH)?;
    prints(node, "ls /scratch", "ours")?;
    succeeds(lab, "vars: {}")?;
    prints(node, "ls /scratch", "theirs")
}

fn paths_change_hands(lab: &Lab, node: &Container) -> Result<()> {
    succeeds(lab, "files: {/work/a: {directory: true}, /work/a/file: {content: old}}")?;
    succeeds(lab, "mounts: {/work/a: {type: tmpfs}}")?;
    prints(node, "mount --bind / /media; ls -A /media/work/a /work/a; umount /media", "/media/work/a: /work/a:")?;
    succeeds(
        lab,
        "mounts: {/work: {type: tmpfs, options: 'mode=755,size=1M'}, /work/a: {type: tmpfs, options: size=2M}}",
    )?;
    prints(node, "df --output=size -h /work /work/a; grep -c ' /work/a ' /proc/mounts", "Size 1.0M 2.0M 1")?;
    succeeds(lab, "mounts: {/work/a: {type: tmpfs, options: size=2M}}")?;
    prints(node, "df --output=size -h /work/a; grep -c ' /work ' /proc/mounts || true", "Size 2.0M 0")
}

fn admin_makes_way(lab: &Lab, node: &Container) -> Result<()> {
    node.sudo("runuser -u labadmin touch /var/tmp/admins")?;
    site::apply(lab, &site::lone("users: {kim: {uid: 60900}}\nmounts: {/home: {type: bind, source: /srv/home}}"))?;
    // Until then, the admin still has the processes of its last login.
    lab.controller().until_reported(N1.name, &["accounts user kim: ok"])?;
    node.wait_until("a home on a local mount is made", "test -e /srv/home/kim/.profile")?;
    prints(
        node,
        "id -u kim; id -u labadmin; stat --format %U /var/tmp/admins ~labadmin",
        "60900 60901 labadmin labadmin",
    )
}

fn mistake(lab: &Lab, node: &Container) -> Result<()> {
    let working = "files: {/etc/systemd/system/worker.service: {content: \"[Service]\\nExecStart=sleep infinity\\n\"}}
services: {worker: {after: ready}}\nchecks: {health: {run: ['true']}}";
    succeeds(lab, working)?;
    reports(lab, &format!("{working}\npackages: {{helo: present}}"), &["packages helo: failed"])?;
    node.reboot()?;
    node.wait_until("the service runs", "systemctl is-active worker")?;
    node.wait_until("the check runs", "(muster-agent status || true) | grep -E 'ok +checks health|checks health +ok'")?;
    lab.controller().until_reported(N1.name, &["packages helo: failed"]).map(drop)
}
