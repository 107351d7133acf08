//! The master key with the cluster's keys, and all that is sealed under them.

use std::{ops::Deref, sync::Arc};

use anyhow::Result;
use muster_inventory::user_data::Credentials;
use muster_proto::{NodeName, Secret, SecretName};
use ssh_key::PrivateKey;

use crate::{
    identity::{ClusterKeys, MasterKey, ssh},
    model::HostKeyRow,
};

const KEYS_LABEL: &str = "the cluster's keys";

/// As they were at one instant.
pub struct Keys {
    pub master: Arc<MasterKey>,
    /// While the master key is replaced, a value that was read just now may be sealed under the last or the next.
    pub(super) other_masters: Vec<Arc<MasterKey>>,
    pub(super) cluster: Arc<ClusterKeys>,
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

pub fn seal_cluster_keys(master: &MasterKey, keys: &ClusterKeys) -> Result<Vec<u8>> {
    master.seal(KEYS_LABEL, &keys.to_bytes())
}

pub fn open_cluster_keys(master: &MasterKey, sealed: &[u8]) -> Result<ClusterKeys> {
    ClusterKeys::from_bytes(&master.open(KEYS_LABEL, sealed)?)
}

impl Keys {
    pub fn new(master: Arc<MasterKey>, cluster: Arc<ClusterKeys>) -> Self {
        Self { master, other_masters: Vec::new(), cluster }
    }

    fn open(&self, label: &str, sealed: &[u8]) -> Result<Vec<u8>> {
        let under_another = |error| self.other_masters.iter().find_map(|key| key.open(label, sealed).ok()).ok_or(error);
        self.master.open(label, sealed).or_else(under_another)
    }

    pub fn seal_secret(&self, name: &SecretName, value: &[u8]) -> Result<Vec<u8>> {
        self.master.seal(&secret_label(name), value)
    }

    pub fn open_secret(&self, name: &SecretName, sealed: &[u8]) -> Result<Vec<u8>> {
        self.open(&secret_label(name), sealed)
    }

    pub fn seal_rsa_key(&self, owner: &str, key: &PrivateKey) -> Result<Vec<u8>> {
        self.master.seal(&rsa_label(owner), &key.to_bytes()?)
    }

    pub fn open_rsa_key(&self, owner: &str, sealed: &[u8]) -> Result<PrivateKey> {
        Ok(PrivateKey::from_bytes(&self.open(&rsa_label(owner), sealed)?)?)
    }

    pub fn open_host_keys(&self, row: &HostKeyRow, with_rsa: bool) -> Result<Vec<PrivateKey>> {
        let mut keys = self.host_keys(&row.owner, &row.seed)?.to_vec();
        if let Some(sealed) = row.sealed_rsa.as_ref().filter(|_| with_rsa) {
            keys.push(self.open_rsa_key(&row.owner, sealed)?);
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
            deploy_public_key: self.deploy_public_keys[0].clone(),
        })
    }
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
            let keys = Keys::new(MasterKey::generate()?.into(), ClusterKeys::generate(&inventory.cluster)?.into());
            let real = render(&inventory, &name, &keys.credentials(&name, b"seed")?)?.len();
            let measured = render(&inventory, &name, &Credentials::stand_in(&inventory.cluster))?.len();
            assert!((real..real + 100).contains(&measured), "{measured} for {real}");
        }
        Ok(())
    }
}
