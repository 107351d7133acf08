//! Reads, replaces and removes files. A replacement is atomic and synced, and never writes through a link.

pub(super) mod leftovers;
pub(super) mod streams;

use std::{
    fs::File,
    io::{self, Read, Write},
    os::fd::{AsFd, OwnedFd},
    path::Path,
};

use anyhow::{Context, Result, bail};
use rustix::{
    fs::{self, AtFlags, FileType, Gid, Mode, OFlags, Stat, Uid},
    io::Errno,
};

use super::{
    Access, Entry, Host, Owner,
    walk::{LastLink, Place, walk},
};

/// A larger file is not configuration, and is never replaced.
const MAX_FILE_BYTES: u64 = 128 << 20;
const OPEN_DIRECTORY: OFlags = OFlags::RDONLY.union(OFlags::DIRECTORY).union(OFlags::NOFOLLOW).union(OFlags::CLOEXEC);

fn unless_absent<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        result => result.map(Some),
    }
}

impl Host {
    fn place(&self, path: &str, last_link: LastLink) -> io::Result<Place> {
        walk(&self.root, Path::new(path), last_link)
    }

    fn access_of(&self, stat: &Stat) -> Access {
        let owner = (!self.sandbox).then_some(Owner { uid: stat.st_uid, gid: stat.st_gid });
        Access { mode: stat.st_mode & 0o7777, owner }
    }

    fn set_access(&self, file: impl AsFd, access: Access) -> io::Result<()> {
        // The owner first, since changing it clears the set-id bits.
        if let Some(Owner { uid, gid }) = access.owner.filter(|_| !self.sandbox) {
            if uid == u32::MAX || gid == u32::MAX {
                return Err(Errno::INVAL.into());
            }
            fs::fchown(&file, Some(Uid::from_raw(uid)), Some(Gid::from_raw(gid)))?;
        }
        Ok(fs::fchmod(&file, Mode::from_raw_mode(access.mode))?)
    }

    /// The path that trusted links lead to.
    pub fn resolve(&self, path: &str) -> Result<String> {
        let place = unless_absent(self.place(path, LastLink::Follow)).with_context(|| format!("find {path}"))?;
        Ok(place.map_or_else(|| path.to_owned(), |place| place.path.to_string_lossy().into_owned()))
    }

    pub fn read(&self, path: &str) -> Result<Option<Entry>> {
        let read = || {
            let Place { directory, name, .. } = self.place(path, LastLink::Keep)?;
            let not_a_file = || io::Error::other("it is not a regular file");
            match FileType::from_raw_mode(fs::statat(&directory, &name, AtFlags::SYMLINK_NOFOLLOW)?.st_mode) {
                FileType::RegularFile => {}
                FileType::Symlink => {
                    let target = fs::readlinkat(&directory, &name, Vec::new())?;
                    return Ok(Entry::Link { target: target.into_string().map_err(io::Error::other)? });
                }
                _ => return Err(not_a_file()),
            }
            let flags = OFlags::RDONLY | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::NOCTTY | OFlags::CLOEXEC;
            let file = File::from(fs::openat(&directory, &name, flags, Mode::empty())?);
            let stat = fs::fstat(&file)?;
            if FileType::from_raw_mode(stat.st_mode) != FileType::RegularFile {
                return Err(not_a_file());
            }
            let mut content = Vec::new();
            if stat.st_size as u64 >= MAX_FILE_BYTES
                || file.take(MAX_FILE_BYTES).read_to_end(&mut content)? as u64 == MAX_FILE_BYTES
            {
                return Err(Errno::FBIG.into());
            }
            Ok(Entry::File { content, access: self.access_of(&stat) })
        };
        unless_absent(read()).with_context(|| format!("read {path}"))
    }

    /// Follows trusted links.
    pub fn read_bytes(&self, path: &str) -> Result<Option<Vec<u8>>> {
        match self.read(&self.resolve(path)?)? {
            Some(Entry::File { content, .. }) => Ok(Some(content)),
            Some(Entry::Link { .. }) => bail!("read {path}: it changed while it was read"),
            None => Ok(None),
        }
    }

    /// Empty for a file that is absent. Bytes that are not UTF-8 are replaced.
    pub fn read_text(&self, path: &str) -> Result<String> {
        Ok(String::from_utf8_lossy(&self.read_bytes(path)?.unwrap_or_default()).into_owned())
    }

    pub fn write(&self, path: &str, entry: &Entry) -> Result<()> {
        self.replace(path, entry, true)
    }

    /// For what means nothing after a reboot. A crash may leave it empty.
    pub fn write_for_this_boot(&self, path: &str, entry: &Entry) -> Result<()> {
        self.replace(path, entry, false)
    }

