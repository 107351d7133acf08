//! Rotations of the keys under simulated nodes, beside the time that those nodes took to boot.

use anyhow::{Result, ensure};
use muster_tests::{
    sandbox::Cluster,
    swarm::{Swarm, inventory, settings},
};

use crate::{
    meter::{peak_kib, seconds},
    nodes, row,
};

pub fn run() -> Result<()> {
    let count = nodes(15_000);
    let (cluster, mut swarm) = (Cluster::new(&inventory(count, 0, 1))?, Swarm::default());
    swarm.add(&settings(&cluster, 0)?)?;
    let daemon = cluster.serve()?;
    let boot = seconds(|| swarm.go().and_then(|()| swarm.until_ready(1)))?;
    let (boot_kib, retries) = (peak_kib(daemon.id())?, swarm.tally().retries);
    for keys in ["master", "ssh-ca", "root", "all"] {
        let took = seconds(|| cluster.ok(&format!("rotate {keys} --yes")).map(drop))?;
        let behind = &cluster.json("status")?["rotation"]["nodes"];
        ensure!(behind == "", "these have not followed: {behind}");
        let measured = format!("{took:.1} s, which is {:.2} times the {boot:.1} s of their boot", took / boot);
        row(format_args!("`rotate {keys}` with {count} nodes"), measured, None);
    }
    swarm.until_ready(1)?;
    let lost = swarm.tally().retries - retries;
    row("connections that nodes lost meanwhile", lost, Some(("none", lost == 0)));
    let peak = peak_kib(daemon.id())?;
    let measured = format!("{:.0} MiB, which is {:.2} times that of the boot", peak / 1024.0, peak / boot_kib);
    row("peak controller memory", measured, None);
    Ok(())
}
