//! The schema has the readers' keys, and a real validator takes the examples and refuses mistakes.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
    path::Path,
    process::Command,
};

use anyhow::{Context, Result};
use muster_tests::{
    command::{Run, printed},
    sandbox::{Cluster, assert_has},
};
use serde_json::Value;

use crate::in_repository;

type KeysByTitle = BTreeMap<String, BTreeSet<String>>;

/// From the source, since no list of them could be trusted to be complete.
fn readers_keys(path: &Path, found: &mut KeysByTitle) -> Result<()> {
    if path.is_dir() {
        return fs::read_dir(path)?.try_for_each(|entry| readers_keys(&entry?.path(), found));
    }
    let source = fs::read_to_string(path)?.split_whitespace().collect::<Vec<_>>().join(" ");
    for rest in source.split("Keys { of: ").skip(1) {
        let declaration = rest.split_once("};").context("a list of keys has no end")?.0;
        let first_string = |text: &str| text.split('"').nth(1).map(String::from);
        let title = first_string(declaration).context("keys have no `of`")?;
        let declaration = declaration.replace("required(", "key(");
        let strings = declaration.split("key(").skip(1).filter_map(first_string);
        assert!(found.insert(title, strings.collect()).is_none(), "two `Keys` share their `of`: {declaration}");
    }
    Ok(())
}

#[test]
fn the_schema_has_exactly_the_keys_that_the_readers_know() -> Result<()> {
    let schema = Cluster::blank()?.json("schema")?;
    let definitions = schema["definitions"].as_object().context("no definitions")?.values();
    let keys =
        |map: &Value| Some((map["title"].as_str()?.into(), map["properties"].as_object()?.keys().cloned().collect()));
    let described: KeysByTitle = definitions.chain([&schema]).filter_map(keys).collect();
    let mut read = KeysByTitle::new();
    readers_keys(&in_repository("inventory/src"), &mut read)?;
    for title in read.keys().chain(described.keys()) {
        assert_eq!(read.get(title), described.get(title), "{title}: the readers, and the schema");
    }
    Ok(())
}

#[test]
#[ignore = "needs python3-jsonschema: run make test as root"]
fn a_validator_takes_the_examples_and_refuses_mistakes() -> Result<()> {
    let cluster = Cluster::blank()?;
    fs::write(cluster.path("schema.json"), cluster.ok("schema")?)?;
    let validate = |file: &Path| {
        let json: Value = serde_saphyr::from_str(&fs::read_to_string(file)?)?;
        let mut validator = Command::new("/usr/bin/jsonschema");
        validator.arg(cluster.path("schema.json")).input(&json.to_string())?.outcome()
    };
    let mut examples = Vec::new();
    for entry in fs::read_dir(in_repository("examples"))? {
        let path = entry?.path();
        examples.push(if path.is_dir() { path.join("muster.yaml") } else { path });
    }
    examples.retain(|path| path.is_file() && path.extension().is_some_and(|extension| extension == "yaml"));
    assert!(examples.len() >= 3);
    examples.extend(["staging", "production"].map(|name| in_repository(&format!("examples/site/{name}.yaml"))));
    for entry in fs::read_dir(in_repository("examples/site/roles"))? {
        examples.push(entry?.path());
    }
    cluster.write(
        "vars: {port: 2222}\nnodes: {a: null, b: {ip: '', roles: tag, config: {ssh: {port: '{{ vars.port }}'}}}}\n\
         roles: {tag: {packages: {x: '1.2*', y: null}, services: {cron: stopped}, kernel: {modules: [nfs]}}}",
    )?;
    cluster.ok("check muster.yaml")?;
    for file in examples.into_iter().chain([in_repository("tests/lab/inventory.yaml"), cluster.path("muster.yaml")]) {
        let outcome = validate(&file)?;
        assert!(outcome.status.success(), "{}: {}", file.display(), printed(&outcome));
    }
    for (body, word) in [
        ("nodes: {a: {config: {ssh: {prot: 22}}}}", "prot"),
        ("roles: {a: {mounts: {/a: {type: cifs}}}}", "cifs"),
        ("pools: {p: {names: 'p[1-2]'}}", "allow_from"),
    ] {
        cluster.write(body)?;
        let outcome = validate(&cluster.path("muster.yaml"))?;
        assert!(!outcome.status.success());
        assert_has(&printed(&outcome), word);
        cluster.exits(2, "check muster.yaml")?;
    }
    Ok(())
}
