//! Runs commands on the controller's machine with the system's `ssh`, which never asks a question.

use std::{
    process::{Output, Stdio},
    time::Duration,
};

use anyhow::{Context, Result, bail, ensure};
use http::Uri;
use muster_proto::plain_text;
use tempfile::TempDir;
use tokio::{
    io::AsyncWriteExt,
    process::{Child, Command},
};

pub use crate::export::ssh::quoted;
use crate::{
    core::Core,
    failure::bad_input,
    queries::bastion::{SshRoute, ssh_route},
    state::{Bastion, Reached, SYSTEM_STATE, StateDir, reach, write_private},
};

const RESTART_SECONDS: u32 = 60;
/// What ssh says when it has not come as far as the command.
const NOTHING_RAN: [&str; 2] = ["ssh: connect to host", "kex_exchange_identification"];

/// `muster` on the bastion, as the user that owns its state. sudo's own path may lack /usr/local/bin.
pub fn muster_as_service(arguments: &str) -> String {
    format!("sudo -n -u muster env PATH=/usr/local/bin:/usr/bin muster --state {SYSTEM_STATE} {arguments}")
}

pub struct Ssh {
    options: Vec<String>,
    host: String,
    /// Holds the files that the options name.
    _keys: Option<TempDir>,
}

impl Ssh {
    /// Uses the deploy key, and trusts no host key but the cluster's own.
    pub fn along(route: &SshRoute, trust_first_boot: bool) -> Result<Self> {
        let keys = tempfile::Builder::new().prefix("muster-ssh.").tempdir()?;
        let (identity, known_hosts) = (keys.path().join("id"), keys.path().join("known_hosts"));
        write_private(&identity, route.private_key.expose().as_bytes())?;
        let first_boot = if trust_first_boot { route.trust_first_boot.as_str() } else { "" };
        write_private(&known_hosts, [&route.trust_ca, first_boot].concat().as_bytes())?;
        let mut options = vec![
            format!("User={}", route.user),
            format!("IdentityFile=\"{}\"", identity.display()),
            format!("UserKnownHostsFile=\"{}\"", known_hosts.display()),
            format!("HostKeyAlias={}", route.node),
            "IdentitiesOnly=yes".into(),
            "GlobalKnownHostsFile=/dev/null".into(),
            "StrictHostKeyChecking=yes".into(),
            "CheckHostIP=no".into(),
            "UpdateHostKeys=no".into(),
            "ControlPath=none".into(),
        ];
        options.extend(route.ssh_port.map(|port| format!("Port={port}")));
        Ok(Self { options, host: route.address.clone(), _keys: Some(keys) })
    }

    /// `ssh://[USER@]HOST[:PORT][/STATE]`, and the command that reaches the service there. The node that this state
    /// was deployed to is reached with the state's own keys, and any other host as the user's SSH settings say.
    pub async fn for_url(url: &str, state: &StateDir) -> Result<(Self, String)> {
        let uri = url.parse::<Uri>().ok().filter(|uri| uri.scheme_str() == Some("ssh"));
        let Some((uri, authority)) = uri.as_ref().and_then(|uri| Some((uri, uri.authority()?))) else {
            bail!(bad_input(format!(
                "--controller takes ADDR or ssh://[USER@]HOST[:PORT][/STATE], and this is {url:?}"
            )));
        };
        let host = authority.host().trim_matches(['[', ']']);
        let user = authority.as_str().rsplit_once('@').map(|(user, _)| user);
        let own = if user.is_none() { Self::to_bastion(state, host, authority.port_u16()).await? } else { None };
        let mut ssh = match own {
            Some(ssh) => ssh,
            None => Self {
                options: user.iter().map(|user| format!("User={user}")).collect(),
                host: host.into(),
                _keys: None,
            },
        };
        // ssh takes the first value that it is given.
        ssh.options.splice(..0, authority.port_u16().map(|port| format!("Port={port}")));
        let command = match uri.path() {
            "" | "/" => muster_as_service("relay"),
            path => format!("muster --state {} relay", quoted(path)),
        };
        Ok((ssh, command))
    }

