//! Drives `muster-swarm` processes, which between them simulate any number of nodes.

mod site;
mod storm;

use std::{
    collections::BTreeMap,
    fs,
    io::{BufRead, BufReader, Write},
    process::{Child, Command, Stdio},
    sync::{Arc, Mutex},
    thread,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, bail, ensure};
use muster_proto::lock;
use serde::{Deserialize, Serialize};
pub use site::{Addresses, LARGE_FILE_BYTES, Site};
pub use storm::{Mishap, ride_out};

use crate::{
    programs,
    sandbox::{Cluster, settings_in},
};

const FILES: usize = 20;
/// Well within a process's file descriptors.
const NODES_IN_A_PROCESS: usize = 8000;
/// Only turns a hang into an error.
const STALL: Duration = Duration::from_secs(180);

/// Nodes with the benchmark's role, of `FILES` files that differ for each node, and the pool `p` if `pooled` is not 0.
pub fn inventory(named: usize, pooled: usize, edition: u32) -> String {
    let mut text = format!("vars: {{edition: {edition}}}\nnodes:\n  n[1-{named}]: {{roles: [w], ip_from: 10.0.0.1}}\n");
    if pooled > 0 {
        text += &format!("pools:\n  p: {{names: 'p[1-{}]', roles: [w], allow_from: [127.0.0.0/8]}}\n", pooled * 2);
    }
    text += "roles:\n  w:\n    enrol: {allow_from: [127.0.0.0/8]}\n    files:\n";
    for number in 0..FILES {
        let content = "name = {{ node.name }}\\nfqdn = {{ node.fqdn }}\\nedition = {{ vars.edition }}";
        text += &format!("      /etc/site/{number}.conf: {{content: \"{content}\\nfile = {number}\\n\"}}\n");
    }
    text
}

/// One line for each named node, and `pooled` for the pool's machines.
pub fn settings(cluster: &Cluster, pooled: usize) -> Result<Vec<String>> {
    cluster.ok("user-data --out user-data")?;
    let mut all = Vec::new();
    for entry in fs::read_dir(cluster.path("user-data"))? {
        let path = entry?.path();
        let copies = if path.ends_with("p.yaml") { pooled } else { 1 };
        all.extend(vec![settings_in(&fs::read_to_string(path)?)?.to_owned(); copies]);
    }
    fs::remove_dir_all(cluster.path("user-data"))?;
    fastrand::Rng::with_seed(1).shuffle(&mut all);
    Ok(all)
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Tally {
    pub made: usize,
    /// Those that have ever had a stream.
    pub arrived: usize,
    /// Those that have a stream, by the generation of their stored report.
    pub ready: BTreeMap<u64, usize>,
    /// Reports that the controller has stored.
    pub reports: usize,
    pub retries: usize,
    pub refusal: Option<String>,
}

impl Tally {
    pub const fn new() -> Self {
        Self { made: 0, arrived: 0, ready: BTreeMap::new(), reports: 0, retries: 0, refusal: None }
    }

    pub fn move_ready(&mut self, from: &mut Option<u64>, to: Option<u64>) {
        std::mem::replace(from, to).inspect(|generation| *self.ready.entry(*generation).or_default() -= 1);
        to.inspect(|generation| *self.ready.entry(*generation).or_default() += 1);
    }
}

#[derive(Default)]
pub struct Swarm {
    workers: Vec<(Child, Arc<Mutex<Tally>>)>,
    size: usize,
}

impl Swarm {
    /// Makes their keys. They boot at `go`.
    pub fn add(&mut self, settings: &[String]) -> Result<()> {
        for part in settings.chunks(settings.len().div_ceil(settings.len().div_ceil(NODES_IN_A_PROCESS))) {
            let mut child = Command::new(programs::swarm()?).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?;
            let (lines, tally) = (BufReader::new(child.stdout.take().context("no pipe")?).lines(), Arc::default());
            writeln!(child.stdin.as_ref().context("no pipe")?, "{}", part.join("\n"))?;
            self.workers.push((child, Arc::clone(&tally)));
            thread::spawn(move || {
                for told in lines.map_while(|line| serde_json::from_str(&line.ok()?).ok()) {
                    *lock::<Tally>(&tally) = told;
                }
            });
        }
        self.size += settings.len();
        self.until("the nodes have keys", |tally| tally.made == self.size)
    }

    pub fn go(&self) -> Result<()> {
        self.workers.iter().try_for_each(|(child, _)| Ok(writeln!(child.stdin.as_ref().context("no pipe")?, "go")?))
    }

    pub fn process_ids(&self) -> Vec<u32> {
        self.workers.iter().map(|(child, _)| child.id()).collect()
    }

    pub fn tally(&self) -> Tally {
        let mut sum = Tally::new();
        for (_, tally) in &self.workers {
            let tally = lock(tally).clone();
            tally.ready.iter().for_each(|(generation, count)| *sum.ready.entry(*generation).or_default() += count);
            sum.made += tally.made;
            sum.arrived += tally.arrived;
            sum.reports += tally.reports;
            sum.retries += tally.retries;
            sum.refusal = sum.refusal.or(tally.refusal);
        }
        sum
    }

    pub fn until(&self, what: &str, holds: impl Fn(&Tally) -> bool) -> Result<()> {
        let (mut last, mut moved_at) = (Tally::new(), Instant::now());
        loop {
            let tally = self.tally();
            if holds(&tally) {
                return Ok(());
            }
            if (tally.made, &tally.ready) != (last.made, &last.ready) {
                (last, moved_at) = (tally, Instant::now());
            }
            ensure!(moved_at.elapsed() < STALL, "waiting until {what}: stuck at {last:?}");
            thread::sleep(Duration::from_millis(10));
        }
    }

    /// Fails if any node was ever refused.
    pub fn until_ready(&self, generation: u64) -> Result<()> {
        self.until("all are ready", |tally| {
            tally.refusal.is_some() || tally.ready.get(&generation) == Some(&self.size)
        })?;
        self.tally().refusal.map_or(Ok(()), |why| bail!("a node was refused: {why}"))
    }
}

impl Drop for Swarm {
    fn drop(&mut self) {
        for (child, _) in &mut self.workers {
            let _ = child.kill();
            let _ = child.wait();
        }
    }
}
