//! TPM2_MakeCredential in software. See "Credential Protection" in part 1 of the TPM 2.0 Library Specification.

use aws_lc_rs::cipher::{AES_128, EncryptingKey, EncryptionContext, UnboundCipherKey};
use aws_lc_rs::error::Unspecified;
use aws_lc_rs::kdf::{KbkdfCtrHmacAlgorithmId, get_kbkdf_ctr_hmac_algorithm, kbkdf_ctr_hmac};
use aws_lc_rs::rsa::{OAEP_SHA256_MGF1SHA256, OaepPublicEncryptingKey, PublicEncryptingKey};
use aws_lc_rs::{hmac, rand};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Challenge {
    /// The contents of a TPM2B_ID_OBJECT: the controller's secret, under keys that come from a seed.
    pub credential: Vec<u8>,
    /// The contents of a TPM2B_ENCRYPTED_SECRET: that seed, encrypted to the endorsement key.
    pub secret: Vec<u8>,
}

pub fn make(endorsement_der: &[u8], name: &[u8], secret: &[u8; 32]) -> Result<Challenge, Unspecified> {
    let mut seed = [0; 32];
    rand::fill(&mut seed)?;
    let endorsement_key = OaepPublicEncryptingKey::new(PublicEncryptingKey::from_der(endorsement_der)?)?;
    let mut buffer = vec![0; endorsement_key.ciphertext_size()];
    let encrypted_seed = endorsement_key.encrypt(&OAEP_SHA256_MGF1SHA256, &seed, &mut buffer, Some(b"IDENTITY\0"))?;

    let mut encrypted = sized(secret)?;
    let cipher = EncryptingKey::cfb128(UnboundCipherKey::new(&AES_128, &kdf_a::<16>(&seed, b"STORAGE\0", name)?)?)?;
    // The key is used once, so the specification fixes the IV.
    cipher.less_safe_encrypt(&mut encrypted, EncryptionContext::Iv128([0; 16].into()))?;

    let integrity_key = hmac::Key::new(hmac::HMAC_SHA256, &kdf_a::<32>(&seed, b"INTEGRITY\0", &[])?);
    let integrity = hmac::sign(&integrity_key, &[&encrypted, name].concat());
    Ok(Challenge { credential: [sized(integrity.as_ref())?, encrypted].concat(), secret: encrypted_seed.to_vec() })
}

/// The specification's KDFa is SP 800-108 in counter mode.
fn kdf_a<const BYTES: usize>(seed: &[u8], label: &[u8], context: &[u8]) -> Result<[u8; BYTES], Unspecified> {
    let algorithm = get_kbkdf_ctr_hmac_algorithm(KbkdfCtrHmacAlgorithmId::Sha256).ok_or(Unspecified)?;
    let bits = u32::try_from(BYTES * 8)?.to_be_bytes();
    let mut key = [0; BYTES];
    kbkdf_ctr_hmac(algorithm, seed, &[label, context, &bits].concat(), &mut key)?;
    Ok(key)
}

fn sized(bytes: &[u8]) -> Result<Vec<u8>, Unspecified> {
    Ok([&u16::try_from(bytes.len())?.to_be_bytes(), bytes].concat())
}
