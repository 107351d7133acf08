//! The words and bounds of holds, repairs, commands, reboots and patches, which both programs share.

use crate::v1::{CommandOutcome, CommandOutput, Maintenance, MaintenanceReport, MaintenanceStage, NodeHold};

/// Of a command's standard output, and again of its standard error.
pub const MAX_OUTPUT_BYTES: usize = 64 << 10;
/// A node remembers and reports this many different repairs.
pub const MOST_REPAIRS: usize = 100;

impl std::fmt::Display for NodeHold {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let until = self.until.as_ref().map(|time| format!(" until {time}")).unwrap_or_default();
        write!(f, "held by {}{until}: {}", self.who, self.reason)
    }
}

impl Maintenance {
    pub const RUNNING: &str = "running";
    pub const HALTED: &str = "halted";
    pub const DONE: &str = "done";
    pub const CANCELLED: &str = "cancelled";

    pub fn is_running(&self) -> bool {
        self.state == Self::RUNNING
    }

    pub fn has_halted(&self) -> bool {
        self.state == Self::HALTED
    }
}

impl MaintenanceReport {
    /// Its `drain.undo` has yet to succeed.
    pub fn is_drained(&self) -> bool {
        !self.undo.is_empty() && self.stage() != MaintenanceStage::Done
    }

    /// "done" is only for a node that was changed.
    pub fn word(&self) -> &'static str {
        match self.stage() {
            _ if !self.failure.is_empty() => "failed",
            MaintenanceStage::Done if !self.changed => "undrained",
            stage => stage.word(),
        }
    }
}

impl MaintenanceStage {
    pub fn word(self) -> &'static str {
        match self {
            Self::Draining => "draining",
            Self::Drained => "drained",
            Self::Patching => "patching",
            Self::Rebooting => "rebooting",
            Self::Returning => "returning",
            Self::Undraining => "undraining",
            Self::Done => "done",
            Self::StillDrained => "still-drained",
        }
    }
}

impl CommandOutcome {
    pub fn word(self) -> &'static str {
        match self {
            Self::Unknown => "unknown",
            Self::Ok => "ok",
            Self::Failed => "failed",
            Self::TimedOut => "timed-out",
            Self::Cancelled => "cancelled",
            Self::NotStarted => "not-started",
            Self::Offline => "offline",
        }
    }
}

impl CommandOutput {
    pub fn without_text(outcome: CommandOutcome, detail: impl Into<String>) -> Self {
        Self { outcome: outcome.into(), detail: detail.into(), ..Self::default() }
    }

    /// Cuts each stream to its last `bytes`, since that is where a program says how it ended.
    pub fn keep_ends(&mut self, bytes: usize) {
        for text in [&mut self.stdout, &mut self.stderr].into_iter().filter(|text| text.len() > bytes) {
            *text = text[text.ceil_char_boundary(text.len() - bytes)..].to_owned();
            self.truncated = true;
        }
    }
}

pub(crate) fn stage_word<S: serde::Serializer>(stage: &i32, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_str(MaintenanceStage::try_from(*stage).unwrap_or_default().word())
}

pub(crate) fn outcome_word<S: serde::Serializer>(outcome: &i32, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_str(CommandOutcome::try_from(*outcome).unwrap_or_default().word())
}
