//! What operators have ordered, as far as it must outlast a reboot: the node's hold, and its reboot or patch.

use std::collections::BTreeSet;

use anyhow::Result;
use muster_proto::v1::{MaintenanceReport, NodeHold};
use prost::Message;
use serde::{Deserialize, Serialize};

use super::Store;
use crate::engine::Key;

pub(super) const HOLD: &str = "hold.json";
pub(super) const MAINTENANCE: &str = "maintenance.pb";

#[derive(Serialize, Deserialize)]
struct StoredHold {
    who: String,
    reason: String,
    since: String,
    until: Option<String>,
    /// The boot in which the hold began.
    first_boot: String,
    /// The latest boot since, and the items that have had their start in it.
    started: (String, BTreeSet<Key>),
}

impl Store {
    /// One that cannot be read is a hold all the same, until the controller says.
    pub fn hold(&self) -> Option<NodeHold> {
        match self.read_json(HOLD) {
            Ok(stored) => {
                stored.map(|StoredHold { who, reason, since, until, .. }| NodeHold { who, reason, since, until })
            }
            Err(error) => Some(NodeHold { who: "someone".into(), reason: format!("{error:#}"), ..NodeHold::default() }),
        }
    }

    pub fn save_hold(&self, hold: Option<&NodeHold>) -> Result<()> {
        let _alone = muster_proto::lock(&HOLD_TURN);
        let Some(NodeHold { who, reason, since, until }) = hold.cloned() else { return self.remove(HOLD) };
        let (first_boot, started) = match self.read_json(HOLD) {
            Ok(Some(StoredHold { first_boot, started, .. })) => (first_boot, started),
            _ => (self.host.boot_id(), Default::default()),
        };
        self.write_json(HOLD, &StoredHold { who, reason, since, until, first_boot, started })
    }

    /// Whether the node has booted under its hold, and the item has yet to have its start.
    pub fn awaits_start(&self, key: &Key) -> bool {
        let boot = self.host.boot_id();
        self.read_json(HOLD).ok().flatten().is_some_and(|StoredHold { first_boot, started, .. }| {
            first_boot != boot && !(started.0 == boot && started.1.contains(key))
        })
    }

    pub fn note_started(&self, key: &Key) -> Result<()> {
        let (_alone, boot) = (muster_proto::lock(&HOLD_TURN), self.host.boot_id());
        let Some(mut hold) = self.read_json::<StoredHold>(HOLD)? else { return Ok(()) };
        if hold.started.0 != boot {
            hold.started = (boot, BTreeSet::new());
        }
        hold.started.1.insert(key.clone());
        self.write_json(HOLD, &hold)
    }

    pub fn maintenance(&self) -> Result<Option<MaintenanceReport>> {
        let decoded = self.read(MAINTENANCE)?.map(|bytes| MaintenanceReport::decode(&*bytes)).transpose();
        decoded.map_err(|_| self.damaged(MAINTENANCE))
    }

    pub fn save_maintenance(&self, report: &MaintenanceReport) -> Result<()> {
        self.write(MAINTENANCE, report.encode_to_vec())
    }
}

/// Items start on threads of their own, and none may write back a hold that has just ended.
static HOLD_TURN: std::sync::Mutex<()> = std::sync::Mutex::new(());
