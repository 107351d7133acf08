//! Reads a statement that an attestation key has signed.

use aws_lc_rs::signature::{ECDSA_P256_SHA256_ASN1, UnparsedPublicKey};
use tpm2_protocol::data::TpmsAttest;

use crate::{Invalid, wire};

pub fn verify(key: &[u8; 65], statement: &[u8], signature: &[u8]) -> Result<TpmsAttest, Invalid> {
    UnparsedPublicKey::new(&ECDSA_P256_SHA256_ASN1, key)
        .verify(statement, signature)
        .map_err(|_| Invalid("the attestation key did not make the signature"))?;
    // A restricted key signs anything that does not start with TPM_GENERATED_VALUE. Decoding insists on that value.
    wire::decode(statement).ok_or(Invalid("the signed statement was not made by a TPM"))
}
