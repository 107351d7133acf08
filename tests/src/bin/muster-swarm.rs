//! Simulated nodes. Each runs the agent's own link, with its own key and connection, and reports without doing the work.
//!
//! Each line of input is one node's settings, or `go`, which boots those that came before it. Each line of output is a
//! `Tally`. It ends with its input.

use std::{
    collections::BTreeMap,
    io::{BufRead, stdin},
    sync::{Arc, Mutex, MutexGuard},
    thread,
    time::Duration,
};

use anyhow::Result;
use muster_agent::link::{Dialler, Event, Identity, Link, Patience, Received, Trouble};
use muster_proto::{
    Bootstrap, lock,
    parts::{Blob, Digest, HOST_KEYS, Parts},
    v1::{
        Assignment, CommandOutcome, CommandOutput, CommandResult, Facts, Interface, Os, Report, StepReport, StepState,
        Update,
    },
};
use muster_tests::swarm::Tally;
use prost::Message;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::sync::{mpsc, watch};

static TALLY: Mutex<Tally> = Mutex::new(Tally::new());

fn tally() -> MutexGuard<'static, Tally> {
    lock(&TALLY)
}

/// A real node has memory of its own. These share each long part, although each is sent it.
static KNOWN_PARTS: Mutex<BTreeMap<Digest, Blob>> = Mutex::new(BTreeMap::new());
const LONG_BYTES: usize = 8 << 10;

fn known_part(digest: &Digest) -> Option<Blob> {
    lock(&KNOWN_PARTS).get(digest).cloned()
}

fn user_names(users: &Blob) -> Arc<[String]> {
    static NAMES: Mutex<BTreeMap<Digest, Arc<[String]>>> = Mutex::new(BTreeMap::new());
    let read = || serde_json::from_slice::<BTreeMap<String, serde::de::IgnoredAny>>(users.bytes()).unwrap_or_default();
    lock(&NAMES).entry(*users.digest()).or_insert_with(|| read().into_keys().collect()).clone()
}

fn facts() -> Facts {
    Facts {
        os: Some(Os { id: "debian".into(), version: "12".into(), name: "Debian GNU/Linux 12 (bookworm)".into() }),
        kernel: "6.1.0-18-cloud-amd64".into(),
        arch: "x86_64".into(),
        cpus: 96,
        memory_bytes: 384 << 30,
        interfaces: ["eth0", "ib0"].map(|name| Interface { name: name.into(), ..Interface::default() }).into(),
        agent_version: env!("CARGO_PKG_VERSION").into(),
        ..Facts::default()
    }
}

/// With the lines that the agent would have for the files, users and exports.
fn report(sequence: u64, update: &Update, parts: &Parts) -> Report {
    let mut clock = 400;
    let mut done = |name: &str, item: String| {
        let (began_ms, duration_ms) = (clock, fastrand::u32(..20));
        clock += u64::from(duration_ms);
        let (name, state) = (name.into(), StepState::Ok.into());
        StepReport {
            name,
            item,
            state,
            duration_ms,
            began_ms: Some(began_ms),
            done_ms: Some(clock),
            ..StepReport::default()
        }
    };
    let mut steps = Vec::from(["hostname", "hosts", "ssh"].map(|name| done(name, String::new())));
    for (name, blob) in &parts.0 {
        match name.split(' ').collect::<Vec<_>>()[..] {
            ["file", path, _] => steps.push(done("files", path.into())),
            ["export", path] => steps.push(done("exports", path.into())),
            ["users"] => {
                steps.extend(user_names(blob).iter().map(|name| done("accounts", format!("user {name}"))));
                steps.extend(user_names(blob).iter().map(|name| done("files", format!("/home/{name}"))));
            }
            _ => {}
        }
    }
    let keys = parts.0.get(HOST_KEYS).and_then(|blob| Assignment::decode(blob.bytes().clone()).ok());
    let key_mark = keys.map(|keys| keys.key_mark);
    Report { sequence, generation: update.generation, revision: update.revision, key_mark, steps, ..Report::default() }
}

