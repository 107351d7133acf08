//! Real agents through random applies, waves, rollbacks, revocations, kills, freezes, backups and restores.
//!
//! After each step: if `wait` exits 0, every node runs and has the files that `spec` says; and no node outside a
//! started wave has changed. `MUSTER_MODEL_ROUNDS` sets how many steps, and `MUSTER_MODEL_SEED` which.

use std::{
    collections::{BTreeMap, BTreeSet},
    env, fs,
};

use anyhow::{Context, Result, ensure};
use muster_tests::{
    command::{Run, printed},
    sandbox::{Cluster, Machine, Process, until},
};

const NODES: usize = 5;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Step {
    Apply,
    ApplyInWaves,
    Rollback,
    Rotate,
    Revoke,
    KillAgent,
    FreezeAgent,
    WakeAgents,
    KillController,
    FreezeController,
    Backup,
    Restore,
    Heal,
}

/// Each pass deals all of these in a new order.
const DECK: [(Step, usize); 13] = [
    (Step::Apply, 4),
    (Step::ApplyInWaves, 6),
    (Step::Rollback, 3),
    (Step::Rotate, 2),
    (Step::Revoke, 2),
    (Step::KillAgent, 2),
    (Step::FreezeAgent, 2),
    (Step::WakeAgents, 5),
    (Step::KillController, 1),
    (Step::FreezeController, 1),
    (Step::Backup, 1),
    (Step::Restore, 1),
    (Step::Heal, 5),
];

#[test]
fn ready_is_true_and_waves_hold_whatever_happens() -> Result<()> {
    let setting = |name, default| env::var(name).map_or(Ok(default), |text| text.parse::<u64>());
    let (rounds, seed) = (setting("MUSTER_MODEL_ROUNDS", 70)?, setting("MUSTER_MODEL_SEED", 1)?);
    let (mut model, mut deck, mut steps) = (Model::new(seed)?, Vec::new(), Vec::new());
    for round in 1..=rounds {
        if deck.is_empty() {
            deck.extend(DECK.iter().flat_map(|(step, count)| std::iter::repeat_n(*step, *count)));
            model.random.shuffle(&mut deck);
        }
        steps.extend(deck.pop());
        let outcome =
            model.take(steps[steps.len() - 1]).and_then(|()| model.check_wait()).and_then(|()| model.check_waves());
        outcome.with_context(|| {
            let status = model.cluster.exits(0, "status").unwrap_or_default();
            format!("round {round} of seed {seed}, after {:?}\n{status}", &steps[steps.len().saturating_sub(12)..])
        })?;
    }
    eprintln!("seen in {rounds} rounds: {:?}", model.seen);
    for sight in ["ready", "not ready", "held back"] {
        ensure!(model.seen.contains_key(sight), "no check ever found the cluster {sight}");
    }
    Ok(())
}

struct Node {
    name: String,
    agent: Option<Process>,
    machine: Machine,
    is_frozen: bool,
    is_revoked: bool,
}

/// A value that only waves may have given to nodes.
struct InWaves {
    generation: i64,
    /// For one that fails everywhere, how many nodes may ever get it.
    limit: Option<usize>,
    reached: BTreeSet<String>,
}

struct Model {
    nodes: Vec<Node>,
    daemon: Option<Process>,
    cluster: Cluster,
    random: fastrand::Rng,
    /// Each inventory has a value of its own.
    last_value: u32,
    in_waves: BTreeMap<String, InWaves>,
    /// Revoked or rebuilt since the backup.
    touched: BTreeSet<usize>,
    seen: BTreeMap<&'static str, u32>,
}

fn inventory(value: u32, is_bad: bool) -> String {
    let bad = if is_bad { format!("/blocked/{value}: {{content: x}}") } else { String::new() };
    format!(
        r#"nodes: {{"n[1-{NODES}]": {{}}}}
secrets: {{key: {{generate: password}}}}
roles:
  all:
    files:
      /value: {{content: "{value}"}}
      /key: {{content: "{{{{ secret('key') }}}}"}}
      /peers: {{content: "{{% for peer in roles.all %}}{{{{ peer.name }}}}={{{{ peer.ip }}}} {{% endfor %}}"}}
      {bad}"#
    )
}

impl Node {
    fn launch(cluster: &Cluster, name: String) -> Result<Self> {
        let machine = cluster.machine(&name)?;
        machine.write("/blocked", "")?;
        Ok(Self { name, agent: Some(machine.start()?), machine, is_frozen: false, is_revoked: false })
    }

    fn wake(&mut self) -> Result<()> {
        self.is_frozen = false;
        match &self.agent {
            Some(agent) => agent.thaw(),
            None => self.machine.start().map(|agent| self.agent = Some(agent)),
        }
    }
}