    fn replace(&self, path: &str, entry: &Entry, is_durable: bool) -> Result<()> {
        self.replace_with(path, is_durable, |directory, draft| match entry {
            Entry::Link { target } => Ok(fs::symlinkat(target, directory, draft)?),
            Entry::File { content, access } => {
                let mut file = create(directory, draft)?;
                file.write_all(content)?;
                self.set_access(&file, *access)?;
                if is_durable { file.sync_all() } else { Ok(()) }
            }
        })
    }

    /// `make` gets a directory and a free name in it.
    fn replace_with(
        &self,
        path: &str,
        is_durable: bool,
        make: impl FnOnce(&OwnedFd, &str) -> io::Result<()>,
    ) -> Result<()> {
        let write = || {
            let Place { directory, name, .. } = self.place(path, LastLink::Keep)?;
            let draft = format!(".muster-{:016x}", fastrand::u64(..));
            let _note = self.note_temporary(&Path::new(path).with_file_name(&draft).to_string_lossy());
            let placed =
                make(&directory, &draft).and_then(|()| Ok(fs::renameat(&directory, &draft, &directory, &name)?));
            if placed.is_err() {
                let _ = fs::unlinkat(&directory, &draft, AtFlags::empty());
            }
            placed.and_then(|()| if is_durable { sync(&directory) } else { Ok(()) })
        };
        write().with_context(|| format!("write {path}"))
    }

    pub fn remove(&self, path: &str) -> Result<()> {
        unless_absent(self.unlink(path, AtFlags::empty())).map(drop).with_context(|| format!("remove {path}"))
    }

    /// Whether the directory is gone. One that holds anything, or is in use, stays.
    pub fn remove_directory_if_empty(&self, path: &str) -> bool {
        unless_absent(self.unlink(path, AtFlags::REMOVEDIR)).is_ok()
    }

    fn unlink(&self, path: &str, flags: AtFlags) -> io::Result<()> {
        let Place { directory, name, .. } = self.place(path, LastLink::Keep)?;
        fs::unlinkat(&directory, &name, flags)?;
        sync(&directory)
    }

    pub fn directory(&self, path: &str) -> Result<Option<Access>> {
        let inspect = || {
            let Place { directory, name, .. } = self.place(path, LastLink::Follow)?;
            let stat = fs::statat(&directory, &name, AtFlags::SYMLINK_NOFOLLOW)?;
            match FileType::from_raw_mode(stat.st_mode) {
                FileType::Directory => Ok(self.access_of(&stat)),
                _ => Err(Errno::NOTDIR.into()),
            }
        };
        unless_absent(inspect()).with_context(|| format!("inspect {path}"))
    }

    /// The directories that must be made for `path` to be one, outermost first.
    pub fn missing_directories<'a>(&self, path: &'a str) -> Result<Vec<&'a str>> {
        let mut missing = Vec::new();
        for ancestor in Path::new(path).ancestors().filter(|path| path.parent().is_some()).filter_map(Path::to_str) {
            if self.directory(ancestor)?.is_some() {
                break;
            }
            missing.insert(0, ancestor);
        }
        Ok(missing)
    }

    /// Makes a directory whose parent exists, unless it is there, and gives it `access`.
    pub fn make_directory(&self, path: &str, access: Access) -> Result<()> {
        // Setting what is set already would still cost a sync.
        if self.directory(path).is_ok_and(|found| found.is_some_and(|found| found.satisfies(access))) {
            return Ok(());
        }
        let make = || {
            let Place { directory, name, .. } = self.place(path, LastLink::Follow)?;
            match fs::mkdirat(&directory, &name, Mode::from_raw_mode(access.mode & 0o755)) {
                Ok(()) | Err(Errno::EXIST) => {}
                Err(error) => return Err(error.into()),
            }
            self.set_access(fs::openat(&directory, &name, OPEN_DIRECTORY, Mode::empty())?, access)?;
            sync(&directory)
        };
        make().with_context(|| format!("make the directory {path}"))
    }
}

fn create(directory: &OwnedFd, name: &str) -> io::Result<File> {
    let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
    Ok(fs::openat(directory, name, flags, Mode::from_raw_mode(0o600))?.into())
}

fn sync(directory: &OwnedFd) -> io::Result<()> {
    match fs::openat(directory, ".", OPEN_DIRECTORY, Mode::empty()).and_then(fs::fsync) {
        // Some network filesystems cannot sync a directory, or do not let root open it.
        Ok(()) | Err(Errno::INVAL | Errno::ACCESS) => Ok(()),
        Err(error) => Err(error.into()),
    }
}

#[cfg(test)]
mod tests;
