//! Runs an operator's command on nodes, and streams the folded results back. Nothing of it is stored but its audit events.

use std::{collections::HashSet, sync::Arc, time::Duration};

use anyhow::Result;
use muster_proto::{
    NodeName, plain_text,
    v1::{CommandOutcome, CommandOutput, CommandRequest, CommandVerb, RunProgress, RunRequest},
    without_secrets,
};
use tokio::{
    sync::mpsc,
    time::{MissedTickBehavior, interval, timeout},
};

use crate::{
    audit::{Actor, AuditEvent, EventKind},
    core::{Core, View, relay},
    model::selection::{Selected, fold},
    rules::{
        run::{self, Fanout},
        waves::batch_size,
    },
};

/// Results are gathered for this long.
const GATHERING: Duration = Duration::from_millis(50);
/// How often a node that has not answered is asked, in case its result was lost with a stream.
const ASKING: Duration = Duration::from_secs(5);

type Results = mpsc::UnboundedReceiver<(NodeName, CommandOutput)>;

/// Dropping the receiver cancels the command.
pub async fn start(core: &Arc<Core>, actor: Actor, request: RunRequest) -> Result<mpsc::Receiver<RunProgress>> {
    core.require_here()?;
    run::check(&request)?;
    let (snapshot, verb) = (core.snapshot(), request.verb());
    let selected = Selected::explicit(snapshot.inventory(), &request.selection.clone().unwrap_or_default())?;
    core.require_serving("run commands")?;
    let mut rows = core.read().await?.nodes().await?;
    // A name that has no machine has neither drift nor a drain.
    rows.retain(|row| verb == CommandVerb::Start || row.enrolment.key.is_some());
    let names = selected.machines(&rows);
    let (nodes, id) = (fold(&names), getrandom::u64()?);
    let tag = format!("command {:08x}", id >> 32);
    let what = match verb {
        CommandVerb::Recheck => "look for drift".to_owned(),
        CommandVerb::Undrain => "undrain".to_owned(),
        _ => audited(core, &request.words).await?,
    };
    // Whole, so that no part of a command can hide behind a long one.
    core.record(AuditEvent { detail: format!("{tag}: {what}"), ..actor.event(EventKind::Run, &nodes, "") }).await?;

    let (sender, progress) = mpsc::channel(1);
    let _ = sender.try_send(RunProgress { nodes: nodes.clone(), news: Vec::new() });
    let at_once = request.batch.map_or(usize::MAX, |batch| batch_size(&batch, names.len()));
    let limit = Duration::from_millis(request.timeout_ms);
    let command = CommandRequest { id, verb: verb.into(), words: request.words, timeout_ms: request.timeout_ms };
    let (core, mut fanout) = (core.clone(), Fanout::new(names, at_once, limit));
    tokio::spawn(async move {
        let mut results = core.commands.await_results(id);
        follow(&core, &command, &mut fanout, &mut results, &sender).await;
        let ending = actor.event(EventKind::Run, &nodes, format!("{tag} has ended; {}", fanout.summary()));
        let unfinished = if sender.is_closed() { fanout.into_unfinished() } else { Vec::new() };
        let record = async {
            if let Err(error) = core.record(ending).await {
                tracing::error!("record the end of a command: {error:#}");
            }
            drop(sender);
        };
        // After its timeout, no node runs it anyway.
        let _ = tokio::join!(timeout(limit, cancel(&core, id, unfinished, results)), record);
    });
    Ok(progress)
}

/// Readers see the audit log, and an argument may be a secret.
async fn audited(view: &View, words: &[String]) -> Result<String> {
    let (mut db, mut secrets) = (view.read().await?, Vec::new());
    for name in view.inventory().secrets.keys() {
        if let Some(sealed) = db.sealed_secret(name).await? {
            secrets.push((name.to_string(), view.keys().open_secret(name, &sealed)?));
        }
    }
    let hidden = |word: &String| without_secrets(word, secrets.iter().map(|(name, value)| (&**name, &**value)));
    Ok(plain_text(&serde_json::to_string(&words.iter().map(hidden).collect::<Vec<_>>())?, usize::MAX))
}

fn bare(id: u64, verb: CommandVerb) -> CommandRequest {
    CommandRequest { id, verb: verb.into(), ..CommandRequest::default() }
}

/// Until every node is accounted for, or the caller has hung up.
async fn follow(
    view: &View,
    command: &CommandRequest,
    fanout: &mut Fanout,
    results: &mut Results,
    sender: &mpsc::Sender<RunProgress>,
) {
    let (mut gathering, mut asking) = (interval(GATHERING), interval(ASKING));
    asking.reset();
    [&mut gathering, &mut asking].into_iter().for_each(|it| it.set_missed_tick_behavior(MissedTickBehavior::Delay));
    while !sender.is_closed() {
        while let names @ [_, ..] = &fanout.start(view.clock.instant())[..] {
            for name in relay::send(view, names.to_vec(), command.clone()) {
                let detail = if view.snapshot().known_nodes().revoked.contains(&name) { "revoked" } else { "" };
                fanout.finish(name, CommandOutput::without_text(CommandOutcome::Offline, detail));
            }
        }
        if fanout.is_over() {
            let _ = sender.send(RunProgress { news: fanout.take_news(), ..RunProgress::default() }).await;
            return;
        }
        tokio::select! {
            Some((name, output)) = results.recv() => fanout.finish(name, output),
            // A caller that reads slowly holds no node up.
            _ = gathering.tick(), if fanout.has_news() => if let Ok(room) = sender.try_reserve() {
                room.send(RunProgress { news: fanout.take_news(), ..RunProgress::default() });
            },
            _ = asking.tick() => {
                fanout.give_up_on_silent(view.clock.instant(), |name| view.presence.is_online(name));
                relay::send(view, fanout.unanswered(), bare(command.id, CommandVerb::Ask));
            }
            () = sender.closed() => {}
        }
    }
}

/// Goes on until each node has answered, so that it also reaches one that comes back.
async fn cancel(view: &View, id: u64, names: Vec<NodeName>, mut results: Results) {
    let (mut names, mut asking) = (names.into_iter().collect::<HashSet<_>>(), interval(ASKING));
    while !names.is_empty() {
        tokio::select! {
            Some((name, _)) = results.recv() => drop(names.remove(&name)),
            _ = asking.tick() => drop(relay::send(view, names.iter().cloned().collect(), bare(id, CommandVerb::Cancel))),
        }
    }
}
