//! Installs the controller on a node and moves the state there. Each stage can be run again.

use std::{
    env, fs,
    io::{self, Read},
    path::PathBuf,
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, bail, ensure};

use super::{backup, create};
use crate::{
    agents::{Agents, SYSTEM_AGENTS},
    audit::{Actor, EventKind},
    clock,
    console::note,
    core::Core,
    failure::{bad_input, refusal},
    model::Move,
    queries::bastion::{Destination, access, destination},
    ssh::{Ssh, is_certified, muster_as_service, quoted},
    state::{
        Bastion, DATABASE, DATABASE_URL, Lock, MASTER_KEY, Reached, SYSTEM_STATE, StateDir, archive, reach,
        reach_directory,
    },
    systemd, words,
};

const INSTALL: &str = include_str!("../../../packaging/deploy/install");
const UNIT: &str = include_str!("../../../packaging/systemd/muster.service");
const PACKAGED_UNIT: &str = "/usr/lib/systemd/system/muster.service";
const DROP_INS: &str = "/etc/systemd/system/muster.service.d";

/// `muster deploy --help` describes each.
pub struct Settings {
    pub node: String,
    pub address: Option<String>,
    pub program: Option<PathBuf>,
    pub agents: Option<PathBuf>,
    pub timeout: Duration,
}

/// Afterwards the directory has the way to the node. Any state that it still holds is frozen.
pub async fn run(state: &StateDir, settings: Settings) -> Result<()> {
    let is_deployed = Bastion::load(state)?.access.is_some();
    let reached = if is_deployed { reach_directory(state).await? } else { reach(state).await? };
    let Reached::Files(lock) = reached else {
        bail!("a controller is serving {}; stop it first", state.path().display());
    };
    let stored = Bastion::load(state)?;
    if stored.access.is_some() {
        let node = &stored.node;
        if *node != settings.node {
            bail!(refusal(format!(
                "the controller has moved to {node}; to move it again, restore a backup and deploy that"
            )));
        }
        let moved = Some(Move { node: node.clone(), is_done: true });
        return deploy(&lock, stored, Origin { core: None, moved, is_armed: false }, &settings).await;
    }
    if state.path().join(DATABASE_URL).exists() {
        bail!(
            "this cluster is in PostgreSQL; copy its master key to the machine, set MUSTER_DATABASE, and run `muster serve`"
        );
    }
    let core = Core::open(state.path()).await?;
    let from_state = async {
        let Destination { node, first_boot_keys, is_armed } = destination(&core, &settings.node).await?;
        let moved = core.snapshot().moved.clone();
        if moved.as_ref().is_some_and(|moved| moved.node != node.as_str()) {
            core.require_here()?;
        }
        let stored = if moved.is_some() { stored } else { Bastion::default() };
        let bastion = Bastion { node: node.to_string(), access: Some(access(&core)?), first_boot_keys, ..stored };
        let unmoved = Some(&core).filter(|_| !moved.as_ref().is_some_and(|moved| moved.is_done));
        deploy(&lock, bastion, Origin { core: unmoved, moved, is_armed }, &settings).await
    };
    let result = from_state.await;
    core.close().await;
    result
}

/// What the deployment starts from.
struct Origin<'a> {
    /// Unless the node has the state already.
    core: Option<&'a Arc<Core>>,
    moved: Option<Move>,
    is_armed: bool,
}

