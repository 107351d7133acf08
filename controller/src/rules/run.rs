//! One command on many nodes: whose turn it is, who has yet to answer, and which outputs are equal.

use std::{
    collections::{BTreeMap, HashMap, VecDeque},
    time::{Duration, Instant},
};

use anyhow::{Result, bail};
use muster_proto::{
    NodeName, digest,
    v1::{CommandOutcome, CommandOutput, CommandVerb, RunNews, RunRequest},
};
use prost::Message;

use crate::{failure::bad_input, model::selection::fold};

const MAX_COMMAND_BYTES: usize = 16 << 10;
const LONGEST_TIMEOUT: Duration = Duration::from_secs(30 * 86_400);
/// Of different outputs. Beyond it, only the ends of further ones are kept.
const MAX_TOTAL_BYTES: usize = 64 << 20;
const SHORT_END_BYTES: usize = 200;
/// For a program to be killed, and for its result to come back.
const SLACK: Duration = Duration::from_secs(30);
/// A node that loses its stream is back within this, if it comes back at all.
const LONGEST_ABSENCE: Duration = Duration::from_secs(60);

pub fn check(request: &RunRequest) -> Result<()> {
    let fault = match request.words.first() {
        _ if !(1..=LONGEST_TIMEOUT.as_millis()).contains(&request.timeout_ms.into()) => {
            "a timeout is above 0 and up to 30d"
        }
        _ if request.batch.is_some_and(|batch| batch.size == 0) => "a batch is at least 1 node",
        _ if matches!(request.verb(), CommandVerb::Recheck | CommandVerb::Undrain) => return Ok(()),
        _ if request.verb() != CommandVerb::Start => "a command can only be started",
        None => "name the program after `--`",
        Some(program) if program.is_empty() => "the program's name is empty",
        Some(program) if program.contains(char::is_whitespace) && !program.starts_with('/') => {
            "no shell reads the command: give the program and its arguments apart, or write `-- sh -c '…'`"
        }
        _ if request.words.iter().any(|word| word.contains('\0')) => "an argument cannot hold a NUL",
        _ if request.words.iter().map(|word| word.len() + 1).sum::<usize>() > MAX_COMMAND_BYTES => {
            "a command has at most 16 KiB; put a longer script in `files`"
        }
        _ => return Ok(()),
    };
    bail!(bad_input(fault))
}

struct Running {
    deadline: Instant,
    last_online: Instant,
}

pub struct Fanout {
    waiting: VecDeque<NodeName>,
    running: HashMap<NodeName, Running>,
    /// They were given up, and may still run it.
    lost: Vec<NodeName>,
    at_once: usize,
    timeout: Duration,
    /// By the digest of their output.
    groups: HashMap<Vec<u8>, u32>,
    total_bytes: usize,
    news: BTreeMap<u32, RunNews>,
    outcomes: BTreeMap<CommandOutcome, Vec<NodeName>>,
}

impl Fanout {
    pub fn new(names: Vec<NodeName>, at_once: usize, timeout: Duration) -> Self {
        let (running, lost, groups, total_bytes, news, outcomes) = Default::default();
        Self { waiting: names.into(), running, lost, at_once, timeout, groups, total_bytes, news, outcomes }
    }

    /// Those whose turn has come. Each name is given out once.
    pub fn start(&mut self, now: Instant) -> Vec<NodeName> {
        let room = self.at_once.saturating_sub(self.running.len()).min(self.waiting.len());
        let names: Vec<_> = self.waiting.drain(..room).collect();
        let running = || Running { deadline: now + self.timeout + SLACK, last_online: now };
        self.running.extend(names.iter().map(|name| (name.clone(), running())));
        names
    }

    /// A result from a node that is not running the command counts for nothing.
    pub fn finish(&mut self, name: NodeName, output: CommandOutput) {
        if self.running.remove(&name).is_some() {
            self.add(name, output);
        }
    }

    fn add(&mut self, name: NodeName, mut output: CommandOutput) {
        let mut key = digest([&output.encode_to_vec()[..]]);
        if self.total_bytes > MAX_TOTAL_BYTES && !self.groups.contains_key(&key) {
            output.keep_ends(SHORT_END_BYTES);
            key = digest([&output.encode_to_vec()[..]]);
        }
        let next = self.groups.len().try_into().unwrap_or(u32::MAX);
        let group = *self.groups.entry(key).or_insert(next);
        let news = self.news.entry(group).or_insert_with(|| RunNews { group, ..RunNews::default() });
        news.names.push(name.to_string());
        self.outcomes.entry(output.outcome()).or_default().push(name);
        if group == next {
            self.total_bytes += output.encoded_len();
            news.output = Some(output);
        }
    }

