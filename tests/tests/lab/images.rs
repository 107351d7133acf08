//! What the two guests put in the way: SELinux, firewalls of their own, mounts of their own and an admin of their own.

use anyhow::{Result, ensure};
use muster_tests::command::Run;
use muster_tests::lab::cluster::{CLIENT, SERVER};
use muster_tests::lab::{Lab, Machine, ssh};

fn prints(lab: &Lab, machine: &'static Machine, script: &str, words: &str) -> Result<()> {
    let found = lab.vm(machine).sudo(script)?;
    let is_so = found.split_whitespace().eq(words.split_whitespace());
    ensure!(is_so, "on {}, `{script}` printed {found:?}, not {words:?}", machine.name);
    Ok(())
}

/// Otherwise the later stages would prove nothing.
pub fn are_unfriendly(lab: &Lab) -> Result<()> {
    let script = "systemctl is-active ssh.socket ufw systemd-resolved; sudo --version 2>&1 | grep -o sudo-rs
        findmnt -no FSTYPE /tmp; stat --format %u ~labadmin";
    prints(lab, &SERVER, script, "active active active sudo-rs tmpfs 60900")?;
    let script = "getenforce; ps -o label= -p $(systemctl show -P MainPID ssh) | cut -d: -f3
        systemctl is-active firewalld NetworkManager; findmnt -no LABEL /home; stat --format '%n %u' ~labadmin";
    prints(lab, &CLIENT, script, "Enforcing sshd_t active active home /home/labadmin 1000")
}

pub fn keep_what_they_had(lab: &Lab) -> Result<()> {
    let script = "echo ~labadmin; cat ~labadmin/notes; id -u labadmin; id -u kim; id -g kim
        stat --format %C ~labadmin ~kim ~lee | cut -d: -f3
        authselect current --raw | xargs -n 1 | grep -x with-faillock; sshd -T | grep ^maxauthtries";
    let kept = "/var/home/labadmin came with the image 60900 1000 1000 user_home_dir_t user_home_dir_t user_home_dir_t
        with-faillock maxauthtries 5";
    prints(lab, &CLIENT, script, kept)?;
    // Unlike RHEL's, Debian's policy does not label a new .ssh by its name.
    let give_key = format!(
        "runuser -u kim -- sh -c 'cd; mkdir -p .ssh; echo {} >.ssh/authorized_keys'; restorecon -R ~kim",
        ssh::admin_public_key(lab)?
    );
    lab.vm(&CLIENT).sudo(&give_key)?;
    lab.vm(&CLIENT).ssh().by_key("kim").arg("true").run()
}

/// Prints `open` for a port that no firewall closes, whether or not anything listens there.
fn probe(machine: &Machine, port: u16) -> String {
    let connect = format!("timeout 8 bash -c '</dev/tcp/{}/{port}' 2>&1", machine.address);
    format!("if said=$({connect}) || [[ $said = *refused* ]]; then echo open; else echo closed; fi\n")
}

pub fn firewalls_are_open(lab: &Lab) -> Result<()> {
    prints(lab, &SERVER, &(probe(&CLIENT, 6818) + &probe(&CLIENT, 6820)), "open closed")?;
    // This needs the ports of NFS 3.
    prints(
        lab,
        &CLIENT,
        &format!("showmount --no-headers -e files1 | cut -d' ' -f1; {}", probe(&SERVER, 6818)),
        "/srv/home closed",
    )?;
    let from_elsewhere = lab.network().command("bash").args(["-c", &probe(&SERVER, 2049)]).text()?;
    ensure!(from_elsewhere == "closed\n", "ufw lets a machine that is no client reach NFS");
    Ok(())
}

pub fn mounts_have_given_way(lab: &Lab) -> Result<()> {
    prints(lab, &SERVER, "findmnt -no FSROOT /tmp; stat --format %a /tmp", "/srv/tmp 1777")?;
    let script = "findmnt -no FSTYPE /home; mount -o ro LABEL=home /media; cat /media/labadmin/notes; umount /media";
    prints(lab, &CLIENT, script, "nfs4 came with the image")
}