impl Model {
    fn new(seed: u64) -> Result<Self> {
        let cluster = Cluster::blank()?;
        cluster.apply(&inventory(0, false))?;
        let daemon = Some(cluster.serve()?);
        let nodes = (1..=NODES).map(|number| Node::launch(&cluster, format!("n{number}"))).collect::<Result<_>>()?;
        cluster.wait("")?;
        cluster.ok("backup b.age")?;
        let (last_value, in_waves, touched, seen) = Default::default();
        Ok(Self { nodes, daemon, cluster, random: fastrand::Rng::with_seed(seed), last_value, in_waves, touched, seen })
    }

    fn see(&mut self, sight: &'static str) {
        *self.seen.entry(sight).or_default() += 1;
    }

    fn take(&mut self, step: Step) -> Result<()> {
        let (index, is_bad, size) = (self.random.usize(..NODES), self.random.bool(), self.random.usize(1..=2));
        let waves = format!("--batch {size} --wave-timeout 3s --settle 100ms");
        match step {
            Step::Apply => {
                let must_be_refused =
                    self.rollout()?.is_some_and(|(_, is_halted, waiting)| is_halted && !waiting.is_empty());
                self.write_next(false)?;
                ensure!(self.change("apply muster.yaml")?.is_none() || !must_be_refused, "a halt was overridden");
            }
            Step::ApplyInWaves => {
                let value = self.write_next(is_bad)?;
                if let Some(generation) = self.change(&format!("apply muster.yaml {waves}"))? {
                    self.in_waves
                        .insert(value, InWaves { generation, limit: is_bad.then_some(size), reached: BTreeSet::new() });
                }
            }
            Step::Rollback => drop(self.change(&format!("rollback {}", if is_bad { &waves } else { "" }))?),
            Step::Rotate => drop(self.cluster.ok("secret rotate key")?),
            Step::Revoke => self.revoke(index)?,
            Step::KillAgent => (self.nodes[index].agent, self.nodes[index].is_frozen) = (None, false),
            Step::FreezeAgent => {
                let node = &mut self.nodes[index];
                node.is_frozen = node.agent.as_ref().map(Process::freeze).transpose()?.is_some();
            }
            Step::WakeAgents => self.nodes.iter_mut().try_for_each(Node::wake)?,
            Step::KillController => {
                self.daemon = None;
                self.cluster.exits(1, "wait --timeout 0")?;
                self.daemon = Some(self.cluster.serve()?);
            }
            Step::FreezeController => {
                let daemon = self.daemon.as_ref().context("no controller")?;
                daemon.freeze()?;
                let waited = self.cluster.exits(1, "wait --timeout 0");
                daemon.thaw().and(waited)?;
            }
            Step::Backup => {
                self.cluster.ok("backup b.age")?;
                self.touched.clear();
            }
            Step::Restore => self.restore()?,
            Step::Heal => self.heal()?,
        }
        Ok(())
    }

    fn write_next(&mut self, is_bad: bool) -> Result<String> {
        self.last_value += 1;
        self.cluster.write(&inventory(self.last_value, is_bad))?;
        Ok(self.last_value.to_string())
    }

    fn generation(&self) -> Result<i64> {
        Ok(self.cluster.database()?.query_one("SELECT generation FROM cluster", [], |row| row.get(0))?)
    }

    /// Returns the generation that the command stored, as soon as it has. Waves go on behind the next steps.
    fn change(&mut self, arguments: &str) -> Result<Option<i64>> {
        let (before, log) = (self.generation()?, self.cluster.path("change.log"));
        fs::write(&log, "")?;
        let mut command = Process::start(&mut self.cluster.command(arguments)?, log)?;
        until("the change is made", || Ok(!command.is_running() || command.log().contains("test: ")))?;
        let (said, after) = (command.log(), self.generation()?);
        let is_declined = ["refused, and nothing was stored", "no earlier generation", "unchanged at"]
            .iter()
            .any(|why| said.contains(why));
        ensure!(is_declined == (after == before), "`muster {arguments}` went from {before} to {after}:\n{said}");
        self.see(if is_declined { "declined" } else { "stored" });
        Ok((!is_declined).then_some(after))
    }

    fn revoke(&mut self, index: usize) -> Result<()> {
        self.cluster.ok(&format!("revoke {}", self.nodes[index].name))?;
        self.nodes[index].is_revoked = true;
        self.touched.insert(index);
        // A wave that loses its nodes passes, and the next takes its place.
        self.in_waves.values_mut().for_each(|value| value.limit = None);
        Ok(())
    }

    fn restore(&mut self) -> Result<()> {
        self.daemon = None;
        fs::remove_dir_all(self.cluster.path("state"))?;
        self.cluster.ok("restore b.age")?;
        // Numbers will be used again, and waves that had gone further start again from the backup's.
        self.in_waves.clear();
        self.touched.clone().into_iter().try_for_each(|index| self.revoke(index))?;
        self.daemon = Some(self.cluster.serve()?);
        Ok(())
    }

