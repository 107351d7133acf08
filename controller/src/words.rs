//! Numbers, times and sets as messages word them.

use std::time::{Duration, UNIX_EPOCH};

pub use muster_inventory::words::{count, list};

/// Seconds since 1970, in RFC 3339.
pub fn timestamp(seconds: i64) -> String {
    const END_OF_9999: i64 = 253_402_300_799;
    let since_epoch = Duration::from_secs(seconds.clamp(0, END_OF_9999).unsigned_abs());
    humantime::format_rfc3339_seconds(UNIX_EPOCH + since_epoch).to_string()
}

/// "512 B", "1.5 GiB".
pub fn bytes(number: u64) -> String {
    let power = number.checked_ilog(1024).unwrap_or(0).min(5);
    let unit = ["B", "KiB", "MiB", "GiB", "TiB", "PiB"][power as usize];
    format!("{:.*} {unit}", usize::from(power > 0), number as f64 / 1024_f64.powf(power.into()))
}

/// "40 ms", "12.3 s", "4m 05s", "2h 10m".
pub fn span(milliseconds: u64) -> String {
    match milliseconds / 1000 {
        0 => format!("{milliseconds} ms"),
        seconds @ ..60 => format!("{seconds}.{} s", milliseconds % 1000 / 100),
        seconds @ ..3600 => format!("{}m {:02}s", seconds / 60, seconds % 60),
        seconds => format!("{}h {:02}m", seconds / 3600, seconds % 3600 / 60),
    }
}

/// As `sha256sum` prints it.
pub fn sha256(bytes: &[u8]) -> String {
    hex::encode(aws_lc_rs::digest::digest(&aws_lc_rs::digest::SHA256, bytes))
}

pub const NAME_ONE: &str = "name exactly one node or pool, or write several with --out DIR";

pub fn how_to_start(command: &str) -> String {
    format!("`{command}` on its machine starts it")
}

/// "under a minute", "5m", "2h", "3d". It is coarse, so that it seldom changes.
pub fn age(seconds: i64) -> String {
    match seconds / 60 {
        ..1 => "under a minute".into(),
        minutes @ ..120 => format!("{minutes}m"),
        minutes @ ..2880 => format!("{}h", minutes / 60),
        minutes => format!("{}d", minutes / 1440),
    }
}

/// The inverse of `timestamp`.
pub fn seconds_of(timestamp: &str) -> Option<i64> {
    humantime::parse_rfc3339(timestamp).ok()?.duration_since(UNIX_EPOCH).ok()?.as_secs().try_into().ok()
}

pub fn secret_not_set(name: &muster_proto::SecretName) -> String {
    format!("the secret {name} is not set; run `muster secret set {name}`")
}
