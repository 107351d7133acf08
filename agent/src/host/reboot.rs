//! Rebooting, and whether the machine needs it.

use std::{fs, os::unix::fs::MetadataExt};

use anyhow::Result;

use super::{Access, Entry, Host, clock, systemd::systemctl};

pub(super) const BOOT_ID: &str = "/proc/sys/kernel/random/boot_id";
/// Ubuntu's packages leave it, and so may a site's own programs.
const REQUEST: &str = "/run/reboot-required";
/// What only a reboot puts to use everywhere. Debian and RHEL leave no sign of their own.
const CORE_FILES: [(&str, &[&str]); 6] = [
    ("kernel", &["/boot/vmlinuz-*"]),
    ("glibc", &["/usr/lib64/libc.so.6", "/usr/lib/*/libc.so.6"]),
    ("systemd", &["/usr/lib/systemd/systemd"]),
    ("dbus", &["/usr/bin/dbus-daemon", "/usr/bin/dbus-broker"]),
    ("openssl", &["/usr/lib64/libcrypto.so.*", "/usr/lib/*/libcrypto.so.*"]),
    ("microcode", &["/usr/lib/firmware/intel-ucode", "/usr/lib/firmware/amd-ucode"]),
];
/// The unit of the times in proc_pid_stat(5).
const TICKS_A_SECOND: i64 = 100;

/// Empty if it needs none.
pub fn reasons(host: &Host) -> Vec<&'static str> {
    let since_boot = booted_at(host).map_or(0..=0, |booted_at| booted_at + 1..=clock::now_ms() / 1000);
    let is_new = |pattern: &&str| {
        let paths = glob::glob(&(glob::Pattern::escape(&host.root().to_string_lossy()) + pattern));
        // A package keeps the time at which a file was built, so only the inode's own time shows an installation.
        let mut files = paths.into_iter().flatten().flatten().filter_map(|path| fs::metadata(path).ok());
        files.any(|file| since_boot.contains(&file.ctime()))
    };
    let replaced = CORE_FILES.iter().filter(|(_, patterns)| patterns.iter().any(is_new)).map(|(name, _)| *name);
    replaced.chain(host.exists(REQUEST).then_some(REQUEST)).collect()
}

/// When the first process started, in seconds since 1970. In a container, that is later than the kernel's boot.
fn booted_at(host: &Host) -> Option<i64> {
    let stat = fs::read_to_string(host.observed("/proc/1/stat")).ok()?;
    let ticks: i64 = stat.rsplit_once(')')?.1.split_whitespace().nth(19)?.parse().ok()?;
    Some((clock::now_ms() - i64::try_from(clock::uptime_ms()).ok()?) / 1000 + ticks / TICKS_A_SECOND)
}

/// Returns at once. A sandbox gets a new boot id, and it is for its agent to end.
pub fn begin(host: &Host) -> Result<()> {
    host.require_obedience()?;
    if !host.is_sandbox() {
        return host.run(&systemctl("reboot --no-block", &[])).map(drop);
    }
    for directory in host.missing_directories("/proc/sys/kernel/random")? {
        host.make_directory(directory, Access::mode(0o755))?;
    }
    let content = format!("{:032x}\n", fastrand::u128(..)).into();
    host.remove(REQUEST).and_then(|()| host.write(BOOT_ID, &Entry::File { content, access: Access::mode(0o644) }))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::Sandbox;

    #[test]
    fn only_what_was_installed_since_the_boot_needs_one() {
        let sandbox = Sandbox::new();
        let boot = |seconds_ago: i64| {
            let ticks = (i64::try_from(clock::uptime_ms()).unwrap() / 1000 - seconds_ago) * TICKS_A_SECOND;
            sandbox.put("/proc/1/stat", &format!("1 (a (b) c) S{} {ticks} 0", " 0".repeat(18)));
        };
        boot(3600);
        sandbox.put("/usr/lib/x86_64-linux-gnu/libz.so.1", "");
        assert_eq!(reasons(&sandbox.host), [""; 0]);
        sandbox.put("/boot/vmlinuz-6.1.0-40-amd64", "");
        sandbox.put("/usr/lib/x86_64-linux-gnu/libc.so.6", "");
        assert_eq!(reasons(&sandbox.host), ["kernel", "glibc"]);
        boot(-5);
        assert_eq!(reasons(&sandbox.host), [""; 0]);
        sandbox.put(REQUEST, "");
        assert_eq!(reasons(&sandbox.host), [REQUEST]);
    }
}