    /// From any state, the manual's steps must lead back to ready.
    fn heal(&mut self) -> Result<()> {
        for (index, node) in self.nodes.iter_mut().enumerate() {
            node.wake()?;
            if node.is_revoked {
                self.cluster.ok(&format!("reset {}", node.name))?;
                *node = Node::launch(&self.cluster, node.name.clone())?;
                self.touched.insert(index);
                self.in_waves.values_mut().for_each(|value| value.limit = None);
            }
        }
        self.write_next(false)?;
        let apply = || self.cluster.ok("apply muster.yaml --allow halted,new-secrets");
        apply()?;
        until("the cluster is ready", || {
            let waited = self.cluster.command("wait --timeout 2s")?.outcome()?;
            if printed(&waited).contains("newer than the controller's") {
                apply()?;
            }
            Ok(waited.status.success())
        })
    }

    fn check_wait(&mut self) -> Result<()> {
        let timeout = ["0", "400ms"][self.random.usize(..2)];
        let waited = self.cluster.command(&format!("wait --timeout {timeout}"))?.outcome()?;
        ensure!(matches!(waited.status.code(), Some(0 | 1)), "{}", printed(&waited));
        self.see(if waited.status.success() { "ready" } else { "not ready" });
        if !waited.status.success() {
            return Ok(());
        }
        // The disks are read first, so that no node has the time to catch up.
        let trusted: Vec<_> = self.nodes.iter().filter(|node| !node.is_revoked).collect();
        let read =
            |node: &&Node| ["/value", "/key", "/peers", "/etc/hosts"].map(|path| (path, node.machine.read(path).ok()));
        let disks: Vec<_> = trusted.iter().map(read).map(BTreeMap::from).collect();
        ensure!(!trusted.is_empty(), "no node is left");
        let key = self.cluster.ok("secret get key")?;
        for (node, disk) in trusted.iter().zip(disks) {
            ensure!(node.agent.is_some() && !node.is_frozen, "{} is not running", node.name);
            let spec = self.cluster.json(&format!("spec {}", node.name))?;
            let files = spec["files"].as_object().context("the spec has no files")?;
            ensure!(files.len() == 3, "{} is ready with {files:?}", node.name);
            for (path, file) in files {
                let meant = file["content"].as_str().map(|text| text.replace("<secret key>", &key));
                ensure!(disk.get(path.as_str()) == Some(&meant), "{path} on {} is not {meant:?}: {disk:?}", node.name);
            }
            for (other, path) in self.nodes.iter().flat_map(|other| [(other, "/peers"), (other, "/etc/hosts")]) {
                let is_listed = disk[path].as_ref().is_some_and(|text| text.contains(&other.name));
                ensure!(is_listed != other.is_revoked, "{path} on {} is wrong about {}", node.name, other.name);
            }
        }
        Ok(())
    }

    /// Its generation, whether it has halted, and the nodes whose wave has not started.
    fn rollout(&self) -> Result<Option<(i64, bool, Vec<String>)>> {
        let database = self.cluster.database()?;
        let mut select = database.prepare(
            "SELECT cluster.generation, halted IS NOT NULL, turns.name FROM cluster, rollout, rollout_turns AS turns
             WHERE rollout.kind = 'apply' AND turns.kind = 'apply' AND turns.wave > rollout.wave",
        )?;
        let rows: Vec<(i64, bool, String)> = select.query_map([], |row| row.try_into())?.collect::<Result<_, _>>()?;
        Ok(rows.first().map(|first| (first.0, first.1, rows.iter().map(|row| row.2.clone()).collect())))
    }

    fn check_waves(&mut self) -> Result<()> {
        // Before the rollout is read, since that only goes forward.
        for node in &self.nodes {
            if let Some(value) = node.machine.read("/value").ok().and_then(|value| self.in_waves.get_mut(&value)) {
                value.reached.insert(node.name.clone());
            }
        }
        let rollout = self.rollout()?;
        for (value, InWaves { generation, limit, reached }) in &self.in_waves {
            ensure!(limit.is_none_or(|limit| reached.len() <= limit), "the bad value {value} has reached {reached:?}");
            if let Some((_, _, waiting)) = rollout.as_ref().filter(|rollout| rollout.0 == *generation) {
                ensure!(
                    !waiting.iter().any(|name| reached.contains(name)),
                    "{waiting:?} wait, and {reached:?} have {value}"
                );
            }
        }
        if let Some((_, is_halted, _)) = rollout {
            self.see("held back");
            if is_halted {
                self.see("halted");
            }
        }
        Ok(())
    }
}
