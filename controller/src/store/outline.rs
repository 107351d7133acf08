//! Reads a little of a copy of the store. The copy may be another release's, so its schema is left as it is.

use std::path::Path;

use anyhow::{Result, ensure};

use super::{Db, db::Backend, value::values};

pub struct Outline {
    pub name: String,
    pub sealed_keys: Vec<u8>,
    pub generation: u64,
    pub moved_to: Option<String>,
    /// The id and time of each backup in the audit log, oldest first.
    pub backups: Vec<(u64, i64)>,
    /// The log has been pruned up to here.
    pub first_event_id: u64,
}

impl Outline {
    /// Fails if SQLite finds any part of the file damaged.
    pub async fn read(path: &Path) -> Result<Self> {
        let mut db = Db::open(&Backend::Sqlite(path.to_owned())).await?;
        let verdict: String = db.one("PRAGMA integrity_check(1)", values![]).await?;
        ensure!(verdict == "ok", "{verdict}");
        let ((name, sealed_keys), (generation, moved_to)) =
            db.one("SELECT name, keys, generation, moved_to FROM cluster", values![]).await?;
        let backups = db.all("SELECT id, happened_at FROM events WHERE kind = 'backup' ORDER BY id", values![]).await?;
        let first_event_id = db.one("SELECT COALESCE(MIN(id), 0) FROM events", values![]).await?;
        Ok(Self { name, sealed_keys, generation, moved_to, backups, first_event_id })
    }
}
