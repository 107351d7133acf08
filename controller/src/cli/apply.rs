//! `muster check` and `muster apply`.

use std::path::{Path, PathBuf};

use anyhow::{Result, bail};
use muster_inventory::{Inventory, Source};
use muster_proto::v1::{ApplyReply, ApplyRequest};
use serde_json::json;

use super::{Output, Target, changes, confirm::confirm, git, secret, waves};
use crate::{console, maintenance, rules::refusals::Allow, summary::notices::describe_rollout, words::count};

#[derive(clap::Args)]
pub struct Options {
    /// The inventory, or - for standard input
    file: PathBuf,
    /// Create a new cluster if the state directory is empty or missing
    #[arg(long)]
    create: bool,
    #[command(flatten)]
    how: How,
}

/// What `apply` and `rollback` share.
#[derive(clap::Args)]
pub struct How {
    /// Do not ask before removing nodes that have enrolled, or whose user data was printed
    #[arg(short, long)]
    yes: bool,
    /// Allow a change that is otherwise refused. The error message names the word to use
    #[arg(long, value_name = "WORDS", value_delimiter = ',')]
    allow: Vec<Allow>,
    /// Apply only if this is the current generation
    #[arg(long, value_name = "N")]
    pub if_generation: Option<u64>,
    /// Why this change is made, for `muster history`
    #[arg(short, long, value_name = "TEXT")]
    message: Option<String>,
    #[command(flatten)]
    waves: waves::Options,
}

impl How {
    fn message(&self) -> String {
        self.message.clone().unwrap_or_default()
    }
}

pub fn check(file: &Path, output: Output) -> Result<()> {
    let (source, inventory) = Source::load(file)?;
    let (nodes, pools) = (inventory.nodes.iter().filter(|node| node.pool.is_none()).count(), inventory.pools.len());
    output.result(
        &json!({"errors": [], "cluster": inventory.cluster, "node_count": nodes, "pool_count": pools}),
        || {
            let pools = if pools > 0 { format!(" and {}", count(pools, "pool")) } else { String::new() };
            format!("{} is valid: cluster {}, {}{pools}\n", source.name, inventory.cluster, count(nodes, "node"))
        },
    )
}

pub async fn run(target: &Target, options: Options, output: Output) -> Result<()> {
    let (request, inventory) = load(&options.file)?;
    let request = ApplyRequest { if_generation: options.how.if_generation, message: options.how.message(), ..request };
    let created = if options.create { create(target, inventory, request.clone()).await? } else { None };
    let reply = if let Some(reply) = created { reply } else { send(target, request, &options.how).await? };
    report(target, &reply, output).await
}

pub fn load(file: &Path) -> Result<(ApplyRequest, Inventory)> {
    let (source, inventory) = Source::load(file)?;
    Ok((request(source, &inventory)?, inventory))
}

pub fn request(Source { name, text, files, executables, .. }: Source, inventory: &Inventory) -> Result<ApplyRequest> {
    let (executables, secrets) = (Vec::from_iter(executables), secret::supplied(&name, inventory)?);
    let request = ApplyRequest {
        note: name.clone(),
        file_name: name,
        text,
        files,
        executables,
        secrets,
        ..ApplyRequest::default()
    };
    Ok(ApplyRequest { commit: git::commit(&request), ..request })
}

/// `None` where there is state already.
pub async fn create(target: &Target, inventory: Inventory, request: ApplyRequest) -> Result<Option<ApplyReply>> {
    if target.is_remote() || target.state.holds_state()? {
        return Ok(None);
    }
    let reply =
        target.state.create(async |staging| maintenance::create::create(staging, inventory, request).await).await?;
    let state = target.state.path().display();
    let note = format!("{state} now holds the cluster's keys; keep a copy with `muster backup FILE`");
    Ok(reply.map(|reply| ApplyReply { notes: [vec![note], reply.notes.clone()].concat(), ..reply }))
}

pub async fn report(target: &Target, reply: &ApplyReply, output: Output) -> Result<()> {
    if output == Output::Text {
        output.result(reply, || describe(reply))?;
    }
    for name in &reply.unset_secrets {
        console::note(format_args!("The secret {name} has no value yet: run `muster secret set {name}`."));
    }
    changes::follow_up(reply.exposure.as_ref(), &reply.notes);
    let followed = if reply.rollout.is_some() { waves::follow(target, reply.generation).await } else { Ok(None) };
    let halted = followed.as_ref().ok().cloned().flatten();
    output.json(&ApplyReply { rollout: halted.or(reply.rollout.clone()), ..reply.clone() })?;
    followed?.map_or(Ok(()), |halted| bail!(describe_rollout(&halted)))
}

pub async fn send(target: &Target, request: ApplyRequest, how: &How) -> Result<ApplyReply> {
    let (allow, batch) = (how.allow.iter().map(|allow| allow.word().into()).collect(), how.waves.batch());
    let mut request = ApplyRequest {
        remove_any: how.yes,
        if_generation: how.if_generation,
        batch,
        allow,
        message: how.message(),
        ..request
    };
    loop {
        let reply = target.call(async |client| client.apply(request.clone()).await).await?;
        if reply.unconfirmed.is_empty() {
            return Ok(reply);
        }
        confirm_removal(&reply.unconfirmed)?;
        request.remove_confirmed = reply.unconfirmed;
    }
}

fn confirm_removal(nodes: &str) -> Result<()> {
    let warning =
        format!("this inventory removes enrolled nodes or printed user data, and neither can come back: {nodes}");
    confirm(&warning, "Remove them?")
}

fn describe(reply: &ApplyReply) -> String {
    let verdict = if reply.changed { "applied" } else { "unchanged at" };
    let nodes = count(reply.node_count as usize, "node");
    let mut text = format!("{}: {verdict} generation {}, {nodes}\n", reply.cluster, reply.generation);
    for (verb, nodes) in [("added", &reply.added), ("removed", &reply.removed)] {
        if !nodes.is_empty() {
            text += &format!("  {verb} {nodes}\n");
        }
    }
    text + &reply.stored_secrets.iter().map(|name| format!("  stored a new value of {name}\n")).collect::<String>()
}
