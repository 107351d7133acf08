//! Rows of the store. `store/migrations` describes their columns.

use std::net::IpAddr;

use muster_proto::{
    Family, NodeName,
    compression::decompress,
    v1::{Commit, NodeHold, Report},
};
use prost::Message;

use super::{Enrolment, ProvenTpm};
use crate::words;

#[derive(Clone)]
pub struct ClusterRow {
    pub name: NodeName,
    pub sealed_keys: Vec<u8>,
    pub generation: u64,
    pub paused: bool,
    /// The time that the last restore lost: from the backup to the restore.
    pub lost_time: Option<(i64, i64)>,
    pub moved: Option<Move>,
    pub rejected_account: Option<Vec<u8>>,
    pub secrets_in_doubt: bool,
}

#[derive(Default)]
pub struct GenerationRow {
    pub number: u64,
    pub applied_at: i64,
    pub note: String,
    /// Its waves have not reached every node.
    pub is_partial: bool,
    /// The earlier one whose inventory it has.
    pub repeats: Option<u64>,
    pub who: String,
    pub message: String,
    pub commit: Option<Commit>,
}

/// Where `deploy` is taking, or has taken, the controller.
#[derive(Debug, Clone)]
pub struct Move {
    pub node: String,
    pub is_done: bool,
}

#[derive(Clone)]
pub struct NodeRow {
    pub name: NodeName,
    pub pool: Option<String>,
    pub position: i64,
    pub seed: Vec<u8>,
    pub enrolment: Enrolment,
    pub key_changed_at: i64,
    pub enrolled_at: Option<i64>,
    pub address: Option<IpAddr>,
    pub family: Option<Family>,
    pub revision: u64,
    pub claimed_at: Option<i64>,
    /// Those of the rotations that its machine has followed.
    pub root_mark: u32,
    pub key_mark: u32,
    /// Boxed, since a status holds every row.
    pub tpm: Option<Box<ProvenTpm>>,
}

impl NodeRow {
    /// A row for a name that no machine has had.
    pub fn new(name: NodeName, seed: Vec<u8>, armed_at: Option<i64>) -> Self {
        let enrolment = Enrolment { armed_at, ..Enrolment::default() };
        Self {
            name,
            pool: None,
            position: 0,
            seed,
            enrolment,
            key_changed_at: 0,
            enrolled_at: None,
            address: None,
            family: None,
            revision: 0,
            claimed_at: None,
            root_mark: 0,
            key_mark: 0,
            tpm: None,
        }
    }

    /// A pool's name that nobody has, has claimed or has revoked.
    pub fn is_free(&self) -> bool {
        let Enrolment { key, revoked_at, .. } = self.enrolment;
        self.pool.is_some() && key.is_none() && revoked_at.is_none() && self.claimed_at.is_none()
    }
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct HoldRow {
    pub who: String,
    pub reason: String,
    pub held_at: i64,
    pub held_until: Option<i64>,
}

impl HoldRow {
    pub fn describe(&self) -> NodeHold {
        let (since, until) = (words::timestamp(self.held_at), self.held_until.map(words::timestamp));
        NodeHold { who: self.who.clone(), reason: self.reason.clone(), since, until }
    }
}

pub struct HostKeyRow {
    pub owner: String,
    pub seed: Vec<u8>,
    pub sealed_rsa: Option<Vec<u8>>,
}

#[derive(Clone, PartialEq)]
pub struct ReportRow {
    pub report: Report,
    pub reported_at: i64,
}

/// A report as it is stored. Unpacked, those of a large cluster would take gigabytes, so they are read one at a time.
pub struct PackedReport {
    pub compressed: Vec<u8>,
    pub reported_at: i64,
}

impl PackedReport {
    /// Damage shows as that node's error, until it reports again.
    pub fn unpack(&self) -> ReportRow {
        let report = decompress(&self.compressed, &[]).ok().and_then(|bytes| Report::decode(&*bytes).ok());
        let damaged = || Report { error: "its stored report is damaged".into(), ..Report::default() };
        ReportRow { report: report.unwrap_or_else(damaged), reported_at: self.reported_at }
    }
}
