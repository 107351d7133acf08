//! Several controllers on one PostgreSQL. The first has the cluster's own state directory.

use std::{
    fs::{self, DirBuilder},
    net::SocketAddr,
    os::unix::fs::DirBuilderExt,
};

use anyhow::{Context, Result};

use super::{Cluster, Postgres, Process, RawNode, free_address, until};
use crate::command::Run;

pub struct Fleet {
    /// `None` for one that is not running.
    pub daemons: Vec<Option<Process>>,
    pub addresses: Vec<SocketAddr>,
    pub postgres: Postgres,
    pub cluster: Cluster,
}

impl Fleet {
    /// None is running yet.
    pub fn new(controllers: usize, body: &str) -> Result<Self> {
        Self::on(Cluster::blank()?, controllers, body)
    }

    /// `cluster` has no state yet, and may have local files.
    pub fn on(mut cluster: Cluster, controllers: usize, body: &str) -> Result<Self> {
        let addresses: Vec<_> = [cluster.address].into_iter().chain((1..controllers).map(|_| free_address())).collect();
        cluster.controller =
            format!("{{addresses: {:?}}}", addresses.iter().map(ToString::to_string).collect::<Vec<_>>());
        cluster.apply(body)?;
        let postgres = Postgres::start(free_address())?;
        cluster.ok(&format!("migrate --database {}", postgres.url()))?;
        for index in 1..controllers {
            DirBuilder::new().mode(0o700).create(cluster.path(state(index)))?;
            fs::copy(cluster.path("state/master.key"), cluster.path(state(index)).join("master.key"))?;
        }
        Ok(Self { daemons: (0..controllers).map(|_| None).collect(), addresses, postgres, cluster })
    }

    pub fn serving(controllers: usize, body: &str) -> Result<Self> {
        let mut fleet = Self::new(controllers, body)?;
        (0..controllers).try_for_each(|index| fleet.start(index, ""))?;
        Ok(fleet)
    }

    pub fn start(&mut self, index: usize, options: &str) -> Result<()> {
        self.start_with(index, options, &self.postgres.url())
    }

    pub fn start_with(&mut self, index: usize, options: &str, url: &str) -> Result<()> {
        let serve = format!("--state {} serve --listen {} {options}", state(index), self.addresses[index]);
        let log = self.cluster.path(format!("controller{index}.log"));
        let daemon = Process::start(self.cluster.command(&serve)?.env("MUSTER_DATABASE", url), log)?;
        let is_up =
            || Ok(self.ok(index, "events -n 1").is_ok() && std::net::TcpStream::connect(self.addresses[index]).is_ok());
        until("the controller serves", is_up).with_context(|| daemon.log())?;
        self.daemons[index] = Some(daemon);
        Ok(())
    }

    /// Runs a command beside one of the controllers.
    pub fn ok(&self, index: usize, arguments: &str) -> Result<String> {
        self.cluster.command(arguments)?.env("MUSTER_STATE", state(index)).text()
    }

    pub fn json(&self, index: usize, arguments: &str) -> Result<serde_json::Value> {
        Ok(serde_json::from_str(&self.ok(index, &format!("{arguments} -o json"))?)?)
    }

    /// A machine that calls only this controller.
    pub fn node_at(&self, index: usize, name: &str) -> Result<RawNode> {
        let mut node = RawNode::from_user_data(&self.ok(index, &format!("user-data {name}"))?)?;
        node.settings.controllers.rotate_left(index);
        Ok(node)
    }
}

fn state(index: usize) -> String {
    if index == 0 { "state".into() } else { format!("state{index}") }
}
