//! The controller as a server: it opens the cluster, and keeps its listeners and background tasks running.

pub mod logging;

use std::{net::SocketAddr, path::PathBuf, sync::Arc, time::Duration};

use anyhow::{Context, Result, bail};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::net::TcpListener;

use crate::{
    agents::Agents,
    api::{Services, Tls, serve_monitoring, serve_network, serve_socket},
    background::{self, Supervisor},
    clock::Clock,
    core::{Core, Host},
    listening::bind,
    nodes::Nodes,
    state::{Lock, Reached, StateDir, reach},
};

/// `muster serve --help` describes each.
pub struct Settings {
    pub metrics: Option<SocketAddr>,
    pub agents: Option<PathBuf>,
    pub keep_events: Duration,
    pub agent_trial: Duration,
    pub grace: Duration,
    pub node_certificate_lifetime: Duration,
    pub controller_certificate_lifetime: Duration,
}

pub struct Daemon {
    core: Arc<Core>,
    tasks: Supervisor,
    _lock: Lock,
}

impl Daemon {
    pub async fn start(
        state: &StateDir,
        settings: Settings,
        listen: impl FnOnce() -> Result<TcpListener>,
    ) -> Result<Self> {
        let Reached::Files(lock) = reach(state).await? else {
            bail!("a controller is serving {} already", state.path().display());
        };
        let files = getrlimit(Resource::Nofile);
        let _ = setrlimit(Resource::Nofile, Rlimit { current: files.maximum, ..files });
        let core = Core::open_as(state.path(), Host::Daemon { grace: settings.grace }, Clock::default()).await?;
        core.require_here()?;
        let (listener, services) = (listen()?, Services::new(core.clone(), Agents::new(settings.agents)));
        if services.agents.all().next().is_none() {
            tracing::warn!(
                "there is no muster-agent to hand out, so only images that have one will work; see --agents"
            );
        }
        let mut tasks = Supervisor::default();
        let for_tasks = background::Settings { keep_events: settings.keep_events, agent_trial: settings.agent_trial };
        background::start(&mut tasks, &core, services.accounts.clone(), services.agents.clone(), for_tasks).await?;
        let address = listener.local_addr()?;
        if !core.inventory().controllers.iter().any(|endpoint| endpoint.port == address.port()) {
            tracing::warn!("`controller.addresses` does not name port {}, so nodes will not look here", address.port());
        }
        if let Some(address) = settings.metrics {
            let listener = bind(address).with_context(|| format!("listen on {address}"))?;
            tasks.spawn("serve metrics", serve_monitoring(core.view.clone(), listener));
        }
        let nodes = Nodes::new(core.clone(), services.accounts.clone(), settings.node_certificate_lifetime);
        let tls = Tls::new(settings.controller_certificate_lifetime);
        tasks.spawn("serve the network", serve_network(services.clone(), nodes.into(), listener, tls));
        tasks.spawn("serve local operators", serve_socket(services, lock.listen()?));
        tracing::info!("serving {} on {address}", core.inventory().cluster);
        Ok(Self { core, tasks, _lock: lock })
    }

    /// Serves until `stop` comes, or a task ends.
    pub async fn run(mut self, stop: impl Future<Output = Result<()>>) -> Result<()> {
        let outcome = tokio::select! {
            outcome = stop => outcome,
            failure = self.tasks.failure() => Err(failure),
        };
        tracing::info!("stopping");
        drop(self.tasks);
        self.core.close().await;
        outcome
    }
}
