//! Who gets in over SSH. Every login here checks the host against the file exported before the VMs existed.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use muster_tests::command::{Run, eventually, printed};
use muster_tests::lab::cluster::{CLIENT, MACHINES, SERVER};
use muster_tests::lab::directory::{self, MEMBER, OUTSIDER};
use muster_tests::lab::{Lab, Vm, ssh};

pub fn first_boot_keys_are_trusted(lab: &Lab) -> Result<()> {
    for machine in MACHINES {
        let vm = lab.vm(machine);
        let name =
            vm.ssh().option("HostKeyAlgorithms=ecdsa-sha2-nistp256").as_admin().arg("hostname --short").text()?;
        ensure!(name.trim() == machine.name, "{} calls itself {name}", machine.name);
    }
    let unchecked = lab.vm(&SERVER).ssh().option("UserKnownHostsFile=/dev/null").as_admin().arg("true").outcome()?;
    ensure!(printed(&unchecked).contains("Host key verification failed"), "ssh is not strict: {unchecked:?}");
    Ok(())
}

pub fn certified_keys_are_trusted(lab: &Lab) -> Result<()> {
    for machine in MACHINES {
        for kind in ["ssh-ed25519", "ecdsa-sha2-nistp256"] {
            let only_that_certificate = format!("HostKeyAlgorithms={kind}-cert-v01@openssh.com");
            lab.vm(machine).ssh().option(&only_that_certificate).as_admin().arg("true").run()?;
        }
    }
    Ok(())
}

/// The first login makes the home, and puts a key there for the later ones.
pub fn member_works_on_both(lab: &Lab, round: &str) -> Result<()> {
    let give_key = format!("mkdir -pm 700 .ssh && echo '{}' >.ssh/authorized_keys", ssh::admin_public_key(lab)?);
    for machine in [&CLIENT, &SERVER] {
        let (ssh, file) = (lab.vm(machine).ssh(), format!("{round}-{}", machine.name));
        ssh.as_user(&MEMBER).arg(format!("{give_key} && id -un >{file}")).run().context("by password")?;
        ssh.by_key(MEMBER.name).arg(format!("cat {file} >/shared/{file}")).run().context("by key")?;

        let in_home = lab.vm(&SERVER).sudo(&format!("stat --format %U /srv/home/{}/{file}", MEMBER.name))?;
        let shared = lab.vm(&CLIENT).sudo(&format!("cd /srv/shared; cat {file}; stat --format '%U %G' {file}"))?;
        ensure!(
            in_home == "alice\n" && shared == "alice\nalice lab users\n",
            "the servers have {in_home:?} and {shared:?}"
        );
    }
    Ok(())
}

pub fn disabled_members_key_is_refused(lab: &Lab) -> Result<()> {
    directory::disable_user(lab, &MEMBER)?;
    for machine in MACHINES {
        let vm = lab.vm(machine);
        // sssd trusts what it learned at the last login for half a minute.
        eventually(&format!("{} is refused on {}", MEMBER.name, machine.name), Duration::from_secs(300), || {
            let login = vm.ssh().by_key(MEMBER.name).arg("true").outcome()?;
            ensure!(login.status.code() == Some(255), "{login:?}");
            Ok(())
        })?;
        was_denied(&vm, MEMBER.name)?;
    }
    Ok(())
}

/// A timeout or an unknown user would be refused too, and prove nothing.
fn was_denied(vm: &Vm, user: &str) -> Result<()> {
    let denial = format!("journalctl --boot --output cat | grep 'Access denied for user {user}'");
    vm.sudo(&denial).map(drop).context("the refusal did not come from the access rules")
}

pub fn outsider_is_refused(lab: &Lab) -> Result<()> {
    let client = lab.vm(&CLIENT);
    directory::check_password(lab, &OUTSIDER)?;
    let login = client.ssh().as_user(&OUTSIDER).arg("true").outcome()?;
    ensure!(login.status.code() == Some(255), "{} was not refused: {login:?}", OUTSIDER.name);
    was_denied(&client, OUTSIDER.name)
}
