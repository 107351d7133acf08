//! The keys that make a cluster itself: its root, and the cluster key from which tokens and SSH keys derive.
//!
//! Launched machines hold what was derived here, so no purpose string and no derivation may ever change.

use anyhow::{Context, Result};
use aws_lc_rs::hkdf::{HKDF_SHA256, Salt};
use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use muster_proto::NodeName;
use prost::Message;
use ssh_key::PrivateKey;

use super::{Root, random_bytes, ssh};

pub struct ClusterKeys {
    cluster_key: Vec<u8>,
    pub root: Root,
    pub ssh_ca: ssh::Authority,
    /// Lets `muster deploy` into the nodes that are to host the controller.
    pub deploy_key: PrivateKey,
}

#[derive(Message)]
#[prost(skip_debug)]
struct Stored {
    #[prost(bytes = "vec", tag = "1")]
    cluster_key: Vec<u8>,
    #[prost(bytes = "vec", tag = "2")]
    root_key: Vec<u8>,
    #[prost(bytes = "vec", tag = "3")]
    root_certificate: Vec<u8>,
}

impl ClusterKeys {
    pub fn generate(cluster: &NodeName) -> Result<Self> {
        Self::new(random_bytes(32)?, Root::generate(cluster)?)
    }

    pub fn from_bytes(bytes: &[u8]) -> Result<Self> {
        let stored = Stored::decode(bytes)?;
        Self::new(stored.cluster_key, Root::load(&stored.root_key, stored.root_certificate)?)
    }

    pub fn to_bytes(&self) -> Vec<u8> {
        let root_certificate = self.root.certificate().to_vec();
        Stored { cluster_key: self.cluster_key.clone(), root_key: self.root.key(), root_certificate }.encode_to_vec()
    }

    fn new(cluster_key: Vec<u8>, root: Root) -> Result<Self> {
        let ssh_ca = ssh::Authority::new(derive_p256(&cluster_key, "ssh ca", "", &[])?)?;
        let deploy_key = derive_p256(&cluster_key, "deploy key", "", &[])?;
        Ok(Self { cluster_key, root, ssh_ca, deploy_key })
    }

    pub fn token(&self, name: &NodeName, seed: &[u8]) -> Result<String> {
        Ok(BASE64_URL_SAFE_NO_PAD.encode(derive(&self.cluster_key, "token", name.as_str(), seed, 0)?))
    }

    pub fn is_token(&self, name: &NodeName, seed: &[u8], offered: &str) -> Result<bool> {
        let token = self.token(name, seed)?;
        Ok(aws_lc_rs::constant_time::verify_slices_are_equal(token.as_bytes(), offered.as_bytes()).is_ok())
    }

    pub fn first_boot_key(&self, name: &NodeName, seed: &[u8]) -> Result<PrivateKey> {
        derive_p256(&self.cluster_key, "first-boot key", name.as_str(), seed)
    }

    /// The ed25519 and P-256 host keys of a node, or of the nodes that share a prefix.
    pub fn host_keys(&self, owner: &str, seed: &[u8]) -> Result<[PrivateKey; 2]> {
        let ed25519 = ssh::ed25519(&derive(&self.cluster_key, "ed25519 host key", owner, seed, 0)?);
        Ok([ed25519, derive_p256(&self.cluster_key, "p256 host key", owner, seed)?])
    }

    /// Tells a secret's values apart, and helps nobody to guess one.
    pub fn secret_fingerprint(&self, name: &str, value: &[u8]) -> Result<String> {
        Ok(hex::encode(derive(&self.cluster_key, "secret fingerprint", name, &super::digest([value]), 0)?))
    }

    pub(super) fn derive(&self, purpose: &str, name: &str, seed: &[u8]) -> Result<[u8; 32]> {
        derive(&self.cluster_key, purpose, name, seed, 0)
    }

    /// Names the cluster in public, for instance on its computer accounts.
    pub fn fingerprint(&self) -> String {
        hex::encode(&super::digest([self.root.certificate()])[..8])
    }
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
