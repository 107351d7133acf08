//! Copies of what Muster has overwritten or removed after someone had edited it. Only root can read them.

use std::{collections::HashMap, io::Read, time::SystemTime};

use anyhow::Result;

use super::{DIRECTORY, Store, ledger::hashed};
use crate::host::{Access, Entry};

const COPIES_OF_A_PATH: usize = 10;
const TOTAL_BYTES: u64 = 256 << 20;
/// So that empty copies cannot pile up either.
const LEAST_BYTES: u64 = 4096;

fn directory() -> String {
    format!("{DIRECTORY}/kept")
}

/// What follows the time in the name of each of a path's copies.
fn label(path: &str) -> String {
    format!("{:.8}-{:.50}", hashed(path), path.rsplit('/').next().unwrap_or_default())
}

/// `_` and the time cannot be part of each other.
fn label_in(name: &str) -> &str {
    name.split_once('_').map_or(name, |(_, label)| label)
}

impl Store {
    /// Returns the copy's path. The same content twice in a row is kept once.
    pub(super) fn keep_bytes(&self, path: &str, content: Vec<u8>) -> Result<String> {
        let latest = self.copies()?.into_iter().rfind(|(name, _)| label_in(name) == label(path));
        if let Some(copy) = latest.map(|(name, _)| format!("{}/{name}", directory()))
            && self.host.read_bytes(&copy).is_ok_and(|kept| kept.as_ref() == Some(&content))
        {
            return Ok(copy);
        }
        let copy = self.new_copy(path)?;
        self.host.write(&copy, &Entry::File { content, access: Access::mode(0o600) }).map(|()| copy)
    }

    pub(super) fn keep_stream(&self, path: &str, content: &mut dyn Read) -> Result<String> {
        let copy = self.new_copy(path)?;
        self.host.write_stream(&copy, content, Access::mode(0o600), None)?;
        self.host.sync_filesystem(DIRECTORY).map(|()| copy)
    }

    fn new_copy(&self, path: &str) -> Result<String> {
        self.host.make_directory(&directory(), Access::mode(0o700))?;
        let time = humantime::format_rfc3339_micros(SystemTime::now()).to_string().replace(['-', ':'], "");
        let copy = format!("{}/{time}_{}", directory(), label(path));
        tracing::info!("keeping a copy of {path} as {copy}");
        Ok(copy)
    }

    /// Their names and sizes, oldest first.
    fn copies(&self) -> Result<Vec<(String, u64)>> {
        let entries = self.host.rooted(&self.host.resolve(&directory())?).read_dir().into_iter().flatten().flatten();
        let sized = entries.filter_map(|it| Some((it.file_name().into_string().ok()?, it.metadata().ok()?.len())));
        let mut copies: Vec<_> = sized.filter(|(name, _)| name.starts_with(|c: char| c.is_ascii_digit())).collect();
        copies.sort();
        Ok(copies)
    }

    /// The oldest go first, and the newest always stays.
    pub(super) fn prune_copies(&self) -> Result<()> {
        let (copies, mut counts, mut total) = (self.copies()?, HashMap::<_, usize>::new(), 0);
        for (name, bytes) in copies.iter().rev() {
            let (count, with_this) = (counts.entry(label_in(name)).or_default(), total + LEAST_BYTES.max(*bytes));
            if total == 0 || *count < COPIES_OF_A_PATH && with_this <= TOTAL_BYTES {
                (*count, total) = (*count + 1, with_this);
            } else {
                self.host.remove(&format!("{}/{name}", directory()))?;
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::Sandbox;

    #[test]
    fn the_oldest_copies_go_beyond_ten_of_a_path_and_beyond_the_total() {
        let sandbox = Sandbox::new();
        let (store, _lock) = Store::open(&sandbox.host).unwrap();
        let other = store.keep_bytes("/srv/a", b"other".into()).unwrap();
        let keep = |number: u8| store.keep_bytes("/etc/a", vec![b'a' + number]).unwrap();
        let copies: Vec<_> = (0..12).map(keep).collect();
        assert_eq!(keep(11), copies[11]);
        store.prune_copies().unwrap();
        let left: String = copies.iter().filter_map(|copy| sandbox.get(copy)).collect();
        assert_eq!((left.as_str(), sandbox.get(&other).unwrap().as_str()), ("cdefghijkl", "other"));

        let large = store.keep_bytes("/large", Vec::new()).unwrap();
        let file = std::fs::File::options().write(true).open(sandbox.path(&large)).unwrap();
        file.set_len(TOTAL_BYTES - 2 * LEAST_BYTES).unwrap();
        store.prune_copies().unwrap();
        assert_eq!(copies.iter().filter_map(|copy| sandbox.get(copy)).collect::<String>(), "kl");
        file.set_len(2 * TOTAL_BYTES).unwrap();
        store.prune_copies().unwrap();
        assert_eq!(store.copies().unwrap().len(), 1);
    }
}
