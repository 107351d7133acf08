//! The ledger's files, by path and by item. Only the first of these is stored.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize, Serializer};

use super::FileRecord;
use crate::engine::Key;

#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(from = "BTreeMap<String, FileRecord>")]
pub struct Files {
    by_path: BTreeMap<String, FileRecord>,
    by_key: BTreeSet<(Key, String)>,
}

impl Files {
    pub fn get(&self, path: &str) -> Option<&FileRecord> {
        self.by_path.get(path)
    }

    pub fn of(&self, key: &Key) -> impl Iterator<Item = &String> {
        let from_here = self.by_key.range((key.clone(), String::new())..);
        from_here.take_while(move |(owner, _)| owner == key).map(|(_, path)| path)
    }

    pub fn owners(&self) -> impl Iterator<Item = &Key> {
        self.by_path.values().map(|record| &record.key)
    }

    pub fn insert(&mut self, path: &str, record: FileRecord) {
        self.remove(path);
        self.by_key.insert((record.key.clone(), path.to_owned()));
        self.by_path.insert(path.to_owned(), record);
    }

    pub fn remove(&mut self, path: &str) {
        if let Some((path, record)) = self.by_path.remove_entry(path) {
            self.by_key.remove(&(record.key, path));
        }
    }
}

impl From<BTreeMap<String, FileRecord>> for Files {
    fn from(by_path: BTreeMap<String, FileRecord>) -> Self {
        let by_key = by_path.iter().map(|(path, record)| (record.key.clone(), path.clone())).collect();
        Self { by_path, by_key }
    }
}

impl Serialize for Files {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.by_path.serialize(serializer)
    }
}
