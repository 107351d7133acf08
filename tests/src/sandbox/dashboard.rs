//! A running `muster ui`.

use std::net::SocketAddr;

use anyhow::{Context, Result};

use super::{Cluster, Process, free_address};

pub struct Dashboard {
    pub address: SocketAddr,
    pub token: String,
    pub process: Process,
}

impl Dashboard {
    pub fn start(cluster: &Cluster) -> Result<Self> {
        let address = free_address();
        let process = Process::start(&mut cluster.command(&format!("ui --listen {address}"))?, cluster.path("ui.log"))?;
        process.until_logged("Ctrl-C")?;
        let token = process.log().lines().find_map(|line| Some(line.split_once("#token=")?.1.to_owned()));
        Ok(Self { address, token: token.context("no address was printed")?, process })
    }

    pub fn url(&self) -> String {
        format!("http://{}/#token={}", self.address, self.token)
    }
}
