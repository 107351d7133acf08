//! A VM with UEFI firmware and a TPM: it enrols, its disk is of no use with another TPM, and it cannot lie about secure
//! boot.

use std::fs;

use anyhow::{Result, ensure};
use muster_tests::command::eventually;
use muster_tests::lab::cluster::{ADMIN, CLIENT};
use muster_tests::lab::{Guest, Lab, PATIENCE, Uefi, repository, ssh, stage};
use muster_tests::swtpm::{SecureBoot, Swtpm};

/// Root shows the agent a firmware variable of its own making.
const LIE: &str = r"printf '\6\0\0\0\1' >/run/lie
mount -t tmpfs lie /sys/firmware/efi/efivars
cp /run/lie /sys/firmware/efi/efivars/SecureBoot-8be4df61-93ca-11d2-aa0d-00e098032b8c
systemctl restart muster-agent";

#[test]
#[ignore = "needs the lab: run make test-long as root"]
fn a_vms_key_stays_in_its_tpm_and_its_secure_boot_is_proven() -> Result<()> {
    Lab::test_without_domain(|lab| {
        repository::start_for_cloud_guests(lab)?;
        let (controller, vm, guest) = (lab.controller(), lab.vm(&CLIENT), Guest::prepare()?.with_aes());
        let chip = |name| {
            fs::create_dir_all(lab.path(name)).map_err(Into::into).and_then(|()| Swtpm::for_qemu(&lab.path(name)))
        };
        let until_cause = |part: &str| {
            eventually(part, PATIENCE, || {
                let node = controller.json(&["show", CLIENT.name])?;
                ensure!(node["cause"].as_str().is_some_and(|cause| cause.contains(part)), "{node:#}");
                Ok(())
            })
        };
        let power_off = || vm.sudo("sync").and_then(|_| vm.power_off());
        stage("a VM with a pinned TPM and secure boot enrols", || {
            let tpm = chip("own")?;
            controller.apply(&inventory(lab, &tpm.endorsement_hash()?)?)?;
            controller.trust_hosts()?;
            controller.serve()?;
            let user_data = controller.text(&["user-data", CLIENT.name])?;
            vm.launch_with_uefi(&guest, &user_data, Uefi { tpm: &tpm, secure_boot: SecureBoot::On })?;
            controller.wait_until_ready()?;
            ensure!(controller.json(&["facts"])?[CLIENT.name]["secure_boot"] == true, "secure boot is not proven");
            controller.text(&["rotate", "all", "--yes"])?;
            controller.trust_hosts()?;
            power_off()
        })?;
        stage("its disk with another TPM is refused", || {
            let tpm = chip("other")?;
            vm.power_on_with_uefi(&guest, Uefi { tpm: &tpm, secure_boot: SecureBoot::On })?;
            until_cause("another TPM than the one that enrolled")?;
            ensure!(controller.json(&["show", CLIENT.name])?["online"] == false, "it is online");
            vm.wait_for_ssh()?;
            power_off()
        })?;
        stage("with its own TPM it is back, and its claim of secure boot is caught", || {
            let tpm = chip("own")?;
            vm.power_on_with_uefi(&guest, Uefi { tpm: &tpm, secure_boot: SecureBoot::Off })?;
            until_cause("secure boot is off")?;
            vm.wait_for_ssh()?;
            vm.sudo(LIE)?;
            vm.wait_until(
                "the agent takes itself for ready",
                "muster-agent status && muster-agent facts | grep 'secure boot *on'",
            )?;
            until_cause("the TPM's quote shows that secure boot is off")?;
            let (node, facts) = (controller.json(&["show", CLIENT.name])?, controller.json(&["facts"])?);
            ensure!(node["state"] == "failed" && facts[CLIENT.name]["secure_boot"] == false, "{node:#}\n{facts:#}");
            Ok(())
        })
    })
}

fn inventory(lab: &Lab, tpm_key: &str) -> Result<String> {
    Ok(format!(
        "version: 1
cluster: lab
domain: lab.test
controller: {{addresses: [10.77.0.1]}}
admin: {{user: {ADMIN}, ssh_keys: ['{}']}}
nodes: {{login1: {{ip: {}}}}}
roles: {{all: {{enrol: {{tpm: required, tpm_keys: ['{tpm_key}']}}, expect: {{secure_boot: true}}}}}}
",
        ssh::admin_public_key(lab)?,
        CLIENT.address
    ))
}
