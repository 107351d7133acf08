//! The keys that make a cluster itself: its root, its SSH keys, and the cluster key from which tokens and host keys
//! derive.
//!
//! Launched machines hold what was derived here, so no purpose string and no derivation may ever change.

use anyhow::{Context, Result};
use aws_lc_rs::hkdf::{HKDF_SHA256, Salt};
use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use muster_proto::NodeName;
use prost::Message;
use ssh_key::PrivateKey;

use super::{MasterKey, Root, random_bytes, ssh, stored_keys::Stored};

const RANDOM_SEED_BYTES: usize = 16;

pub struct ClusterKeys {
    pub(super) stored: Stored,
    pub root: Root,
    pub ssh_ca: ssh::Authority,
    /// Trusted too, during a rotation.
    pub other_ssh_ca: Option<PrivateKey>,
    /// They let `muster deploy` into the nodes that are to host the controller. The one in use is first.
    pub deploy_public_keys: Vec<String>,
}

impl ClusterKeys {
    pub fn generate(cluster: &NodeName) -> Result<Self> {
        let root = Root::generate(cluster)?;
        let (root_key, root_certificate) = (root.key(), root.certificate().to_vec());
        Self::new(Stored { first_cluster_key: random_bytes(32)?, root_key, root_certificate, ..Stored::default() })
    }

    pub fn from_bytes(bytes: &[u8]) -> Result<Self> {
        Self::new(Stored::decode(bytes)?)
    }

    pub fn to_bytes(&self) -> Vec<u8> {
        self.stored.encode_to_vec()
    }

    pub(super) fn new(stored: Stored) -> Result<Self> {
        let other_seed = stored.rotation.as_ref().and_then(|rotation| rotation.other_ssh_ca_seed.as_deref());
        let deploy_keys = trusted_deploy_seeds(&stored).map(|seed| ssh::public_text(&deploy_key(seed)?));
        Ok(Self {
            root: Root::load(&stored.root_key, stored.root_certificate.clone())?,
            ssh_ca: ssh::Authority::new(ssh_ca(stored.ssh_ca_seed.as_ref().unwrap_or(&stored.first_cluster_key))?)?,
            other_ssh_ca: other_seed.map(ssh_ca).transpose()?,
            deploy_public_keys: deploy_keys.collect::<Result<_>>()?,
            stored,
        })
    }

    /// In DER. The one that issues is first.
    pub fn trusted_roots(&self) -> impl Iterator<Item = &[u8]> {
        let other = self.stored.rotation.as_ref().and_then(|rotation| rotation.other_root_certificate.as_deref());
        [self.root.certificate()].into_iter().chain(other)
    }

    /// They follow the controller's certificate, so that whoever trusts only an earlier root still finds the controller.
    pub fn bridges(&self) -> &[Vec<u8>] {
        &self.stored.bridges
    }

    pub fn root_mark(&self) -> u32 {
        self.stored.root_mark
    }

    /// When the controller last stopped trusting a root. Zero if it never has.
    pub fn root_dropped_at(&self) -> i64 {
        self.stored.root_dropped_at
    }

    /// Of all but the root. Only a node that hosts the controller follows the deploy key.
    pub fn key_mark(&self, hosts_controller: impl FnOnce() -> bool) -> u32 {
        let Stored { ssh_mark, deploy_mark, .. } = self.stored;
        if deploy_mark != 0 && hosts_controller() { ssh_mark ^ deploy_mark } else { ssh_mark }
    }

    /// The one that signs is first.
    pub fn trusted_ssh_cas(&self) -> Result<Vec<String>> {
        [&self.ssh_ca.key].into_iter().chain(&self.other_ssh_ca).map(ssh::public_text).collect()
    }

    pub fn dropped_ssh_cas(&self) -> &[String] {
        &self.stored.dropped_ssh_cas
    }

    /// All that a bastion may ask for.
    pub fn deploy_keys(&self) -> Result<Vec<PrivateKey>> {
        trusted_deploy_seeds(&self.stored).chain(&self.stored.dropped_deploy_seeds).map(|it| deploy_key(it)).collect()
    }

    /// The stored value from which a token or a host key derives. It is useless without its cluster key, and ends in
    /// that key's number unless it is the first.
    pub fn new_seed(&self) -> Result<Vec<u8>> {
        let number = self.stored.later_cluster_keys.iter().filter(|later| later.serial.is_some()).count();
        let mut seed = random_bytes(RANDOM_SEED_BYTES)?;
        if number > 0 {
            seed.extend(u32::try_from(number)?.to_be_bytes());
        }
        Ok(seed)
    }

    fn key_of(&self, seed: &[u8]) -> Result<&[u8]> {
        let Some(number) = seed.get(RANDOM_SEED_BYTES..).and_then(<[u8]>::first_chunk) else {
            return Ok(&self.stored.first_cluster_key);
        };
        let later = self.stored.later_cluster_keys.get(u32::from_be_bytes(*number).wrapping_sub(1) as usize);
        Ok(&later.context("a seed is newer than this controller's keys")?.key)
    }

    pub fn token(&self, name: &NodeName, seed: &[u8]) -> Result<String> {
        Ok(BASE64_URL_SAFE_NO_PAD.encode(derive(self.key_of(seed)?, "token", name.as_str(), seed, 0)?))
    }

    pub fn is_token(&self, name: &NodeName, seed: &[u8], offered: &str) -> Result<bool> {
        let token = self.token(name, seed)?;
        Ok(aws_lc_rs::constant_time::verify_slices_are_equal(token.as_bytes(), offered.as_bytes()).is_ok())
    }

