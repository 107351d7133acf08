//! The realistic cluster on one controller: its memory, and the bytes that a small change costs.

use std::{
    net::Ipv4Addr,
    thread::sleep,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use muster_tests::{
    sandbox::{Cluster, settings_in},
    swarm::{Addresses, LARGE_FILE_BYTES, Site, Swarm, settings},
};

use crate::{
    kinds_of_addresses,
    meter::{bytes_sent, cpu_seconds, peak_kib, resident_kib},
    nodes, row,
};

/// Also returns each node's settings.
pub fn create(site: Site) -> Result<(Cluster, Vec<String>)> {
    let mut cluster = Cluster::blank()?;
    // Nodes with no declared address each dial another one.
    cluster.address.set_ip(Ipv4Addr::UNSPECIFIED.into());
    Site::write_files(&cluster)?;
    cluster.apply(&site.inventory(&cluster)?)?;
    let settings = settings(&cluster, 0)?.iter().map(|line| site.place(line)).collect::<Result<_>>()?;
    Ok((cluster, settings))
}

/// Returns once no node lacks anything, which includes the addresses that are announced last.
fn settle(cluster: &Cluster, which: &str) -> Result<()> {
    cluster.ok(&format!("wait {which} --timeout 20m"))?;
    sleep(Duration::from_secs(1));
    Ok(())
}

/// The most that any one of the nodes is sent, with TLS and HTTP/2.
fn most_bytes(cluster: &Cluster, change: impl FnOnce() -> Result<()>) -> Result<u64> {
    let before = bytes_sent(cluster.address.port())?;
    change()?;
    let after = bytes_sent(cluster.address.port())?;
    let sent: Vec<_> = before.iter().filter_map(|(peer, then)| Some(after.get(peer)? - then)).collect();
    ensure!(sent.len() + 1 >= before.len(), "{} nodes have lost their connections", before.len() - sent.len());
    sent.into_iter().max().context("no node is connected")
}

fn measure(count: usize, (addresses, kind): (Addresses, &str), judge_memory: impl FnOnce(f64, f64)) -> Result<()> {
    let (site, mut swarm) = (Site::new(count, addresses), Swarm::default());
    let (cluster, settings) = create(site)?;
    swarm.add(&settings)?;
    let (daemon, started) = (cluster.serve()?, Instant::now());
    swarm.go()?;
    swarm.until_ready(1)?;
    settle(&cluster, "")?;
    let (seconds, cpu) = (started.elapsed().as_secs(), cpu_seconds(&[daemon.id()])?);
    eprintln!("{count} nodes, {kind}: ready in {seconds} s, for {cpu:.0} s of CPU; {:?}", swarm.tally());

    let (old, new) = (format!("head1 login1 cpu[1-{}]", site.compute), format!("cpu{}", site.grown().compute));
    let added = most_bytes(&cluster, || {
        cluster.apply(&site.grown().inventory(&cluster)?).and_then(|_| settle(&cluster, &old))
    })?;
    let mut late = Swarm::default();
    late.add(&[site.place(settings_in(&cluster.ok(&format!("user-data {new}"))?)?)?])?;
    let enrolled = most_bytes(&cluster, || late.go().and_then(|()| settle(&cluster, "")))?;
    let revoked = most_bytes(&cluster, || cluster.ok(&format!("revoke {new}")).and_then(|_| settle(&cluster, &old)))?;
    row(
        format_args!("most sent to another node when one is added, enrols and is revoked: {count} nodes, {kind}"),
        format_args!("{added}, {enrolled} and {revoked} bytes"),
        Some(("4 KiB", added.max(enrolled).max(revoked) <= 4096)),
    );
    // The allocator gives freed memory back over ten seconds.
    sleep(Duration::from_secs(12));
    judge_memory(resident_kib(daemon.id())? / 1024.0, peak_kib(daemon.id())? / 1024.0);
    Ok(())
}

pub fn run() -> Result<()> {
    for kind @ (_, word) in kinds_of_addresses() {
        measure(nodes(500), kind, |_, peak| {
            let what = format!("controller's peak memory as {} nodes boot with the 10 MB file, {word}", nodes(500));
            row(what, format_args!("{peak:.0} MiB"), Some(("256 MiB", peak < 256.0)));
        })?;
        for count in [nodes(5000), nodes(15_000)] {
            measure(count, kind, |mib, peak| {
                // Of the distinct content, only the large file is counted.
                let allowed = (count * (64 << 10) + 3 * LARGE_FILE_BYTES) as f64 / f64::from(1 << 20);
                let each = mib * 1024.0 / count as f64;
                row(
                    format_args!("controller memory after those changes: {count} nodes, {word}"),
                    format_args!("{mib:.0} MiB, or {each:.0} KiB a node; {peak:.0} MiB at the peak"),
                    Some((&format!("{allowed:.0} MiB"), mib <= allowed)),
                );
            })?;
        }
    }
    Ok(())
}
