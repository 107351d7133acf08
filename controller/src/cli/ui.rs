//! `muster ui`.

use std::{
    env,
    io::{self, IsTerminal, Write},
    net::SocketAddr,
    process::Stdio,
};

use anyhow::Result;
use tempfile::NamedTempFile;

use super::Target;
use crate::{console, dashboard::Dashboard, listening};

#[derive(clap::Args)]
pub struct Options {
    /// The address to listen on, as ADDR:PORT. It is plain HTTP, so use an SSH tunnel from another machine
    #[arg(long, default_value = "127.0.0.1:0", value_name = "ADDR", value_parser = listening::with_port)]
    listen: SocketAddr,
    /// Print the address, and do not open a browser
    #[arg(long)]
    no_open: bool,
}

pub async fn run(target: &Target, options: Options) -> Result<()> {
    let stop = listening::stop_signal()?;
    let dashboard = Dashboard::start(target, options.listen).await?;
    console::print(format!("{}\n", dashboard.url))?;
    console::note("Whoever has this address can see the cluster, until Ctrl-C ends the dashboard.");
    if !options.listen.ip().is_loopback() {
        console::note("It is not encrypted, and other machines can reach it. An SSH tunnel to 127.0.0.1 is safer.");
    }
    let has_desktop = ["DISPLAY", "WAYLAND_DISPLAY"].iter().any(|variable| env::var_os(variable).is_some());
    let _launcher = (!options.no_open && has_desktop && io::stdout().is_terminal()).then(|| open(&dashboard.url));
    tokio::select! {
        result = dashboard.run() => result,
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
