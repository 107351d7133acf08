//! A node's disks, what it shares, and what it mounts.

mod disk;
mod mount;
mod size;
mod source;

pub use disk::{Blank, DevicePattern, Disk, Filesystem, Layout};
use ipnet::IpNet;
pub use mount::{Credentials, Mount, MountOptions};
use serde::{Deserialize, Serialize};
pub use size::Size;
pub use source::{LustreSource, NfsSource, SmbSource, Source};

use crate::{Mode, blob::Shared};

/// A directory shared over NFS.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Export {
    /// Empty while no client's address is known. Nothing is exported then.
    pub to: Shared<Vec<IpNet>>,
    pub root_squash: bool,
    pub read_only: bool,
    /// Kept on the directory when given. A missing directory is made either way.
    pub mode: Option<Mode>,
    /// Whether the server makes the homes that its clients ask for.
    #[serde(default)]
    pub homes: bool,
}
