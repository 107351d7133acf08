//! The cluster's keys as the store holds them, sealed. Version 1 of the state has only the first three fields.

use muster_proto::v1::RotationStage;
use prost::Message;

#[derive(Clone, Message)]
#[prost(skip_debug)]
pub struct Stored {
    /// It outlives rotations, for what names the cluster and for first passwords that are still in use.
    #[prost(bytes = "vec", tag = "1")]
    pub first_cluster_key: Vec<u8>,
    /// The root that issues.
    #[prost(bytes = "vec", tag = "2")]
    pub root_key: Vec<u8>,
    #[prost(bytes = "vec", tag = "3")]
    pub root_certificate: Vec<u8>,
    /// Oldest first. Their numbers start at 1.
    #[prost(message, repeated, tag = "4")]
    pub later_cluster_keys: Vec<LaterKey>,
    /// What these two keys derive from, if not from the first cluster key.
    #[prost(bytes = "vec", optional, tag = "5")]
    pub ssh_ca_seed: Option<Vec<u8>>,
    #[prost(bytes = "vec", optional, tag = "6")]
    pub deploy_seed: Option<Vec<u8>>,
    /// Once another root issues.
    #[prost(bytes = "vec", optional, tag = "7")]
    pub first_root_certificate: Option<Vec<u8>>,
    /// Each root as the one before certified it, newest first.
    #[prost(bytes = "vec", repeated, tag = "8")]
    pub bridges: Vec<Vec<u8>>,
    /// Their public keys.
    #[prost(string, repeated, tag = "9")]
    pub dropped_ssh_cas: Vec<String>,
    /// Newest first. A bastion that was launched from older user data still asks for one of these.
    #[prost(bytes = "vec", repeated, tag = "10")]
    pub dropped_deploy_seeds: Vec<Vec<u8>>,
    /// The latest.
    #[prost(message, optional, tag = "11")]
    pub rotation: Option<StoredRotation>,
    /// Each changes with every stage that concerns its key, and is zero until the first.
    #[prost(uint32, tag = "12")]
    pub root_mark: u32,
    #[prost(uint32, tag = "13")]
    pub ssh_mark: u32,
    #[prost(uint32, tag = "14")]
    pub deploy_mark: u32,
    #[prost(int64, tag = "15")]
    pub root_dropped_at: i64,
    /// The lowest byte of the root's mark repeats it.
    #[prost(uint32, tag = "16")]
    pub roots_replaced: u32,
}

#[derive(Clone, Message)]
#[prost(skip_debug)]
pub struct LaterKey {
    #[prost(bytes = "vec", tag = "1")]
    pub key: Vec<u8>,
    /// The hosted directory's serial when the key came into use. Absent until then.
    #[prost(int64, optional, tag = "2")]
    pub serial: Option<i64>,
}

/// The other keys are the next ones while they are being trusted, and the last ones while the new ones issue.
#[derive(Clone, Message)]
#[prost(skip_debug)]
pub struct StoredRotation {
    #[prost(string, tag = "1")]
    pub scope: String,
    #[prost(enumeration = "RotationStage", tag = "2")]
    pub stage: i32,
    #[prost(int64, tag = "3")]
    pub began_at: i64,
    #[prost(bytes = "vec", optional, tag = "4")]
    pub next_root_key: Option<Vec<u8>>,
    #[prost(bytes = "vec", optional, tag = "5")]
    pub other_root_certificate: Option<Vec<u8>>,
    #[prost(bytes = "vec", optional, tag = "6")]
    pub other_ssh_ca_seed: Option<Vec<u8>>,
    #[prost(bytes = "vec", optional, tag = "7")]
    pub other_deploy_seed: Option<Vec<u8>>,
}
