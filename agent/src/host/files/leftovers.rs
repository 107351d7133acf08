//! Notes each temporary file while it exists, so that the next agent can remove those that a killed one left. Such a
//! file may hold a secret.

use std::{sync::mpsc, thread, time::Duration};

use anyhow::Result;
use rustix::fs::{AtFlags, symlinkat, unlinkat};

use crate::host::{Access, Entry, Host, walk::LastLink};

/// Holds a symbolic link to each temporary file.
const NOTES: &str = "/var/lib/muster-agent/temporary";
/// A leftover may be on a mount that hangs.
const PATIENCE: Duration = Duration::from_secs(5);

/// Keep it for as long as the file may exist.
pub struct Note<'a> {
    host: &'a Host,
    path: String,
}

impl Host {
    /// The write goes ahead without its note if the agent's disk is full.
    pub(in crate::host) fn note_temporary(&self, file: &str) -> Note<'_> {
        let path = format!("{NOTES}/{:016x}", fastrand::u64(..));
        if let Ok(place) = self.place(&path, LastLink::Keep) {
            let _ = symlinkat(file, &place.directory, &place.name);
        }
        Note { host: self, path }
    }

    /// Call it with the agent's lock, before any other thread writes.
    pub fn remove_leftovers(&self) -> Result<()> {
        self.make_directory(NOTES, Access::mode(0o700))?;
        let notes = std::fs::read_dir(self.rooted(&self.resolve(NOTES)?))?;
        let notes = notes.map(|note| Ok(format!("{NOTES}/{}", note?.file_name().display())));
        let (notes, host, (done, finished)) = (notes.collect::<Result<Vec<_>>>()?, self.clone(), mpsc::channel());
        if notes.is_empty() {
            return Ok(());
        }
        thread::Builder::new()
            .name("leftovers".into())
            .spawn(move || done.send(notes.iter().map(|note| host.remove_leftover(note)).fold(Ok(()), Result::and)))?;
        finished.recv_timeout(PATIENCE)?
    }

    fn remove_leftover(&self, note: &str) -> Result<()> {
        if let Some(Entry::Link { target }) = self.read(note)? {
            self.remove(&target)?;
        }
        self.remove(note)
    }
}

impl Drop for Note<'_> {
    fn drop(&mut self) {
        if let Ok(place) = self.host.place(&self.path, LastLink::Keep) {
            let _ = unlinkat(&place.directory, &place.name, AtFlags::empty());
        }
    }
}
