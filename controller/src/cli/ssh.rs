//! `muster ssh`: the system's `ssh`, told the way to one node and which host keys to trust.

use std::{io::Write, os::unix::process::ExitStatusExt, path::PathBuf};

use anyhow::{Context, Result};
use muster_proto::v1::{Named, SshLogin};
use tokio::{
    process::Command,
    signal::unix::{SignalKind, signal},
};

use super::{Target, export::absolute};
use crate::export::ssh;

#[derive(clap::Args)]
pub struct Options {
    node: String,
    /// The private key, for the node and the jump host [default: as your SSH settings and agent say]
    #[arg(short, long, value_name = "FILE")]
    identity: Option<PathBuf>,
    /// Give COMMAND a terminal
    #[arg(short, long)]
    tty: bool,
    /// The command to run. As with ssh, the node's shell interprets it [default: a login shell]
    #[arg(last = true)]
    command: Vec<String>,
}

/// ssh has said all that there is to say, and its exit status becomes ours.
#[derive(Debug, thiserror::Error)]
#[error("ssh ended with status {0}")]
pub struct Ended(pub u8);

pub async fn run(target: &Target, Options { node, identity, tty, command }: Options) -> Result<()> {
    let SshLogin { node, jump, known_hosts } =
        target.call(async |client| client.get_ssh_login(Named { name: node }).await).await?;
    let node = node.context("the controller named no node")?;
    let mut file = tempfile::Builder::new().prefix("muster-known-hosts.").tempfile()?;
    file.write_all(known_hosts.as_bytes())?;

    let mut common = ssh::trust(Some(&absolute(file.path())?))?;
    // A shared connection or a record in DNS would get round the check.
    common.extend([("ControlPath", "none".into()), ("VerifyHostKeyDNS", "no".into())]);
    if let Some(identity) = identity {
        common.extend([("IdentityFile", ssh::path_value(&absolute(&identity)?)?), ("IdentitiesOnly", "yes".into())]);
    }
    let proxy = jump.map(|jump| ssh::proxy_command(&jump, &common));
    let mut ssh = Command::new("ssh");
    ssh.args(ssh::arguments(ssh::destination(&node).iter().chain(&common).chain(&proxy)));
    ssh.args(tty.then_some("-t")).args(["--", &node.fqdn]).args(command).kill_on_drop(true);

    // The terminal sends Ctrl-C to ssh as well. Outliving it lets the file be removed.
    let _interrupts = signal(SignalKind::interrupt())?;
    let mut terminations = signal(SignalKind::terminate())?;
    let mut child = ssh.spawn().context("start ssh")?;
    let by_signal = |number: i32| 128 + number;
    let status = tokio::select! {
        status = child.wait() => status.map(|status| status.code().or(status.signal().map(by_signal)))?,
        _ = terminations.recv() => Some(by_signal(SignalKind::terminate().as_raw_value())),
    };
    match status.and_then(|status| status.try_into().ok()).unwrap_or(u8::MAX) {
        0 => Ok(()),
        status => Err(Ended(status).into()),
    }
}
