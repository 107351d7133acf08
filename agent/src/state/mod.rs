//! What the agent keeps on disk. Only root can read it, and every write is atomic and synced.

mod daemon;
mod downloads;
mod drift;
mod kept;
mod ledger;
mod orders;
mod refusal;
mod snapshots;
mod spec;
mod status;
mod unknown_steps;
mod upgrade;

use std::fs::{File, TryLockError};

use anyhow::{Context, Result, bail};
pub use daemon::Daemon;
pub use downloads::Installed;
pub use drift::Left;
pub use ledger::Ledger;
use muster_proto::{Bootstrap, ROOT_FILE, certificate_pem};
use serde::{Deserialize, Serialize, de::DeserializeOwned};
pub use snapshots::{Purpose, Snapshot};
pub use status::Status;
pub use upgrade::Attempt;

use crate::{
    host::{Access, Entry, Host},
    link::{Identity, TpmPaths},
};

pub const DIRECTORY: &str = muster_proto::AGENT_STATE;
pub const SAVED_SETTINGS: &str = "/var/lib/muster-agent/settings.json";
/// Only a machine that `muster-agent install` has made a node has it.
pub const EARLIER_HOST_KEYS: &str = "/var/lib/muster-agent/earlier-host-keys";
/// In version 1, `update.pb` was always whole. Before version 3, no key was in a TPM.
const VERSION: u32 = 3;
const IDENTITY: &str = "identity.json";
const SETTINGS: &str = "settings.json";

#[derive(Debug, Clone)]
pub struct Store {
    host: Host,
}

/// Keeps other agents off this root for as long as it lives.
pub struct Lock {
    _file: File,
}

/// The file is left as it is, for an operator to put back or move aside.
#[derive(Debug, thiserror::Error)]
#[error("{path} is damaged: put back a good copy, or run `mv {path} {path}.damaged` on the node{then}")]
struct Damaged {
    path: String,
    then: &'static str,
}

#[derive(Serialize, Deserialize)]
struct BoundIdentity {
    /// Of the machine that made the key.
    hardware_id: Option<String>,
    #[serde(flatten)]
    identity: Identity,
}

impl Store {
    /// For state that this agent has opened before.
    pub fn at(host: &Host) -> Self {
        Self { host: host.clone() }
    }

    /// For reading what any agent left.
    pub fn inspect(host: &Host) -> Result<Self> {
        let store = Self::at(host);
        match store.known_version() {
            Err(error) if !error.is::<Damaged>() => Err(error),
            _ => Ok(store),
        }
    }

    pub fn open(host: &Host) -> Result<(Self, Lock)> {
        for parent in host.missing_directories("/var/lib")? {
            host.make_directory(parent, Access::mode(0o755))?;
        }
        host.make_directory(DIRECTORY, Access::mode(0o700))?;
        let directory = host.rooted(&host.resolve(DIRECTORY)?);
        let file = File::open(&directory).with_context(|| format!("open {}", directory.display()))?;
        match file.try_lock() {
            Ok(()) => {}
            Err(TryLockError::WouldBlock) => {
                bail!("another muster-agent is already running on {}", directory.display())
            }
            Err(TryLockError::Error(error)) => return Err(error).context("lock the agent's state"),
        }
        let store = Self::at(host);
        match store.known_version() {
            Ok(None) => store.write_json("version", &VERSION)?,
            Err(error) if !error.is::<Damaged>() => return Err(error),
            // Damage is reported when the ledger is loaded.
            _ => {}
        }
        if let Err(error) = host.remove_leftovers() {
            tracing::warn!("remove the temporary files of an earlier run: {error:#}");
        }
        Ok((store, Lock { _file: file }))
    }

    fn known_version(&self) -> Result<Option<u32>> {
        match self.read_json("version")? {
            Some(version) if version > VERSION => bail!(
                "{} was written by a newer agent: its format is version {version}, and this one reads up to {VERSION}; \
                 install that agent again",
                self.host.rooted(DIRECTORY).display()
            ),
            version => Ok(version),
        }
    }

    fn read(&self, name: &str) -> Result<Option<Vec<u8>>> {
        self.host.read_bytes(&format!("{DIRECTORY}/{name}"))
    }

    fn write(&self, name: &str, content: Vec<u8>) -> Result<()> {
        if self.read(name)?.as_ref() == Some(&content) {
            return Ok(());
        }
        self.host.write(&format!("{DIRECTORY}/{name}"), &Entry::File { content, access: Access::mode(0o600) })
    }

    fn remove(&self, name: &str) -> Result<()> {
        self.host.remove(&format!("{DIRECTORY}/{name}"))
    }

    fn read_json<T: DeserializeOwned>(&self, name: &str) -> Result<Option<T>> {
        let parsed = self.read(name)?.map(|bytes| serde_json::from_slice(&bytes)).transpose();
        parsed.map_err(|_| self.damaged(name))
    }

    fn damaged(&self, name: &str) -> anyhow::Error {
        let then = if name == IDENTITY { ", and then `muster reset NODE` on the controller" } else { "" };
        Damaged { path: self.host.rooted(DIRECTORY).join(name).display().to_string(), then }.into()
    }

    fn write_json(&self, name: &str, value: &impl Serialize) -> Result<()> {
        self.write(name, serde_json::to_vec_pretty(value)?)
    }

