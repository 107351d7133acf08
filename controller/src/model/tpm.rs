//! The TPM that has a node's key, and why a machine's TPM will not do.

use muster_inventory::TpmKey;
use muster_proto::NodeName;

/// It has answered a challenge.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct ProvenTpm {
    pub key: TpmKey,
    pub attestation_key: [u8; 65],
}

/// Each also says the way back, since the machine's own log may be all that an operator sees.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum TpmDenial {
    /// The agent then makes a key in its TPM, and asks again.
    #[error("`enrol.tpm` is required")]
    NotOffered,
    #[error("`enrol.tpm` is required, and the machine's agent is too old for that; give its image a newer one")]
    AgentTooOld,
    #[error("the machine says that {0}")]
    Fault(String),
    #[error("the machine's TPM, {0}, is not in `enrol.tpm_keys`")]
    NotPinned(TpmKey),
    #[error(
        "the machine has another TPM than the one that enrolled; if the TPM was replaced, and the disk not copied, correct \
         any `enrol.tpm_keys` and run `muster reset {0}`"
    )]
    Other(NodeName),
    #[error(
        "the machine's TPM has lost the node's key; if it was cleared or the machine rebuilt, run `muster reset {0}`"
    )]
    Cleared(NodeName),
    #[error("the machine's TPM has the key of {0}; if it is no longer that node, run `muster reset {0}`")]
    InUse(NodeName),
}
