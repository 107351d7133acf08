//! The controller and the operator's commands. `docs/architecture.md` shows how these modules use each other.

mod agents;
mod api;
mod audit;
mod background;
mod bastion;
mod changes;
mod cli;
mod client;
mod clock;
mod computer_accounts;
mod console;
mod core;
mod daemon;
mod dashboard;
mod dial;
mod directory;
mod export;
mod failure;
mod identity;
mod listening;
mod maintenance;
mod model;
mod nodes;
mod operators;
mod queries;
mod rules;
mod ssh;
mod state;
mod store;
mod summary;
mod systemd;
#[cfg(test)]
mod tests;
mod threads;
mod words;

pub use cli::main;
