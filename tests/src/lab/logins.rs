//! What a user does with a password.

use std::time::Duration;

use anyhow::{Result, ensure};

use super::{Container, directory::Account};
use crate::command::{Run, printed};

/// Long enough for sssd to find another server.
pub const PATIENCE: Duration = Duration::from_secs(240);

/// The last line that a command prints after a login by password.
pub fn log_in(node: &Container, account: &Account, command: &str) -> Result<String> {
    Ok(node.ssh().as_user(account).arg(command).text()?.lines().last().unwrap_or_default().to_owned())
}

pub fn may_sudo(node: &Container, account: &Account) -> Result<bool> {
    let mut ssh = node.ssh().as_user(account);
    let output = ssh.arg("sudo --stdin --prompt= id -u").input(&format!("{}\n", account.password))?.outcome()?;
    let said = printed(&output);
    ensure!(output.status.success() || said.contains("sudoers") || said.contains("not allowed"), "sudo said {said}");
    Ok(said.lines().any(|line| line == "0"))
}

/// As the user does it, with `passwd`.
pub fn change_password(node: &Container, old: &Account, new: &Account) -> Result<()> {
    let typed = format!("{}\n{1}\n{1}\n", old.password, new.password);
    node.ssh().as_user(old).arg("passwd").input(&typed)?.run()
}

pub fn is_refused(node: &Container, account: &Account) -> Result<()> {
    let login = node.ssh().as_user(account).arg("true").outcome()?;
    ensure!(login.status.code() == Some(255), "{} was not refused: {login:?}", account.name);
    Ok(())
}
