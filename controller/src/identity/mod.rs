//! Keys, certificates, tokens and secrets. Nothing here does I/O.

mod cluster_keys;
pub mod generate;
mod hosted_directory;
mod node_key;
pub mod operators;
mod root;
mod rotation;
mod sealing;
pub mod ssh;
mod stored_keys;

pub use cluster_keys::ClusterKeys;
pub use muster_proto::digest;
pub use node_key::NodeKey;
pub use root::{Holder, NodeCertificate, OperatorCertificate, Root, is_issuer};
pub use rotation::{Progress, ROTATIONS_BRIDGED, Scope};
pub use sealing::MasterKey;

pub fn random_bytes(length: usize) -> anyhow::Result<Vec<u8>> {
    let mut bytes = vec![0; length];
    getrandom::fill(&mut bytes)?;
    Ok(bytes)
}
