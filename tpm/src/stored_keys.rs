//! The node's two keys as its disk has them. Their private parts are wrapped, and only one TPM can unwrap them.

use std::fmt;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

use crate::Invalid;
use crate::public::{self, Usage};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "Unchecked")]
pub struct StoredKeys {
    pub(crate) node: WrappedKey,
    pub(crate) attestation: WrappedKey,
    #[serde(skip)]
    public_key: [u8; 65],
}

impl StoredKeys {
    pub(crate) fn new(node: WrappedKey, attestation: WrappedKey) -> Result<Self, Invalid> {
        let public_key = public::p256_point(&node.public, Usage::Sign).ok_or(Invalid("the node's key is malformed"))?;
        Ok(Self { node, attestation, public_key })
    }

    /// The node's key, as an uncompressed point.
    pub fn public_key(&self) -> [u8; 65] {
        self.public_key
    }
}

#[derive(Deserialize)]
struct Unchecked {
    node: WrappedKey,
    attestation: WrappedKey,
}

impl TryFrom<Unchecked> for StoredKeys {
    type Error = Invalid;

    fn try_from(keys: Unchecked) -> Result<Self, Invalid> {
        Self::new(keys.node, keys.attestation)
    }
}

#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct WrappedKey {
    /// A TPMT_PUBLIC.
    #[serde(serialize_with = "to_base64", deserialize_with = "from_base64")]
    pub public: Vec<u8>,
    #[serde(serialize_with = "to_base64", deserialize_with = "from_base64")]
    pub private: Vec<u8>,
}

/// Whoever has the private part and may open the TPM can sign.
impl fmt::Debug for WrappedKey {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_struct("WrappedKey").field("public", &STANDARD.encode(&self.public)).finish_non_exhaustive()
    }
}

fn to_base64<S: Serializer>(bytes: &[u8], serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_str(&STANDARD.encode(bytes))
}

fn from_base64<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<u8>, D::Error> {
    STANDARD.decode(String::deserialize(deserializer)?).map_err(de::Error::custom)
}
