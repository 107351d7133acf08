//! Runs the programs of `muster run`, each at most once, and keeps their results until the controller has asked.

use std::{
    collections::{HashMap, VecDeque},
    future,
    sync::Arc,
    thread,
    time::Duration,
};

use anyhow::Result;
use muster_proto::{
    MAX_OUTPUT_BYTES, Secret,
    v1::{CommandOutcome, CommandOutput, CommandRequest, CommandResult, CommandVerb},
    without_secrets,
};
use tokio::sync::mpsc;

use crate::{
    desired::Desired,
    engine::Cancellation,
    host::{Host, Interruption},
    steps::program,
};

const MOST_AT_ONCE: usize = 32;
const RESULTS_KEPT: usize = 32;
const IDS_KEPT: usize = 4096;
const LONGEST_TIMEOUT: Duration = Duration::from_secs(30 * 86_400);
const FORGOTTEN: &str = "its agent has restarted, or never got the command";

pub struct Commands {
    host: Host,
    /// The node's token and key, by name. Its spec has its other secrets.
    credentials: Arc<[(&'static str, Secret<String>)]>,
    running: HashMap<u64, Cancellation>,
    /// These wait for a search for drift to be reported.
    rechecks: Vec<u64>,
    /// These run the node's `drain.undo`.
    undrains: Vec<u64>,
    /// Oldest first. None of them is started again.
    seen: VecDeque<u64>,
    results: VecDeque<CommandResult>,
    sender: mpsc::UnboundedSender<CommandResult>,
    finished: mpsc::UnboundedReceiver<CommandResult>,
}

/// What the agent is to do about a request.
#[derive(Debug, PartialEq)]
pub enum Reaction {
    Nothing,
    Answer(CommandResult),
    Recheck,
}

fn answer(id: u64, outcome: CommandOutcome, detail: &str) -> CommandResult {
    CommandResult { id, output: Some(CommandOutput::without_text(outcome, detail)) }
}

impl Commands {
    pub fn new(host: Host, credentials: Vec<(&'static str, Secret<String>)>) -> Self {
        let ((sender, finished), (running, rechecks, undrains, seen, results)) =
            (mpsc::unbounded_channel(), Default::default());
        Self { host, credentials: credentials.into(), running, rechecks, undrains, seen, results, sender, finished }
    }

    /// `undo` gives the program for `muster undrain`.
    pub fn hear(
        &mut self,
        request: CommandRequest,
        desired: Option<Arc<Desired>>,
        undo: impl FnOnce() -> Result<Vec<String>>,
    ) -> Reaction {
        let (id, verb) = (request.id, request.verb());
        if let Some(cancellation) = self.running.get(&id) {
            if verb == CommandVerb::Cancel {
                cancellation.cancel();
            }
            return Reaction::Nothing;
        } else if self.rechecks.contains(&id) {
            return Reaction::Nothing;
        }
        let is_new = !self.seen.contains(&id);
        if is_new {
            self.seen.push_back(id);
            self.seen.drain(..self.seen.len().saturating_sub(IDS_KEPT));
        }
        let words = match verb {
            CommandVerb::Recheck if is_new => {
                self.rechecks.push(id);
                return Reaction::Recheck;
            }
            CommandVerb::Start if is_new => Ok(request.words.clone()),
            CommandVerb::Undrain if is_new => undo(),
            _ => {
                let kept = self.results.iter().find(|result| result.id == id).cloned();
                return Reaction::Answer(kept.unwrap_or_else(|| answer(id, CommandOutcome::Unknown, FORGOTTEN)));
            }
        };
        if verb == CommandVerb::Undrain && words.as_ref().is_ok_and(Vec::is_empty) {
            return Reaction::Answer(self.keep(answer(id, CommandOutcome::Ok, "it was not drained")));
        }
        if let Err(error) = words.and_then(|words| self.start(CommandRequest { words, ..request }, desired)) {
            return Reaction::Answer(self.keep(answer(id, CommandOutcome::NotStarted, &format!("{error:#}"))));
        }
        self.undrains.extend((verb == CommandVerb::Undrain).then_some(id));
        Reaction::Nothing
    }

    /// Whether this result of `next` has put the node back in service.
    pub fn has_undrained(&mut self, result: &CommandResult) -> bool {
        let is_undrain = self.undrains.extract_if(.., |id| *id == result.id).count() > 0;
        is_undrain && result.output.as_ref().is_some_and(|output| output.outcome() == CommandOutcome::Ok)
    }

    fn start(&mut self, request: CommandRequest, desired: Option<Arc<Desired>>) -> Result<()> {
        anyhow::ensure!(self.running.len() < MOST_AT_ONCE, "the node is running {MOST_AT_ONCE} other commands");
        let (id, cancellation) = (request.id, Cancellation::default());
        let (host, credentials, sender) = (self.host.clone(), self.credentials.clone(), self.sender.clone());
        let token = cancellation.clone();
        // Readers see this log, and an argument may be a password.
        tracing::info!("running {:?} for an operator", request.words.first().map_or("", String::as_str));
        thread::Builder::new().name("command".into()).spawn(move || {
            let redact = |text: &str| {
                let own = credentials.iter().map(|(name, value)| (*name, value.expose().as_bytes()));
                without_secrets(&desired.as_ref().map_or_else(|| text.to_owned(), |it| it.redact(text)), own)
            };
            let output = run(&host, desired.as_deref(), &request, &token, redact).unwrap_or_else(|error| {
                CommandOutput::without_text(CommandOutcome::NotStarted, error.root_cause().to_string())
            });
            let _ = sender.send(CommandResult { id, output: Some(output) });
        })?;
        self.running.insert(id, cancellation);
        Ok(())
    }

    /// Waits for a program to end. Nothing is lost if this is cancelled.
    pub async fn next(&mut self) -> CommandResult {
        let Some(result) = self.finished.recv().await else { return future::pending().await };
        self.running.remove(&result.id);
        self.keep(result)
    }

    /// Call it once the steps rest, and the controller has their report.
    pub fn finish_rechecks(&mut self) -> Vec<CommandResult> {
        std::mem::take(&mut self.rechecks).into_iter().map(|id| self.keep(answer(id, CommandOutcome::Ok, ""))).collect()
    }

    fn keep(&mut self, result: CommandResult) -> CommandResult {
        self.results.push_back(result.clone());
        self.results.drain(..self.results.len().saturating_sub(RESULTS_KEPT));
        result
    }

    pub fn is_busy(&self) -> bool {
        !self.running.is_empty()
    }
}

fn run(
    host: &Host,
    desired: Option<&Desired>,
    request: &CommandRequest,
    cancellation: &Cancellation,
    redact: impl Fn(&str) -> String,
) -> Result<CommandOutput> {
    let command = program::command(host, desired.map(|it| &it.spec), &request.words, None)?;
    let deadline = Duration::from_millis(request.timeout_ms).min(LONGEST_TIMEOUT);
    let (output, interruption) = host.obey(command.deadline(deadline), cancellation)?;
    let outcome = match interruption {
        Some(Interruption::Deadline) => CommandOutcome::TimedOut,
        Some(Interruption::Cancellation) => CommandOutcome::Cancelled,
        None if output.status.success() => CommandOutcome::Ok,
        None => CommandOutcome::Failed,
    };
    let is_signalled = interruption.is_none() && output.status.code().is_none();
    let mut told = CommandOutput {
        exit_code: output.status.code(),
        // Before the cut, which could leave half of a secret.
        stdout: redact(&output.stdout),
        stderr: redact(&output.stderr),
        ..CommandOutput::without_text(outcome, if is_signalled { output.status.to_string() } else { String::new() })
    };
    told.keep_ends(MAX_OUTPUT_BYTES);
    Ok(told)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::Sandbox;

    #[tokio::test]
    async fn a_command_runs_once_however_often_it_is_asked_for() {
        let sandbox = Sandbox::new();
        let mut commands = Commands::new(sandbox.host.clone().allowing_commands(), Vec::new());
        let no_undo = || Ok(Vec::new());
        let request = |id, verb: CommandVerb| CommandRequest {
            id,
            verb: verb.into(),
            words: ["sh", "-c", "echo ran | tee -a log"].map(String::from).into(),
            timeout_ms: 60_000,
        };
        for _ in 0..2 {
            assert_eq!(commands.hear(request(1, CommandVerb::Start), None, no_undo), Reaction::Nothing);
        }
        let result = commands.next().await;
        assert_eq!(result.output.as_ref().unwrap().stdout, "ran\n");
        for verb in [CommandVerb::Start, CommandVerb::Ask] {
            assert_eq!(commands.hear(request(1, verb), None, no_undo), Reaction::Answer(result.clone()));
        }
        // A start that comes after its cancellation is too late.
        for verb in [CommandVerb::Cancel, CommandVerb::Start] {
            let forgotten = answer(2, CommandOutcome::Unknown, FORGOTTEN);
            assert_eq!(commands.hear(request(2, verb), None, no_undo), Reaction::Answer(forgotten));
        }
        assert_eq!((commands.is_busy(), sandbox.get("/log").unwrap().as_str()), (false, "ran\n"));
    }
}
