//! Finds the RSA endorsement key that vendors and clouds publish, as the TCG's EK Credential Profile describes.

use tpm2_protocol::TpmUnmarshal;
use tpm2_protocol::basic::TpmHandle;
use tpm2_protocol::data::{
    TpmAlgId, TpmRh, TpmSe, TpmaNv, TpmaObject, TpmtPublic, TpmtSymDef, TpmuPublicId, TpmuSymKeyBits, TpmuSymMode,
};
use tpm2_protocol::frame::{
    TpmNvReadCommand, TpmNvReadPublicCommand, TpmNvReadPublicResponse, TpmNvReadResponse, TpmPolicySecretCommand,
    TpmPolicySecretResponse, TpmReadPublicCommand, TpmReadPublicResponse, TpmStartAuthSessionCommand,
    TpmStartAuthSessionResponse,
};

use crate::Fault;
use crate::commands::{ENDORSEMENT, Loaded, NO_PASSWORD, OWNER};
use crate::device::Device;
use crate::public::{self, BOUND, Usage};

const PERSISTENT: TpmHandle = TpmHandle::new(0x8101_0001);
const NONCE_INDEX: TpmHandle = TpmHandle::new(0x01c0_0003);
const TEMPLATE_INDEX: TpmHandle = TpmHandle::new(0x01c0_0004);
/// The digest of TPM2_PolicySecret for the endorsement hierarchy.
const POLICY: [u8; 32] = [
    0x83, 0x71, 0x97, 0x67, 0x44, 0x84, 0xb3, 0xf8, 0x1a, 0x90, 0xcc, 0x8d, 0x46, 0xa5, 0xd7, 0x24, 0xfd, 0x52, 0xd7,
    0x6e, 0x06, 0x52, 0x0b, 0x64, 0xf2, 0xa1, 0xda, 0x1b, 0x33, 0x14, 0x69, 0xaa,
];

pub struct EndorsementKey<'a> {
    pub public: TpmtPublic,
    /// None for the persistent key.
    transient: Option<Loaded<'a>>,
}

impl<'a> EndorsementKey<'a> {
    /// Unless the key is persistent, this takes a chip many seconds.
    pub fn find(device: &'a Device) -> Result<Self, Fault> {
        if let Some(public) = persistent(device)? {
            return Ok(Self { public, transient: None });
        }
        let (loaded, public) = device.create_primary(ENDORSEMENT, template(device)?)?;
        public::endorsement_der(&public)?;
        Ok(Self { public, transient: Some(loaded) })
    }

    pub fn handle(&self) -> TpmHandle {
        self.transient.as_ref().map_or(PERSISTENT, |loaded| loaded.handle)
    }

    /// A session that allows one use of the key, or None if a vendor's template has another policy.
    pub fn session(&self, device: &'a Device) -> Result<Option<Loaded<'a>>, Fault> {
        if self.public.auth_policy[..] != POLICY {
            return Ok(None);
        }
        let start = TpmStartAuthSessionCommand {
            handles: [TpmHandle::new(TpmRh::Null as u32); 2],
            // The session computes no HMAC, so its nonce protects nothing.
            nonce_caller: [0; 32][..].try_into()?,
            encrypted_salt: Default::default(),
            session_type: TpmSe::Policy,
            symmetric: TpmtSymDef {
                algorithm: TpmAlgId::Null,
                key_bits: TpmuSymKeyBits::Null,
                mode: TpmuSymMode::Null,
            },
            auth_hash: TpmAlgId::Sha256,
        };
        let session = Loaded { device, handle: device.run::<TpmStartAuthSessionResponse>(&start, &[])?.handles[0] };
        let satisfy = TpmPolicySecretCommand {
            handles: [ENDORSEMENT, session.handle],
            nonce_tpm: Default::default(),
            cp_hash_a: Default::default(),
            policy_ref: Default::default(),
            expiration: 0.into(),
        };
        device.run::<TpmPolicySecretResponse>(&satisfy, &[NO_PASSWORD])?;
        Ok(Some(session))
    }
}

/// The owner can put any key at this handle, so it counts only if it looks like an endorsement key.
fn persistent(device: &Device) -> Result<Option<TpmtPublic>, Fault> {
    let Some(read) = device.look_up::<TpmReadPublicResponse>(&TpmReadPublicCommand { handles: [PERSISTENT] })? else {
        return Ok(None);
    };
    let key = read.out_public.inner;
    let is_endorsement_primary =
        read.qualified_name[..] == public::name(&[ENDORSEMENT.as_bytes(), &read.name[..]].concat());
    let is_sound = is_endorsement_primary && key.auth_policy[..] == POLICY && public::endorsement_der(&key).is_ok();
    Ok(is_sound.then_some(key))
}

fn template(device: &Device) -> Result<TpmtPublic, Fault> {
    let mut template = match read_index(device, TEMPLATE_INDEX)? {
        Some(bytes) => TpmtPublic::unmarshal(&bytes)?.0,
        None => default_template()?,
    };
    if let Some(mut nonce) = read_index(device, NONCE_INDEX)? {
        nonce.resize(256, 0);
        template.unique = TpmuPublicId::Rsa(nonce[..].try_into()?);
    }
    Ok(template)
}

/// The profile's template L-1.
pub fn default_template() -> Result<TpmtPublic, Fault> {
    Ok(TpmtPublic {
        object_type: TpmAlgId::Rsa,
        name_alg: TpmAlgId::Sha256,
        object_attributes: TpmaObject::from_bits_truncate(BOUND | Usage::Unwrap as u32) | TpmaObject::ADMIN_WITH_POLICY,
        auth_policy: POLICY[..].try_into()?,
        parameters: public::rsa_parameters(0),
        unique: TpmuPublicId::Rsa([0; 256][..].try_into()?),
    })
}

fn read_index(device: &Device, index: TpmHandle) -> Result<Option<Vec<u8>>, Fault> {
    let Some(described) = device.look_up::<TpmNvReadPublicResponse>(&TpmNvReadPublicCommand { handles: [index] })?
    else {
        return Ok(None);
    };
    let (attributes, size) = (described.nv_public.inner.attributes, described.nv_public.inner.data_size);
    if !attributes.contains(TpmaNv::WRITTEN) {
        return Ok(None);
    }
    // Prefer the way that neither a lock-out nor an owner password can block.
    let is_open = attributes.contains(TpmaNv::AUTHREAD | TpmaNv::NO_DA);
    let reader = if !is_open && attributes.contains(TpmaNv::OWNERREAD) { OWNER } else { index };
    let command = TpmNvReadCommand { handles: [reader, index], size, offset: 0.into() };
    Ok(Some(device.run::<TpmNvReadResponse>(&command, &[NO_PASSWORD])?.data.to_vec()))
}
