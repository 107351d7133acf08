//! `muster facts`: one node in full, or each field folded by value, so that the odd node stands out.

use std::{cmp::Reverse, collections::BTreeMap};

use anyhow::{Result, bail};
use indexmap::IndexMap;
use muster_inventory::spelling;
use muster_proto::{
    nodeset, plain_text,
    v1::{Facts, Selection},
};
use serde_json::Value;

use super::{
    Output, Target,
    screen::{BOLD, BUSY, FAINT, PLAIN, Screen},
    values::SomeNodes,
};
use crate::{console, failure::bad_input, summary::abbreviated, words};

const USUAL_FIELDS: [&str; 10] = [
    "os.name",
    "kernel",
    "arch",
    "cpus",
    "memory_bytes",
    "gpus",
    "infiniband",
    "secure_boot",
    "agent_version",
    "needs_reboot",
];
const VALUES_SHOWN: usize = 8;

#[derive(clap::Args)]
pub struct Options {
    #[command(flatten)]
    nodes: SomeNodes,
    /// Show only these fields, by their JSON names: kernel,os.version,gpus.model
    #[arg(short, long, alias = "field", value_name = "FIELD", value_delimiter = ',')]
    fields: Vec<String>,
    /// List every value and every node, without shortening
    #[arg(long)]
    all: bool,
}

pub async fn run(target: &Target, Options { nodes, fields, all }: Options, output: Output) -> Result<()> {
    let known = field_names()?;
    if let Some(field) = fields.iter().find(|field| !known.contains(field)) {
        let hint = spelling::hint(field, known.iter().map(String::as_str));
        let hint = if hint.is_empty() { format!("; there are {}", words::list(&known)) } else { hint };
        bail!(bad_input(format!("`{}` is not a fact{hint}", plain_text(field, 80))));
    }
    let reply = target.call(async |client| client.get_facts(Selection::from(nodes)).await).await?;
    match output {
        Output::Json if fields.is_empty() => output.json(&reply.facts)?,
        Output::Text if fields.is_empty() && reply.facts.len() == 1 => {
            console::print(serde_saphyr::to_string(&reply.facts)?)?
        }
        _ => {
            let fields = if fields.is_empty() { USUAL_FIELDS.map(String::from).into() } else { fields };
            let mut picked = BTreeMap::new();
            for (name, facts) in &reply.facts {
                let facts = serde_json::to_value(facts)?;
                picked
                    .insert(name.as_str(), fields.iter().map(|field| (field.as_str(), pick(&facts, field))).collect());
            }
            let is_everyone = reply.unreported.is_empty();
            let fold = |field: &String| fold(field, &fields, &picked, all, is_everyone);
            output.result(&picked, || fields.iter().map(fold).collect())?;
        }
    }
    if !reply.unreported.is_empty() {
        console::note(format_args!("No facts yet from {}.", abbreviated(&reply.unreported, 200)));
    }
    Ok(())
}

fn field_names() -> Result<Vec<String>> {
    let full = Facts {
        os: Some(Default::default()),
        cloud: Some(Default::default()),
        disks: vec![Default::default()],
        interfaces: vec![Default::default()],
        mounts: vec![Default::default()],
        gpus: vec![Default::default()],
        infiniband: vec![Default::default()],
        ..Facts::default()
    };
    let mut names = Vec::new();
    for (name, value) in serde_json::to_value(full)?.as_object().into_iter().flatten() {
        let parts = value.as_object().or(value[0].as_object()).into_iter().flat_map(|parts| parts.keys());
        names.extend([name.clone()].into_iter().chain(parts.map(|part| format!("{name}.{part}"))));
    }
    Ok(names)
}

/// A part of a list is the list of that part.
fn pick(facts: &Value, field: &str) -> Value {
    match field.split_once('.').map(|(name, part)| (&facts[name], part)) {
        None => facts[field].clone(),
        Some((Value::Array(items), part)) => items.iter().map(|item| item[part].clone()).collect(),
        Some((whole, part)) => whole[part].clone(),
    }
}

/// Sizes are rounded, since equal machines differ by a few pages.
fn wording(field: &str, value: &Value) -> String {
    match value {
        Value::Null => "none".into(),
        Value::String(text) if text.is_empty() => if field == "reboot_reason" { "none" } else { "unknown" }.into(),
        Value::String(text) => text.clone(),
        Value::Number(number) if field.ends_with("_bytes") => words::bytes(number.as_u64().unwrap_or(0)),
        Value::Object(parts) if parts.contains_key("name") => wording(field, &parts["name"]),
        Value::Object(parts) => words::list(parts.values().map(|part| wording(field, part))),
        Value::Array(items) if !field.contains('.') => items.len().to_string(),
        Value::Array(items) if items.is_empty() => "none".into(),
        Value::Array(items) => {
            let mut counts = BTreeMap::<_, usize>::new();
            items.iter().for_each(|item| *counts.entry(wording(field, item)).or_default() += 1);
            words::list(
                counts.into_iter().map(|(text, count)| if count > 1 { format!("{count} × {text}") } else { text }),
            )
        }
        other => other.to_string(),
    }
}

fn fold(
    field: &str,
    fields: &[String],
    picked: &BTreeMap<&str, BTreeMap<&str, Value>>,
    shows_all: bool,
    is_everyone: bool,
) -> String {
    const VALUE_WIDTH: usize = 32;
    let screen = Screen::stdout();
    let mut holders = IndexMap::<_, Vec<&str>>::new();
    picked.iter().for_each(|(name, values)| holders.entry(wording(field, &values[field])).or_default().push(name));
    holders.sort_by_cached_key(|_, names| Reverse(names.len()));
    // The commonest and the rarest say most.
    let hidden = if shows_all { 0 } else { holders.len().saturating_sub(VALUES_SHOWN) };
    let is_uniform = holders.len() == 1 && is_everyone;
    holders.drain(holders.len().min(VALUES_SHOWN / 2)..holders.len().min(VALUES_SHOWN / 2 + hidden));

    let label_width = fields.iter().map(String::len).max().unwrap_or(0);
    let digits = picked.len().to_string().len();
    let room = screen.width.map_or(60, |width| width.saturating_sub(label_width + VALUE_WIDTH + digits + 6).max(16));
    let mut text = String::new();
    for (place, (value, names)) in holders.iter().enumerate() {
        let label = screen.paint(BOLD, format_args!("{:label_width$}", if place == 0 { field } else { "" }));
        let (count, set) = (names.len(), nodeset::fold(names.iter().copied()));
        let (style, set) = match place {
            _ if is_uniform => (PLAIN, screen.paint(FAINT, "all")),
            _ => (if place == 0 { PLAIN } else { BUSY }, if shows_all { set } else { abbreviated(&set, room) }),
        };
        text += &format!(
            "{label}  {}\n",
            screen.paint(style, format_args!("{value:VALUE_WIDTH$}  {count:digits$}  {set}"))
        );
    }
    if hidden > 0 {
        let more = format!("and {}; --all lists them", words::count(hidden, "other value"));
        text += &format!("{:label_width$}  {}\n", "", screen.paint(FAINT, more));
    }
    text
}
