//! Keeps a node's key in its TPM 2.0, and checks the proof of that.
//!
//! 1. The node makes its key and an attestation key, with [`Tpm::create_keys`], and sends a [`Claim`].
//! 2. The controller checks the claim, and sends a secret in a [`Challenge`].
//! 3. Only a TPM that has both the endorsement key and the attestation key can recover it, with [`Tpm::activate`].
//! 4. From then on, a [`Quote`] by the attestation key says whether that machine booted with secure boot.
//!
//! All calls block.

mod attestation;
mod challenge;
mod claim;
mod commands;
mod device;
mod endorsement;
mod error;
mod event_log;
mod node;
mod public;
mod quote;
mod stored_keys;
#[cfg(test)]
mod tests;
mod wire;

pub use challenge::Challenge;
pub use claim::{Claim, Claimed};
pub use error::{Fault, Invalid, Lock};
pub use node::Tpm;
pub use quote::Quote;
pub use stored_keys::StoredKeys;