async fn play(mut events: mpsc::UnboundedReceiver<Event>, received: watch::Sender<Received>) {
    let (mut session, mut sequence, mut reported) = (None, 0, None);
    let (mut ready_at, mut has_connected) = (None, false);
    while let Some(event) = events.recv().await {
        match event {
            Event::Opened { session: opened, .. } => {
                opened.send_facts(facts());
                tally().arrived += usize::from(!has_connected);
                (session, reported, has_connected) = (Some(opened), None, true);
            }
            Event::Update(update, parts) => {
                for blob in parts.0.values().filter(|blob| blob.bytes().len() >= LONG_BYTES) {
                    lock(&KNOWN_PARTS).entry(*blob.digest()).or_insert_with(|| blob.clone());
                }
                if let Some(session) =
                    session.as_ref().filter(|_| reported != Some((update.generation, update.revision)))
                {
                    (sequence, reported) = (sequence + 1, Some((update.generation, update.revision)));
                    session.send_report(report(sequence, &update, &parts));
                }
                received.send_modify(|held| {
                    held.update = Update { generation: update.generation, ..Update::default() }.into()
                });
            }
            Event::Stored(stored) if stored == sequence => {
                let mut tally = tally();
                tally.move_ready(&mut ready_at, reported.map(|(generation, _)| generation));
                tally.reports += 1;
            }
            Event::Stored(_) | Event::Orders(_) | Event::KeyStays(_) => {}
            Event::Command(request) => {
                // As `uname -r` would, on a cluster that is half patched.
                let stdout = format!("5.14.0-{}.el9.x86_64\n", 503 + fastrand::u16(..2));
                let output =
                    CommandOutput { exit_code: Some(0), stdout, ..CommandOutput::without_text(CommandOutcome::Ok, "") };
                if let Some(session) = &session {
                    session.send_command_result(CommandResult { id: request.id, output: Some(output) });
                }
            }
            Event::Down(trouble) => {
                session = None;
                let mut tally = tally();
                tally.move_ready(&mut ready_at, None);
                tally.retries += 1;
                if let Trouble::Refused(why) = trouble {
                    tally.refusal = Some(why);
                }
            }
        }
    }
}

async fn boot(nodes: Vec<(Bootstrap, Identity)>) {
    for (settings, identity) in nodes {
        let ((events, heard), (hold, received)) = (mpsc::unbounded_channel(), watch::channel(Received::default()));
        let (save, patience) = (Arc::new(|_: &Identity| Ok(())), Patience::default());
        let (hostname, parts) = Default::default();
        tokio::spawn(
            Link {
                dialler: Dialler { settings, identity, patience },
                save,
                hostname,
                may_move_key: false,
                family: Some(muster_proto::Family::Debian),
                received,
                parts,
                known_parts: known_part,
                events,
            }
            .run(),
        );
        tokio::spawn(play(heard, hold));
        // A real node has a CPU of its own. This one must not find its timers run out before it has had a chance to act.
        tokio::task::yield_now().await;
    }
}

fn main() -> Result<()> {
    let files = getrlimit(Resource::Nofile);
    setrlimit(Resource::Nofile, Rlimit { current: files.maximum, ..files })?;
    let runtime =
        tokio::runtime::Builder::new_multi_thread().worker_threads(1).max_blocking_threads(1).enable_all().build()?;
    thread::spawn(|| {
        let mut told = String::new();
        loop {
            let line = serde_json::to_string(&*tally()).unwrap_or_default();
            if line != told {
                println!("{line}");
                told = line;
            }
            thread::sleep(Duration::from_millis(10));
        }
    });
    let mut waiting = Vec::new();
    for line in stdin().lock().lines() {
        let line = line?;
        if line != "go" {
            waiting.push((serde_json::from_str(&line)?, Identity::generate()?));
            tally().made += 1;
            continue;
        }
        runtime.spawn(boot(std::mem::take(&mut waiting)));
    }
    runtime.shutdown_background();
    Ok(())
}
