//! How long `/healthz` takes while a controller with one core runs an operator's commands.

use std::{
    net::SocketAddr,
    sync::atomic::{AtomicBool, Ordering},
    thread,
    time::{Duration, Instant},
};

use anyhow::{Result, anyhow, ensure};
use muster_tests::{
    sandbox::{Cluster, fetch, free_address},
    swarm::{Site, Swarm},
};

use crate::row;

const IDLE: Duration = Duration::from_secs(30);
const PAUSE: Duration = Duration::from_millis(5);

/// The slowest answer while `work` runs, in milliseconds.
fn worst_ms(address: SocketAddr, work: impl FnOnce() -> Result<()>) -> Result<f64> {
    let is_over = AtomicBool::new(false);
    let probe = || {
        let mut worst = Duration::ZERO;
        while !is_over.load(Ordering::SeqCst) {
            let started = Instant::now();
            ensure!(fetch(address, "GET /healthz", "", "")?.0 == 200, "the controller is not healthy");
            worst = worst.max(started.elapsed());
            thread::sleep(PAUSE);
        }
        Ok(worst.as_secs_f64() * 1000.0)
    };
    thread::scope(|scope| {
        let (probing, outcome) = (scope.spawn(probe), work());
        is_over.store(true, Ordering::SeqCst);
        outcome.and(probing.join().map_err(|_| anyhow!("the probe has panicked"))?)
    })
}

/// `swarm` has those of the site's nodes that connect. It leaves the cluster one node larger, at generation 2.
pub fn run(cluster: &Cluster, site: Site, swarm: &Swarm, kind: &str) -> Result<()> {
    let address = free_address();
    let _daemon = cluster.serve_on_core(0, &format!("--metrics {address}"))?;
    swarm.until_ready(1)?;
    cluster.write(&site.grown().inventory(cluster)?)?;
    let idle = worst_ms(address, || {
        thread::sleep(IDLE);
        Ok(())
    })?;
    let (mut figures, mut worst) = (Vec::new(), 0.0_f64);
    for command in ["check muster.yaml", "plan muster.yaml", "status", "backup health.age", "apply muster.yaml"] {
        let word = command.split(' ').next().unwrap_or(command);
        let ms =
            worst_ms(address, || cluster.ok(command).and_then(|_| swarm.until_ready(1 + u64::from(word == "apply"))))?;
        figures.push(format!("`{word}` {ms:.0} ms"));
        worst = worst.max(ms);
    }
    row(
        format_args!(
            "slowest `/healthz` on one core: {} nodes, {} connected, {kind}",
            site.compute + 2,
            swarm.tally().made
        ),
        format_args!("{:.1} times the idle {idle:.1} ms: {}", worst / idle, figures.join(", ")),
        Some(("10 times", worst <= idle * 10.0)),
    );
    Ok(())
}
