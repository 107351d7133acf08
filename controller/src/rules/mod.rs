//! The controller's decisions. They do no I/O, are told the time, and are tested in place.

pub mod address;
pub mod apply;
pub mod causes;
pub mod cautions;
pub mod comparison;
pub mod diagnosis;
pub mod directory_accounts;
pub mod domain;
pub mod enrolment;
pub mod history;
pub mod holds;
pub mod host_keys;
pub mod launchers;
pub mod lost_secrets;
pub mod maintenance;
pub mod node_diff;
pub mod plan;
pub mod refusals;
pub mod retention;
pub mod revision;
pub mod rollouts;
pub mod rotation;
pub mod run;
pub mod shown;
pub mod status;
#[cfg(test)]
mod testing;
pub mod timeline;
pub mod tpm;
pub mod untrusted;
pub mod upgrades;
pub mod waves;
