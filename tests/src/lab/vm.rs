//! A QEMU guest, launched as a cloud would launch it: a stock image, and a NoCloud seed with the user data.

use std::fs;
use std::net::Ipv4Addr;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Result, ensure};

use super::directory::DOMAIN;
use super::network::PREFIX_LENGTH;
use super::{Drive, Guest, Lab, Ssh, Uefi, disk};
use crate::command::Run;

/// The journal goes to the console, so that it can be read when SSH does not work. The rest is for an emulated CPU.
const KERNEL_ARGUMENTS: &str = "root=LABEL=root rw console=ttyS0 net.ifnames=0 quiet \
    systemd.journald.forward_to_console=1 mitigations=off cryptomgr.notests norandmaps no_timer_check \
    systemd.default_device_timeout_sec=900 systemd.default_timeout_start_sec=900 systemd.ssh_auto=no \
    systemd.mask=serial-getty@ttyS0.service systemd.mask=e2scrub_reap.service";
const READ_BOOT_ID: &str = "cat /proc/sys/kernel/random/boot_id";

pub struct Machine {
    pub name: &'static str,
    pub address: Ipv4Addr,
    pub memory_mib: u32,
}

impl Machine {
    /// A container has its host's memory.
    pub const fn container(name: &'static str, number: u8) -> Self {
        Self { name, address: Ipv4Addr::new(10, 77, 0, number), memory_mib: 0 }
    }

    pub fn fqdn(&self) -> String {
        format!("{}.{DOMAIN}", self.name)
    }

    fn mac(&self) -> String {
        format!("52:54:00:77:01:{:02x}", self.number())
    }

    fn number(&self) -> u8 {
        self.address.octets()[3]
    }
}

pub struct Vm<'a> {
    lab: &'a Lab,
    pub machine: &'static Machine,
}

impl<'a> Vm<'a> {
    pub(super) fn of(lab: &'a Lab, machine: &'static Machine) -> Self {
        Self { lab, machine }
    }

    /// Returns once QEMU runs. The hardware clock starts so many days fast, or slow if negative.
    /// The guest finds the drives in this order.
    pub fn launch(&self, guest: &Guest, user_data: &str, clock_error_days: i32, drives: &[&Drive]) -> Result<()> {
        self.create(guest, user_data)?;
        self.power_on(guest, clock_error_days, drives, None)
    }

    /// As [`Self::launch`], under UEFI firmware and with a TPM. Only for x86-64.
    pub fn launch_with_uefi(&self, guest: &Guest, user_data: &str, uefi: Uefi) -> Result<()> {
        self.create(guest, user_data)?;
        self.power_on_with_uefi(guest, uefi)
    }

    /// Boots the disk of a machine that is off, with the same hardware id and instance id. The TPM may be another.
    pub fn power_on_with_uefi(&self, guest: &Guest, uefi: Uefi) -> Result<()> {
        self.power_on(guest, 0, &[], Some(uefi))
    }

    /// No shutdown, so have the guest `sync` first. The disk stays.
    pub fn power_off(&self) -> Result<()> {
        self.lab.daemons().stop(self.machine.name)
    }

    fn create(&self, guest: &Guest, user_data: &str) -> Result<()> {
        let instance_id = fs::read_to_string("/proc/sys/kernel/random/uuid")?.trim().to_owned();
        self.write_seed(user_data, &instance_id)?;
        fs::write(self.path("instance-id"), instance_id)?;
        disk::create(&self.path("disk.qcow2"), &guest.image())?;
        if let Some(image) = guest.home_image() {
            disk::create(&self.path("home.qcow2"), &image)?;
        }
        self.lab.network().add_tap(&self.tap())?;
        self.lab.network().add_name(self.machine.name, self.machine.address)
    }

