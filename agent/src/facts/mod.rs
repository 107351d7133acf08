//! What the machine is. A fact that cannot be had is left empty, and nothing here touches a mount or the network.

mod cloud;
mod devices;

use std::{ffi::OsString, fs};

use muster_proto::v1::{Facts, Interface, MountedFilesystem, Os};
use sysinfo::{CpuRefreshKind, MemoryRefreshKind, NetworkData, Networks, RefreshKind, System};

use crate::host::{Host, mounts, reboot};

/// Filesystems that hold no data. Those of containers come and go by the hundred.
const UNTOLD_FILESYSTEMS: &str = "autofs binfmt_misc bpf cgroup cgroup2 configfs debugfs devpts devtmpfs efivarfs \
    fusectl hugetlbfs mqueue nfsd nsfs overlay proc pstore ramfs rpc_pipefs securityfs selinuxfs squashfs sysfs tmpfs \
    tracefs";
const SECURE_BOOT: &str = "/sys/firmware/efi/efivars/SecureBoot-8be4df61-93ca-11d2-aa0d-00e098032b8c";

pub fn gather(host: &Host) -> Facts {
    let uname = rustix::system::uname();
    let wanted =
        RefreshKind::nothing().with_cpu(CpuRefreshKind::nothing()).with_memory(MemoryRefreshKind::nothing().with_ram());
    let system = System::new_with_specifics(wanted).ok();
    let cpus = system.as_ref().map(System::cpus).unwrap_or_default();
    let reboot_reasons = reboot::reasons(host);
    Facts {
        hostname: host.hostname(),
        os: os(host),
        kernel: uname.release().to_string_lossy().into_owned(),
        arch: uname.machine().to_string_lossy().into_owned(),
        cpus: cpus.len().try_into().unwrap_or(u32::MAX),
        cpu_model: cpus.first().map(|cpu| cpu.brand().trim().to_owned()).unwrap_or_default(),
        memory_bytes: system.as_ref().map_or(0, System::total_memory),
        disks: devices::disks(host),
        interfaces: interfaces(),
        mounts: mounts::table(host).unwrap_or_default().into_iter().filter(holds_data).collect(),
        gpus: devices::gpus(host),
        infiniband: devices::infiniband(host),
        // Four bytes of attributes come before the value.
        secure_boot: fs::read(host.observed(SECURE_BOOT)).is_ok_and(|variable| variable.get(4) == Some(&1)),
        cloud: cloud::read(host),
        agent_version: env!("CARGO_PKG_VERSION").to_owned(),
        needs_reboot: !reboot_reasons.is_empty(),
        reboot_reason: reboot_reasons.join(", "),
    }
}

fn holds_data(mount: &MountedFilesystem) -> bool {
    mount.path == "/" || !UNTOLD_FILESYSTEMS.split_whitespace().any(|kind| kind == mount.r#type)
}

fn os(host: &Host) -> Option<Os> {
    let text = ["/etc/os-release", "/usr/lib/os-release"]
        .iter()
        .find_map(|path| fs::read_to_string(host.observed(path)).ok())?;
    let field = |name: &str| {
        let value = text.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix('='));
        value.unwrap_or_default().trim().trim_matches(['"', '\'']).to_owned()
    };
    Some(Os { id: field("ID"), version: field("VERSION_ID"), name: field("PRETTY_NAME") })
}

fn interfaces() -> Vec<Interface> {
    let Ok(networks) = Networks::new_with_refreshed_list() else { return Vec::new() };
    let describe = |(name, data): (&OsString, &NetworkData)| {
        let mut networks = data.ip_networks().to_vec();
        networks.sort();
        Interface {
            name: name.to_string_lossy().into_owned(),
            mac: if data.mac_address().is_unspecified() { String::new() } else { data.mac_address().to_string() },
            addresses: networks.iter().map(ToString::to_string).collect(),
            mtu: data.mtu().try_into().unwrap_or(u32::MAX),
        }
    };
    let mut interfaces: Vec<_> = networks.iter().filter(|(name, _)| *name != "lo").map(describe).collect();
    interfaces.sort_by(|a, b| a.name.cmp(&b.name));
    interfaces
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::Sandbox;

    #[test]
    fn staged_files_are_read_and_the_rest_comes_from_the_machine() {
        let sandbox = Sandbox::new();
        sandbox.put("/etc/os-release", "ID_LIKE=fedora\nID=\"rocky\"\nVERSION_ID='9.4'\nPRETTY_NAME=\"Rocky Linux\"\n");
        sandbox.put("/proc/self/mountinfo", "1 0 0:1 / /proc rw - proc proc rw\n2 0 0:2 / /home rw - nfs4 a:/b rw\n");
        sandbox.put(SECURE_BOOT, "\x06\0\0\0\x01");
        let facts = gather(&sandbox.host);
        assert_eq!(facts.os, Some(Os { id: "rocky".into(), version: "9.4".into(), name: "Rocky Linux".into() }));
        assert_eq!(facts.mounts.iter().map(|mount| &mount.path).collect::<Vec<_>>(), ["/home"]);
        assert!(facts.secure_boot && facts.cpus > 0 && facts.memory_bytes > 0 && facts.cloud.is_none());
    }
}
