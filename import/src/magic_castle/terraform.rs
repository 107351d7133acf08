//! Finds the cluster's `module` block in a Terraform file, and gives its arguments their values.

use std::{
    collections::HashMap,
    path::{Path, PathBuf},
};

use anyhow::Result;
use hcl::{
    Expression,
    edit::{
        Span,
        structure::{Attribute, Block, Body},
    },
};
use muster_inventory::{
    Position,
    yaml::{self, Entry, Map, Style, Yaml},
};
use serde_json::Value;

use super::expressions::{Evaluator, Fault};
use crate::{
    draft::Draft,
    input::{self, File, Input},
    names::some_of,
};

const MAX_BYTES: usize = 1 << 20;
/// Blocks that set up no machine.
const INERT: [&str; 5] = ["terraform", "variable", "locals", "output", "provider"];

/// Only the `wanted` arguments are evaluated, so that no other's files are read. The rest stand as empty text.
pub fn module_arguments(
    file: &File,
    directory: Option<&Path>,
    wanted: &[&str],
    input: &mut Input,
    draft: &mut Draft,
) -> Result<Yaml> {
    let body = parse(file)?;
    let is_cluster = |block: &&Block| block.has_ident("module") && block.body.has_attribute("instances");
    let module = body.blocks().find(is_cluster);
    let module = module.ok_or_else(|| file.error(Position::START, "no `module` block here has `instances`"))?;
    let is_other = |block: &&Block| !std::ptr::eq(*block, module) && !INERT.contains(&block.ident.as_str());
    let others: Vec<_> = body.blocks().filter(is_other).chain(module.body.blocks()).map(title).collect();
    if !others.is_empty() {
        draft.not_carried(format!("the blocks {}", some_of(others)));
    }

    let beside = directory.and_then(|directory| input::list(directory).ok()).unwrap_or_default();
    let is_unread = |name: &&str| [".tf.json", ".tfvars.json", "override.tf"].iter().any(|end| name.ends_with(end));
    for name in beside.iter().map(|path| input::file_name(path)).filter(is_unread) {
        draft.not_carried(format!("{name}, which may change any value; terraform_data.yaml has the true ones"));
    }

    let named = named_values(&body, &beside, input)?;
    let mut evaluator = Evaluator::new(&named, directory.unwrap_or(Path::new(".")), input);
    let mut arguments = Map::new();
    for attribute in module.body.attributes() {
        let key = attribute.key.as_str();
        let (mut at, mut value) = (Position::START, Ok("".into()));
        if wanted.contains(&key) {
            at = position(file, attribute);
            value = evaluator.value_or_null(&attribute.value.clone().into());
        }
        let value = value.map_err(|(Fault::Limit(why) | Fault::Unknown(why) | Fault::Error(why))| {
            file.error(at, format!("`{key}` {why}"))
        })?;
        for why in evaluator.unknowns.drain(..) {
            if key == "instances" && value.is_null() {
                return Err(file.error(at, format!("`instances` has no value: {why}; import terraform_data.yaml")));
            }
            draft.not_carried(format!("a value in `{key}`: {why}"));
        }
        arguments.insert(key.into(), Entry::new(at, as_yaml(&value, at)));
    }
    Ok(Yaml::map(position(file, module), arguments))
}

fn parse(file: &File) -> Result<Body> {
    if file.text.len() > MAX_BYTES {
        return Err(file.error(Position::START, format!("a Terraform file may have at most {} MiB", MAX_BYTES >> 20)));
    }
    hcl::edit::parser::parse_body(&file.text).map_err(|error| {
        let at = Position::new(error.location().line(), error.location().column());
        let plain = (at, format!("not valid Terraform: {}", error.message()));
        let (at, message) = yaml::pasted_before(at, &file.text).unwrap_or(plain);
        file.error(at, message)
    })
}

/// Variables and locals, from every file of the module, as Terraform reads them.
fn named_values(main: &Body, beside: &[PathBuf], input: &mut Input) -> Result<HashMap<String, Expression>> {
    let mut read = |is_wanted: fn(&str) -> bool| {
        let paths = beside.iter().filter(|path| is_wanted(input::file_name(path)) && path.is_file());
        paths.map(|path| parse(&input.read(path)?)).collect::<Result<Vec<_>>>()
    };
    let declarations = read(|name| name.ends_with(".tf") && !name.ends_with("override.tf"))?;
    let mut settings = read(|name| name == "terraform.tfvars")?;
    settings.extend(read(|name| name.ends_with(".auto.tfvars"))?);

    let entry = |scope: &str, name: &str, it: &Attribute| (format!("{scope}.{name}"), it.value.clone().into());
    let mut named = HashMap::new();
    for block in declarations.iter().chain([main]).flat_map(Body::blocks) {
        match (block.ident.as_str(), &block.labels[..]) {
            ("locals", _) => named.extend(block.body.attributes().map(|it| entry("local", it.key.as_str(), it))),
            ("variable", [name]) => {
                named.extend(block.body.get_attribute("default").map(|it| entry("var", name.as_str(), it)))
            }
            _ => {}
        }
    }
    named.extend(settings.iter().flat_map(Body::attributes).map(|it| entry("var", it.key.as_str(), it)));
    Ok(named)
}

fn title(block: &Block) -> String {
    let words: Vec<_> = [block.ident.as_str()].into_iter().chain(block.labels.iter().map(|it| it.as_str())).collect();
    format!("`{}`", words.join("."))
}

fn position(file: &File, item: &impl Span) -> Position {
    Position::after(item.span().and_then(|span| file.text.get(..span.start)).unwrap_or_default())
}

fn as_yaml(value: &Value, at: Position) -> Yaml {
    let entry = |(key, value): (&String, _)| (key.as_str().into(), Entry::new(at, as_yaml(value, at)));
    let value = match value {
        Value::Null => yaml::Value::Null { is_blank: false },
        Value::String(text) => yaml::Value::Scalar(text.as_str().into(), Style::Quoted),
        Value::Array(items) => yaml::Value::List(items.iter().map(|item| as_yaml(item, at)).collect()),
        Value::Object(map) => return Yaml::map(at, map.iter().map(entry).collect()),
        other => yaml::Value::Scalar(other.to_string().into(), Style::Bare),
    };
    Yaml { at, value }
}
