//! The protocol between Muster's controller and its agents, and the validated types that both sides share.

/// The conversions behind `#[serde(try_from = "String", into = "String")]`, from `FromStr` and `Display`.
macro_rules! stored_as_text {
    ($name:ident) => {
        impl TryFrom<String> for $name {
            type Error = crate::Invalid;

            fn try_from(text: String) -> Result<Self, crate::Invalid> {
                text.parse()
            }
        }

        impl From<$name> for String {
            fn from(value: $name) -> Self {
                value.to_string()
            }
        }
    };
}

mod bake;
mod blob;
pub mod block_markers;
mod bootstrap;
mod channel;
mod codec;
pub mod compression;
mod digest;
mod endpoint;
mod family;
#[cfg(test)]
mod fuzz;
pub mod in_base64;
mod mode;
mod names;
pub mod nodeset;
mod operations;
pub mod parts;
mod redacted;
mod report;
mod roster;
mod rotation;
pub mod spec;
mod sync;
mod text;

pub use bake::{Bake, Recipe};
pub use bootstrap::Bootstrap;
pub use channel::Channel;
pub use digest::digest;
pub use endpoint::{Endpoint, Host};
pub use family::Family;
pub use mode::Mode;
pub use names::{
    AbsolutePath, AccountName, ComputerName, DnsName, Invalid, Label, Line, LocalName, ModuleName, NodeName,
    PackageName, SecretName, Sha256, SysctlName, UnitName,
};
pub use operations::{MAX_OUTPUT_BYTES, MOST_REPAIRS};
pub use redacted::Secret;
pub use report::Progress;
pub use roster::split_number;
pub use rotation::{certificate_pem, key_fingerprint};
pub use spec::{Spec, StepName};
pub use sync::lock;
pub use text::{plain_lines, plain_text, without_secrets};

/// The messages and services of the `.proto` files.
#[allow(clippy::large_enum_variant, reason = "generated, and a message is built only to be sent")]
pub mod v1 {
    tonic::include_proto!("muster.v1");
}

/// The one name in every controller's certificate, whatever its address. `.invalid` never resolves.
pub const CONTROLLER_NAME: &str = "controller.muster.invalid";

/// The label under which both ends export the bytes that a [`v1::KeyProof`] signs.
pub const KEY_PROOF_LABEL: &[u8] = b"EXPORTER-muster-key-proof";
pub const KEY_PROOF_BYTES: usize = 32;

/// Where the agent keeps its key, its spec and its ledger.
pub const AGENT_STATE: &str = "/var/lib/muster-agent";
/// The roots that a node trusts, for programs other than the agent. User data writes it, and the agent keeps it current.
pub const ROOT_FILE: &str = "/etc/muster/root.pem";

/// The most that a controller reads in one message from a node.
pub const MAX_REPORT_BYTES: usize = 1 << 20;
/// The most that an agent reads in one message from a controller.
pub const MAX_UPDATE_BYTES: usize = 64 << 20;

/// Each end pings a quiet connection this often, and drops it if no answer comes within the timeout.
pub const KEEPALIVE_INTERVAL: std::time::Duration = std::time::Duration::from_secs(25);
pub const KEEPALIVE_TIMEOUT: std::time::Duration = std::time::Duration::from_secs(20);
