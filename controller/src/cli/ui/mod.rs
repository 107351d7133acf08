//! `muster ui`: a read-only dashboard. It runs here and asks the controller as you, like any other command.

mod caller;
mod latest;
mod overview;
mod routes;
mod search;

use std::{
    env,
    io::{self, IsTerminal, Write},
    net::SocketAddr,
    ops::ControlFlow,
    process::Stdio,
    sync::{Arc, Mutex},
    time::Duration,
};

use anyhow::{Context, Result};
use muster_proto::v1::StatusRequest;
use tempfile::NamedTempFile;

use self::{caller::Caller, latest::Latest, routes::Shared};
use super::{Target, listening, output, watch::News};
use crate::{api::serve_http, identity::random_bytes, sync::lock};

const RECONNECT_PAUSE: Duration = Duration::from_millis(500);

#[derive(clap::Args)]
pub struct Options {
    /// ADDR:PORT. It is plain HTTP, so from another machine reach it through an SSH tunnel
    #[arg(long, default_value = "127.0.0.1:0", value_name = "ADDR", value_parser = listening::with_port)]
    listen: SocketAddr,
    /// Only print the address
    #[arg(long)]
    no_open: bool,
}

pub async fn run(target: &Target, options: Options) -> Result<()> {
    let stop = listening::stop_signal()?;
    let dashboard = Dashboard::start(target, options.listen).await?;
    output::print(format!("{}\n", dashboard.url))?;
    output::note("Whoever has this address can see the cluster, until Ctrl-C ends the dashboard.");
    if !options.listen.ip().is_loopback() {
        output::note("It is not encrypted, and other machines can reach it. An SSH tunnel to 127.0.0.1 is safer.");
    }
    let has_desktop = ["DISPLAY", "WAYLAND_DISPLAY"].iter().any(|variable| env::var_os(variable).is_some());
    let _launcher = (!options.no_open && has_desktop && io::stdout().is_terminal()).then(|| open(&dashboard.url));
    tokio::select! {
        result = dashboard.keep_current() => result,
        () = stop => Ok(()),
    }
}

/// Through a private file, since other users can see a browser's arguments.
fn open(url: &str) -> Result<NamedTempFile> {
    let mut file = tempfile::Builder::new().prefix("muster-ui.").suffix(".html").tempfile()?;
    write!(file, r#"<!doctype html><meta http-equiv="refresh" content="0;url={url}">"#)?;
    let mut command = tokio::process::Command::new("xdg-open");
    command.arg(file.path()).stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null()).spawn()?;
    Ok(file)
}

pub struct Dashboard {
    /// The token is in its fragment, which a browser neither sends nor shares with other ports as it would a cookie.
    pub url: String,
    shared: Arc<Shared>,
}

impl Dashboard {
    pub async fn start(target: &Target, address: SocketAddr) -> Result<Self> {
        let status = target.call(async |client| client.get_status(status_request()).await).await?;
        let listener = listening::bind(address).with_context(|| format!("listen on {address}"))?;
        let token = hex::encode(random_bytes(16)?);
        let url = format!("http://{}/#token={token}", listener.local_addr()?);
        let latest = Mutex::new(Latest::new(status, latest::now()));
        let shared = Arc::new(Shared { caller: Caller::new(target.clone()), token, latest });
        tokio::spawn(serve_http(listener, routes::router(shared.clone())));
        Ok(Self { url, shared })
    }

    /// One watch serves every tab. It ends only if the controller refuses this operator.
    pub async fn keep_current(&self) -> Result<()> {
        let Shared { caller, latest, .. } = &*self.shared;
        let hear = |news: News| {
            lock(latest).hear(news, latest::now());
            Ok(ControlFlow::Continue(()))
        };
        let stay_connected = async {
            loop {
                if lock(latest).snapshot.status.serving {
                    // The watch meets the same failure, and reports it.
                    let _ = caller.stay_connected(|| lock(latest).answered_at = latest::now()).await;
                }
                tokio::time::sleep(RECONNECT_PAUSE).await;
            }
        };
        tokio::select! {
            result = super::watch::watch(&caller.target, status_request(), hear) => result,
            never = stay_connected => never,
        }
    }
}

fn status_request() -> StatusRequest {
    StatusRequest { without_steps: true, ..Default::default() }
}
