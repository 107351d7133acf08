//! What goes wrong on a node, and what a controller refuses.

use std::path::PathBuf;

use tpm2_protocol::TpmError;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Fault {
    #[error("there is no TPM 2.0 at {} (1.2 will not do): enable it in the firmware, or give the VM one", .0.display())]
    Missing(PathBuf),
    #[error("the node's key does not belong to this TPM: the TPM was cleared or replaced, or the disk was copied")]
    Foreign,
    #[error(transparent)]
    Locked(Lock),
    #[error("{0}")]
    Other(String),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Lock {
    #[error("the TPM is locked out after wrong passwords: lift that with `tpm2_dictionarylockout --clear-lockout`")]
    Lockout,
    #[error("the TPM has an owner password: remove it with `tpm2_changeauth -c owner -p PASSWORD`")]
    OwnerPassword,
    #[error("the TPM has an endorsement password: remove it with `tpm2_changeauth -c endorsement -p PASSWORD`")]
    EndorsementPassword,
    #[error(
        "the TPM's storage hierarchy is disabled: enable it in the firmware and reboot, \
         or with `tpm2_hierarchycontrol -C p shEnable set`"
    )]
    OwnerDisabled,
    #[error(
        "the TPM's endorsement hierarchy is disabled: enable it in the firmware and reboot, \
         or with `tpm2_hierarchycontrol -C p ehEnable set`"
    )]
    EndorsementDisabled,
}

impl From<TpmError> for Fault {
    fn from(error: TpmError) -> Self {
        Self::Other(format!("a message to or from the TPM is malformed: {error}"))
    }
}

/// Why what a node sent is refused. It never quotes the node.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct Invalid(pub(crate) &'static str);

impl From<Invalid> for Fault {
    fn from(invalid: Invalid) -> Self {
        Self::Other(format!("the TPM cannot be used: {invalid}"))
    }
}

pub fn require(condition: bool, otherwise: &'static str) -> Result<(), Invalid> {
    if condition { Ok(()) } else { Err(Invalid(otherwise)) }
}