    pub fn give_up_on_silent(&mut self, now: Instant, is_online: impl Fn(&NodeName) -> bool) {
        let is_silent = |name: &NodeName, running: &mut Running| {
            if is_online(name) {
                running.last_online = now;
            }
            now >= running.deadline || now - running.last_online >= LONGEST_ABSENCE
        };
        for (name, running) in self.running.extract_if(is_silent).collect::<Vec<_>>() {
            let why = if running.last_online == now { "it did not answer in time" } else { "it went offline" };
            self.lost.push(name.clone());
            self.add(
                name,
                CommandOutput::without_text(CommandOutcome::Unknown, format!("{why}, and may still run it")),
            );
        }
    }

    pub fn unanswered(&self) -> Vec<NodeName> {
        self.running.keys().cloned().collect()
    }

    pub fn is_over(&self) -> bool {
        self.waiting.is_empty() && self.running.is_empty()
    }

    pub fn has_news(&self) -> bool {
        !self.news.is_empty()
    }

    pub fn take_news(&mut self) -> Vec<RunNews> {
        std::mem::take(&mut self.news).into_values().collect()
    }

    /// For the audit log.
    pub fn summary(&self) -> String {
        let ended = self.outcomes.iter().rev().map(|(outcome, names)| (outcome.word(), fold(names)));
        let open = [("cancelled", fold(self.running.keys())), ("not begun", fold(&self.waiting))];
        let parts = open.into_iter().chain(ended).filter(|(_, set)| !set.is_empty());
        parts.map(|(word, set)| format!("{word}: {set}")).collect::<Vec<_>>().join("; ")
    }

    /// Those that may be running it.
    pub fn into_unfinished(self) -> Vec<NodeName> {
        self.running.into_keys().chain(self.lost).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn names(count: usize) -> Vec<NodeName> {
        (1..=count).map(|number| format!("n{number}").parse().unwrap()).collect()
    }

    fn said(stdout: String) -> CommandOutput {
        CommandOutput { stdout, ..CommandOutput::without_text(CommandOutcome::Ok, "") }
    }

    #[test]
    fn a_batch_limits_who_runs_and_a_silent_node_makes_room() {
        let (all, now) = (names(4), Instant::now());
        let mut fanout = Fanout::new(all.clone(), 2, Duration::from_secs(600));
        assert_eq!((fanout.start(now), fanout.start(now)), (all[..2].to_vec(), Vec::new()));
        for name in [&all[3], &all[0], &all[0]] {
            fanout.finish(name.clone(), said("a".into()));
        }
        assert_eq!(fanout.start(now), all[2..3]);
        fanout.give_up_on_silent(now + LONGEST_ABSENCE, |name| *name != all[1]);
        assert_eq!(fanout.summary(), "cancelled: n3; not begun: n4; ok: n1; unknown: n2");
        assert_eq!(fanout.start(now + LONGEST_ABSENCE), all[3..]);
        fanout.give_up_on_silent(now + Duration::from_secs(600) + SLACK, |_| true);
        assert_eq!(fanout.unanswered(), all[3..]);
        assert_eq!(fanout.into_unfinished().len(), 3);
    }

    #[test]
    fn equal_output_is_sent_once_and_all_of_it_is_bounded() {
        let mut fanout = Fanout::new(names(2000), usize::MAX, Duration::ZERO);
        for (name, number) in fanout.start(Instant::now()).into_iter().zip(0..) {
            fanout.finish(name, said(format!("{}{}", "x".repeat(60_000), number % 1500)));
        }
        let news = fanout.take_news();
        assert_eq!((news.len(), news[0].names.len(), fanout.is_over()), (1500, 2, true));
        let outputs = || news.iter().flat_map(|news| &news.output);
        assert!(outputs().map(Message::encoded_len).sum::<usize>() < MAX_TOTAL_BYTES + (1 << 20));
        assert!(outputs().next_back().is_some_and(|last| last.truncated && last.stdout.ends_with("x1499")));
    }
}
