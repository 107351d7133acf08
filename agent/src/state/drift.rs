//! How the agent last left the machine, so that it can tell a repair from a change of the spec, and what it has repaired.
//!
//! Unlike the ledger, this is stored after the fact. Losing it loses reports, and never an edit.

use std::{collections::BTreeMap, io::Read, sync::Mutex};

use anyhow::Result;
use muster_proto::{MOST_REPAIRS, lock, v1};
use serde::{Deserialize, Serialize};

use super::Store;
use crate::{
    engine::Key,
    host::{Access, clock},
};

const DRIFT: &str = "drift.json";
const REMEMBERED_SECONDS: i64 = 30 * 86_400;

/// What stood at a path when the agent last wrote it, or found it right.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Left {
    Nothing,
    Link(String),
    /// With a digest of its content.
    File(String, Access),
    /// A digest of Muster's lines in a file that is someone else's.
    Block(String),
}

#[derive(Clone, Serialize, Deserialize)]
struct Repair {
    key: Key,
    what: String,
    count: u32,
    first_at: i64,
    last_at: i64,
    kept: String,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
struct Records {
    paths: BTreeMap<String, Left>,
    /// Each item that was done, with a digest of all that it was done for.
    done: BTreeMap<String, String>,
    /// Oldest first.
    repairs: Vec<Repair>,
    #[serde(skip)]
    is_unsaved: bool,
    #[serde(skip)]
    has_new_copy: bool,
}

pub struct Drift {
    store: Store,
    records: Mutex<Records>,
}

impl Drift {
    pub(super) fn load(store: &Store) -> Self {
        let records = store.read_json(DRIFT).unwrap_or_else(|_| {
            tracing::warn!("{DRIFT} cannot be read, so earlier repairs are forgotten");
            None
        });
        Self { store: store.clone(), records: Mutex::new(records.unwrap_or_default()) }
    }

    pub fn left_at(&self, path: &str) -> Option<Left> {
        lock(&self.records).paths.get(path).cloned()
    }

    /// `None` gives the path up.
    pub fn leave(&self, path: &str, left: Option<Left>) {
        let mut records = lock(&self.records);
        let before = match left.clone() {
            Some(left) => records.paths.insert(path.to_owned(), left),
            None => records.paths.remove(path),
        };
        records.is_unsaved |= before != left;
    }

    /// Call it before an item's first change. Returns whether that is a repair: it was done for this very `basis`.
    pub fn begin_change(&self, key: &Key, basis: Option<String>) -> bool {
        let (mut records, key) = (lock(&self.records), key.to_string());
        let is_repair = basis.is_some() && records.done.get(&key) == basis.as_ref();
        // Going back to the earlier spec is no repair either.
        if !is_repair && records.done.remove(&key).is_some() {
            records.is_unsaved = true;
        }
        is_repair
    }

    /// `items` has all that the spec has, each with its basis if it is done.
    pub fn settle(&self, items: impl Iterator<Item = (String, Option<String>)>) {
        let mut records = lock(&self.records);
        let known = |(key, basis): (String, Option<String>)| {
            let basis = basis.or_else(|| records.done.get(&key).cloned())?;
            Some((key, basis))
        };
        let done = items.filter_map(known).collect();
        records.is_unsaved |= done != records.done;
        records.done = done;
    }

    pub fn note_repair(&self, key: &Key, what: String, kept: Option<String>) {
        tracing::warn!("drift: {key}: {what}");
        let (mut records, now) = (lock(&self.records), clock::now_ms() / 1000);
        let earlier = records.repairs.iter().position(|it| it.key == *key && it.what == what);
        let earlier = earlier.map(|index| records.repairs.remove(index));
        let (count, first_at) = earlier.map_or((1, now), |it| (it.count.saturating_add(1), it.first_at));
        let kept = kept.unwrap_or_default();
        records.repairs.push(Repair { key: key.clone(), what, count, first_at, last_at: now, kept });
        let excess = records.repairs.len().saturating_sub(MOST_REPAIRS);
        records.repairs.drain(..excess);
        records.is_unsaved = true;
    }

    /// Changes whenever a repair of the item is noted.
    pub fn latest_of(&self, key: &Key) -> Option<(String, u32)> {
        lock(&self.records).repairs.iter().rfind(|it| it.key == *key).map(|it| (it.what.clone(), it.count))
    }

    pub fn repairs(&self) -> Vec<v1::Repair> {
        let (records, oldest) = (lock(&self.records), clock::now_ms() / 1000 - REMEMBERED_SECONDS);
        let told = |Repair { key, what, count, first_at, last_at, kept }| v1::Repair {
            step: key.step.to_string(),
            item: key.item,
            what,
            count,
            first_at,
            last_at,
            kept,
        };
        records.repairs.iter().filter(|it| it.last_at >= oldest).cloned().map(told).collect()
    }

    /// Saves what is about to be overwritten or removed, and returns the copy's path.
    pub fn keep_bytes(&self, path: &str, content: Vec<u8>) -> Result<String> {
        self.store.keep_bytes(path, content).inspect(|_| lock(&self.records).has_new_copy = true)
    }

    pub fn keep_stream(&self, path: &str, content: &mut dyn Read) -> Result<String> {
        self.store.keep_stream(path, content).inspect(|_| lock(&self.records).has_new_copy = true)
    }

    pub fn save(&self) -> Result<()> {
        let mut records = lock(&self.records);
        if std::mem::take(&mut records.has_new_copy) {
            self.store.prune_copies()?;
        }
        if records.is_unsaved {
            self.store.write(DRIFT, serde_json::to_vec(&*records)?)?;
            records.is_unsaved = false;
        }
        Ok(())
    }
}