    /// `None` unless `state` is a copy that `deploy` left behind, and `host` a node for its controller.
    async fn to_bastion(state: &StateDir, host: &str, port: Option<u16>) -> Result<Option<Self>> {
        let Ok(Reached::Files(_lock)) = reach(state).await else { return Ok(None) };
        let Some(mut route) = deployed_route(state, host).await else { return Ok(None) };
        if route.moved.as_ref().is_some_and(|moved| moved.node != route.node.as_str()) {
            return Self::along(&route, false).map(Some);
        }
        let mut bastion = Bastion::load(state)?;
        amend(&mut route, &bastion);
        let has_new_port = port.is_some() && port != route.ssh_port;
        route.ssh_port = port.or(route.ssh_port);
        if (has_new_port || bastion.has_first_boot_key) && is_certified(&route).await? {
            // Whoever reads the user data has the first-boot key, so it is never trusted again.
            bastion = Bastion { ssh_port: route.ssh_port, has_first_boot_key: false, ..bastion };
            bastion.store(state)?;
        }
        Self::along(&route, bastion.has_first_boot_key).map(Some)
    }

    pub fn spawn(&self, command: &str) -> Result<Child> {
        let always =
            ["BatchMode=yes", "ConnectTimeout=30", "ServerAliveInterval=60", "LogLevel=ERROR", "RequestTTY=no"];
        let options = self.options.iter().map(String::as_str).chain(always).flat_map(|option| ["-o", option]);
        let mut ssh = Command::new("ssh");
        ssh.args(options).args(["--", &self.host, command]);
        ssh.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).kill_on_drop(true);
        ssh.spawn().context("start ssh")
    }

    pub async fn run(&self, command: &str, input: &[u8]) -> Result<String> {
        let mut child = self.spawn(command)?;
        let mut stdin = child.stdin.take().context("ssh has no pipes")?;
        // A command that fails early stops reading, and its own message says more than a broken pipe.
        let (_, output) = tokio::join!(async move { stdin.write_all(input).await }, child.wait_with_output());
        self.judge(output?)
    }

    /// For a machine that has answered before. cloud-init and the agent both restart sshd while it boots.
    pub async fn run_once_up(&self, command: &str, input: &[u8]) -> Result<String> {
        for _ in 0..RESTART_SECONDS {
            match self.run(command, input).await {
                Err(error) if NOTHING_RAN.iter().any(|sign| error.to_string().contains(sign)) => {
                    tokio::time::sleep(Duration::from_secs(1)).await;
                }
                outcome => return outcome,
            }
        }
        self.run(command, input).await
    }

    pub fn judge(&self, output: Output) -> Result<String> {
        let said = plain_text(&String::from_utf8_lossy(&output.stderr), 1000);
        ensure!(
            output.status.success(),
            "ssh {}: {}",
            self.host,
            if said.is_empty() { output.status.to_string() } else { said }
        );
        Ok(String::from_utf8_lossy(&output.stdout).into_owned())
    }
}

pub fn amend(route: &mut SshRoute, bastion: &Bastion) {
    if let Some(address) = &bastion.address {
        route.address.clone_from(address);
    }
    route.ssh_port = bastion.ssh_port.or(route.ssh_port);
}

/// Whether the node answers with a host key that the cluster's CA has signed.
pub async fn is_certified(route: &SshRoute) -> Result<bool> {
    Ok(Ssh::along(route, false)?.run("true", &[]).await.is_ok())
}

/// The caller holds the directory's lock.
async fn deployed_route(state: &StateDir, host: &str) -> Option<SshRoute> {
    let core = Core::open(state.path()).await.ok()?;
    let route = ssh_route(&core, host).await;
    core.close().await;
    route.ok().filter(|route| route.moved.is_some())
}
