//! The other half of `packaging/terraform`, so that the module needs no shell and no `jq`.
//!
//! Data sources get a JSON map of strings on standard input, and must print nothing but another. They change nothing in
//! the cluster.

use std::{
    collections::BTreeMap,
    env, fs,
    io::{self, Write},
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, bail};
use base64::{Engine, prelude::BASE64_STANDARD};
use flate2::read::GzDecoder;
use muster_inventory::{Inventory, Source};
use muster_proto::{
    nodeset,
    v1::{ApplyRequest, ExportFormat, ExportRequest, Named, NodeState, Nothing, ResetRequest, Selection},
};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use tonic::Code;

use super::{Output, Target, apply};
use crate::{
    console::note,
    failure::{Refusal, bad_input},
    identity::digest,
};

const FILE_PREFIX: &str = "muster-user-data-";

#[derive(clap::Subcommand)]
pub enum Command {
    /// Data source: the names that nodesets stand for
    Names,
    /// Data source: validates the inventory, and gives a digest of it and its local files
    Check,
    /// Data source: which state this is
    Identity,
    /// Data source: which state this is, or why it cannot be reached
    Probe,
    /// Data source: user data and exports
    Read {
        /// Put the user data in a private temporary file, and give its path
        #[arg(long)]
        user_data_in_file: bool,
    },
    /// Data source: removes the file that `read` made
    Erase,
    /// Provisioner: the first apply, which removes no enrolled node
    Adopt {
        #[arg(long)]
        create: bool,
    },
    /// Provisioner: each later apply
    Apply,
    /// Provisioner: arms a node again as its machine goes
    Release {
        #[arg(long)]
        request_id: String,
        node: String,
    },
}

pub async fn run(target: &Target, command: Command) -> Result<()> {
    let answer = match command {
        Command::Names => names()?,
        Command::Check => check(target).await?,
        Command::Identity => json!({"identity": identity(target).await?}),
        Command::Probe => match identity(target).await {
            Ok(identity) => json!({"identity": identity, "failure": ""}),
            Err(error) => json!({"identity": "", "failure": format!("{error:#}")}),
        },
        Command::Read { user_data_in_file } => read(target, user_data_in_file).await?,
        Command::Erase => erase()?,
        Command::Adopt { create } => return store(target, create, false).await,
        Command::Apply => return store(target, false, true).await,
        Command::Release { request_id, node } => return release(target, node, request_id).await,
    };
    Output::Json.json(&answer)
}

fn query<T: DeserializeOwned>() -> Result<T> {
    serde_json::from_reader(io::stdin().lock()).map_err(|error| bad_input(format!("read Terraform's query: {error}")))
}

fn names() -> Result<Value> {
    let mut names = serde_json::Map::new();
    for set in query::<BTreeMap<String, String>>()?.keys() {
        let expanded = nodeset::expand(&set.to_ascii_lowercase()).map_err(bad_input)?;
        names.extend(expanded.into_iter().map(|name| (name, set.as_str().into())));
    }
    Ok(names.into())
}

/// A string names a file. With one value to a line, an error can show its place and `muster inventory` can be read.
fn load(json: &str) -> Result<(Source, Inventory)> {
    let value: Value = serde_json::from_str(json).map_err(|error| bad_input(format!("read the inventory: {error}")))?;
    if let Value::String(file) = value {
        return Source::load(Path::new(&file));
    }
    Source::load_text("var.inventory".into(), serde_json::to_string_pretty(&value)? + "\n", Path::new(""))
}

async fn check(target: &Target) -> Result<Value> {
    #[derive(serde::Deserialize)]
    struct Query {
        inventory: String,
        create: Option<String>,
    }
    let Query { inventory, create } = query()?;
    let (source, _) = load(&inventory)?;
    if create.is_some_and(|create| create != "true") {
        identity(target).await?;
    }
    let files = source.files.iter().flat_map(|(path, bytes)| [path.as_bytes(), bytes]);
    let files = files.chain(source.executables.iter().map(String::as_bytes));
    Ok(json!({"digest": BASE64_STANDARD.encode(digest([source.text.as_bytes()].into_iter().chain(files)))}))
}

async fn identity(target: &Target) -> Result<String> {
    if !target.is_remote() && !target.state.holds_state()? {
        target.state.require_not_deployed()?;
        bail!(bad_input(format!(
            "{} holds no Muster state; point the module's `state` or `controller` at the cluster's own. Only the \
             first apply of a new cluster makes state, with `create = true`",
            target.state.path().display()
        )));
    }
    Ok(target.call(async |client| client.get_identity(Nothing {}).await).await?.text)
}

