//! Whether a package manager is changing the machine.

use std::fs::File;

use rustix::process::{Flock, FlockType, fcntl_getlk};

use crate::host::Host;

const LOCKS: [&str; 4] =
    ["/var/lib/dpkg/lock-frontend", "/var/lib/dpkg/lock", "/var/lib/rpm/.rpm.lock", "/usr/lib/sysimage/rpm/.rpm.lock"];

/// It takes no lock, so it never gets in a package manager's way.
pub fn is_at_work(host: &Host) -> bool {
    let is_held =
        |file: File| fcntl_getlk(file, &Flock::from(FlockType::ReadLock)).is_ok_and(|holder| holder.is_some());
    LOCKS.iter().any(|path| File::open(host.rooted(path)).is_ok_and(is_held))
}
