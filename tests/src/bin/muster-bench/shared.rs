//! The realistic cluster on four controllers and PostgreSQL.

use std::time::Instant;

use anyhow::{Result, ensure};
use muster_tests::{
    sandbox::{Cluster, Fleet},
    swarm::{Addresses, Site, Swarm, settings},
};

use crate::{
    meter::{cpu_seconds, resident_kib},
    nodes, row,
};

const CONTROLLERS: usize = 4;

fn timed(work: impl FnOnce() -> Result<()>) -> Result<f64> {
    let started = Instant::now();
    work().map(|()| started.elapsed().as_secs_f64())
}

fn inventory(cluster: &Cluster, count: usize, edition: u32) -> Result<String> {
    Site { all_have_large_file: false, edition, ..Site::new(count, Addresses::Scattered) }.inventory(cluster)
}

/// Returns the seconds that the boot took.
fn boot(count: usize) -> Result<(Fleet, Swarm, f64)> {
    let cluster = Cluster::blank()?;
    Site::write_files(&cluster)?;
    let body = inventory(&cluster, count, 1)?;
    let (mut fleet, mut swarm) = (Fleet::on(cluster, CONTROLLERS, &body)?, Swarm::default());
    (0..CONTROLLERS).try_for_each(|index| fleet.start(index, ""))?;
    swarm.add(&settings(&fleet.cluster, 0)?)?;
    let seconds = timed(|| swarm.go().and_then(|()| swarm.until_ready(1)))?;
    Ok((fleet, swarm, seconds))
}

/// Adds a node and changes each node's own file. Returns the seconds from the end of `apply` until every node's report
/// of it is stored.
fn change(fleet: &Fleet, swarm: &Swarm, count: usize) -> Result<f64> {
    fleet.cluster.apply(&inventory(&fleet.cluster, count + 1, 2)?)?;
    timed(|| swarm.until_ready(2))
}

pub fn run() -> Result<()> {
    let (fleet, swarm, _) = boot(100)?;
    let seconds = change(&fleet, &swarm, 100)?;
    row(
        "an apply reaches 100 nodes on four controllers",
        format_args!("{seconds:.2} s"),
        Some(("1 s", seconds <= 1.0)),
    );
    drop((swarm, fleet));

    let count = nodes(50_000);
    let (fleet, swarm, booted) = boot(count)?;
    let daemons: Vec<_> = fleet.daemons.iter().flatten().map(|daemon| daemon.id()).collect();
    let cpu_ms = cpu_seconds(&daemons)? * 1000.0 / count as f64;
    let mib = daemons.iter().map(|daemon| resident_kib(*daemon)).sum::<Result<f64>>()? / 1024.0;
    fleet.ok(3, "wait --timeout 10m")?;
    let changed = change(&fleet, &swarm, count)?;
    ensure!(fleet.ok(1, "events --after 0 --kind enrol")?.lines().count() == count, "a node enrolled twice");
    let measured = format!("all ready in {booted:.0} s; a change reaches all in {changed:.0} s");
    row(format_args!("{count} nodes on four controllers and PostgreSQL"), measured, Some(("all", true)));
    let bytes: f64 = fleet.postgres.sql("muster", "SELECT pg_database_size('muster')")?.parse()?;
    let cost = format!("{cpu_ms:.1} ms of CPU a node, {mib:.0} MiB in all; a database of {:.0} MiB", bytes / 1048576.0);
    row("what those controllers took", cost, None);

    fleet.ok(0, "revoke cpu[1-20]")?;
    let seconds = timed(|| swarm.until("they are gone", |tally| tally.ready[&2] <= count - 20))?;
    row("a revocation ends 20 of those streams", format_args!("{seconds:.2} s"), Some(("1 s", seconds <= 1.0)));
    Ok(())
}
