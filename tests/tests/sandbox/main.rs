//! The real programs, end to end, with no VM and no privilege.

mod agent_truth;
mod backup;
mod boot;
mod change;
mod claims;
mod commands;
mod confinement;
mod convergence;
mod delivery;
mod drift;
mod enrolment;
mod files;
mod holds;
mod host_keys;
mod hosted_directory;
mod isolation;
mod limits;
mod link;
mod lost_time;
mod maintenance;
mod pools;
mod recovery;
mod refusals;
mod rotation;
mod run;
mod running;
mod secrets;
mod site;
mod systemd;
mod tpm;
mod truth;
mod waves;

/// Two nodes with a file that names them.
const PAIR: &str = r#"
nodes: {"n[1-2]": {}}
roles: {all: {files: {/etc/motd: {content: "hello {{ node.name }}"}}}}"#;
