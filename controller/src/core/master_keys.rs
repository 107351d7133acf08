//! The master key in memory and on disk, and the way from one to the next.
//!
//! A new key is first put beside the old in a file of its own. One commit then seals everything anew. Whoever finds the
//! store sealed under the new key moves it into place, so a kill at any point leaves a key that opens the store.

use std::{
    path::Path,
    sync::{Arc, Mutex},
};

use anyhow::{Context, Result, bail};
use muster_proto::lock;

use super::keys::{Keys, open_cluster_keys};
use crate::{
    clock::Clock,
    failure::refusal,
    identity::{ClusterKeys, MasterKey},
    state::{DATABASE, KeyFile, stored_url},
    store::{Reader, Store},
};

#[derive(Debug, thiserror::Error)]
#[error("the master key is of no use, and `muster doctor` says what to do")]
pub struct WrongMasterKey;

pub struct MasterKeys {
    pub file: KeyFile,
    held: Mutex<Held>,
}

struct Held {
    current: Arc<MasterKey>,
    last: Option<Arc<MasterKey>>,
    next: Option<Arc<MasterKey>>,
}

impl MasterKeys {
    pub fn read(directory: &Path) -> Result<Self> {
        let file = KeyFile::in_directory(directory)?;
        let held = Held { current: file.read().context(WrongMasterKey)?.into(), last: None, next: None };
        Ok(Self { file, held: held.into() })
    }

    pub fn current(&self) -> Arc<MasterKey> {
        lock(&self.held).current.clone()
    }

    pub fn with(&self, cluster: Arc<ClusterKeys>) -> Keys {
        let Held { current, last, next } = &*lock(&self.held);
        Keys { master: current.clone(), other_masters: last.iter().chain(next).cloned().collect(), cluster }
    }

    /// Once this returns, the store may be sealed under `key`.
    pub fn prepare(&self, key: Arc<MasterKey>) -> Result<()> {
        let mut held = lock(&self.held);
        self.file.put_next(&key)?;
        held.next = Some(key);
        Ok(())
    }

    /// Changes to another master key, if that is the one which opens them.
    pub fn open(&self, sealed_keys: &[u8]) -> Result<ClusterKeys> {
        let mut held = lock(&self.held);
        let error = match open_cluster_keys(&held.current, sealed_keys) {
            Err(error) => error,
            opened => return opened,
        };
        let on_disk = self.file.next_keys().into_iter().chain(self.file.read()).map(Arc::new);
        let opens = |key: Arc<MasterKey>| Some((open_cluster_keys(&key, sealed_keys).ok()?, key));
        let (keys, new) =
            held.next.clone().into_iter().chain(on_disk).find_map(opens).ok_or(error).context(WrongMasterKey)?;
        // The next start finds the key where it was put.
        if let Err(error) = self.file.replace(&held.current, &new) {
            tracing::error!("{error:#}");
        }
        *held = Held { last: Some(held.current.clone()), current: new, next: None };
        Ok(keys)
    }

    pub async fn open_store(&self, store: &Reader) -> Result<ClusterKeys> {
        self.open(&store.read().await?.cluster().await?.sealed_keys)
    }

    /// Writes the key back if its file lacks it.
    pub fn repair(&self) {
        self.file.repair(&lock(&self.held).current);
    }
}

/// It reads no inventory.
pub async fn open_files(directory: &Path, clock: &Clock) -> Result<(Store, MasterKeys)> {
    let (masters, embedded) = (MasterKeys::read(directory)?, directory.join(DATABASE));
    let store = match stored_url(directory)? {
        None => Store::open(&embedded, clock).await?,
        Some(url) if embedded.exists() => {
            bail!(refusal(format!("the cluster is moving to {url}; finish with `muster migrate --database URL`")))
        }
        Some(url) => Store::connect(&url, clock).await?,
    };
    Ok((store, masters))
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;
    use crate::{core::seal_cluster_keys, state::MASTER_KEY};

    #[test]
    fn whichever_key_the_store_is_under_is_found_after_a_kill() -> Result<()> {
        let (directory, keys) = (tempfile::tempdir()?, ClusterKeys::generate(&"c".parse()?)?);
        let [old, abandoned, new, foreign] = [(); 4].map(|()| Arc::new(MasterKey::generate().unwrap()));
        let restart_under = |key| MasterKeys::read(directory.path())?.open(&seal_cluster_keys(key, &keys)?);
        let files = || {
            let file =
                |entry: fs::DirEntry| (entry.file_name().into_string().unwrap(), fs::read(entry.path()).unwrap());
            std::collections::BTreeMap::from_iter(directory.path().read_dir().unwrap().flatten().map(file))
        };
        fs::write(directory.path().join(MASTER_KEY), old.expose())?;
        // The commit of an attempt that seemed to fail may still land, so the second does not overwrite its key.
        for key in [&new, &abandoned] {
            MasterKeys::read(directory.path())?.prepare(key.clone())?;
        }
        let before = files();
        restart_under(&old)?;
        assert!(restart_under(&foreign).is_err_and(|error| error.is::<WrongMasterKey>()));
        assert_eq!((files().len(), files()), (3, before));
        restart_under(&new)?;
        let kept = [("master.key", &new), ("master.key.old", &old)];
        assert_eq!(files(), kept.map(|(name, key)| (name.to_owned(), key.expose().to_vec())).into());
        Ok(())
    }
}
