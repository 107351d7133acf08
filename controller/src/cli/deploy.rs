//! `muster deploy` and `muster connect`.

use std::{
    path::{Path, PathBuf},
    time::Duration,
};

use age::secrecy::{ExposeSecret, SecretString};
use anyhow::{Context, Result, bail, ensure};
use muster_inventory::SecretKind;
use muster_proto::v1::Nothing;
use serde_json::json;

use super::{Output, Target, backup, values::duration};
use crate::{
    bastion, clock, console,
    failure::bad_input,
    identity::generate,
    maintenance::deploy::{self, Settings},
    state::{BackupFile, StateDir},
    words,
};

/// 77 bits.
const PASSPHRASE_WORDS: usize = 6;

#[derive(clap::Args)]
pub struct Options {
    /// The node to move to. `controller.addresses` must include one of its addresses or names
    node: String,
    /// The node's SSH address [default: where it was last deployed, or its public_ip, or else its ip]
    #[arg(long, value_name = "HOST")]
    address: Option<String>,
    /// The backup to write before this machine's copy of the state is removed [default: muster-TIME.age]
    #[arg(long, value_name = "FILE")]
    backup: Option<PathBuf>,
    /// The `muster` program to install on the node [default: this program]
    #[arg(long, value_name = "FILE")]
    program: Option<PathBuf>,
    /// The directory with the agents that nodes download, named muster-agent-ARCH
    /// [default: those that came with this program]
    #[arg(long, value_name = "DIR")]
    agents: Option<PathBuf>,
    /// How long to wait for the node at each stage
    #[arg(long, default_value = "10m", value_name = "D", value_parser = duration)]
    timeout: Duration,
}

pub async fn run(state: &StateDir, options: Options, output: Output) -> Result<()> {
    let Options { node, address, backup, program, agents, timeout } = options;
    let has_copy = state.holds_state()?;
    let remote = Target::new(Some(state.path()), Some(&format!("ssh://{node}")));
    let mut pending = None;
    if has_copy || backup.is_some() {
        let file = backup
            .unwrap_or_else(|| format!("muster-{}.age", words::timestamp(clock::now()).replace(['-', ':'], "")).into());
        BackupFile::open(&file)?;
        pending = Some((file, backup::passphrase_if_given()?));
    }
    if !has_copy {
        // The port or the master key may have changed. A controller that cannot say so is judged by what is known.
        let _ = bastion::refresh(state, async || remote.call(async |it| it.get_bastion_access(Nothing {}).await).await)
            .await;
    }
    deploy::run(state, Settings { node: node.clone(), address, program, agents, timeout }).await?;
    if let Some((file, passphrase)) = pending {
        back_up(&remote, &file, passphrase, output)
            .await
            .with_context(|| format!("the controller runs, but has no backup; run `muster deploy {node}` again"))?;
    } else {
        output.json(&json!({"backup": null, "passphrase": null}))?;
    }
    let (_, lock) = bastion::open(state).await?.context("the state directory has changed meanwhile")?;
    lock.remove_state()?;
    if has_copy {
        console::note(format_args!("{} now holds only the key that logs in to {node}.", state.path().display()));
    }
    Ok(())
}

/// With nobody to ask for a passphrase, it makes one up and prints that.
async fn back_up(target: &Target, file: &Path, given: Option<SecretString>, output: Output) -> Result<()> {
    let invent = || String::from_utf8(generate::secret(SecretKind::Passphrase(PASSPHRASE_WORDS)).ok()??).ok();
    let passphrase = given.clone().or_else(|| invent().map(Into::into)).context("make a passphrase")?;
    backup::write(target, file, BackupFile::open(file)?, &passphrase, false).await?;
    let invented = given.is_none().then(|| passphrase.expose_secret());
    let text = match (output, invented) {
        (Output::Json, _) => format!("{:#}\n", json!({"backup": file.to_string_lossy(), "passphrase": invented})),
        (_, Some(invented)) => format!("Its passphrase is stored nowhere, so keep it now: {invented}\n"),
        (_, None) => return Ok(()),
    };
    ensure!(console::deliver(text)?, "nothing reads the backup's passphrase");
    Ok(())
}

#[derive(clap::Args)]
pub struct ConnectOptions {
    /// The node that the controller runs on
    node: String,
    /// The node's SSH address [default: where it was last reached, or its public_ip, or else its ip]
    #[arg(long, value_name = "HOST")]
    address: Option<String>,
}

pub async fn connect(target: &Target, ConnectOptions { node, address }: ConnectOptions) -> Result<()> {
    if !target.is_remote() {
        bail!(bad_input("name the controller, as in `muster --controller ssh://USER@ADDRESS connect NODE`"));
    }
    let access = target.call(async |client| client.get_bastion_access(Nothing {}).await).await?;
    bastion::connect(&target.state, &node, address, access).await?;
    let state = target.state.path().display();
    console::note(format_args!("{state} has the key that logs in to {node}. Use `muster --controller ssh://{node}`."));
    Ok(())
}
