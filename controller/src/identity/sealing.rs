//! Encrypts what the store must not reveal, under a key that is kept outside it.

use anyhow::{Context, Result, anyhow};
use aws_lc_rs::aead::{AES_256_GCM, Aad, NONCE_LEN, Nonce, RandomizedNonceKey};

pub struct MasterKey {
    cipher: RandomizedNonceKey,
    bytes: Vec<u8>,
}

impl MasterKey {
    pub const BYTES: usize = 32;

    pub fn new(bytes: &[u8]) -> Result<Self> {
        RandomizedNonceKey::new(&AES_256_GCM, bytes)
            .map(|cipher| Self { cipher, bytes: bytes.to_vec() })
            .map_err(|_| anyhow!("it is not {} bytes long", Self::BYTES))
    }

    pub fn generate() -> Result<Self> {
        Self::new(&super::random_bytes(Self::BYTES)?)
    }

    /// Tells keys apart, and gives none away.
    pub fn sha256(&self) -> String {
        crate::words::sha256(&self.bytes)
    }

    /// For a backup, and for writing the key's file again.
    pub fn expose(&self) -> &[u8] {
        &self.bytes
    }

    /// The label says what the value is, so that one row's value cannot be passed off as another's.
    pub fn seal(&self, label: &str, value: &[u8]) -> Result<Vec<u8>> {
        let mut sealed = value.to_vec();
        let nonce = self.cipher.seal_in_place_append_tag(Aad::from(label), &mut sealed).context("encrypt")?;
        Ok([nonce.as_ref().as_slice(), &sealed].concat())
    }

    pub fn open(&self, label: &str, sealed: &[u8]) -> Result<Vec<u8>> {
        let opened = sealed.split_first_chunk::<NONCE_LEN>().and_then(|(nonce, rest)| {
            self.cipher
                .open_in_place(Nonce::from(nonce), Aad::from(label), &mut rest.to_vec())
                .ok()
                .map(|value| value.to_vec())
        });
        opened.with_context(|| format!("decrypt {label}: the master key is another state's, or the store is damaged"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn opens_only_with_the_same_key_and_label() {
        let key = MasterKey::new(&[1; 32]).unwrap();
        let sealed = key.seal("secret a", b"value").unwrap();
        assert_eq!(key.open("secret a", &sealed).unwrap(), b"value");
        assert!(key.open("secret b", &sealed).is_err());
        assert!(key.open("secret a", &sealed[..5]).is_err());
        assert!(MasterKey::new(&[2; 32]).unwrap().open("secret a", &sealed).is_err());
    }
}