async fn read(target: &Target, user_data_in_file: bool) -> Result<Value> {
    let work = target.with(async |client| {
        let mut user_data = BTreeMap::new();
        let mut items = client.get_user_data(Selection::default()).await?.into_inner();
        while let Some(item) = items.message().await? {
            user_data.insert(item.name, item.text);
        }
        let request = ExportRequest { format: ExportFormat::TerraformData.into(), ..ExportRequest::default() };
        let exports = json!({
            "known_hosts": client.export_known_hosts(Nothing {}).await?.into_inner().text,
            "terraform_data": client.export(request).await?.into_inner().text,
        });
        Ok((serde_json::to_string(&user_data)?, exports))
    });
    let (user_data, mut answer) = work.await?;
    if user_data_in_file {
        let file = private_file(&user_data).context("write the user data to a temporary file")?;
        answer["user_data_file"] = serde_json::to_value(file)?;
    } else {
        answer["user_data"] = user_data.into();
    }
    Ok(answer)
}

fn private_file(text: &str) -> Result<PathBuf> {
    let mut file = tempfile::Builder::new().prefix(FILE_PREFIX).tempfile()?;
    file.write_all(text.as_bytes())?;
    Ok(file.keep()?.1)
}

fn erase() -> Result<Value> {
    #[derive(serde::Deserialize)]
    struct Query {
        file: PathBuf,
    }
    let Query { file } = query()?;
    if !file.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(FILE_PREFIX.as_bytes())) {
        bail!(bad_input(format!("{} is not a file that `muster terraform read` made", file.display())));
    }
    fs::remove_file(&file).with_context(|| format!("remove {}", file.display()))?;
    Ok(json!({}))
}

/// A provisioner has no standard input, and Linux limits each variable to 128 KiB.
fn inventory_from_environment() -> Result<String> {
    let parts: String = (0..).map_while(|part| env::var(format!("MUSTER_INVENTORY_{part}")).ok()).collect();
    let unpack = || anyhow::Ok(io::read_to_string(GzDecoder::new(&BASE64_STANDARD.decode(parts)?[..]))?);
    unpack().context("read the inventory from MUSTER_INVENTORY_0 and on")
}

async fn store(target: &Target, create: bool, remove_any: bool) -> Result<()> {
    let (source, inventory) = load(&inventory_from_environment()?)?;
    let allow = env::var("MUSTER_ALLOW").unwrap_or_default().split_terminator(',').map(Into::into).collect();
    let request = ApplyRequest { remove_any, allow, note: "Terraform".into(), ..apply::request(source, &inventory)? };
    let created = if create { apply::create(target, inventory, request.clone()).await? } else { None };
    let reply = match created {
        Some(reply) => reply,
        None => target.call(async |client| client.apply(request).await).await.inspect_err(|error| {
            if error.is::<Refusal>() {
                note("For Terraform, MUSTER_ALLOW in the environment stands for --allow.");
            }
        })?,
    };
    if !reply.unconfirmed.is_empty() {
        bail!(bad_input(format!(
            "the cluster has enrolled nodes or printed user data that this inventory lacks: {}; add them, or remove them with `muster apply`",
            reply.unconfirmed
        )));
    }
    apply::report(target, &reply, Output::Text).await
}

async fn release(target: &Target, name: String, request_id: String) -> Result<()> {
    let work = target.with(async |client| {
        let state = match client.get_node(Named { name: name.clone() }).await {
            Err(status) if status.code() == Code::InvalidArgument => return Ok(status.message().to_owned()),
            node => node?.into_inner().status.unwrap_or_default().state(),
        };
        // Only an operator ends a revocation.
        if state == NodeState::Revoked {
            return Ok(format!("{name} stays revoked, until `muster reset {name}`"));
        }
        let selection = Some(Selection { sets: vec![name.clone()], ..Selection::default() });
        let outcome = client.reset(ResetRequest { selection, new_token: false, request_id }).await?.into_inner();
        Ok(if outcome.nodes.is_empty() { outcome.notes.join("\n") } else { format!("{name} is armed again") })
    });
    let cure = "if the controller is gone for good, `terraform state rm module.machines` lets `destroy` go on";
    work.await.map(note).with_context(|| format!("reset {name} ({cure})"))
}
