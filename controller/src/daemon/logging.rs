//! The daemon's log: to the journal under systemd, and otherwise to standard error.
//!
//! Each message is whole in itself. An event's fields reach only the journal, as `MUSTER_NAME`, for searching.

use std::{fs, io, os::unix::fs::MetadataExt};

use tracing::Level;
use tracing_journald::{Priority, PriorityMappings};
use tracing_subscriber::{filter::filter_fn, fmt::format::debug_fn, prelude::*};

pub fn start() {
    // Other crates' events may hold what a caller sent.
    let ours = filter_fn(|event| event.target().starts_with("muster") && *event.level() <= Level::INFO);
    let layer = match is_under_systemd().then(tracing_journald::layer) {
        Some(Ok(journal)) => journal
            .with_field_prefix(Some("MUSTER".into()))
            .with_priority_mappings(PriorityMappings { info: Priority::Informational, ..PriorityMappings::new() })
            .boxed(),
        _ => {
            let message =
                debug_fn(|out, field, value| if field.name() == "message" { write!(out, "{value:?}") } else { Ok(()) });
            let lines = tracing_subscriber::fmt::layer().with_target(false).log_internal_errors(false);
            lines.fmt_fields(message).with_writer(io::stderr).boxed()
        }
    };
    tracing_subscriber::registry().with(layer.with_filter(ours)).init();
}

/// The variable is inherited, so it counts only if it names standard error itself.
fn is_under_systemd() -> bool {
    let stderr = fs::metadata("/proc/self/fd/2").map(|stream| format!("{}:{}", stream.dev(), stream.ino()));
    std::env::var("JOURNAL_STREAM").is_ok_and(|named| stderr.is_ok_and(|stderr| stderr == named))
}
