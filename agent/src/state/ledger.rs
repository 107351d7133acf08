//! What Muster did to this machine, so that it can be finished after a crash and undone when the spec drops it.
//!
//! Each record is stored before the change that it describes.

mod files;

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::{Arc, Mutex, OnceLock},
};

use anyhow::{Context, Result, anyhow};
use aws_lc_rs::digest::{SHA256, digest};
use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use muster_proto::{StepName, lock};
use serde::{Deserialize, Serialize};

use self::files::Files;
use super::{Store, drift::Drift, unknown_steps::UnknownSteps};
use crate::{
    engine::Key,
    host::{Access, Entry},
};

const LEDGER: &str = "ledger.json";

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Records {
    files: Files,
    /// Those that Muster made.
    pub directories: BTreeSet<String>,
    /// Items whose files have changed, and whose service has not been told yet.
    pub owed: BTreeSet<Key>,
    /// Items that have been done, each with a digest of its definition at the time.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub worked: BTreeMap<String, String>,
    /// Whatever an item needs to remember.
    notes: BTreeMap<StepName, BTreeMap<String, String>>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
struct FileRecord {
    key: Key,
    original: Option<Original>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Original {
    /// Its content is in a file beside the ledger.
    File(Access),
    Link(String),
    /// The file is still someone else's, and Muster keeps a block of lines in it.
    Shared,
}

impl Records {
    pub fn files_of(&self, key: &Key) -> Vec<String> {
        self.files.of(key).cloned().collect()
    }

    pub fn owner(&self, path: &str) -> Option<&Key> {
        self.files.get(path).map(|record| &record.key)
    }

    pub fn is_shared(&self, path: &str) -> bool {
        self.files.get(path).is_some_and(|record| record.original == Some(Original::Shared))
    }

    /// The step's items that have left any trace.
    pub fn items(&self, step: StepName) -> BTreeSet<String> {
        let keys = self.files.owners().chain(&self.owed);
        let noted = self.notes.get(&step).into_iter().flat_map(BTreeMap::keys);
        keys.filter(|key| key.step == step).map(|key| &key.item).chain(noted).cloned().collect()
    }

    /// Whether [`Self::items`] has it.
    pub fn has_trace(&self, key: &Key) -> bool {
        self.files.of(key).next().is_some() || self.owed.contains(key) || self.note(key).is_some()
    }

    pub fn note(&self, key: &Key) -> Option<String> {
        self.notes.get(&key.step)?.get(&key.item).cloned()
    }

    pub fn set_note(&mut self, key: &Key, note: Option<String>) {
        match note {
            Some(note) => self.notes.entry(key.step).or_default().insert(key.item.clone(), note),
            None => self.notes.get_mut(&key.step).and_then(|notes| notes.remove(&key.item)),
        };
    }
}

pub struct Ledger {
    pub(super) store: Store,
    pub drift: Drift,
    /// As on disk.
    records: Mutex<Records>,
    unknown: UnknownSteps,
    draft: Mutex<Draft>,
    writing: Mutex<()>,
    /// Paths that were claimed ahead, and that nothing has been written to yet.
    reserved: Mutex<BTreeSet<String>>,
    /// How often the records were copied to be written, which takes time in proportion to their number.
    #[cfg(test)]
    pub writes: Mutex<usize>,
}

/// The changes that come during one write share the next.
struct Draft {
    records: Records,
    outcome: Arc<OnceLock<Result<(), String>>>,
}

/// For a file's name.
pub(super) fn hashed(text: &str) -> String {
    BASE64_URL_SAFE_NO_PAD.encode(digest(&SHA256, text.as_bytes()))
}

fn backup_name(path: &str) -> String {
    format!("original-{}", hashed(path))
}

impl Ledger {
    pub fn load(store: &Store) -> Result<Self> {
        store.known_version()?;
        let mut stored = serde_json::Value::Object(store.read_json(LEDGER)?.unwrap_or_default());
        let unknown = UnknownSteps::take_from(&mut stored);
        let records = Records::deserialize(stored).map_err(|_| store.damaged(LEDGER))?;
        let draft = Draft { records: records.clone(), outcome: Arc::default() }.into();
        let (writing, reserved) = Default::default();
        Ok(Self {
            store: store.clone(),
            drift: Drift::load(store),
            records: records.into(),
            unknown,
            draft,
            writing,
            reserved,
            #[cfg(test)]
            writes: Mutex::default(),
        })
    }

    pub fn read<T>(&self, query: impl FnOnce(&Records) -> T) -> T {
        query(&lock(&self.records))
    }

    /// The change counts only once it is on disk.
    pub fn change<T>(&self, change: impl FnOnce(&mut Records) -> T) -> Result<()> {
        let outcome = {
            let mut draft = lock(&self.draft);
            change(&mut draft.records);
            draft.outcome.clone()
        };
        let _alone = lock(&self.writing);
        outcome.get_or_init(|| self.write_draft()).clone().map_err(|why| anyhow!(why))
    }

    fn write(&self, records: &Records) -> Result<()> {
        let mut stored = serde_json::to_value(records)?;
        self.unknown.add_to(&mut stored);
        self.store.write_json(LEDGER, &stored)
    }

    fn write_draft(&self) -> Result<(), String> {
        #[cfg(test)]
        {
            *lock(&self.writes) += 1;
        }
        let changed = {
            let mut draft = lock(&self.draft);
            draft.outcome = Arc::default();
            draft.records.clone()
        };
        if changed == *lock(&self.records) {
            return Ok(());
        }
        if let Err(error) = self.write(&changed) {
            // What was drafted meanwhile builds on this, and fails with it.
            let (why, mut draft) = (format!("{error:#}"), lock(&self.draft));
            draft.records = lock(&self.records).clone();
            let _ = std::mem::take(&mut draft.outcome).set(Err(why.clone()));
            return Err(why);
        }
        *lock(&self.records) = changed;
        Ok(())
    }

    /// Claims absent files in one write, so that [`Self::claim`] needs none for each. An item's name is its path.
    pub fn reserve(&self, keys: &[Key]) -> Result<()> {
        let record = |key: &Key| FileRecord { key: key.clone(), original: None };
        self.change(|records| keys.iter().for_each(|key| records.files.insert(&key.item, record(key))))?;
        lock(&self.reserved).extend(keys.iter().map(|key| key.item.clone()));
        Ok(())
    }

    /// Takes back those of the reservations that were not used, in one write.
    pub fn cancel_reservations(&self, keys: &[Key]) -> Result<()> {
        let unused: Vec<_> =
            keys.iter().map(|key| &key.item).filter(|path| lock(&self.reserved).contains(*path)).collect();
        self.change(|records| unused.iter().for_each(|path| records.files.remove(path)))?;
        unused.iter().for_each(|path| _ = lock(&self.reserved).remove(*path));
        Ok(())
    }

    /// Records that `key` is about to write `path`. Only the first claim keeps what stood there.
    pub fn claim(&self, key: &Key, path: &str, found: Option<Entry>) -> Result<()> {
        let earlier = self.read(|records| records.files.get(path).filter(|_| !records.is_shared(path)).cloned());
        let original = match (earlier.filter(|_| !lock(&self.reserved).contains(path)), found) {
            (Some(record), _) => record.original,
            (None, Some(Entry::File { content, access })) => {
                // A copy that the ledger does not know is from one that was lost, and may be the machine's own file.
                if let Some(unknown) = self.store.read(&backup_name(path))?.filter(|unknown| *unknown != content) {
                    self.store.write(&format!("earlier-{}", backup_name(path)), unknown)?;
                }
                self.store.write(&backup_name(path), content)?;
                Some(Original::File(access))
            }
            (None, Some(Entry::Link { target })) => Some(Original::Link(target)),
            (None, None) => None,
        };
        self.record(path, FileRecord { key: key.clone(), original })?;
        lock(&self.reserved).remove(path);
        Ok(())
    }

    /// Records that `key` is about to put a block of lines in `path`.
    pub fn share(&self, key: &Key, path: &str) -> Result<()> {
        self.record(path, FileRecord { key: key.clone(), original: Some(Original::Shared) })
    }

    fn record(&self, path: &str, record: FileRecord) -> Result<()> {
        if self.read(|records| records.files.get(path) == Some(&record)) {
            return Ok(());
        }
        self.change(|records| records.files.insert(path, record))
    }

    /// What stood at a claimed path before Muster wrote it.
    pub fn original(&self, path: &str) -> Result<Option<Entry>> {
        Ok(match self.read(|records| records.files.get(path).and_then(|record| record.original.clone())) {
            Some(Original::File(access)) => {
                let content = self.store.read(&backup_name(path))?;
                Some(Entry::File {
                    content: content.with_context(|| format!("the saved copy of {path} is gone"))?,
                    access,
                })
            }
            Some(Original::Link(target)) => Some(Entry::Link { target }),
            Some(Original::Shared) | None => None,
        })
    }

    /// Forgets files that have been put back, and directories that have been removed, in one write.
    pub fn release(&self, paths: &[String], directories: &BTreeSet<String>) -> Result<()> {
        if paths.is_empty() && directories.is_empty() {
            return Ok(());
        }
        self.change(|records| {
            paths.iter().for_each(|path| records.files.remove(path));
            directories.iter().for_each(|directory| _ = records.directories.remove(directory));
        })?;
        paths.iter().for_each(|path| self.drift.leave(path, None));
        paths.iter().try_for_each(|path| self.store.remove(&backup_name(path)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::Sandbox;

    #[test]
    fn a_change_is_on_disk_when_it_returns_and_nowhere_when_it_fails() {
        let sandbox = Sandbox::new();
        let (store, _lock) = Store::open(&sandbox.host).unwrap();
        let ledger = Ledger::load(&store).unwrap();
        let add = |name: &str| ledger.change(|records| records.directories.insert(name.into()));
        let stored = || Ledger::load(&store).unwrap().read(|records| records.directories.clone());
        std::thread::scope(|scope| {
            for name in (0..16).map(|number| number.to_string()) {
                scope.spawn(move || assert!(add(&name).is_ok() && stored().contains(&name)));
            }
        });

        let path = sandbox.host.root().join("var/lib/muster-agent").join(LEDGER);
        std::fs::remove_file(&path).and_then(|()| std::fs::create_dir(&path)).unwrap();
        assert!(add("lost").is_err());
        std::fs::remove_dir(&path).unwrap();
        add("kept").unwrap();
        assert!(stored().len() == 17 && !stored().contains("lost"));
    }

    #[test]
    fn what_a_newer_agents_step_recorded_is_kept_for_it() {
        let sandbox = Sandbox::new();
        let (store, _lock) = Store::open(&sandbox.host).unwrap();
        let key = serde_json::json!({"step": "later", "item": "a"});
        let mut stored = serde_json::json!({
            "files": {"/a": {"key": key, "original": null}}, "owed": [key], "notes": {"later": {"a": "b"}},
        });
        store.write_json(LEDGER, &stored).unwrap();
        Ledger::load(&store).unwrap().change(|records| records.directories.insert("/d".into())).unwrap();
        stored["directories"] = ["/d"].into();
        assert_eq!(store.read_json(LEDGER).unwrap(), Some(stored));
    }

    #[test]
    fn a_file_that_appears_at_a_reserved_path_is_kept() {
        let sandbox = Sandbox::new();
        let (store, _lock) = Store::open(&sandbox.host).unwrap();
        let (ledger, key) = (Ledger::load(&store).unwrap(), Key::new(StepName::Files, "/a"));
        let file = |text: &str| Some(Entry::File { content: text.into(), access: Access::mode(0o600) });
        ledger.reserve(std::slice::from_ref(&key)).unwrap();
        ledger.claim(&key, "/a", file("theirs")).unwrap();
        ledger.claim(&key, "/a", file("ours")).unwrap();
        assert_eq!(ledger.original("/a").unwrap(), file("theirs"));
    }
}
