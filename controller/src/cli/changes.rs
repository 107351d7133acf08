//! `muster reset`, `release`, `revoke`, `admit`, `rotate-host-keys` and `upgrade-agents`.

use anyhow::Result;
use muster_proto::v1::{AdmitRequest, Exposure, Outcome, ResetRequest, Selection};

use super::{Output, Target, values::NamedNodes};
use crate::console;

#[derive(clap::Args)]
pub struct ResetOptions {
    #[command(flatten)]
    nodes: NamedNodes,
    /// Also replace the token and the host keys. Use this if the user data has leaked
    #[arg(long)]
    new_token: bool,
    /// Reset only once for this ID, even if the command is repeated
    #[arg(long, value_name = "ID", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    request_id: Option<String>,
}

pub async fn reset(target: &Target, options: ResetOptions, output: Output) -> Result<()> {
    let ResetOptions { nodes, new_token, request_id } = options;
    let request = ResetRequest { selection: Some(nodes.into()), new_token, request_id: request_id.unwrap_or_default() };
    report(&target.call(async |client| client.reset(request).await).await?, "reset", output)
}

pub async fn release(target: &Target, sets: Vec<String>, output: Output) -> Result<()> {
    let names = Selection { sets, is_single: false };
    report(&target.call(async |client| client.release(names).await).await?, "released", output)
}

pub async fn revoke(target: &Target, nodes: Selection, output: Output) -> Result<()> {
    report(&target.call(async |client| client.revoke(nodes).await).await?, "revoked", output)
}

pub async fn admit(target: &Target, name: String, key: String, output: Output) -> Result<()> {
    let request = AdmitRequest { name, key };
    report(&target.call(async |client| client.admit(request).await).await?, "admitted that machine to", output)
}

pub async fn rotate_host_keys(target: &Target, nodes: Selection, output: Output) -> Result<()> {
    report(&target.call(async |client| client.rotate_host_keys(nodes).await).await?, "new host keys for", output)
}

pub async fn upgrade_agents(target: &Target, nodes: Selection, output: Output) -> Result<()> {
    report(&target.call(async |client| client.upgrade_agents(nodes).await).await?, "upgrading the agents of", output)
}

pub fn report(outcome: &Outcome, verb: &str, output: Output) -> Result<()> {
    output.result(outcome, || {
        format!("{verb} {}\n", if outcome.nodes.is_empty() { "no nodes" } else { &outcome.nodes })
    })?;
    follow_up(outcome.exposure.as_ref(), &outcome.notes);
    Ok(())
}

/// What is left for the operator to do.
pub fn follow_up(exposure: Option<&Exposure>, notes: &[String]) {
    if let Some(Exposure { secrets, shared_host_keys }) = exposure {
        if !secrets.is_empty() {
            let secrets = secrets.join(", ");
            console::note(format_args!(
                "Those machines held these secrets: {secrets}. Change each with `muster secret rotate` or `set`."
            ));
        }
        if !shared_host_keys.is_empty() {
            console::note(format_args!(
                "Those machines held host keys that other nodes share. Run `muster rotate-host-keys '{shared_host_keys}'`."
            ));
        }
    }
    notes.iter().for_each(|note| console::note(format_args!("Note: {note}.")));
}
