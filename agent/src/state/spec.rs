//! The last update that the node accepted. Its long parts are files of their own, which are written only once.

use std::collections::HashSet;

use anyhow::{Context, Result};
use muster_proto::{
    parts::{Blob, Digest, Parts, SECRET, Unpacker},
    v1::{Assignment, Packing, Part, Update},
};
use prost::Message;

use super::{DIRECTORY, Store, VERSION};
use crate::{desired::Desired, host::Access};

pub(super) const UPDATE: &str = "update.pb";
const PARTS: &str = "parts";
const LONGEST_INLINE: usize = 16 << 10;

fn file_of(digest: &Digest) -> String {
    format!("{PARTS}/{}", hex::encode(digest))
}

impl Store {
    pub fn update(&self) -> Result<Option<(Update, Parts)>> {
        let Some(bytes) = self.read(UPDATE)? else { return Ok(None) };
        let read = || {
            let (mut update, mut parts) = (Update::decode(&*bytes)?, Parts::default());
            if let Some(assignment) = update.assignment.take() {
                let parts = Parts::of_whole(assignment, update.roster.take())?;
                return Ok((update, parts));
            }
            let on_disk = |digest: &Digest| self.read(&file_of(digest)).ok().flatten().map(Blob::new);
            anyhow::Ok((Unpacker::new(&mut parts, on_disk).finish(update)?, parts))
        };
        read().map(Some).with_context(|| format!("read {DIRECTORY}/{UPDATE}"))
    }

    /// It needs none of the long parts.
    pub fn secret(&self, name: &str) -> Result<Option<Vec<u8>>> {
        let Update { assignment, parts, .. } = Update::decode(&*self.read(UPDATE)?.unwrap_or_default())?;
        let part = parts.into_iter().find(|part| part.name.strip_prefix(SECRET) == Some(name));
        Ok(part.map(|part| part.data.into()).or_else(|| assignment?.secrets.remove(name)))
    }

    pub fn save_update(&self, update: &Update, parts: &Parts) -> Result<()> {
        if self.known_version().is_ok_and(|version| version == Some(1)) {
            self.write_json("version", &VERSION)?;
        }
        let (mut stored, mut files) = (Vec::new(), HashSet::new());
        for (name, blob) in &parts.0 {
            let mut part = Part { name: name.clone(), data: blob.bytes().clone(), ..Part::default() };
            if part.data.len() > LONGEST_INLINE && !name.starts_with(SECRET) {
                if files.is_empty() {
                    self.host.make_directory(&format!("{DIRECTORY}/{PARTS}"), Access::mode(0o700))?;
                }
                self.write(&file_of(blob.digest()), std::mem::take(&mut part.data).into())?;
                files.insert(file_of(blob.digest()));
                (part.packing, part.digest) = (Packing::Held.into(), blob.digest().into());
            }
            stored.push(part);
        }
        let assignment_digest = muster_proto::parts::assignment_digest(parts.digests());
        let update = Update { assignment: None, roster: None, parts: stored, assignment_digest, ..update.clone() };
        self.write(UPDATE, update.encode_to_vec())?;
        let found = self.host.rooted(&self.host.resolve(&format!("{DIRECTORY}/{PARTS}"))?).read_dir();
        let found =
            found.into_iter().flatten().flatten().map(|entry| format!("{PARTS}/{}", entry.file_name().display()));
        found.filter(|file| !files.contains(file)).try_for_each(|file| self.remove(&file))
    }

    /// In the one form that every release reads, for an agent on trial. The agent before may have to go on from it, so
    /// a spec that needs a new capability is stored only after the trial.
    pub fn save_whole(&self, desired: &Desired) -> Result<()> {
        let stored = self.update().ok().flatten().and_then(|(update, parts)| parts.assemble(update).ok());
        let has_all = |known: Vec<String>| desired.spec.capabilities().iter().all(|needed| known.contains(needed));
        if stored.is_some_and(|(_, spec)| !has_all(spec.capabilities())) {
            return Ok(());
        }
        let assignment = Assignment { spec: serde_json::to_string(&desired.spec)?, ..desired.assignment().clone() };
        self.write(UPDATE, Update { assignment: Some(assignment), ..Update::clone(&desired.update) }.encode_to_vec())
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::MetadataExt;

    use serde_json::json;

    use super::*;
    use crate::testing::{Sandbox, desired, update};

    #[test]
    fn a_long_part_is_written_once_mended_when_damaged_and_removed_when_dropped() {
        let sandbox = Sandbox::new();
        let (store, _lock) = Store::open(&sandbox.host).unwrap();
        let save = |long: usize, short: &str| {
            let file = |text: String| json!({"content": [{"text": text}]});
            let keys = json!({"files": {"/a": file("x".repeat(long)), "/b": file("x".repeat(long)), "/c": file(short.into())}});
            let desired = desired(update(keys)).unwrap();
            store.save_update(&desired.update, &desired.parts).unwrap();
            assert_eq!(store.update().unwrap().unwrap().1, desired.parts);
            let files = sandbox.path(DIRECTORY).join(PARTS).read_dir().unwrap().map(|entry| entry.unwrap().path());
            files.map(|path| (path.metadata().unwrap().ino(), path)).collect::<Vec<_>>()
        };
        let first = save(100_000, "one");
        assert_eq!((first.len(), &save(100_000, "two")), (1, &first));
        std::fs::write(&first[0].1, "y".repeat(100_000)).unwrap();
        assert!(format!("{:#}", store.update().unwrap_err()).contains("`file /a 0` is damaged"));
        assert_eq!(save(100_000, "two").len(), 1);
        assert_eq!(save(1, "two"), []);
    }

    #[test]
    fn the_whole_form_gives_the_same_parts() {
        let sandbox = Sandbox::new();
        let (store, _lock) = Store::open(&sandbox.host).unwrap();
        let mut whole = update(json!({"files": {"/a": {"content": [{"text": "x"}, {"secret": "s"}]}}}));
        whole.assignment.as_mut().unwrap().secrets.insert("s".into(), b"value".into());
        let desired = desired(whole).unwrap();
        store.write_json("version", &1).unwrap();
        store.save_whole(&desired).unwrap();
        assert_eq!(store.update().unwrap().unwrap().1, desired.parts);
        assert_eq!(store.secret("s").unwrap().unwrap(), b"value");
        store.save_whole(&crate::testing::desired(update(json!({"groups": {"3d": {"gid": 900}}}))).unwrap()).unwrap();
        assert_eq!(store.update().unwrap().unwrap().1, desired.parts);
        assert_eq!(store.known_version().unwrap(), Some(1));
        store.save_update(&desired.update, &desired.parts).unwrap();
        assert_eq!(store.known_version().unwrap(), Some(VERSION));
    }
}
