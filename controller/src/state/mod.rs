//! A state directory: the database, the key that it is sealed under, and the socket of a daemon that has it open.

pub mod archive;
mod backup_file;
mod bastion;
mod creation;
mod database_url;
mod key_file;
mod reach;

use std::{
    fs::{self, File, OpenOptions, Permissions, TryLockError},
    io::{self, Write},
    os::{
        fd::AsRawFd,
        unix::fs::{MetadataExt, OpenOptionsExt, PermissionsExt, fchown},
    },
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, bail};
pub use backup_file::BackupFile;
pub use bastion::Bastion;
pub use database_url::{store_url, stored_url};
pub use key_file::KeyFile;
pub use reach::{Reached, reach, reach_directory};
use tempfile::NamedTempFile;
use tokio::net::{UnixListener, UnixStream};

use crate::failure::{bad_input, refusal};

pub const SYSTEM_STATE: &str = "/var/lib/muster";
const LOCAL_STATE: &str = ".muster";
pub const DATABASE: &str = "muster.db";
/// Names a shared database, which takes the place of the embedded one.
pub const DATABASE_URL: &str = "database.url";
pub const FORMER_DATABASE: &str = "muster.db.migrated";
pub const MASTER_KEY: &str = "master.key";
const SOCKET: &str = "operator.sock";
/// A copy of the database, while a snapshot is taken.
pub const SNAPSHOT: &str = "muster.db.partial";

#[derive(Debug, Clone)]
pub struct StateDir(PathBuf);

/// The right to open the database. One process has it at a time.
pub struct Lock {
    pub dir: StateDir,
    handle: File,
}

impl StateDir {
    pub fn locate(chosen: Option<&Path>) -> Self {
        let on_bastion = !Path::new(LOCAL_STATE).exists() && Path::new(SYSTEM_STATE).exists();
        Self(chosen.unwrap_or(Path::new(if on_bastion { SYSTEM_STATE } else { LOCAL_STATE })).to_owned())
    }

    pub fn path(&self) -> &Path {
        &self.0
    }

    pub fn holds_state(&self) -> Result<bool> {
        let has = |name| self.0.join(name).try_exists().with_context(|| format!("open {}", self.0.display()));
        Ok(has(DATABASE)? || has(DATABASE_URL)?)
    }

    pub fn require_state(&self) -> Result<()> {
        if self.holds_state()? {
            return Ok(());
        }
        self.require_not_deployed()?;
        let remedy = match self.0.join(MASTER_KEY).exists() {
            true => {
                "put muster.db back, or `muster restore` a backup; to join a cluster on PostgreSQL, \
                 set MUSTER_DATABASE and run `muster serve`"
            }
            false => "name the right directory with --state, or start a new cluster with `muster apply FILE --create`",
        };
        bail!(bad_input(format!("{} holds no Muster state; {remedy}", self.0.display())))
    }

    pub fn require_not_deployed(&self) -> Result<()> {
        let Some(Bastion { node, .. }) = Bastion::load(self).ok().filter(|it| it.access.is_some()) else {
            return Ok(());
        };
        Err(refusal(format!("the controller has moved to {node}; use `muster --controller ssh://{node}`")))
    }

    /// `None` while another process has the lock.
    pub fn try_lock(&self) -> Result<Option<Lock>> {
        let handle = self.open()?;
        match handle.try_lock() {
            Ok(()) => Ok(Some(Lock { dir: self.clone(), handle })),
            Err(TryLockError::WouldBlock) => Ok(None),
            Err(TryLockError::Error(error)) => Err(error).with_context(|| format!("lock {}", self.0.display())),
        }
    }

    /// `None` while no daemon listens.
    pub async fn connect(&self) -> Result<Option<UnixStream>> {
        use io::ErrorKind::{ConnectionRefused, NotFound, WouldBlock};
        let handle = self.open()?;
        match UnixStream::connect(socket_path(&handle)).await {
            Ok(stream) => Ok(Some(stream)),
            Err(error) if matches!(error.kind(), NotFound | ConnectionRefused | WouldBlock) => Ok(None),
            Err(error) => Err(error).with_context(|| format!("connect to {}", self.0.join(SOCKET).display())),
        }
    }

    /// Whether a state directory has, or may come to have, a file of its own at this path.
    fn reserves(path: &Path) -> bool {
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        let is_own = [DATABASE, MASTER_KEY].iter().any(|own| name.starts_with(own))
            || [DATABASE_URL, SOCKET, bastion::BASTION].contains(&&*name);
        is_own && Self(path.with_file_name(".")).holds_state().unwrap_or(false)
    }

    fn open(&self) -> Result<File> {
        File::open(&self.0).with_context(|| format!("open {}", self.0.display()))
    }
}

impl Lock {
    pub fn listen(&self) -> Result<UnixListener> {
        let path = socket_path(&self.handle);
        let _ = fs::remove_file(&path);
        let listen = || {
            let listener = UnixListener::bind(&path)?;
            fs::set_permissions(&path, Permissions::from_mode(0o600)).map(|()| listener)
        };
        listen().with_context(|| format!("listen on {}", self.dir.0.join(SOCKET).display()))
    }
}

/// A deployed state belongs to systemd's service, and one that is served by hand would keep that from starting.
pub fn start_command(directory: &Path) -> &'static str {
    if directory == Path::new(SYSTEM_STATE) { "sudo systemctl start muster" } else { "muster serve" }
}

/// A socket's path may have 107 bytes, and a state directory's may have more.
fn socket_path(directory: &File) -> PathBuf {
    format!("/proc/self/fd/{}/{SOCKET}", directory.as_raw_fd()).into()
}

/// A new file that only its owner can read.
pub fn write_private(path: &Path, bytes: &[u8]) -> Result<()> {
    let write = || {
        let mut file = OpenOptions::new().write(true).create_new(true).mode(0o600).open(path)?;
        file.write_all(bytes)?;
        file.sync_all()
    };
    write().with_context(|| format!("write {}", path.display()))
}

/// As `write_private`, but it may replace a file, all or nothing. What root writes goes to the directory's owner.
pub fn replace_private(path: &Path, bytes: &[u8]) -> Result<()> {
    let replace = || {
        stage_private(path, bytes)?.persist(path)?;
        File::open(path.with_file_name("."))?.sync_all()
    };
    replace().with_context(|| format!("write {}", path.display()))
}

/// A file beside `path`, on disk and ready to take its place.
fn stage_private(path: &Path, bytes: &[u8]) -> io::Result<NamedTempFile> {
    let directory = path.with_file_name(".");
    let mut new = NamedTempFile::new_in(&directory)?;
    fchown(&new, Some(fs::metadata(directory)?.uid()), None)?;
    new.write_all(bytes)?;
    new.as_file().sync_all()?;
    Ok(new)
}