async fn deploy(lock: &Lock, mut bastion: Bastion, origin: Origin<'_>, settings: &Settings) -> Result<()> {
    bastion.address = settings.address.clone().or(bastion.address);
    let (node, access) = (&bastion.node.clone(), bastion.access.clone().unwrap_or_default());
    let unlisted = || bad_input(format!("{node} is no longer in `controller.addresses`"));
    let port = access.nodes.iter().find(|known| known.name == *node).ok_or_else(unlisted)?.port;
    let is_paused = origin.core.is_some_and(|core| core.snapshot().paused);
    let programs = programs(settings, port)?;
    // The first-boot key is trusted here, since an interruption may have come before the agent replaced it.
    let ssh = Ssh::to_node(&bastion, node, true)?.ok_or_else(unlisted)?;

    note(format_args!("Reaching {node} at {}", ssh.host));
    let paths: Vec<_> = programs.iter().map(|(path, _)| path.as_str()).collect();
    let look = format!(
        "sudo -n sh -c 'sha256sum {} {SYSTEM_STATE}/{MASTER_KEY} 2>/dev/null; if [ -e {SYSTEM_STATE}/{DATABASE} ] || [ -e {SYSTEM_STATE}/{DATABASE_URL} ]; then echo has-state; fi; if [ -e {PACKAGED_UNIT} ]; then echo has-package; fi'",
        paths.join(" ")
    );
    let found = persist(settings.timeout, async || ssh.run(&look, &[]).await).await.with_context(|| {
        format!(
            "{node} did not answer in {}; see --address and --timeout",
            humantime::format_duration(settings.timeout)
        )
    })?;
    let has_state = found.contains("has-state");
    let key = found.lines().find_map(|line| line.strip_suffix(&format!("  {SYSTEM_STATE}/{MASTER_KEY}")));
    require_room(node, origin.moved.as_ref(), has_state, key.map(|digest| digest == access.master_key_sha256))?;
    if is_paused {
        bastion.has_first_boot_key = !is_certified(&bastion).await?;
        if bastion.has_first_boot_key && !origin.is_armed && origin.moved.is_none() {
            bail!(refusal(format!(
                "{node} shows no certified host key, and a new machine could not enrol under its name; \
                 if it is new, run `muster reset {node}` first"
            )));
        }
    }
    let Bastion { address, ssh_port, has_first_boot_key, .. } = bastion.clone();
    Bastion { address, ssh_port, has_first_boot_key, ..Bastion::load(&lock.dir)? }.store(lock)?;
    if found.contains("has-package") {
        note("Using the package that is installed there");
        let listen = format!("[Service]\nEnvironment=MUSTER_LISTEN=:{port}\n");
        let write = format!("sudo -n sh -c 'umask 022; mkdir -p {DROP_INS} && cat >{DROP_INS}/deploy.conf'");
        ssh.run_once_up(&write, listen.as_bytes()).await?;
    } else if !programs.iter().all(|(path, bytes)| found.contains(&format!("{}  {path}\n", words::sha256(bytes)))) {
        note("Installing the controller and its service");
        let entries: Vec<_> =
            programs.iter().map(|(path, bytes)| (path.rsplit('/').next().unwrap_or(path), &bytes[..])).collect();
        ssh.run_once_up(&format!("sudo -n sh -c {}", quoted(INSTALL)), &archive::pack(&entries, clock::now())?).await?;
    }
    if let Some(core) = origin.core {
        // Frozen first, so that the two copies can never both change.
        record_move(core, node, false).await?;
        if !has_state {
            note("Moving the state");
            let mut snapshot = Vec::new();
            backup::archive(core, Actor::here().event(EventKind::Deploy, node, ""))
                .await?
                .read_to_end(&mut snapshot)?;
            // The programs may be there from before, and the directory moved aside.
            ssh.run_once_up(&format!("sudo -n install -d -m 700 -o muster -g muster {SYSTEM_STATE}"), &[]).await?;
            ssh.run_once_up(&muster_as_service("receive-state"), &snapshot).await?;
        }
        record_move(core, node, true).await?;
    }
    note("Starting the controller");
    let start = "sudo -n sh -c 'systemctl daemon-reload && systemctl enable muster && systemctl restart muster'";
    let started = persist(settings.timeout, async || ssh.run(start, &[]).await).await;
    started.with_context(|| format!("see `journalctl -u muster` on {node}"))?;
    note(format_args!("Waiting for {node} to enrol with it"));
    let logs = "see `journalctl -u muster -u muster-agent` there";
    if bastion.has_first_boot_key && !is_certified(&bastion).await? {
        let enrolled = persist(settings.timeout, async || require_online(&ssh, node).await).await;
        // Also if it is refused, since the other nodes must report before the apply that mends that.
        let opened = ssh.run_once_up(&open_port(port), &[]).await;
        enrolled.with_context(|| format!("{node} has not enrolled; {logs}"))?;
        opened.with_context(|| format!("open port {port} in firewalld"))?;
    } else {
        let strict = Ssh::to_node(&bastion, node, false)?.ok_or_else(unlisted)?;
        let certified = persist(settings.timeout, async || strict.run("true", &[]).await).await;
        certified.with_context(|| format!("{node} has not taken its host keys; {logs}"))?;
        (bastion.has_first_boot_key, bastion.first_boot_keys) = Default::default();
    }
    bastion.store(lock)?;
    note(format_args!("The controller now runs on {node}. Reach it with `muster --controller ssh://{node}`."));
    if is_paused {
        note("It is paused after a restore, until the next `muster apply`.");
    }
    Ok(())
}

