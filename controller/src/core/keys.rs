//! The master key with the cluster's keys, and all that is sealed under them.

use std::{fs, ops::Deref, path::Path};

use anyhow::{Context, Result, bail};
use muster_inventory::user_data::Credentials;
use muster_proto::{NodeName, Secret, SecretName};
use ssh_key::PrivateKey;

use crate::{
    clock::Clock,
    failure::refusal,
    identity::{ClusterKeys, MasterKey, ssh},
    model::HostKeyRow,
    state::{DATABASE, MASTER_KEY, stored_url},
    store::{Reader, Store},
};

const KEYS_LABEL: &str = "the cluster's keys";
const BAD_KEY: &str = "the master key is of no use, and `muster doctor` says what to do";

pub struct Keys {
    pub master: MasterKey,
    pub deploy_public_key: String,
    cluster: ClusterKeys,
}

impl Deref for Keys {
    type Target = ClusterKeys;

    fn deref(&self) -> &ClusterKeys {
        &self.cluster
    }
}

fn secret_label(name: &SecretName) -> String {
    format!("the secret {name}")
}

fn rsa_label(owner: &str) -> String {
    format!("the RSA host key of {owner}")
}

impl Keys {
    /// Also returns them sealed, for the store.
    pub fn generate(master: MasterKey, cluster: &NodeName) -> Result<(Self, Vec<u8>)> {
        let sealed = master.seal(KEYS_LABEL, &ClusterKeys::generate(cluster)?.to_bytes())?;
        Ok((Self::open(master, &sealed)?, sealed))
    }

    pub fn open(master: MasterKey, sealed: &[u8]) -> Result<Self> {
        let cluster = ClusterKeys::from_bytes(&master.open(KEYS_LABEL, sealed)?)?;
        Ok(Self { master, deploy_public_key: ssh::public_text(&cluster.deploy_key)?, cluster })
    }

    pub async fn load(master: MasterKey, store: &Reader) -> Result<Self> {
        Self::open(master, &store.read().await?.cluster().await?.sealed_keys).context(BAD_KEY)
    }

    pub fn seal_secret(&self, name: &SecretName, value: &[u8]) -> Result<Vec<u8>> {
        self.master.seal(&secret_label(name), value)
    }

    pub fn open_secret(&self, name: &SecretName, sealed: &[u8]) -> Result<Vec<u8>> {
        self.master.open(&secret_label(name), sealed)
    }

    pub fn seal_rsa_key(&self, owner: &str, key: &PrivateKey) -> Result<Vec<u8>> {
        self.master.seal(&rsa_label(owner), &key.to_bytes()?)
    }

    pub fn open_host_keys(&self, row: &HostKeyRow, with_rsa: bool) -> Result<Vec<PrivateKey>> {
        let mut keys = self.host_keys(&row.owner, &row.seed)?.to_vec();
        if let Some(sealed) = row.sealed_rsa.as_ref().filter(|_| with_rsa) {
            keys.push(PrivateKey::from_bytes(&self.master.open(&rsa_label(&row.owner), sealed)?)?);
        }
        Ok(keys)
    }

    /// For the user data of a node or a pool.
    pub fn credentials(&self, name: &NodeName, seed: &[u8]) -> Result<Credentials> {
        let first_boot = self.first_boot_key(name, seed)?;
        Ok(Credentials {
            root_certificate: self.root.certificate().to_vec(),
            token: Secret::new(self.token(name, seed)?),
            first_boot_private_key: Secret::new(ssh::private_text(&first_boot)?),
            first_boot_public_key: ssh::public_text(&first_boot)?,
            deploy_public_key: self.deploy_public_key.clone(),
        })
    }
}

pub fn read_master_key(directory: &Path) -> Result<MasterKey> {
    let path = directory.join(MASTER_KEY);
    let master_key = fs::read(&path).map_err(Into::into).and_then(|bytes| MasterKey::new(&bytes));
    master_key.with_context(|| format!("read {}", path.display()))
}

/// It reads no inventory.
pub async fn open_files(directory: &Path, clock: &Clock) -> Result<(Store, MasterKey)> {
    let (master_key, embedded) = (read_master_key(directory).context(BAD_KEY)?, directory.join(DATABASE));
    let store = match stored_url(directory)? {
        None => Store::open(&embedded, clock).await?,
        Some(url) if embedded.exists() => {
            bail!(refusal(format!("the cluster is moving to {url}; finish with `muster migrate --database URL`")))
        }
        Some(url) => Store::connect(&url, clock).await?,
    };
    Ok((store, master_key))
}

#[cfg(test)]
mod tests {
    use muster_inventory::{Source, user_data::render};

    use super::*;

    #[test]
    fn check_measures_user_data_as_a_little_longer_than_it_is() -> Result<()> {
        for cluster in ["c".to_owned(), "c".repeat(63)].iter().cycle().take(20) {
            let text = format!(
                "{{version: 1, cluster: {cluster}, controller: {{addresses: [10.0.0.4]}}, nodes: {{n1: {{}}}}}}"
            );
            let (inventory, name) = (Source::new("f".into(), text, Default::default()).check()?, "n1".parse()?);
            let (keys, _) = Keys::generate(MasterKey::new(&[7; MasterKey::BYTES])?, &inventory.cluster)?;
            let real = render(&inventory, &name, &keys.credentials(&name, b"seed")?)?.len();
            let measured = render(&inventory, &name, &Credentials::stand_in(&inventory.cluster))?.len();
            assert!((real..real + 100).contains(&measured), "{measured} for {real}");
        }
        Ok(())
    }
}
