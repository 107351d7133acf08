//! A generation that release 0.1.0 accepted, and that today's `check` refuses, is served as it was.
//!
//! `specs.json` is what 0.1.0's `muster spec NODE -o json` printed for it, less the controller's address.

use std::{collections::BTreeSet, fs, path::Path};

use anyhow::Result;
use base64::{Engine, prelude::BASE64_STANDARD};
use muster_tests::sandbox::{Cluster, assert_has, free_address};
use serde_json::{Map, Value, json};

use crate::{json::lost, unpack};

const INVENTORY: &str = include_str!("muster.yaml");
const FILES: [(&str, &[u8]); 3] = [
    ("latin.txt", b"caf\xe9 {{ node.name }}\n"),
    ("key.pem", b"-----BEGIN PRIVATE KEY-----\nbm90IGEga2V5LCBub3QgYSBrZXksIG5vdCBhIGtleSwgbm90\n"),
    ("tool", b"#!/bin/sh\n"),
];

/// The recorded state, with the inventory as its third generation, in the form that 0.1.0 stored.
fn stored() -> Result<Cluster> {
    let mut cluster = unpack(&Path::new(env!("CARGO_MANIFEST_DIR")).join("releases/0.1.0"))?;
    cluster.address = free_address();
    let files: Map<_, _> =
        FILES.iter().map(|(name, bytes)| ((*name).into(), BASE64_STANDARD.encode(bytes).into())).collect();
    let text = INVENTORY.replace("127.77.0.1:27443", &cluster.address.to_string());
    let source = json!({"name": "refused.yaml", "text": text, "files": files}).to_string();
    let database = cluster.database()?;
    database.execute(
        "INSERT INTO generations SELECT 3, applied_at, ?1, note, 0 FROM generations WHERE number = 2",
        [source],
    )?;
    database.execute("UPDATE cluster SET generation = 3", [])?;
    Ok(cluster)
}

fn assert_specs_are_as_recorded(cluster: &Cluster) -> Result<()> {
    let recorded: Map<String, Value> = serde_json::from_str(include_str!("specs.json"))?;
    assert_eq!(recorded.len(), 3);
    for (node, spec) in &recorded {
        assert_eq!(lost(spec, &cluster.json(&format!("spec {node}"))?, node), Vec::<String>::new());
    }
    Ok(())
}

#[test]
fn each_marked_line_is_refused_in_a_new_file() -> Result<()> {
    let cluster = stored()?;
    fs::write(cluster.path("refused.yaml"), INVENTORY)?;
    FILES.iter().try_for_each(|(name, bytes)| fs::write(cluster.path(name), bytes))?;
    let marked: BTreeSet<_> = (1..)
        .zip(INVENTORY.lines())
        .filter(|(_, line)| line.ends_with("# refused"))
        .map(|(number, _)| number)
        .collect();
    for command in ["check", "plan", "apply"] {
        let errors = cluster.exits(2, &format!("{command} refused.yaml"))?;
        let line = |error: &str| error.split_once("refused.yaml:")?.1.split(':').next()?.parse().ok();
        assert_eq!(errors.lines().filter_map(line).collect::<BTreeSet<u32>>(), marked, "{errors}");
    }
    Ok(())
}

#[test]
fn it_is_served_backed_up_restored_replaced_and_rolled_back_to() -> Result<()> {
    let cluster = stored()?;
    let daemon = cluster.serve()?;
    assert_eq!(cluster.json("status")?["generation"], 3);
    assert_specs_are_as_recorded(&cluster)?;

    cluster.ok("reset n1")?;
    let machine = cluster.machine("n1")?;
    machine.converge()?;
    assert_eq!((machine.read("/etc/null")?, fs::read(machine.path("/etc/latin"))?), ("ab".into(), FILES[0].1.into()));

    cluster.ok("backup refused.age")?;
    drop(daemon);
    fs::remove_dir_all(cluster.path("state"))?;
    cluster.ok("restore refused.age")?;
    let _daemon = cluster.serve()?;
    assert_specs_are_as_recorded(&cluster)?;

    assert_has(&cluster.ok("plan muster.yaml")?, "/etc/latin");
    assert_has(&cluster.ok("apply muster.yaml")?, "applied generation 4");
    assert_has(&cluster.ok("rollback")?, "applied generation 5");
    assert_specs_are_as_recorded(&cluster)
}
