//! How a cluster is reached: over TLS on the network, over a stream that is already trusted, and by monitoring.

mod complaints;
mod connection;
mod download;
mod gate;
mod listener;
mod lobby;
mod login;
mod monitoring;
mod node;
mod operator;
mod peer;
mod tls;

use std::sync::Arc;

pub use gate::{MAX_OPERATOR_BYTES, SSH_USER_HEADER, USER_HEADER, serve_local_operator, serve_socket};
pub use listener::serve_network;
pub use monitoring::serve_monitoring;
pub use tls::Tls;

use crate::{agents::Agents, computer_accounts::ComputerAccounts, core::Core};

/// What an operator's call can reach, with or without a daemon.
#[derive(Clone)]
pub struct Services {
    pub core: Arc<Core>,
    pub agents: Arc<Agents>,
    pub accounts: Arc<ComputerAccounts>,
}

impl Services {
    pub fn new(core: Arc<Core>, agents: Agents) -> Self {
        Self { accounts: ComputerAccounts::new(core.clone()).into(), agents: agents.into(), core }
    }
}
