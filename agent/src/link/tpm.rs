//! A node's key in its TPM. The TPM is opened for each use, so that another process can use it too.

use std::{fs, path::PathBuf, sync::Arc};

use muster_proto::v1::{KeyProof, TpmChallenge, TpmClaim, TpmQuote};
use muster_tpm::{Challenge, Claim, Fault, Quote, StoredKeys, Tpm};
use rustls::{
    OtherError, SignatureAlgorithm, SignatureScheme,
    sign::{Signer, SigningKey},
};

use super::Trouble;

/// Where a machine has its TPM, if it has one.
#[derive(Debug, Clone, Default)]
pub struct TpmPaths {
    pub device: PathBuf,
    /// What the firmware has measured.
    pub event_log: PathBuf,
}

#[derive(Debug, Clone)]
pub struct KeyInTpm {
    pub paths: TpmPaths,
    pub stored: StoredKeys,
}

/// A chip can take many seconds.
async fn aside<T: Send + 'static>(work: impl FnOnce() -> Result<T, Fault> + Send + 'static) -> Result<T, Trouble> {
    tokio::task::spawn_blocking(work).await.map_err(|error| Trouble::Failed(error.to_string()))?.map_err(Trouble::Tpm)
}

impl KeyInTpm {
    pub async fn create(paths: TpmPaths) -> Result<Self, Trouble> {
        aside(move || Ok(Self { stored: Tpm::open(&paths.device)?.create_keys()?, paths })).await
    }

    async fn with<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut Tpm, &Self) -> Result<T, Fault> + Send + 'static,
    ) -> Result<T, Trouble> {
        let key = self.clone();
        aside(move || work(&mut Tpm::open(&key.paths.device)?, &key)).await
    }

    pub async fn prove(&self, exported: [u8; 32]) -> Result<KeyProof, Trouble> {
        let signature = self.with(move |tpm, key| tpm.sign(&key.stored, &exported)).await?;
        Ok(KeyProof { public_key: self.stored.public_key().into(), signature })
    }

    pub async fn claim(&self) -> Result<TpmClaim, Trouble> {
        let Claim { endorsement_key, attestation_key, node_key, certification, signature } =
            self.with(|tpm, key| tpm.claim(&key.stored)).await?;
        Ok(TpmClaim { endorsement_key, attestation_key, node_key, certification, signature })
    }

    pub async fn answer(&self, TpmChallenge { credential, secret }: TpmChallenge) -> Result<Vec<u8>, Trouble> {
        self.with(move |tpm, key| tpm.activate(&key.stored, &Challenge { credential, secret })).await
    }

    /// With no log, it proves only that nothing was measured.
    pub async fn quote(&self, exported: [u8; 32]) -> Result<TpmQuote, Trouble> {
        let quote = move |tpm: &mut Tpm, key: &Self| {
            tpm.quote(&key.stored, &exported, &fs::read(&key.paths.event_log).unwrap_or_default())
        };
        let Quote { attestation, signature, digests } = self.with(quote).await?;
        Ok(TpmQuote { attestation, signature, digests })
    }
}

impl SigningKey for KeyInTpm {
    fn choose_scheme(&self, offered: &[SignatureScheme]) -> Option<Box<dyn Signer>> {
        offered.contains(&self.scheme()).then(|| Box::new(self.clone()) as _)
    }

    fn algorithm(&self) -> SignatureAlgorithm {
        SignatureAlgorithm::ECDSA
    }
}

impl Signer for KeyInTpm {
    /// rustls has no way to wait, so this blocks. `fault_in` finds its error again.
    fn sign(&self, message: &[u8]) -> Result<Vec<u8>, rustls::Error> {
        let signature = Tpm::open(&self.paths.device).and_then(|mut tpm| tpm.sign(&self.stored, message));
        signature.map_err(|fault| rustls::Error::Other(OtherError(Arc::new(fault))))
    }

    fn scheme(&self) -> SignatureScheme {
        SignatureScheme::ECDSA_NISTP256_SHA256
    }
}

pub fn fault_in(error: &rustls::Error) -> Option<Fault> {
    let rustls::Error::Other(OtherError(inner)) = error else { return None };
    inner.downcast_ref().cloned()
}
