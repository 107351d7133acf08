//! A file that only root can read, for a program that takes no other input. It goes when it is dropped.

use anyhow::Result;

use super::{Access, Entry, Host, files::leftovers::Note};

pub struct Temporary<'a> {
    host: &'a Host,
    path: String,
    _note: Note<'a>,
}

impl Host {
    pub fn temporary(&self, content: impl Into<Vec<u8>>) -> Result<Temporary<'_>> {
        let path = format!("/run/muster_{:016x}", fastrand::u64(..));
        let _note = self.note_temporary(&path);
        self.write_for_this_boot(&path, &Entry::File { content: content.into(), access: Access::root(0o600) })?;
        Ok(Temporary { host: self, path, _note })
    }
}

impl Temporary<'_> {
    pub fn path(&self) -> &str {
        &self.path
    }
}

impl Drop for Temporary<'_> {
    fn drop(&mut self) {
        if let Err(error) = self.host.remove(&self.path) {
            tracing::warn!("{error:#}");
        }
    }
}
