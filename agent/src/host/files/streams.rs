//! Files that are too large or too many to hold in memory. Nothing here is durable until `sync_filesystem`.

use std::{
    fs::File,
    io::{self, Read},
    time::SystemTime,
};

use anyhow::{Context, Result};
use rustix::fs::{self, AtFlags, FileType, Mode, OFlags};
use serde::{Deserialize, Serialize};

use super::{OPEN_DIRECTORY, create, unless_absent};
use crate::host::{
    Access, Host,
    walk::{LastLink, Place},
};

/// Tells that a file has not been written since, without reading it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Stamp {
    bytes: i128,
    modified_ns: i128,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Found {
    File(Stamp, Access),
    Link(String),
    Directory,
    Other,
}

impl Host {
    /// Does not follow a link at the end of the path.
    pub fn look_at(&self, path: &str) -> Result<Option<Found>> {
        let look = || {
            let Place { directory, name, .. } = self.place(path, LastLink::Keep)?;
            let stat = fs::statat(&directory, &name, AtFlags::SYMLINK_NOFOLLOW)?;
            let modified_ns = i128::from(stat.st_mtime) * 1_000_000_000 + i128::from(stat.st_mtime_nsec);
            Ok(match FileType::from_raw_mode(stat.st_mode) {
                FileType::RegularFile => {
                    Found::File(Stamp { bytes: stat.st_size.into(), modified_ns }, self.access_of(&stat))
                }
                FileType::Symlink => {
                    Found::Link(fs::readlinkat(&directory, &name, Vec::new())?.to_string_lossy().into())
                }
                FileType::Directory => Found::Directory,
                _ => Found::Other,
            })
        };
        match unless_absent(look()) {
            Err(error) if error.kind() == io::ErrorKind::NotADirectory => Ok(None),
            found => found.with_context(|| format!("inspect {path}")),
        }
    }

    pub fn open(&self, path: &str) -> Result<Option<File>> {
        let open = || {
            let Place { directory, name, .. } = self.place(path, LastLink::Follow)?;
            let flags = OFlags::RDONLY | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::NOCTTY | OFlags::CLOEXEC;
            let file = File::from(fs::openat(&directory, &name, flags, Mode::empty())?);
            if file.metadata()?.is_file() { Ok(file) } else { Err(io::Error::other("it is not a regular file")) }
        };
        unless_absent(open()).with_context(|| format!("open {path}"))
    }

    /// What is at the path stays if `source` fails.
    pub fn write_stream(
        &self,
        path: &str,
        source: &mut dyn Read,
        access: Access,
        modified: Option<SystemTime>,
    ) -> Result<()> {
        self.replace_with(path, false, |directory, draft| {
            let mut file = create(directory, draft)?;
            io::copy(source, &mut file)?;
            self.set_access(&file, access)?;
            modified.map_or(Ok(()), |time| file.set_modified(time))
        })
    }

    fn open_directory(&self, path: &str) -> io::Result<std::os::fd::OwnedFd> {
        let Place { directory, name, .. } = self.place(path, LastLink::Follow)?;
        Ok(fs::openat(&directory, &name, OPEN_DIRECTORY, Mode::empty())?)
    }

    pub fn sync_filesystem(&self, directory: &str) -> Result<()> {
        let open =
            if directory == "/" { File::open(self.root()).map(Into::into) } else { self.open_directory(directory) };
        open.and_then(|directory| Ok(fs::syncfs(directory)?)).with_context(|| format!("sync {directory}"))
    }

    pub fn free_bytes(&self, directory: &str) -> Result<u64> {
        let space = fs::fstatvfs(self.open_directory(directory)?).with_context(|| format!("inspect {directory}"))?;
        Ok(space.f_bavail.saturating_mul(space.f_frsize))
    }
}
