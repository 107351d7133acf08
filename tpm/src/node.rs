//! What a node asks of its TPM. Nothing is left in the TPM: each call loads its keys, and flushes them.

use std::path::Path;

use der::Encode;
use der::asn1::UintRef;
use tpm2_protocol::data::{
    Tpm2bPublic, TpmAlgId, TpmRh, TpmSt, TpmtPublic, TpmtSigScheme, TpmtSignature, TpmtTkHashcheck, TpmuSigScheme,
    TpmuSignature,
};
use tpm2_protocol::frame::{
    TpmActivateCredentialCommand, TpmActivateCredentialResponse, TpmCertifyCommand, TpmCertifyResponse,
    TpmCreateCommand, TpmCreateResponse, TpmLoadCommand, TpmLoadResponse, TpmQuoteCommand, TpmQuoteResponse,
    TpmSignCommand, TpmSignResponse,
};

use crate::commands::{Loaded, NO_PASSWORD, OWNER};
use crate::device::Device;
use crate::endorsement::EndorsementKey;
use crate::public::{self, Usage};
use crate::stored_keys::WrappedKey;
use crate::{Challenge, Claim, Fault, Quote, StoredKeys, event_log, quote, wire};

const KEYS_OWN_SCHEME: TpmtSigScheme = TpmtSigScheme { scheme: TpmAlgId::Null, details: TpmuSigScheme::Null };

/// Open it for each use, and then drop it: swtpm serves nobody else meanwhile.
pub struct Tpm {
    device: Device,
}

impl Tpm {
    /// `path` is the kernel's resource manager, `/dev/tpmrm0`, or the command socket of swtpm.
    pub fn open(path: &Path) -> Result<Self, Fault> {
        let device = Device::open(path)?;
        if device.is_socket {
            device.flush_leftovers()?;
        }
        Ok(Self { device })
    }

    pub fn create_keys(&mut self) -> Result<StoredKeys, Fault> {
        let parent = self.parent()?;
        let create = |usage| create(&parent, public::p256_template(usage));
        Ok(StoredKeys::new(create(Usage::Sign)?, create(Usage::Attest)?)?)
    }

    /// ECDSA with SHA-256, in ASN.1.
    pub fn sign(&mut self, keys: &StoredKeys, message: &[u8]) -> Result<Vec<u8>, Fault> {
        let key = load(&self.parent()?, &keys.node)?;
        let command = TpmSignCommand {
            handles: [key.handle],
            digest: wire::sha256(message)[..].try_into()?,
            in_scheme: KEYS_OWN_SCHEME,
            validation: TpmtTkHashcheck { tag: TpmSt::HashCheck, hierarchy: TpmRh::Null, digest: Default::default() },
        };
        asn1(&self.device.run::<TpmSignResponse>(&command, &[NO_PASSWORD])?.signature)
    }

    pub fn claim(&mut self, keys: &StoredKeys) -> Result<Claim, Fault> {
        let certified: TpmCertifyResponse = {
            let parent = self.parent()?;
            let (key, signer) = (load(&parent, &keys.node)?, load(&parent, &keys.attestation)?);
            drop(parent);
            let command = TpmCertifyCommand {
                handles: [key.handle, signer.handle],
                qualifying_data: Default::default(),
                in_scheme: KEYS_OWN_SCHEME,
            };
            self.device.run(&command, &[NO_PASSWORD; 2])?
        };
        Ok(Claim {
            endorsement_key: wire::encode(&EndorsementKey::find(&self.device)?.public)?,
            attestation_key: keys.attestation.public.clone(),
            node_key: keys.node.public.clone(),
            certification: wire::encode(&certified.certify_info.inner)?,
            signature: asn1(&certified.signature)?,
        })
    }

    /// Recovers the secret of a challenge that was made for this TPM's claim.
    pub fn activate(&mut self, keys: &StoredKeys, challenge: &Challenge) -> Result<Vec<u8>, Fault> {
        let key = load(&self.parent()?, &keys.attestation)?;
        let endorsement_key = EndorsementKey::find(&self.device)?;
        let session = endorsement_key.session(&self.device)?;
        let command = TpmActivateCredentialCommand {
            handles: [key.handle, endorsement_key.handle()],
            credential_blob: challenge.credential[..].try_into()?,
            secret: challenge.secret[..].try_into()?,
        };
        let sessions = [NO_PASSWORD, session.as_ref().map_or(NO_PASSWORD, |session| session.handle)];
        Ok(self.device.run::<TpmActivateCredentialResponse>(&command, &sessions)?.cert_info.to_vec())
    }

    /// SHA-256 of the endorsement key's SubjectPublicKeyInfo, in DER.
    pub fn endorsement_hash(&mut self) -> Result<[u8; 32], Fault> {
        Ok(wire::sha256(&public::endorsement_der(&EndorsementKey::find(&self.device)?.public)?))
    }

    /// Quotes PCR 7. Every TPM takes a nonce of 32 bytes, but not all take more.
    /// `event_log` is `/sys/kernel/security/tpm0/binary_bios_measurements`, and may be empty.
    pub fn quote(&mut self, keys: &StoredKeys, nonce: &[u8], event_log: &[u8]) -> Result<Quote, Fault> {
        let signer = load(&self.parent()?, &keys.attestation)?;
        let command = TpmQuoteCommand {
            handles: [signer.handle],
            qualifying_data: nonce.try_into()?,
            in_scheme: KEYS_OWN_SCHEME,
            pcr_select: quote::pcr_7()?,
        };
        let quoted: TpmQuoteResponse = self.device.run(&command, &[NO_PASSWORD])?;
        Ok(Quote {
            attestation: wire::encode(&quoted.quoted.inner)?,
            signature: asn1(&quoted.signature)?,
            digests: event_log::pcr_7_digests(event_log),
        })
    }

    fn parent(&self) -> Result<Loaded<'_>, Fault> {
        Ok(self.device.create_primary(OWNER, public::p256_template(Usage::Unwrap))?.0)
    }
}

fn create(parent: &Loaded, template: TpmtPublic) -> Result<WrappedKey, Fault> {
    let command = TpmCreateCommand {
        handles: [parent.handle],
        in_sensitive: Default::default(),
        in_public: Tpm2bPublic::from(template),
        outside_info: Default::default(),
        creation_pcr: Default::default(),
    };
    let created: TpmCreateResponse = parent.device.run(&command, &[NO_PASSWORD])?;
    Ok(WrappedKey { public: wire::encode(&created.out_public.inner)?, private: created.out_private.to_vec() })
}

fn load<'a>(parent: &Loaded<'a>, key: &WrappedKey) -> Result<Loaded<'a>, Fault> {
    let public = wire::decode::<TpmtPublic>(&key.public).ok_or(Fault::Other("a stored key is malformed".into()))?;
    let command = TpmLoadCommand {
        handles: [parent.handle],
        in_private: key.private[..].try_into()?,
        in_public: Tpm2bPublic::from(public),
    };
    let loaded: TpmLoadResponse = parent.device.run(&command, &[NO_PASSWORD])?;
    Ok(Loaded { device: parent.device, handle: loaded.handles[0] })
}

fn asn1(signature: &TpmtSignature) -> Result<Vec<u8>, Fault> {
    let TpmuSignature::Ecdsa(pair) = &signature.signature else {
        return Err(Fault::Other("the TPM's signature is not ECDSA".into()));
    };
    let encode = || [UintRef::new(&pair.signature_r)?, UintRef::new(&pair.signature_s)?].to_der();
    encode().map_err(|error| Fault::Other(format!("encode the TPM's signature: {error}")))
}
