//! The agent's log: to standard error, with its latest lines kept for `muster logs`.

use std::{
    collections::VecDeque,
    io::{self, Write},
    sync::{Mutex, MutexGuard},
};

use muster_proto::{
    plain_text,
    v1::{Log, LogLine},
};
use tracing::{Level, Metadata};
use tracing_subscriber::{filter::LevelFilter, fmt::MakeWriter, prelude::*};

use crate::host::clock;

const MAX_LINES: usize = 200;
/// With `MAX_LINES`, this keeps a whole log within one message.
const MAX_LINE_CHARS: usize = 1000;

static RECENT: Mutex<VecDeque<LogLine>> = Mutex::new(VecDeque::new());

pub fn start() {
    // The subscriber would report a closed stderr on stderr, and panic.
    let lines = || tracing_subscriber::fmt::layer().with_target(false).log_internal_errors(false);
    let stderr = lines().with_writer(io::stderr);
    // The journal adds its own times.
    let stderr =
        if std::env::var_os("JOURNAL_STREAM").is_some() { stderr.without_time().boxed() } else { stderr.boxed() };
    let kept = lines().without_time().with_level(false).with_writer(Keeper(Level::INFO)).boxed();
    tracing_subscriber::registry().with(vec![stderr, kept]).with(LevelFilter::INFO).init();
}

pub fn recent() -> Log {
    Log { lines: kept().iter().cloned().collect() }
}

fn kept() -> MutexGuard<'static, VecDeque<LogLine>> {
    muster_proto::lock(&RECENT)
}

struct Keeper(Level);

impl MakeWriter<'_> for Keeper {
    type Writer = Self;

    fn make_writer(&self) -> Self {
        Self(self.0)
    }

    fn make_writer_for(&self, event: &Metadata<'_>) -> Self {
        Self(*event.level())
    }
}

/// Each write is one whole event.
impl Write for Keeper {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        let text = plain_text(&String::from_utf8_lossy(line), MAX_LINE_CHARS);
        let mut lines = kept();
        if lines.len() == MAX_LINES {
            lines.pop_front();
        }
        lines.push_back(LogLine { time_ms: clock::now_ms(), level: self.0.as_str().to_lowercase(), text });
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use prost::Message;

    use super::*;

    #[test]
    fn the_latest_lines_are_kept_and_fit_one_message() {
        for number in 0..1000 {
            Keeper(Level::WARN).write_all(format!("{number} {}", "𝄞".repeat(5000)).as_bytes()).unwrap();
        }
        let log = recent();
        assert!(log.lines[0].text.starts_with("800 ") && log.lines[MAX_LINES - 1].text.starts_with("999 "));
        assert!(log.encoded_len() < muster_proto::MAX_REPORT_BYTES);
    }
}