    pub fn first_boot_key(&self, name: &NodeName, seed: &[u8]) -> Result<PrivateKey> {
        derive_p256(self.key_of(seed)?, "first-boot key", name.as_str(), seed)
    }

    /// The ed25519 and P-256 host keys of a node, or of the nodes that share a prefix.
    pub fn host_keys(&self, owner: &str, seed: &[u8]) -> Result<[PrivateKey; 2]> {
        let key = self.key_of(seed)?;
        let ed25519 = ssh::ed25519(&derive(key, "ed25519 host key", owner, seed, 0)?);
        Ok([ed25519, derive_p256(key, "p256 host key", owner, seed)?])
    }

    /// Tells a secret's values apart, and helps nobody to guess one.
    pub fn secret_fingerprint(&self, name: &str, value: &[u8]) -> Result<String> {
        Ok(hex::encode(self.derive_at(0, "secret fingerprint", name, &super::digest([value]))?))
    }

    /// Seals what nodes keep for a restored controller. Unlike the master key, it is in every backup that can serve them.
    pub fn stamp_key(&self) -> Result<MasterKey> {
        let latest = self.stored.later_cluster_keys.last().map_or(&self.stored.first_cluster_key, |later| &later.key);
        MasterKey::new(&derive(latest, "stamp", "", &[], 0)?)
    }

    /// What a TPM must recover. `subject` has all that the answer is to vouch for.
    pub fn tpm_secret(&self, subject: &[&[u8]]) -> Result<[u8; 32]> {
        self.derive_at(self.key_serial(), "tpm activation", "", &super::digest(subject.iter().copied()))
    }

    /// The hosted directory's serial when the present cluster key came into use.
    pub fn key_serial(&self) -> i64 {
        self.stored.later_cluster_keys.iter().filter_map(|later| later.serial).next_back().unwrap_or(0)
    }

    /// From the cluster key that was in use at this serial of the hosted directory.
    pub(super) fn derive_at(&self, serial: i64, purpose: &str, name: &str, seed: &[u8]) -> Result<[u8; 32]> {
        let later = self.stored.later_cluster_keys.iter().rfind(|later| later.serial.is_some_and(|it| it <= serial));
        derive(later.map_or(&self.stored.first_cluster_key, |later| &later.key), purpose, name, seed, 0)
    }

    /// Names the cluster in public, for instance on its computer accounts. No rotation changes it.
    pub fn fingerprint(&self) -> String {
        let first_root = self.stored.first_root_certificate.as_deref().unwrap_or(self.root.certificate());
        hex::encode(&super::digest([first_root])[..8])
    }

    /// The same for Terraform, whose state holds the first SSH CA.
    pub fn identity(&self) -> Result<String> {
        ssh::public_text(&ssh_ca(&self.stored.first_cluster_key)?)
    }
}

fn ssh_ca(seed: &[u8]) -> Result<PrivateKey> {
    derive_p256(seed, "ssh ca", "", &[])
}

fn deploy_key(seed: &[u8]) -> Result<PrivateKey> {
    derive_p256(seed, "deploy key", "", &[])
}

fn trusted_deploy_seeds(stored: &Stored) -> impl Iterator<Item = &Vec<u8>> {
    let other = stored.rotation.as_ref().and_then(|rotation| rotation.other_deploy_seed.as_ref());
    [stored.deploy_seed.as_ref().unwrap_or(&stored.first_cluster_key)].into_iter().chain(other)
}

fn derive(cluster_key: &[u8], purpose: &str, name: &str, seed: &[u8], attempt: u8) -> Result<[u8; 32]> {
    let mut derived = [0; 32];
    let info = [purpose.as_bytes(), b"\0", name.as_bytes(), b"\0", &[attempt]];
    let secret = Salt::new(HKDF_SHA256, seed).extract(cluster_key);
    secret.expand(&info, HKDF_SHA256).and_then(|output| output.fill(&mut derived)).context("derive a key")?;
    Ok(derived)
}

/// About one value in four billion is not a P-256 key, and the next is taken.
fn derive_p256(cluster_key: &[u8], purpose: &str, name: &str, seed: &[u8]) -> Result<PrivateKey> {
    let attempt = |attempt| ssh::p256(&derive(cluster_key, purpose, name, seed, attempt).ok()?);
    (0..=u8::MAX).find_map(attempt).context("derive a P-256 key")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_token_opens_one_name_under_one_seed() {
        let [a, b] = ["a", "b"].map(|name| name.parse::<NodeName>().unwrap());
        let keys = ClusterKeys::generate(&a).unwrap();
        let token = keys.token(&a, b"seed").unwrap();
        assert!(ClusterKeys::from_bytes(&keys.to_bytes()).unwrap().is_token(&a, b"seed", &token).unwrap());
        assert!(!keys.is_token(&b, b"seed", &token).unwrap());
        assert!(!keys.is_token(&a, b"other", &token).unwrap());
        assert!(!keys.is_token(&a, b"seed", "").unwrap());
        assert!(!ClusterKeys::generate(&a).unwrap().is_token(&a, b"seed", &token).unwrap());
    }

    /// The value is from Python's `hmac`, following RFC 5869.
    #[test]
    fn the_derivation_never_changes() {
        let derived = derive(&[7; 32], "token", "n1", b"seed", 0).unwrap();
        assert_eq!(BASE64_URL_SAFE_NO_PAD.encode(derived), "R8pdhc8CFSznyXBWspY2meB7mvUm7aTfjjS6LpK3Qb4");
    }
}
