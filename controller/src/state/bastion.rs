//! What the copy that `deploy` leaves behind has learned of the bastion. Its database is frozen, so this is a file.

use std::{fs, io};

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

use super::{StateDir, replace_private};

pub const BASTION: &str = "bastion.json";

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Bastion {
    /// These two stand in for what the frozen inventory says.
    pub address: Option<String>,
    pub ssh_port: Option<u16>,
    /// It was given a paused controller, which sends no host keys, and has shown no certified key since.
    pub has_first_boot_key: bool,
}

/// The caller holds the directory's lock.
impl Bastion {
    pub fn load(state: &StateDir) -> Result<Self> {
        let path = state.path().join(BASTION);
        let read = || match fs::read(&path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => anyhow::Ok(Self::default()),
            json => Ok(serde_json::from_slice(&json?)?),
        };
        read().with_context(|| format!("read {}", path.display()))
    }

    pub fn store(&self, state: &StateDir) -> Result<()> {
        replace_private(&state.path().join(BASTION), &serde_json::to_vec(self)?)
    }
}
