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
    bastion,
    failure::bad_input,
    state::{Bastion, SYSTEM_STATE, StateDir, write_private},
};

const RESTART_SECONDS: u32 = 60;
/// What ssh says when it has not come as far as the command.
const NOTHING_RAN: [&str; 2] = ["ssh: connect to host", "kex_exchange_identification"];
const KEY_REFUSED: [&str; 2] = ["Permission denied (", "Host key verification failed"];

/// `muster` on the bastion, as the user that owns its state. sudo's own path may lack /usr/local/bin.
pub fn muster_as_service(arguments: &str) -> String {
    format!("sudo -n -u muster env PATH=/usr/local/bin:/usr/bin muster --state {SYSTEM_STATE} {arguments}")
}

pub struct Ssh {
    options: Vec<String>,
    pub host: String,
    /// Follows the message of a key that is refused.
    hint: String,
    /// Holds the files that the options name.
    _keys: Option<TempDir>,
}

impl Ssh {
    /// Uses the deploy key, and trusts no host key but the cluster's own. `None` for a node that hosts no controller.
    pub fn to_node(bastion: &Bastion, name: &str, trust_first_boot: bool) -> Result<Option<Self>> {
        let Some(access) = &bastion.access else { return Ok(None) };
        let Some(node) = access.nodes.iter().find(|node| node.name == name) else { return Ok(None) };
        let own = Some(bastion).filter(|bastion| bastion.node == name);
        let keys = tempfile::Builder::new().prefix("muster-ssh.").tempdir()?;
        let known_hosts = keys.path().join("known_hosts");
        let mut trusted: String = access.ssh_cas.iter().map(|ca| format!("@cert-authority {name} {ca}\n")).collect();
        trusted.extend(trust_first_boot.then_some(bastion.first_boot_keys.as_str()));
        write_private(&known_hosts, trusted.as_bytes())?;
        let mut options = vec![
            format!("User={}", access.user),
            format!("UserKnownHostsFile=\"{}\"", known_hosts.display()),
            format!("HostKeyAlias={name}"),
            "IdentitiesOnly=yes".into(),
            "GlobalKnownHostsFile=/dev/null".into(),
            "StrictHostKeyChecking=yes".into(),
            "CheckHostIP=no".into(),
            "UpdateHostKeys=no".into(),
            "ControlPath=none".into(),
        ];
        for (index, key) in access.private_keys.iter().enumerate() {
            let identity = keys.path().join(format!("id{index}"));
            write_private(&identity, key.as_bytes())?;
            options.push(format!("IdentityFile=\"{}\"", identity.display()));
        }
        let port = own.and_then(|own| own.ssh_port).map(u32::from).or(node.ssh_port);
        options.extend(port.map(|port| format!("Port={port}")));
        let host = own.and_then(|own| own.address.clone()).unwrap_or_else(|| node.address.clone());
        Ok(Some(Self { options, host, hint: String::new(), _keys: Some(keys) }))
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
                hint: String::new(),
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

    /// `None` unless `state` leads to a deployed cluster, and `host` is a node for its controller.
    async fn to_bastion(state: &StateDir, host: &str, port: Option<u16>) -> Result<Option<Self>> {
        let Some((mut bastion, lock)) = bastion::open(state).await? else { return Ok(None) };
        let is_own = bastion.node == host;
        let at_port = Bastion { ssh_port: port.or(bastion.ssh_port), ..bastion.clone() };
        if is_own
            && (at_port.ssh_port != bastion.ssh_port || bastion.has_first_boot_key)
            && is_certified(&at_port).await?
        {
            // Whoever reads the user data has the first-boot key, so it is never trusted again.
            bastion = Bastion { has_first_boot_key: false, ..at_port };
            Bastion { ssh_port: bastion.ssh_port, has_first_boot_key: false, ..Bastion::load(state)? }.store(&lock)?;
        }
        let hint = format!(
            ". If the keys were rotated from another machine, run `muster --controller ssh://USER@ADDRESS connect {host}`"
        );
        Ok(Self::to_node(&bastion, host, is_own && bastion.has_first_boot_key)?.map(|ssh| Self { hint, ..ssh }))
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
        let hint = if KEY_REFUSED.iter().any(|sign| said.contains(sign)) { self.hint.as_str() } else { "" };
        let said = if hint.is_empty() { said } else { said.trim_end_matches('.').to_owned() + hint };
        ensure!(
            output.status.success(),
            "ssh {}: {}",
            self.host,
            if said.is_empty() { output.status.to_string() } else { said }
        );
        Ok(String::from_utf8_lossy(&output.stdout).into_owned())
    }
}

/// Whether the node that was deployed to answers with a host key that the cluster's CA has signed.
pub async fn is_certified(bastion: &Bastion) -> Result<bool> {
    let Some(ssh) = Ssh::to_node(bastion, &bastion.node, false)? else { return Ok(false) };
    Ok(ssh.run("true", &[]).await.is_ok())
}
