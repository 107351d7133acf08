//! What an operator's machine keeps of a cluster that was deployed: the way to its bastion, in one file.

use std::{fs, io};

use anyhow::{Context, Result};
use muster_proto::v1::BastionAccess;
use serde::{Deserialize, Serialize};

use super::{DATABASE, Lock, MASTER_KEY, StateDir, replace_private};

pub const BASTION: &str = "bastion.json";

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Bastion {
    /// These three are stored once the controller runs there. Until then the database has them.
    pub node: String,
    pub access: Option<BastionAccess>,
    /// As lines of `known_hosts`.
    pub first_boot_keys: String,
    /// For that node, these two stand in for what the inventory says.
    pub address: Option<String>,
    pub ssh_port: Option<u16>,
    /// It was given a paused controller, which sends no host keys, and has shown no certified key since.
    pub has_first_boot_key: bool,
}

impl Bastion {
    pub fn load(state: &StateDir) -> Result<Self> {
        let path = state.path().join(BASTION);
        let read = || match fs::read(&path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => anyhow::Ok(Self::default()),
            // The parser's own message could quote a key.
            json => {
                serde_json::from_slice(&json?).ok().context("it is damaged; move it aside, and run `muster connect`")
            }
        };
        read().with_context(|| format!("read {}", path.display()))
    }

    pub fn store(&self, lock: &Lock) -> Result<()> {
        replace_private(&lock.dir.path().join(BASTION), &serde_json::to_vec(self)?)
    }
}

impl Lock {
    /// Leaves only the way to the bastion. The database goes first, since state exists for as long as that does.
    pub fn remove_state(&self) -> Result<()> {
        let remove = || {
            let mut names: Vec<_> =
                fs::read_dir(self.dir.path())?.map(|entry| Ok(entry?.file_name())).collect::<io::Result<_>>()?;
            names.sort_by_key(|name| name != DATABASE);
            let is_state = |name: &str| name.starts_with(DATABASE) || name.starts_with(MASTER_KEY);
            for name in names.iter().filter(|name| is_state(&name.to_string_lossy())) {
                fs::remove_file(self.dir.path().join(name))?;
            }
            self.handle.sync_all()
        };
        remove().with_context(|| format!("empty {}", self.dir.path().display()))
    }
}
