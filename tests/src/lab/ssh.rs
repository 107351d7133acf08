//! SSH into a guest. Host checking is always strict, and trusts only what `muster export known-hosts` printed.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use anyhow::Result;

use super::cluster::ADMIN;
use super::directory::Account;
use super::{Lab, Machine, script};
use crate::command::Run;

const SETTINGS: &str = "\
StrictHostKeyChecking yes
GlobalKnownHostsFile /dev/null
UpdateHostKeys no
IdentitiesOnly yes
IdentityAgent none
NumberOfPasswordPrompts 1
ConnectTimeout 30
ServerAliveInterval 20
LogLevel ERROR
# The default key exchange takes seconds under emulation.
KexAlgorithms curve25519-sha256
";

pub struct Ssh<'a> {
    lab: &'a Lab,
    host: String,
    options: Vec<String>,
    limit_seconds: u32,
}

impl<'a> Ssh<'a> {
    pub(super) fn to(lab: &'a Lab, machine: &Machine) -> Self {
        Self { lab, host: machine.fqdn(), options: Vec::new(), limit_seconds: 600 }
    }

    /// Adds an `ssh -o` option, which overrides the lab's own and earlier ones. ssh takes the first value it meets.
    pub fn option(mut self, option: &str) -> Self {
        self.options.insert(0, format!("-o{option}"));
        self
    }

    /// How long the whole command may take; 0 for no limit.
    pub fn limit_seconds(self, limit_seconds: u32) -> Self {
        Self { limit_seconds, ..self }
    }

    /// A login by the admin's key. Further arguments are the remote command.
    pub fn as_admin(&self) -> Command {
        self.by_key(ADMIN)
    }

    /// The same for another user, who has been given the admin's key.
    pub fn by_key(&self, user: &str) -> Command {
        let mut ssh = self.command();
        ssh.args(["-oBatchMode=yes", "-l", user, &self.host]);
        ssh
    }

    pub fn as_root(&self, script: &str) -> Command {
        let mut ssh = self.as_admin();
        ssh.arg(format!("sudo -n bash -eo pipefail -c '{}'", script.replace('\'', r"'\''")));
        ssh
    }

    /// A login by password. Further arguments are the remote command.
    pub fn as_user(&self, account: &Account) -> Command {
        let mut ssh = self.command();
        ssh.env("SSH_ASKPASS", script("askpass.sh")).env("SSH_ASKPASS_REQUIRE", "force");
        ssh.env("LAB_SSH_PASSWORD", account.password);
        ssh.args(["-oPreferredAuthentications=password,keyboard-interactive", "-l", account.name, &self.host]);
        ssh
    }

    fn command(&self) -> Command {
        let mut ssh = self.lab.network().command("timeout");
        ssh.args(["--foreground", &self.limit_seconds.to_string(), "ssh", "-F"]).arg(self.lab.path("ssh_config"));
        ssh.args(&self.options);
        ssh
    }
}

/// Makes the admin's key, and the client configuration that uses it.
pub fn set_up(lab: &Lab) -> Result<()> {
    let key = lab.path("admin_key");
    Command::new("ssh-keygen").args(["-q", "-t", "ed25519", "-N", "", "-C", ADMIN, "-f"]).arg(&key).run()?;
    let files = format!("IdentityFile {}\nUserKnownHostsFile {}\n", key.display(), known_hosts(lab).display());
    Ok(fs::write(lab.path("ssh_config"), files + SETTINGS)?)
}

pub fn admin_public_key(lab: &Lab) -> Result<String> {
    Ok(fs::read_to_string(lab.path("admin_key.pub"))?.trim().to_owned())
}

pub fn known_hosts(lab: &Lab) -> PathBuf {
    lab.path("known_hosts")
}
