//! A node's claim that its key is in a TPM, and the controller's check of it.

use tpm2_protocol::data::TpmuAttest;

use crate::error::require;
use crate::public::{self, Usage};
use crate::{Challenge, Invalid, attestation, challenge, wire};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Claim {
    /// Each key is a TPMT_PUBLIC.
    pub endorsement_key: Vec<u8>,
    pub attestation_key: Vec<u8>,
    pub node_key: Vec<u8>,
    /// The TPMS_ATTEST in which the attestation key certifies the node's key.
    pub certification: Vec<u8>,
    /// Of the certification, in ASN.1.
    pub signature: Vec<u8>,
}

/// A claim that is consistent. Anyone can make one up, so it proves nothing until the node has answered its challenge,
/// and then only if the endorsement key is known to be a TPM's.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Claimed {
    /// SHA-256 of the endorsement key's SubjectPublicKeyInfo, in DER.
    pub endorsement_hash: [u8; 32],
    pub attestation_key: [u8; 65],
    pub node_key: [u8; 65],
    endorsement_der: Vec<u8>,
    attestation_name: Vec<u8>,
}

impl Claim {
    pub fn check(&self) -> Result<Claimed, Invalid> {
        let endorsement_key = wire::decode(&self.endorsement_key).ok_or(Invalid("the endorsement key is malformed"))?;
        let endorsement_der = public::endorsement_der(&endorsement_key)?;
        let attestation_key = public::p256_point(&self.attestation_key, Usage::Attest)
            .ok_or(Invalid("the attestation key is not a restricted P-256 signing key, bound to a TPM"))?;
        let node_key = public::p256_point(&self.node_key, Usage::Sign)
            .ok_or(Invalid("the node's key is not a P-256 signing key, bound to a TPM"))?;

        let statement = attestation::verify(&attestation_key, &self.certification, &self.signature)?;
        let TpmuAttest::Certify(certified) = statement.attested else {
            return Err(Invalid("the signed statement is not a certification"));
        };
        require(certified.name[..] == public::name(&self.node_key), "the certification is of another key")?;

        Ok(Claimed {
            endorsement_hash: wire::sha256(&endorsement_der),
            attestation_key,
            node_key,
            endorsement_der,
            attestation_name: public::name(&self.attestation_key),
        })
    }
}

impl Claimed {
    /// Only a TPM that has both the endorsement key and the attestation key can recover `secret` from this.
    pub fn challenge(&self, secret: &[u8; 32]) -> Result<Challenge, Invalid> {
        challenge::make(&self.endorsement_der, &self.attestation_name, secret)
            .map_err(|_| Invalid("nothing can be encrypted to the endorsement key"))
    }
}
