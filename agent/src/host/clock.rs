//! The system clock.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use anyhow::{Context, Result, ensure};
use rustix::time::{ClockId, Timespec, clock_gettime, clock_settime};

use super::{Command, Host};

pub fn now_ms() -> i64 {
    SystemTime::now().duration_since(UNIX_EPOCH).map_or(0, |since| since.as_millis().try_into().unwrap_or(i64::MAX))
}

pub fn uptime_ms() -> u64 {
    let Timespec { tv_sec, tv_nsec } = clock_gettime(ClockId::Boottime);
    (tv_sec * 1000 + tv_nsec / 1_000_000).unsigned_abs()
}

/// The clock of systemd's `…Monotonic` properties.
pub fn monotonic() -> Duration {
    clock_gettime(ClockId::Monotonic).try_into().unwrap_or_default()
}

/// Whether an NTP client has told the kernel that the clock is right.
pub fn is_synchronised(host: &Host) -> bool {
    let query = Command::new("timedatectl", ["show", "--property=NTPSynchronized", "--value"]);
    host.run(&query).is_ok_and(|answer| answer.trim() == "yes")
}

pub fn set(host: &Host, time_ms: i64) -> Result<()> {
    ensure!(!host.is_sandbox(), "a sandbox does not set the clock");
    let time = Timespec { tv_sec: time_ms.div_euclid(1000), tv_nsec: time_ms.rem_euclid(1000) * 1_000_000 };
    clock_settime(ClockId::Realtime, time).context("set the clock")?;
    // So that the next boot starts right, with or without a controller.
    if host.exists("/dev/rtc0")
        && host.has_program("hwclock")
        && let Err(error) = host.run(&Command::new("hwclock", ["--systohc"]))
    {
        tracing::warn!("the hardware clock stays wrong: {error:#}");
    }
    Ok(())
}
