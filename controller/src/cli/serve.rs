//! `muster serve`.

use std::{net::SocketAddr, path::PathBuf, time::Duration};

use anyhow::{Context, Result};
use tokio::net::TcpListener;

use super::values::duration;
use crate::{
    daemon::{Daemon, Settings, logging},
    listening::{bind, listen_address, stop_signal, with_port},
    maintenance::migrate,
    state::{Reached, StateDir, reach_directory},
    systemd,
};

#[derive(clap::Parser)]
pub struct Options {
    /// The address to listen on: ADDR, ADDR:PORT or :PORT
    #[arg(long, default_value = ":7443", value_name = "ADDR", env = "MUSTER_LISTEN", value_parser = listen_address)]
    listen: SocketAddr,
    /// The PostgreSQL database that holds the cluster: postgresql://USER:PASSWORD@HOST/NAME. Later runs remember it
    #[arg(long, value_name = "URL", env = "MUSTER_DATABASE", hide_env_values = true)]
    database: Option<String>,
    /// Also serve /metrics and /healthz on this address, in plain HTTP with no authentication: ADDR:PORT or :PORT
    #[arg(long, value_name = "ADDR", env = "MUSTER_METRICS", value_parser = with_port)]
    metrics: Option<SocketAddr>,
    /// How long the audit log keeps an event
    #[arg(long, default_value = "365d", value_name = "D", env = "MUSTER_KEEP_EVENTS", value_parser = lifetime)]
    keep_events: Duration,
    /// The directory with the agents that nodes download, named muster-agent-ARCH
    /// [default: those that came with this program, or /usr/local/lib/muster]
    #[arg(long, value_name = "DIR")]
    agents: Option<PathBuf>,
    /// How long an upgraded agent has to connect and become ready, before the node returns to its previous agent
    #[arg(long, default_value = "5m", value_name = "D", value_parser = lifetime)]
    agent_trial: Duration,
    /// How long a node has to connect, after it enrols or the controller starts, before it is treated as offline
    #[arg(long, default_value = "30s", value_name = "D", value_parser = duration)]
    grace: Duration,
    /// How long a node's certificate lasts. It is renewed halfway
    #[arg(long, default_value = "7d", value_name = "D", value_parser = lifetime)]
    node_certificate_lifetime: Duration,
    /// How long the controller's certificate lasts. It is renewed halfway
    #[arg(long, default_value = "90d", value_name = "D", value_parser = lifetime)]
    controller_certificate_lifetime: Duration,
}

impl Options {
    pub fn settings(&self) -> Settings {
        Settings {
            metrics: self.metrics,
            agents: self.agents.clone(),
            keep_events: self.keep_events,
            agent_trial: self.agent_trial,
            grace: self.grace,
            node_certificate_lifetime: self.node_certificate_lifetime,
            controller_certificate_lifetime: self.controller_certificate_lifetime,
        }
    }
}

fn lifetime(text: &str) -> Result<Duration, String> {
    duration(text)
        .and_then(|lifetime| if lifetime.as_secs() < 4 { Err("give at least 4s".into()) } else { Ok(lifetime) })
}

pub async fn run(state: &StateDir, options: Options) -> Result<()> {
    logging::start();
    let stop = stop_signal()?;
    let listener = || match systemd::inherited_listener()? {
        Some(listener) => Ok(listener.set_nonblocking(true).and_then(|()| TcpListener::from_std(listener))?),
        None => bind(options.listen).with_context(|| format!("listen on {}", options.listen)),
    };
    if let Some(url) = &options.database
        && let Reached::Files(_lock) = reach_directory(state).await?
    {
        migrate::attach(state.path(), &url.parse()?).await?;
    }
    tokio::pin!(stop);
    let daemon = tokio::select! {
        daemon = Daemon::start(state, options.settings(), listener) => daemon?,
        () = &mut stop => return Ok(()),
    };
    systemd::announce_ready();
    let stopped = async {
        stop.await;
        Ok(())
    };
    daemon.run(stopped).await
}
