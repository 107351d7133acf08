//! Boots a guest under OVMF with a TPM, so that it has `/dev/tpmrm0` and an event log.

use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result};

use super::{Guest, script};
use crate::command::Run;
use crate::swtpm::{SecureBoot, Swtpm};

const FIRMWARE: &str = "/usr/share/OVMF/OVMF_CODE_4M.secboot.fd";
/// These start under a unified kernel image, and fail without the TPM libraries, which the guests lack.
const MASKED: &str = "systemd.mask=systemd-pcrphase.service systemd.mask=systemd-pcrphase-sysinit.service";

#[derive(Clone, Copy)]
pub struct Uefi<'a> {
    /// From [`Swtpm::for_qemu`].
    pub tpm: &'a Swtpm,
    pub secure_boot: SecureBoot,
}

impl Uefi<'_> {
    /// Puts a boot partition and the firmware's variables in `dir`, and gives them to QEMU.
    pub(super) fn add_to(self, qemu: &mut Command, dir: &Path, guest: &Guest, kernel_arguments: &str) -> Result<()> {
        let (partition, variables) = (dir.join("efi"), dir.join("efi-variables"));
        Command::new(script("uefi.sh"))
            .args([&partition, &guest.kernel(), &guest.initrd()])
            .arg(format!("{kernel_arguments} {MASKED}"))
            .run()?;
        let template = match self.secure_boot {
            SecureBoot::Off => "/usr/share/OVMF/OVMF_VARS_4M.fd",
            SecureBoot::On => "/usr/share/OVMF/OVMF_VARS_4M.snakeoil.fd",
        };
        fs::copy(template, &variables).with_context(|| format!("copy {template}"))?;
        qemu.args(["-machine", "smm=on", "-global", "driver=cfi.pflash01,property=secure,value=on"])
            .args(["-drive", &format!("file={FIRMWARE},if=pflash,format=raw,readonly=on")])
            .args(["-drive", &format!("file={},if=pflash,format=raw", variables.display())])
            .args(["-drive", &format!("file=fat:{},if=virtio,format=raw,readonly=on", partition.display())])
            .args(self.tpm.qemu_arguments()?);
        Ok(())
    }
}
