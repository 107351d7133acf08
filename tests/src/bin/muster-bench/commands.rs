//! How the operator's commands grow with the realistic cluster. With no daemon, all of their work is in one process.

use std::{fs, process::Command, time::Instant};

use anyhow::Result;
use muster_tests::{
    command::Run,
    programs,
    sandbox::Cluster,
    swarm::{Addresses, Site, Swarm},
};

use crate::{health, kinds_of_addresses, meter::median, nodes, row, site::create};

const CONNECTED_AT_ONCE: usize = 12_500;
/// Each command, and the most times the time and memory that ten times the nodes may take.
const COMMANDS: [(&str, f64); 6] =
    [("check", 12.0), ("plan", 12.0), ("apply", 12.0), ("status", 12.0), ("backup", 12.0), ("show", 1.3)];

/// Seconds, and the peak memory in MiB. `arguments` takes the run's number.
fn measure(cluster: &Cluster, runs: usize, arguments: impl Fn(usize) -> Result<String>) -> Result<(f64, f64)> {
    let (mut seconds, mut mib) = (Vec::new(), Vec::new());
    for run in 0..runs {
        let mut timed = Command::new("time");
        timed.current_dir(cluster.path("")).args(["--format=%M", "--output=peak"]).arg(programs::muster()?);
        timed
            .env("MUSTER_STATE", "state")
            .env("MUSTER_BACKUP_PASSPHRASE", "correct horse")
            .args(arguments(run)?.split(' '));
        let started = Instant::now();
        timed.run()?;
        seconds.push(started.elapsed().as_secs_f64());
        mib.push(fs::read_to_string(cluster.path("peak"))?.trim().parse::<f64>()? / 1024.0);
    }
    Ok((median(seconds), median(mib)))
}

/// In the order of `COMMANDS`. Every node has enrolled and reported first.
fn measure_all(count: usize, (addresses, kind): (Addresses, &str), is_large: bool) -> Result<[(f64, f64); 6]> {
    let site = Site { all_have_large_file: false, ..Site::new(count, addresses) };
    let (cluster, settings) = create(site)?;
    let (daemon, mut swarm) = (cluster.serve()?, Swarm::default());
    for part in settings.chunks(CONNECTED_AT_ONCE) {
        swarm = Swarm::default();
        swarm.add(part)?;
        swarm.go()?;
        swarm.until_ready(1)?;
    }
    drop(daemon);
    if is_large {
        health::run(&cluster, site, &swarm, kind)?;
    }
    drop(swarm);

    let site = Site { all_have_large_file: true, ..site.grown() };
    cluster.apply(&site.inventory(&cluster)?)?;
    let with_more_nodes = |command: &str, more: usize| {
        cluster.write(&Site { compute: site.compute + more, ..site }.inventory(&cluster)?)?;
        Ok(format!("{command} muster.yaml"))
    };
    // A long run evens out the machine's noise by itself.
    let runs = if is_large { 1 } else { 5 };
    let check = measure(&cluster, runs, |_| with_more_nodes("check", 1))?;
    let plan = measure(&cluster, runs, |_| with_more_nodes("plan", 1))?;
    let apply = measure(&cluster, runs, |run| with_more_nodes("apply", 1 + run))?;
    let status = measure(&cluster, runs, |_| Ok("status".into()))?;
    let backup = measure(&cluster, 1, |_| Ok("backup measured.age".into()))?;
    // A command that opens the state itself has to read the whole inventory.
    let _daemon = cluster.serve()?;
    Ok([check, plan, apply, status, backup, measure(&cluster, 101, |_| Ok("show cpu7".into()))?])
}

pub fn run() -> Result<()> {
    let (few, many) = (nodes(5000), nodes(50_000));
    for kind @ (_, word) in kinds_of_addresses() {
        let figures = measure_all(few, kind, false)?.into_iter().zip(measure_all(many, kind, true)?);
        for ((command, most), (small, (seconds, mib))) in COMMANDS.into_iter().zip(figures) {
            let (time, memory) = (seconds / small.0, mib / small.1);
            let measured =
                format!("{time:.1} times the time ({seconds:.2} s), {memory:.1} times the memory ({mib:.0} MiB)");
            let what = format!("`{command}` at {many} nodes against {few}, {word}");
            row(what, measured, Some((&format!("{most} times"), time <= most && memory <= most)));
        }
    }
    Ok(())
}
