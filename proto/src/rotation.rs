//! What both programs need for a rotation of the cluster's keys.

use serde::Serializer;

use crate::{digest, v1::RotationStage};

impl RotationStage {
    pub fn word(self) -> &'static str {
        match self {
            Self::Done => "done",
            Self::Trusting => "trusting",
            Self::Issuing => "issuing",
            Self::Dropping => "dropping",
        }
    }
}

pub(crate) fn stage_word<S: Serializer>(stage: &i32, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_str(RotationStage::try_from(*stage).unwrap_or_default().word())
}

/// From its DER in base64. The last line has no end.
pub fn certificate_pem(base64: &str) -> String {
    let lines: Vec<_> = base64.as_bytes().chunks(64).map(String::from_utf8_lossy).collect();
    format!("-----BEGIN CERTIFICATE-----\n{}\n-----END CERTIFICATE-----", lines.join("\n"))
}

/// How `muster admit` names a node's public key. 128 bits are few enough to copy from a console.
pub fn key_fingerprint(public_key: &[u8]) -> String {
    digest([public_key]).iter().take(16).map(|byte| format!("{byte:02x}")).collect()
}
