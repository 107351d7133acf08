//! The public areas of the keys: the templates that a node asks for, and the checks of what it got.

use aws_lc_rs::encoding::AsDer;
use aws_lc_rs::rsa::PublicKeyComponents;
use aws_lc_rs::signature::{ECDSA_P256_SHA256_ASN1, ParsedPublicKey};
use tpm2_protocol::data::{
    TpmAlgId, TpmEccCurve, TpmaObject, TpmsEccParms, TpmsRsaParms, TpmsSchemeHash, TpmtEccScheme, TpmtKdfScheme,
    TpmtPublic, TpmtRsaScheme, TpmtSymDef, TpmuAsymScheme, TpmuKdfScheme, TpmuPublicId, TpmuPublicParms,
    TpmuSymKeyBits, TpmuSymMode,
};

use crate::error::require;
use crate::{Invalid, wire};

/// The TPM made the private key, and will never let it out.
pub const BOUND: u32 =
    TpmaObject::FIXED_TPM.bits() | TpmaObject::FIXED_PARENT.bits() | TpmaObject::SENSITIVE_DATA_ORIGIN.bits();
const RESTRICTED: u32 = TpmaObject::RESTRICTED.bits();
const SIGN: u32 = TpmaObject::SIGN_ENCRYPT.bits();
const DECRYPT: u32 = TpmaObject::DECRYPT.bits();

/// What a key is for. A restricted key signs only what the TPM vouches for, or decrypts only for the TPM's own use.
#[derive(Clone, Copy)]
#[repr(u32)]
pub enum Usage {
    Sign = SIGN,
    Attest = RESTRICTED | SIGN,
    Unwrap = RESTRICTED | DECRYPT,
}

impl Usage {
    fn describes(self, key: &TpmtPublic) -> bool {
        key.name_alg == TpmAlgId::Sha256
            && key.object_attributes.bits() & (BOUND | RESTRICTED | SIGN | DECRYPT) == BOUND | self as u32
    }
}

/// Keys that nodes have stored load only under the parent that `Usage::Unwrap` gives here, so that must never change.
pub fn p256_template(usage: Usage) -> TpmtPublic {
    TpmtPublic {
        object_type: TpmAlgId::Ecc,
        name_alg: TpmAlgId::Sha256,
        // With no password there is nothing to guess, and noDA keeps the key usable during a lock-out.
        object_attributes: TpmaObject::from_bits_truncate(BOUND | usage as u32)
            | TpmaObject::USER_WITH_AUTH
            | TpmaObject::NO_DA,
        auth_policy: Default::default(),
        parameters: p256_parameters(usage),
        unique: TpmuPublicId::Ecc(Default::default()),
    }
}

fn p256_parameters(usage: Usage) -> TpmuPublicParms {
    let (symmetric, scheme) = match usage {
        Usage::Unwrap => (aes_128_cfb(), TpmtEccScheme { scheme: TpmAlgId::Null, details: TpmuAsymScheme::Null }),
        Usage::Sign | Usage::Attest => (
            TpmtSymDef { algorithm: TpmAlgId::Null, key_bits: TpmuSymKeyBits::Null, mode: TpmuSymMode::Null },
            TpmtEccScheme {
                scheme: TpmAlgId::Ecdsa,
                details: TpmuAsymScheme::Hash(TpmsSchemeHash { hash_alg: TpmAlgId::Sha256 }),
            },
        ),
    };
    let kdf = TpmtKdfScheme { scheme: TpmAlgId::Null, details: TpmuKdfScheme::Null };
    TpmuPublicParms::Ecc(TpmsEccParms { symmetric, scheme, curve_id: TpmEccCurve::NistP256, kdf })
}

/// An exponent of 0 stands for 65537.
pub fn rsa_parameters(exponent: u32) -> TpmuPublicParms {
    TpmuPublicParms::Rsa(TpmsRsaParms {
        symmetric: aes_128_cfb(),
        scheme: TpmtRsaScheme { scheme: TpmAlgId::Null, details: TpmuAsymScheme::Null },
        key_bits: 2048.into(),
        exponent: exponent.into(),
    })
}

fn aes_128_cfb() -> TpmtSymDef {
    TpmtSymDef {
        algorithm: TpmAlgId::Aes,
        key_bits: TpmuSymKeyBits::Aes(128.into()),
        mode: TpmuSymMode::Aes(TpmAlgId::Cfb),
    }
}

/// The uncompressed point, if the area is that of an ECDSA P-256 key for this usage that is bound to a TPM.
pub fn p256_point(area: &[u8], usage: Usage) -> Option<[u8; 65]> {
    let key = wire::decode::<TpmtPublic>(area)?;
    let TpmuPublicId::Ecc(coordinates) = &key.unique else { return None };
    if !usage.describes(&key) || key.parameters != p256_parameters(usage) {
        return None;
    }
    let mut point = [0; 65];
    point[0] = 4;
    // A TPM may leave out leading zeros.
    for (field, value) in point[1..].chunks_mut(32).zip([&coordinates.x, &coordinates.y]) {
        field[32_usize.checked_sub(value.len())?..].copy_from_slice(value);
    }
    ParsedPublicKey::new(&ECDSA_P256_SHA256_ASN1, point).ok()?;
    Some(point)
}

/// The SubjectPublicKeyInfo, in DER.
pub fn endorsement_der(key: &TpmtPublic) -> Result<Vec<u8>, Invalid> {
    const NOT_RSA: &str = "the endorsement key is not RSA 2048 with AES-128-CFB";
    require(Usage::Unwrap.describes(key), "the endorsement key is not a restricted decryption key, bound to a TPM")?;
    let TpmuPublicId::Rsa(modulus) = &key.unique else { return Err(Invalid(NOT_RSA)) };
    require([0, 65537].map(rsa_parameters).contains(&key.parameters), NOT_RSA)?;
    require(modulus.len() == 256 && modulus[0] >= 0x80, NOT_RSA)?;
    let der = PublicKeyComponents { n: &modulus[..], e: &[1, 0, 1] }.as_der().map_err(|_| Invalid(NOT_RSA))?;
    Ok(der.as_ref().to_vec())
}

/// What the TPM calls a key whose name algorithm is SHA-256. It covers the attributes as well as the key.
pub fn name(area: &[u8]) -> Vec<u8> {
    [&(TpmAlgId::Sha256 as u16).to_be_bytes()[..], &wire::sha256(area)].concat()
}
