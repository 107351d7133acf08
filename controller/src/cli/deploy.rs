//! `muster deploy`.

use std::{path::PathBuf, time::Duration};

use anyhow::Result;

use super::values::duration;
use crate::{
    maintenance::deploy::{self, Settings},
    state::StateDir,
};

#[derive(clap::Args)]
pub struct Options {
    /// The node to move to. `controller.addresses` must include one of its addresses or names
    node: String,
    /// The node's SSH address [default: where it was last deployed, or its public_ip, or else its ip]
    #[arg(long, value_name = "HOST")]
    address: Option<String>,
    /// The `muster` program to install on the node [default: this program]
    #[arg(long, value_name = "FILE")]
    program: Option<PathBuf>,
    /// The directory with the agents that nodes download, named muster-agent-ARCH
    /// [default: those that came with this program]
    #[arg(long, value_name = "DIR")]
    agents: Option<PathBuf>,
    /// How long to wait for the node at each stage
    #[arg(long, default_value = "10m", value_name = "D", value_parser = duration)]
    timeout: Duration,
}

pub async fn run(state: &StateDir, Options { node, address, program, agents, timeout }: Options) -> Result<()> {
    deploy::run(state, Settings { node, address, program, agents, timeout }).await
}