    fn power_on(&self, guest: &Guest, clock_error_days: i32, drives: &[&Drive], uefi: Option<Uefi>) -> Result<()> {
        let (instance_id, tap) = (fs::read_to_string(self.path("instance-id"))?, self.tap());
        let clock = Command::new("date").args(["-u", "+%FT%T", &format!("--date={clock_error_days:+} days")]).text()?;
        let mut qemu = guest.emulator();
        qemu.args(["-nodefaults", "-display", "none"])
            .args(["-m", &self.machine.memory_mib.to_string(), "-uuid", &instance_id])
            .args(["-rtc", &format!("base={}", clock.trim()), "-device", "virtio-rng-pci"])
            .args(["-serial", &format!("file:{}", self.console().display())])
            .args(["-drive", &format!("file={},if=virtio,cache=unsafe", self.path("disk.qcow2").display())])
            .args(["-drive", &format!("file={},if=virtio,format=raw,readonly=on", self.path("seed.iso").display())])
            .args(["-netdev", &format!("tap,id=lab,ifname={tap},script=no,downscript=no")])
            .args(["-device", &format!("virtio-net-pci,netdev=lab,mac={},romfile=", self.machine.mac())]);
        if guest.home_image().is_some() {
            qemu.args(["-drive", &format!("file={},if=virtio,cache=unsafe", self.path("home.qcow2").display())]);
        }
        qemu.args(drives.iter().flat_map(|drive| drive.arguments(self.lab)));
        qemu.args(["-qmp", &format!("unix:{},server=on,wait=off", self.monitor().display())]);
        let kernel_arguments = format!("{KERNEL_ARGUMENTS} {}", guest.kernel_arguments());
        if let Some(uefi) = uefi {
            uefi.add_to(&mut qemu, &self.path(""), guest, &kernel_arguments)?;
        } else {
            qemu.arg("-kernel").arg(guest.kernel()).arg("-initrd").arg(guest.initrd());
            qemu.args(["-append", &kernel_arguments]);
        }
        self.lab.daemons().start(self.machine.name, &qemu)
    }

    /// As a cloud does: no shutdown, and the disk is gone.
    pub fn destroy(&self) -> Result<()> {
        if self.lab.daemons().names()?.iter().any(|name| name == self.machine.name) {
            self.power_off()?;
        }
        self.lab.network().remove_tap(&self.tap())?;
        Ok(fs::remove_dir_all(self.path(""))?)
    }

    pub(super) fn monitor(&self) -> PathBuf {
        self.path("monitor")
    }

    pub fn ssh(&self) -> Ssh<'a> {
        Ssh::to(self.lab, self.machine)
    }

    /// Runs a shell script as root, by way of the admin account, and returns its stdout. Any failed line fails it.
    pub fn sudo(&self, script: &str) -> Result<String> {
        self.ssh().as_root(script).text()
    }

    /// Waits for a script to succeed, through boots and refused connections.
    pub fn wait_until(&self, what: &str, script: &str) -> Result<String> {
        self.lab
            .daemons()
            .wait_until(self.machine.name, &format!("{what} on {}", self.machine.name), || self.sudo(script))
    }

    pub fn wait_for_ssh(&self) -> Result<()> {
        self.wait_until("the admin can log in", "true").map(drop)
    }

    /// Returns once the admin can log in to the next boot.
    pub fn reboot(&self) -> Result<()> {
        let old_boot = self.sudo(READ_BOOT_ID)?;
        let outcome = self.ssh().as_root("systemctl reboot").outcome()?;
        // ssh exits with 255 when the reboot cuts it off.
        ensure!(matches!(outcome.status.code(), Some(0 | 255)), "reboot {}: {outcome:?}", self.machine.name);
        self.wait_until("the next boot is up", &format!("test $({READ_BOOT_ID}) != {old_boot}")).map(drop)
    }

    /// Those of the ASCII strings that are anywhere on the disk, free blocks included, as UTF-8 or UTF-16.
    pub fn find_on_disk<'s>(&self, strings: &[&'s str]) -> Result<Vec<&'s str>> {
        self.sudo("sync")?;
        disk::find(&self.path("disk.qcow2"), strings)
    }

    /// Copies the disk of a machine that has powered off.
    pub(super) fn save_image(&self, image: &Path) -> Result<()> {
        Command::new("qemu-img").args(["convert", "-O", "raw"]).arg(self.path("disk.qcow2")).arg(image).run()
    }

    pub(super) fn console(&self) -> PathBuf {
        self.path("console")
    }

    /// The network has no resolver: a guest finds the domain only once Muster has set its DNS.
    fn write_seed(&self, user_data: &str, instance_id: &str) -> Result<()> {
        let seed = self.path("seed");
        fs::create_dir_all(&seed)?;
        fs::write(seed.join("user-data"), user_data)?;
        let meta_data = format!("instance-id: {instance_id}\nlocal-hostname: vm-{}\n", self.machine.number());
        fs::write(seed.join("meta-data"), meta_data)?;
        let interface = format!("{{addresses: [{}/{PREFIX_LENGTH}], accept-ra: false}}", self.machine.address);
        fs::write(seed.join("network-config"), format!("version: 2\nethernets:\n  eth0: {interface}\n"))?;
        let options = ["-quiet", "-volid", "cidata", "-joliet", "-rock", "-output"];
        Command::new("genisoimage").args(options).arg(self.path("seed.iso")).arg(seed).run()
    }

    fn tap(&self) -> String {
        format!("tap{}", self.machine.number())
    }

    fn path(&self, file: &str) -> PathBuf {
        self.lab.path(self.machine.name).join(file)
    }
}
