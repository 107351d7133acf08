//! Muster's inventory, in three stages: as typed (`yaml`, `documents`), checked and merged (`sections`), and resolved to one spec
//! for each node (`role`, `resolve`). Only `source` does any I/O.

mod bad_input;
mod check;
mod computer_name;
#[cfg(test)]
mod directory_tests;
mod documents;
mod edition;
mod explain;
mod file_names;
#[cfg(test)]
mod fuzz;
mod hosted;
#[cfg(test)]
mod hosted_tests;
mod ids;
mod keys;
mod known_nodes;
mod local_files;
mod memo;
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
mod render;
mod resolve;
mod resolved;
mod resolver;
mod role;
mod schema;
mod sections;
pub mod shipped;
#[cfg(test)]
mod shipped_tests;
#[cfg(test)]
mod site_tests;
mod source;
pub mod spelling;
mod template;
#[cfg(test)]
mod template_tests;
#[cfg(test)]
mod tests;
mod tpm;
pub mod user_data;
pub mod words;
pub mod yaml;

pub use bad_input::{bad_input, is_bad_input};
pub use computer_name::computer_name;
pub use documents::decode;
pub use file_names::plain_path;
pub use hosted::{DeclaredUser, HostedDirectory, KnownDirectory};
pub use ids::AccountIds;
pub use known_nodes::KnownNodes;
pub use model::{
    Backend, EnrolPolicy, HostKeyPolicy, Inventory, JoinAccount, JoinKind, Joinable, NameFrom, Node, Pool, SecretKind,
    SecretSource, admits,
};
pub use problem::{Findings, Position, Problems};
pub use public_keys::check_authorized_key;
pub use reader::parse_duration;
pub use resolved::{Access, ExportNeed, Resolved};
pub use resolver::Resolver;
pub use schema::json_schema;
pub use sections::{LONGEST_DOMAIN, can_be_admin, hosted_name};
pub use source::{Source, read_bounded};
pub use tpm::{TpmKey, TpmPolicy};
