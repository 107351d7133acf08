//! `enrol.tpm` and `enrol.tpm_keys`.

use std::{fmt, str::FromStr};

const PREFIX: &str = "sha256:";

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct TpmPolicy {
    pub is_required: bool,
    /// With none, any TPM will do.
    pub keys: Vec<TpmKey>,
}

/// The SHA-256 of an endorsement key.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct TpmKey(pub [u8; 32]);

impl TpmPolicy {
    pub fn admits(&self, key: &TpmKey) -> bool {
        self.keys.is_empty() || self.keys.contains(key)
    }
}

impl FromStr for TpmKey {
    type Err = hex::FromHexError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        hex::FromHex::from_hex(text.strip_prefix(PREFIX).unwrap_or_default()).map(Self)
    }
}

impl fmt::Display for TpmKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{PREFIX}{}", hex::encode(self.0))
    }
}
