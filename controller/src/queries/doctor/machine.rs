//! What the controller needs of its own machine.

use std::{fs, os::unix::fs::PermissionsExt, path::Path, process::Stdio, time::Duration};

use anyhow::{Context, Result};
use muster_proto::v1::Finding;
use rustix::process::{Resource, getrlimit};
use tokio::process::Command;

use super::Verdict::{self, Fail, Good, Skip, Warn};
use crate::{state::DATABASE, words};

/// For the store, the directory, operators, and nodes that enrol or download.
const SPARE_FILES: u64 = 256;
const LITTLE_SPACE: u64 = 100 << 20;

/// What `serve` raises its own limit to.
pub fn file_limit() -> u64 {
    getrlimit(Resource::Nofile).maximum.unwrap_or(u64::MAX)
}

pub fn free_bytes(directory: &Path) -> Result<u64> {
    let stats = rustix::fs::statvfs(directory).with_context(|| format!("look at {}", directory.display()))?;
    Ok(stats.f_bavail.saturating_mul(stats.f_frsize))
}

pub fn files(limit: u64, nodes: u64) -> Finding {
    let detail = format!("{limit} open files allowed, for {}", words::count(nodes as usize, "node"));
    // A node has a second connection while it renews its certificate.
    let wanted = nodes * 2 + SPARE_FILES;
    let verdict = match limit {
        _ if limit >= wanted => return Good.of("file limit", detail),
        _ if limit >= nodes + SPARE_FILES => Warn,
        _ => Fail,
    };
    verdict.of("file limit", format!("{detail}; raise LimitNOFILE or `ulimit -Hn` to {wanted}"))
}

pub fn disk(directory: &Path) -> Result<Finding> {
    let database = directory.join(DATABASE);
    let used = fs::metadata(&database).with_context(|| format!("look at {}", database.display()))?.len();
    Ok(judge_space(free_bytes(directory)?, used))
}

fn judge_space(free: u64, used: u64) -> Finding {
    let detail = format!("{} free, and the database takes {}", words::bytes(free), words::bytes(used));
    match free {
        ..LITTLE_SPACE => Fail.of("disk", format!("{detail}; on a full disk no node can enrol or report")),
        _ if free < LITTLE_SPACE * 10 + used * 2 => {
            Warn.of("disk", format!("{detail}; a backup needs room for a copy"))
        }
        _ => Good.of("disk", detail),
    }
}

pub fn privacy(directory: &Path) -> Result<Finding> {
    let (mode, path) = (fs::metadata(directory)?.permissions().mode() & 0o777, directory.display());
    Ok(match mode & 0o077 {
        0 => Good.of("state", format!("only its owner can open {path}")),
        _ => Fail.of("state", format!("{path} holds the cluster's keys, and has mode {mode:o}; make that 700")),
    })
}

/// `last_applied` is a time that this clock, or the one before a move, has shown.
pub async fn clock(now: i64, last_applied: i64) -> Finding {
    if now < last_applied - 60 {
        let [now, applied] = [now, last_applied].map(words::timestamp);
        return Fail.of("clock", format!("it says {now}, which is before the last apply, at {applied}"));
    }
    let mut command = Command::new("timedatectl");
    command.args(["show", "--property=NTPSynchronized", "--value"]).stdin(Stdio::null()).kill_on_drop(true);
    let answer = tokio::time::timeout(Duration::from_secs(5), command.output()).await.ok().and_then(Result::ok);
    let (verdict, detail): (Verdict, _) = match answer.as_ref().map(|answer| answer.stdout.trim_ascii()) {
        Some(b"yes") => (Good, "synchronised"),
        Some(b"no") => (Warn, "not synchronised; run an NTP client, since nodes that are far off take this time"),
        _ => (Skip, "timedatectl does not say whether it is synchronised"),
    };
    verdict.of("clock", detail)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn each_limit_passes_warns_and_fails() {
        assert_eq!([4096, 2048, 1024].map(|limit| files(limit, 1000).verdict), ["ok", "warn", "fail"]);
        assert_eq!([9 << 30, 2 << 30, 1 << 20].map(|free| judge_space(free, 1 << 30).verdict), ["ok", "warn", "fail"]);
        assert_eq!(clock(1000, 2000).await.verdict, "fail");
    }
}
