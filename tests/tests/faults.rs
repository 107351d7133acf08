//! Enrolments and applies through `kill -9` of either side, dropped replies and full disks.
//!
//! `MUSTER_FAULT_ROUNDS` sets how many of each, and `MUSTER_FAULT_SEED` which faults come when.

use std::{
    collections::{BTreeMap, BTreeSet},
    env, fs,
    path::{Path, PathBuf},
    process::{Command, Stdio},
    thread,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use muster_tests::{
    command::Run,
    sandbox::{self, Cluster, Machine, Process, Proxy},
};

const INSIDE: &str = "MUSTER_FAULT_NAMESPACE";

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Fault {
    KillCaller,
    KillController,
    FillControllersDisk,
    FillNodesDisk,
    DropReplies,
}

const FAULTS: [Fault; 5] =
    [Fault::KillCaller, Fault::KillController, Fault::FillControllersDisk, Fault::FillNodesDisk, Fault::DropReplies];

/// Runs the calling test again in a mount namespace of its own, where a run that is killed leaves nothing mounted.
/// Returns false in there.
fn has_run_inside() -> Result<bool> {
    if env::var_os(INSIDE).is_some() {
        return Ok(false);
    }
    let (scratch, test) = (tempfile::tempdir()?, thread::current());
    let mut again = Command::new("unshare");
    again.arg("--mount").arg(env::current_exe()?).args(["--ignored", "--nocapture", "--exact"]).args(test.name());
    let report = again.env(INSIDE, "1").env("TMPDIR", scratch.path()).stderr(Stdio::inherit()).text()?;
    ensure!(report.contains("1 passed"), "{report}");
    Ok(true)
}

#[test]
#[ignore = "mounts a small disk: run make test as root"]
fn a_controller_whose_disk_is_full_says_so_and_loses_no_report() -> Result<()> {
    if has_run_inside()? {
        return Ok(());
    }
    let (cluster, monitoring) = (Cluster::blank()?, sandbox::free_address());
    mount_disk(&cluster.path("state"))?;
    cluster.apply("nodes: {n1: {}}\nroles: {all: {files: {/site/f: {content: x}}}}")?;
    let (_daemon, machine) = (cluster.serve_with(&format!("--metrics {monitoring}"))?, cluster.machine("n1")?);
    machine.converge()?;
    cluster.database()?.execute_batch("PRAGMA wal_checkpoint(TRUNCATE)")?;
    leave_free(&cluster.path("state"), Some(0))?;
    fs::remove_dir_all(machine.path("/site"))?;
    machine.write("/site", "in the way")?;
    let agent = machine.start()?;
    cluster.until("n1", "state", "failed")?;
    drop(agent);

    const FAULT: &str = "reports cannot be stored";
    for printed in [cluster.exits(0, "status")?, cluster.ok("show n1")?, cluster.is_not_ready("--allow-offline")?] {
        sandbox::assert_has(&printed, FAULT);
    }
    assert_eq!(sandbox::fetch(monitoring, "GET /healthz", "", "")?, (503, format!("{FAULT}\n")));
    sandbox::assert_has(&sandbox::fetch(monitoring, "GET /metrics", "", "")?.1, "muster_reports_unstored 1\n");
    leave_free(&cluster.path("state"), None)?;
    sandbox::until("it is well again", || Ok(sandbox::fetch(monitoring, "GET /healthz", "", "")?.0 == 200))?;
    assert_eq!(cluster.node("n1")?["state"], "failed");
    Ok(())
}

#[test]
#[ignore = "mounts small disks: run make test as root"]
fn no_identity_is_lost_or_doubled_and_no_generation_is_half_stored() -> Result<()> {
    if has_run_inside()? {
        return Ok(());
    }
    let setting = |name, default| env::var(name).map_or(Ok(default), |text| text.parse::<u64>());
    let (rounds, seed) = (setting("MUSTER_FAULT_ROUNDS", 60)?, setting("MUSTER_FAULT_SEED", 1)?);
    let mut storm = Storm::new(seed, rounds)?;
    for round in 1..=rounds {
        let both = storm.apply(round).and_then(|()| storm.enrol(round));
        both.with_context(|| format!("round {round} of seed {seed}"))?;
    }
    storm.judge()
}

struct Storm {
    random: fastrand::Rng,
    rounds: u64,
    cluster: Cluster,
    proxy: Proxy,
    daemon: Option<Process>,
    machines: Vec<Machine>,
    /// How long each kind of work last took undisturbed, so that a kill lands inside it.
    durations: BTreeMap<&'static str, Duration>,
    /// How often each fault made each kind of work fail.
    hits: BTreeMap<(&'static str, Fault), u32>,
}

fn mount_disk(path: &Path) -> Result<()> {
    fs::create_dir_all(path)?;
    Command::new("mount").args(["-t", "tmpfs", "-o", "size=2G", "disk"]).arg(path).run()
}

/// `None` makes room again.
fn leave_free(path: &Path, blocks: Option<u64>) -> Result<()> {
    let resize = || {
        let disk = rustix::fs::statvfs(path)?;
        let size = blocks.map_or(2 << 30, |free| (disk.f_blocks - disk.f_bfree + free) * disk.f_frsize);
        Command::new("mount").args(["-o", &format!("remount,size={size}")]).arg(path).run()
    };
    // A write in between can leave the disk larger than the size asked for.
    resize().or_else(|_| resize())
}

impl Storm {
    fn new(seed: u64, rounds: u64) -> Result<Self> {
        mount_disk(&env::temp_dir())?;
        let mut cluster = Cluster::blank()?;
        mount_disk(&cluster.path("state"))?;
        let proxy = Proxy::before(&mut cluster)?;
        let (machines, durations, hits) = Default::default();
        let random = fastrand::Rng::with_seed(seed);
        let mut storm = Self { random, rounds, cluster, proxy, daemon: None, machines, durations, hits };
        storm.cluster.apply(&storm.inventory(0))?;
        storm.daemon = Some(storm.cluster.serve()?);
        Ok(storm)
    }

    /// Each generation adds a node and a secret, and changes a value.
    fn inventory(&self, round: u64) -> String {
        let secrets: Vec<_> = (0..=round).map(|number| format!("s{number}: {{generate: password}}")).collect();
        format!(
            "vars: {{round: {round}}}\nnodes: {{'n[0-{round}]': {{}}}}\nsecrets: {{{}}}\n\
             pools: {{p: {{names: 'p[1-{}]', allow_from: [127.0.0.0/8], forget_after: 1d}}}}\n\
             roles: {{all: {{files: {{/name: {{content: '{{{{ node.name }}}}'}}}}}}}}",
            secrets.join(", "),
            self.rounds
        )
    }

    fn apply(&mut self, round: u64) -> Result<()> {
        self.cluster.write(&self.inventory(round))?;
        let fault = FAULTS[self.random.usize(..3)];
        let has_succeeded = self.disturb("apply", self.cluster.command("apply muster.yaml")?, fault)?;
        let stored = self.stored_round()?;
        ensure!(stored == round || !has_succeeded && stored == round - 1, "{fault:?} left round {stored} stored");
        let started = Instant::now();
        if self.cluster.ok("apply muster.yaml")?.contains("applied") {
            self.durations.insert("apply", started.elapsed());
        }
        ensure!(self.stored_round()? == round, "the second try stored nothing");
        Ok(())
    }

    /// Every table must tell of the same round, in one reading.
    fn stored_round(&self) -> Result<u64> {
        let counts: (i64, i64, i64, i64, i64) = self.cluster.database()?.query_one(
            "SELECT generation, (SELECT COUNT(*) FROM generations), (SELECT COUNT(*) FROM secrets),
                (SELECT COUNT(*) FROM nodes WHERE pool IS NULL), (SELECT COUNT(*) FROM host_keys WHERE owner LIKE 'n%')
             FROM cluster",
            [],
            |row| row.try_into(),
        )?;
        ensure!(<[i64; 5]>::from(counts) == [counts.0; 5], "a generation is half stored: {counts:?}");
        Ok(u64::try_from(counts.0)? - 1)
    }

    /// Half of the machines are a pool's, where a doubled identity would take a second name.
    fn enrol(&mut self, round: u64) -> Result<()> {
        let machine = self.cluster.machine(&if self.random.bool() { format!("n{round}") } else { "p".into() })?;
        let mut agent = machine.command("run")?;
        agent.args(["--once", "--timeout", "1s"]);
        let fault = FAULTS[self.random.usize(..FAULTS.len())];
        self.disturb("enrol", agent, fault)?;
        let started = Instant::now();
        machine.converge().with_context(|| format!("after {fault:?}"))?;
        self.durations.insert("enrol", started.elapsed());
        self.machines.push(machine);
        Ok(())
    }

    /// Runs the command into the fault, ends the fault, and returns whether the command succeeded.
    fn disturb(&mut self, work: &'static str, mut command: Command, fault: Fault) -> Result<bool> {
        let (moment, free_blocks) = (self.random.f32(), self.random.u64(..16));
        let full: Option<PathBuf> = match fault {
            Fault::FillControllersDisk => Some(self.cluster.path("state")),
            Fault::FillNodesDisk => Some(env::temp_dir()),
            _ => None,
        };
        if let Some(disk) = &full {
            // An empty log has to grow, and so meets the full disk.
            self.cluster.database()?.execute_batch("PRAGMA wal_checkpoint(TRUNCATE)")?;
            leave_free(disk, Some(free_blocks))?;
        }
        self.proxy.set(if fault == Fault::DropReplies { sandbox::Fault::DropReplies } else { sandbox::Fault::None });
        let mut child = command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null()).spawn()?;
        thread::sleep(self.durations.get(work).copied().unwrap_or_default().mul_f32(moment));
        match fault {
            Fault::KillCaller => child.kill()?,
            Fault::KillController => self.daemon = None,
            _ => {}
        }
        let status = child.wait()?;
        ensure!(status.code() != Some(101), "{fault:?} made the {work} panic");
        *self.hits.entry((work, fault)).or_default() += u32::from(!status.success());

        self.proxy.set(sandbox::Fault::None);
        full.map_or(Ok(()), |disk| leave_free(&disk, None))?;
        match &mut self.daemon {
            Some(daemon) => ensure!(daemon.is_running(), "{fault:?} ended the controller:\n{}", daemon.log()),
            None => self.daemon = Some(self.cluster.serve()?),
        }
        Ok(status.success())
    }

    fn judge(self) -> Result<()> {
        eprintln!("faults that made the work fail: {:?}", self.hits);
        let kinds: BTreeSet<_> = self.hits.iter().filter(|(_, hits)| **hits > 0).map(|((_, fault), _)| fault).collect();
        ensure!(kinds.len() == FAULTS.len(), "some faults never struck");
        let mut held = BTreeSet::new();
        for machine in &self.machines {
            let name = machine.read("/name")?;
            machine.converge()?;
            ensure!(machine.read("/name")? == name && held.insert(name.clone()), "{name} has changed hands");
        }
        let nodes = self.cluster.nodes()?;
        let enrolled = nodes.iter().filter(|node| node["state"] != "pending").filter_map(|node| node["name"].as_str());
        ensure!(enrolled.map(str::to_owned).collect::<BTreeSet<_>>() == held, "the controller knows other names");
        let verdict: String = self.cluster.database()?.query_row("PRAGMA integrity_check", [], |row| row.get(0))?;
        ensure!(verdict == "ok", "the database is damaged: {verdict}");
        Ok(())
    }
}
