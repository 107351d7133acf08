//! The inventory, in three stages: as typed (`yaml`), checked and merged (`sections`), and resolved to one spec for
//! each node (`role`, `resolve`). Only `source` does any I/O.

mod check;
#[cfg(test)]
mod directory_tests;
mod edition;
mod explain;
mod ids;
mod local_files;
mod merge;
mod model;
#[cfg(test)]
mod node_tests;
#[cfg(test)]
mod pitfall_tests;
mod pitfalls;
mod private_keys;
mod problem;
mod public_keys;
mod reader;
mod resolve;
mod role;
mod sections;
mod source;
mod template;
#[cfg(test)]
mod tests;
pub mod yaml;

pub use ids::AccountIds;
pub use model::{
    Backend, EnrolPolicy, HostKeyPolicy, Inventory, JoinAccount, JoinKind, Joinable, NameFrom, Node, Pool, SecretKind,
    admits,
};
pub use problem::{Findings, Position, Problems};
pub use public_keys::check_authorized_key;
pub use reader::parse_duration;
pub use resolve::{Census, ExportNeed, Resolved, Resolver};
pub use sections::{LONGEST_DOMAIN, can_be_admin};
pub use source::{Source, decode, read_bounded};
