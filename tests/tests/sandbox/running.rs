//! A cluster whose agents keep running.

use anyhow::Result;
use muster_tests::sandbox::{Cluster, Machine, Process};

pub fn six(files: &str) -> String {
    format!("nodes: {{'n[1-6]': {{roles: [w]}}, idle: {{}}}}\nroles: {{w: {{files: {{{files}}}}}}}")
}

pub const OLD: &str = "/f: {content: old}";
pub const NEW: &str = "/f: {content: new}";

pub struct Running {
    pub agents: Vec<Process>,
    pub daemon: Option<Process>,
    pub machines: Vec<Machine>,
    pub cluster: Cluster,
}

impl Running {
    pub fn new() -> Result<Self> {
        Self::ready(&six(OLD), 6)
    }

    /// Of the nodes n1 to this number.
    pub fn ready(body: &str, nodes: usize) -> Result<Self> {
        let running = Self::started(body, nodes)?;
        running.cluster.wait(&format!("n[1-{nodes}]"))?;
        Ok(running)
    }

    /// As `ready`, with agents that run the programs of `muster run` and `drain`.
    pub fn obedient(body: &str, nodes: usize) -> Result<Self> {
        let running = Self::started_with(body, nodes, Machine::start_obedient)?;
        running.cluster.wait(&format!("n[1-{nodes}]"))?;
        Ok(running)
    }

    pub fn started(body: &str, nodes: usize) -> Result<Self> {
        Self::started_with(body, nodes, Machine::start)
    }

    fn started_with(body: &str, nodes: usize, start: fn(&Machine) -> Result<Process>) -> Result<Self> {
        let cluster = Cluster::new(body)?;
        let daemon = Some(cluster.serve()?);
        let machines = (1..=nodes).map(|number| cluster.machine(&format!("n{number}"))).collect::<Result<Vec<_>>>()?;
        let agents = machines.iter().map(start).collect::<Result<_>>()?;
        Ok(Self { agents, daemon, machines, cluster })
    }

    /// Each machine's `/f`.
    pub fn contents(&self) -> Result<String> {
        Ok(self.machines.iter().map(|machine| machine.read("/f")).collect::<Result<Vec<_>>>()?.join(" "))
    }
}
