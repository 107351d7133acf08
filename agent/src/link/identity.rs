//! A node's key, and the certificate that a controller gave it.

use std::sync::Arc;

use anyhow::{Context, Result};
use aws_lc_rs::{
    rand::SystemRandom,
    signature::{ECDSA_P256_SHA256_ASN1_SIGNING, EcdsaKeyPair, KeyPair},
};
use base64::prelude::{BASE64_STANDARD, Engine};
use muster_proto::{Endpoint, Secret, v1};
use muster_tpm::StoredKeys;
use rustls::{
    crypto::aws_lc_rs::sign::any_ecdsa_type,
    pki_types::PrivatePkcs8KeyDer,
    sign::{CertifiedKey, SigningKey},
};
use serde::{Deserialize, Serialize};

use super::{
    spread::Spread,
    tpm::{KeyInTpm, TpmPaths},
};

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Identity {
    /// P-256, in PKCS #8, in base64. Beside a key in a TPM it is a spare, with which the node can say that the TPM fails.
    key: Secret<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    tpm_key: Option<StoredKeys>,
    /// It is stored before it is offered, so that a lost reply can be asked for again.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    offered_tpm_key: Option<StoredKeys>,
    #[serde(skip)]
    pub tpm_paths: TpmPaths,
    pub credential: Option<Credential>,
    /// Where a controller last answered, if the settings do not name that.
    #[serde(default)]
    pub last_reached: Option<Endpoint>,
}

/// Certificates are DER, in base64.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Credential {
    pub name: String,
    pub certificate: String,
    pub roots: Vec<String>,
    #[serde(default)]
    pub root_mark: u32,
}

impl From<v1::Credential> for Credential {
    fn from(sent: v1::Credential) -> Self {
        let roots = sent.roots.iter().map(|root| BASE64_STANDARD.encode(root)).collect();
        Self {
            name: sent.name,
            certificate: BASE64_STANDARD.encode(sent.certificate),
            roots,
            root_mark: sent.root_mark,
        }
    }
}

impl Identity {
    pub fn generate() -> Result<Self> {
        let key = EcdsaKeyPair::generate_pkcs8(&ECDSA_P256_SHA256_ASN1_SIGNING, &SystemRandom::new());
        Ok(Self {
            key: Secret::new(BASE64_STANDARD.encode(key.context("generate a key")?)),
            tpm_key: None,
            offered_tpm_key: None,
            tpm_paths: TpmPaths::default(),
            credential: None,
            last_reached: None,
        })
    }

    /// The node's key, if that is in its TPM.
    pub(super) fn tpm_key(&self) -> Option<KeyInTpm> {
        Some(KeyInTpm { stored: self.tpm_key.clone()?, paths: self.tpm_paths.clone() })
    }

    pub(super) fn offered_tpm_key(&self) -> Option<KeyInTpm> {
        Some(KeyInTpm { stored: self.offered_tpm_key.clone()?, paths: self.tpm_paths.clone() })
    }

    pub(super) fn offering(&self, key: &KeyInTpm) -> Self {
        Self { offered_tpm_key: Some(key.stored.clone()), ..self.clone() }
    }

    /// Once the controller has accepted this key, or else the one in the file.
    pub(super) fn using(&self, key: Option<&KeyInTpm>) -> Result<Self> {
        let tpm_key = key.map(|key| key.stored.clone());
        // The controller has banned a key that the node has moved from.
        let has_moved = tpm_key.is_some() && self.tpm_key.is_none();
        let key = if has_moved { Self::generate()?.key } else { self.key.clone() };
        Ok(Self { key, tpm_key, offered_tpm_key: None, ..self.clone() })
    }

    /// By its key, since a pool's members have no name at first.
    pub(super) fn spread(&self) -> Spread {
        Spread::new(self.key.expose())
    }

    pub(super) fn root_mark(&self) -> u32 {
        self.credential.as_ref().map_or(0, |credential| credential.root_mark)
    }

    /// To take it out of a program's output.
    pub(crate) fn key_text(&self) -> &Secret<String> {
        &self.key
    }

    fn key_der(&self) -> Result<Vec<u8>> {
        BASE64_STANDARD.decode(self.key.expose()).ok().context("the node's key is damaged")
    }

    pub(crate) fn has_usable_key(&self) -> bool {
        self.prove(&[]).is_ok()
    }

    /// Signs bytes exported from a TLS session, with the key in the file.
    pub(super) fn prove(&self, exported: &[u8]) -> Result<v1::KeyProof> {
        let key = EcdsaKeyPair::from_pkcs8(&ECDSA_P256_SHA256_ASN1_SIGNING, &self.key_der()?)
            .context("the node's key is damaged")?;
        let signature = key.sign(&SystemRandom::new(), exported).context("sign with the node's key")?;
        Ok(v1::KeyProof { public_key: key.public_key().as_ref().to_vec(), signature: signature.as_ref().to_vec() })
    }

    pub(super) fn for_tls(&self) -> Result<CertifiedKey> {
        let credential = self.credential.as_ref().context("the node has not enrolled")?;
        let certificate =
            BASE64_STANDARD.decode(&credential.certificate).context("the node's certificate is damaged")?;
        let key: Arc<dyn SigningKey> = match self.tpm_key() {
            Some(key) => Arc::new(key),
            None => any_ecdsa_type(&PrivatePkcs8KeyDer::from(self.key_der()?).into())?,
        };
        let certified = CertifiedKey::new(vec![certificate.into()], key);
        match certified.keys_match() {
            // rustls cannot ask a TPM for its public key.
            Ok(()) | Err(rustls::Error::InconsistentKeys(rustls::InconsistentKeys::Unknown)) => Ok(certified),
            Err(error) => Err(error.into()),
        }
    }
}

#[cfg(test)]
mod tests {
    use aws_lc_rs::signature::{ECDSA_P256_SHA256_ASN1, UnparsedPublicKey};

    use super::*;

    #[test]
    fn a_proof_holds_for_one_session_only() {
        let proof = Identity::generate().unwrap().prove(&[1; 32]).unwrap();
        let key = UnparsedPublicKey::new(&ECDSA_P256_SHA256_ASN1, &proof.public_key);
        assert_eq!(proof.public_key.len(), 65);
        assert!(key.verify(&[1; 32], &proof.signature).is_ok());
        assert!(key.verify(&[2; 32], &proof.signature).is_err());
    }
}
