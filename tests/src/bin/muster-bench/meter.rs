//! What a running process has used, as the kernel counts it.

use std::{collections::HashMap, fs, process::Command, time::Instant};

use anyhow::{Context, Result};
use muster_tests::command::Run;

pub fn seconds(work: impl FnOnce() -> Result<()>) -> Result<f64> {
    let began = Instant::now();
    work().map(|()| began.elapsed().as_secs_f64())
}

/// User and system time, of all threads, also those that have ended.
pub fn cpu_seconds(processes: &[u32]) -> Result<f64> {
    let mut ticks = 0.0;
    for process in processes {
        let stat = fs::read_to_string(format!("/proc/{process}/stat"))?;
        for field in stat.rsplit_once(')').context("read a process's times")?.1.split_whitespace().skip(11).take(2) {
            ticks += field.parse::<f64>()?;
        }
    }
    Ok(ticks / rustix::param::clock_ticks_per_second() as f64)
}

fn memory_kib(process: u32, field: &str) -> Result<f64> {
    let status = fs::read_to_string(format!("/proc/{process}/status"))?;
    let line = status.lines().find_map(|line| line.strip_prefix(field)).context("read a process's memory")?;
    Ok(line.trim_end_matches("kB").trim().parse()?)
}

pub fn resident_kib(process: u32) -> Result<f64> {
    memory_kib(process, "VmRSS:")
}

pub fn peak_kib(process: u32) -> Result<f64> {
    memory_kib(process, "VmHWM:")
}

/// What the kernel has sent on each open connection from this port, by the other end.
pub fn bytes_sent(port: u16) -> Result<HashMap<String, u64>> {
    let options = ["--tcp", "--info", "--numeric", "--oneline", "--no-header", "state", "established", "sport", "="];
    let listing = Command::new("ss").args(options).arg(format!(":{port}")).text()?;
    let read = |line: &str| {
        let bytes = line.split_whitespace().find_map(|word| word.strip_prefix("bytes_acked:"))?;
        Some((line.split_whitespace().nth(3)?.to_owned(), bytes.parse().ok()?))
    };
    Ok(listing.lines().filter_map(read).collect())
}

pub fn median(mut figures: Vec<f64>) -> f64 {
    figures.sort_by(f64::total_cmp);
    figures[figures.len() / 2]
}
