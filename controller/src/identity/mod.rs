//! Keys, certificates, tokens and secrets. Nothing here does I/O.

mod cluster_keys;
pub mod generate;
mod hosted_directory;
mod node_key;
pub mod operators;
mod root;
mod sealing;
pub mod ssh;

pub use cluster_keys::ClusterKeys;
pub use muster_proto::digest;
pub use node_key::NodeKey;
pub use root::{Holder, NodeCertificate, OperatorCertificate, Root};
pub use sealing::MasterKey;

pub fn random_bytes(length: usize) -> anyhow::Result<Vec<u8>> {
    let mut bytes = vec![0; length];
    getrandom::fill(&mut bytes)?;
    Ok(bytes)
}

/// The stored value from which a token or a host key derives. It is useless without the cluster key.
pub fn new_seed() -> anyhow::Result<Vec<u8>> {
    random_bytes(16)
}