async fn record_move(core: &Core, node: &str, is_done: bool) -> Result<()> {
    let moved = Move { node: node.to_string(), is_done };
    core.commit(move |db| Box::pin(async move { db.set_move(Some(&moved)).await })).await
}

/// Refuses a node whose state directory holds anything but what this copy sent there. `key_is_ours` is `None` if the
/// node has no master key.
fn require_room(node: &str, moved: Option<&Move>, has_state: bool, key_is_ours: Option<bool>) -> Result<()> {
    let make_room = "stop its service and move that directory aside";
    let why = match (has_state, key_is_ours, moved) {
        (true, _, None) => {
            format!("{node} holds a controller's state already, in {SYSTEM_STATE}; to replace it, {make_room}")
        }
        // A restart would end a daemon that may have the only copy of the key.
        (true, None | Some(false), Some(_)) => format!(
            "the state on {node} is another cluster's, or its {MASTER_KEY} is damaged; \
             see `muster --controller ssh://{node} doctor`"
        ),
        (false, _, Some(moved)) if moved.is_done => {
            format!("{node} has lost its state; `muster restore` a backup, and deploy that")
        }
        (false, Some(false), _) => format!("{node} holds another {MASTER_KEY}, in {SYSTEM_STATE}; {make_room}"),
        _ => return Ok(()),
    };
    Err(refusal(why))
}

async fn require_online(ssh: &Ssh, node: &str) -> Result<()> {
    let shown = ssh.run(&muster_as_service(&format!("show {node} -o json")), &[]).await?;
    // A login script may print first.
    let shown: serde_json::Value = serde_json::from_str(shown.find("{\n").map_or(&shown, |start| &shown[start..]))?;
    ensure!(shown["online"] == true, "{}", muster_proto::plain_text(shown["cause"].as_str().unwrap_or("offline"), 200));
    Ok(())
}

/// The agent opens the port once it has a spec, but nodes must report before the pause ends. This lasts only until the
/// agent reloads firewalld.
fn open_port(port: u32) -> String {
    format!("sudo -n sh -c 'if firewall-cmd --state >/dev/null 2>&1; then firewall-cmd --add-port={port}/tcp; fi'")
}

/// Each file, with the place that the install script gives it.
fn programs(settings: &Settings, port: u32) -> Result<Vec<(String, Vec<u8>)>> {
    let read = |path: &PathBuf| fs::read(path).map_err(|error| bad_input(format!("read {}: {error}", path.display())));
    let unit = UNIT.replace(":7443", &format!(":{port}")).replace("/usr/bin/", "/usr/local/bin/");
    let unit = if settings.program.is_none() {
        unit.replace("Type=exec", &format!("Type={}", systemd::SERVICE_TYPE))
    } else {
        unit
    };
    let mut files = vec![("/etc/systemd/system/muster.service".to_owned(), unit.into_bytes())];
    files.push(("/usr/local/bin/muster".into(), read(&settings.program.clone().map_or_else(env::current_exe, Ok)?)?));
    let agents: Vec<_> = Agents::new(settings.agents.clone()).all().collect();
    if agents.is_empty() {
        bail!(bad_input("there is no muster-agent for the controller to hand out; see --agents"));
    }
    for (architecture, path) in agents {
        files.push((format!("{SYSTEM_AGENTS}/muster-agent-{architecture}"), read(&path)?));
    }
    Ok(files)
}

/// A machine that is booting, or changing its host keys, refuses in many ways. So every failure is tried again.
async fn persist<T>(timeout: Duration, attempt: impl AsyncFn() -> Result<T>) -> Result<T> {
    let deadline = Instant::now() + timeout;
    loop {
        match attempt().await {
            Err(error) if Instant::now() < deadline && !error.is::<io::Error>() => {
                tokio::time::sleep(Duration::from_secs(2)).await
            }
            result => return result,
        }
    }
}

pub async fn receive(state: &StateDir) -> Result<()> {
    let mut snapshot = Vec::new();
    io::stdin().read_to_end(&mut snapshot)?;
    let received = state.create(async |staging| create::receive(staging, &snapshot[..], false).await).await?;
    received.map(drop).with_context(|| format!("{} holds state already", state.path().display()))
}