    /// What `look` gave the first time that this was called.
    pub fn noted_once<T: Serialize + DeserializeOwned>(&self, name: &str, look: impl FnOnce() -> T) -> Result<T> {
        let value = self.read_json(name)?.unwrap_or_else(look);
        self.write_json(name, &value).map(|()| value)
    }

    pub fn save_settings(&self, settings: &Bootstrap) -> Result<()> {
        self.write_json(SETTINGS, settings)
    }

    /// This machine's identity. A new key is made only where there is none, or the disk came from another machine.
    pub fn identity(&self, hardware_id: Option<String>) -> Result<Identity> {
        let kept = match self.read_json::<BoundIdentity>(IDENTITY)? {
            Some(kept) if is_another_machine(kept.hardware_id.as_deref(), hardware_id.as_deref()) => {
                tracing::warn!("this disk was cloned from another machine: setting its key and spec aside");
                // The identity goes last, so that a crash in between leads here again.
                for name in [refusal::REFUSAL, orders::HOLD, orders::MAINTENANCE, spec::UPDATE, IDENTITY] {
                    if let Some(content) = self.read(name)? {
                        self.write(&format!("cloned-{name}"), content)?;
                        self.remove(name)?;
                    }
                }
                None
            }
            Some(kept) if !kept.identity.has_usable_key() => return Err(self.damaged(IDENTITY)),
            kept => kept,
        };
        let bound = match kept {
            Some(kept) => BoundIdentity { hardware_id: kept.hardware_id.or(hardware_id), identity: kept.identity },
            None => BoundIdentity { hardware_id, identity: Identity::generate()? },
        };
        self.write_json(IDENTITY, &bound)?;
        self.publish_roots(&bound.identity);
        Ok(self.on_this_machine(bound.identity))
    }

    /// Unlike `identity`, it writes nothing.
    pub fn enrolled_identity(&self) -> Result<Option<Identity>> {
        let kept = self.read_json::<BoundIdentity>(IDENTITY)?.filter(|kept| kept.identity.credential.is_some());
        Ok(kept.map(|kept| self.on_this_machine(kept.identity)))
    }

    /// A sandbox has only a TPM of its own.
    fn on_this_machine(&self, mut identity: Identity) -> Identity {
        identity.tpm_paths = TpmPaths {
            device: self.host.rooted("/dev/tpmrm0"),
            event_log: self.host.rooted("/sys/kernel/security/tpm0/binary_bios_measurements"),
        };
        identity
    }

    pub fn save_identity(&self, identity: &Identity) -> Result<()> {
        let hardware_id = self.read_json::<BoundIdentity>(IDENTITY)?.and_then(|kept| kept.hardware_id);
        self.write_json(IDENTITY, &BoundIdentity { hardware_id, identity: identity.clone() })?;
        self.publish_roots(identity);
        Ok(())
    }

    /// For other programs. The node's own trust does not depend on the file, so a failure is only logged.
    fn publish_roots(&self, identity: &Identity) {
        let Some(credential) = identity.credential.as_ref().filter(|credential| credential.root_mark != 0) else {
            return;
        };
        let content: Vec<u8> =
            credential.roots.iter().flat_map(|root| (certificate_pem(root) + "\n").into_bytes()).collect();
        let publish = || match self.host.read_bytes(ROOT_FILE)? {
            Some(found) if found != content => {
                self.host.write(ROOT_FILE, &Entry::File { content, access: Access::root(0o644) })?;
                self.host.relabel(ROOT_FILE)
            }
            _ => Ok(()),
        };
        publish().unwrap_or_else(|error| tracing::warn!("update {ROOT_FILE}: {error:#}"));
    }
}

/// A missing id proves nothing.
fn is_another_machine(then: Option<&str>, now: Option<&str>) -> bool {
    then.zip(now).is_some_and(|(then, now)| then != now)
}

#[cfg(test)]
mod tests {
    use muster_proto::v1::Update;

    use super::*;
    use crate::testing::Sandbox;

    #[test]
    fn only_a_cloned_disk_gets_a_second_key() {
        let sandbox = Sandbox::new();
        let (store, _lock) = Store::open(&sandbox.host).unwrap();
        let key = |id: Option<&str>| serde_json::to_string(&store.identity(id.map(String::from)).unwrap()).unwrap();
        let first = key(Some("a"));
        store.save_update(&Update { generation: 4, ..Default::default() }, &Default::default()).unwrap();
        for same in [None, Some("a")] {
            assert_eq!(key(same), first);
        }
        assert_eq!(store.update().unwrap().unwrap().0.generation, 4);
        assert_ne!(key(Some("b")), first);
        assert_eq!(store.update().unwrap(), None);
    }

    #[test]
    fn a_damaged_identity_is_not_replaced() {
        let sandbox = Sandbox::new();
        sandbox.put("/var/lib/muster-agent/identity.json", "{");
        assert!(Store::at(&sandbox.host).identity(None).unwrap_err().to_string().contains("damaged"));
    }

    #[test]
    fn one_agent_holds_a_root() {
        let sandbox = Sandbox::new();
        let _held = Store::open(&sandbox.host).unwrap();
        assert!(Store::open(&sandbox.host).is_err_and(|error| error.to_string().contains("already running")));
    }
}
