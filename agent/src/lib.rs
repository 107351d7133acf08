//! Muster's node agent: it enrols a machine with a controller and keeps the machine as its spec says.
//!
//! [`link`] talks to the controller and knows nothing of the machine. `steps` compare the machine with the spec
//! and each fill in a `plan`, `engine` decides when they run, `host` makes the changes, `watch` sees that what they
//! started stays up, and `agent` joins these together.

mod agent;
mod backoff;
pub mod cli;
mod desired;
mod engine;
mod facts;
mod host;
mod installation;
pub mod link;
mod log;
mod maintenance;
mod plan;
mod report;
mod settings;
mod state;
mod steps;
#[cfg(test)]
mod testing;
mod upgrade;
mod watch;
