//! `ansible-inventory` must see the same groups and values in an inventory as in its import's export.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
    process::Command,
};

use anyhow::{Context, Result};
use muster_tests::command::Run;
use serde_json::{Map, Value};

use crate::{random, site::Site};

#[derive(Default)]
struct Host {
    groups: BTreeSet<String>,
    vars: Map<String, Value>,
}

#[test]
#[ignore = "needs Ansible: run make test as root"]
fn it_agrees_on_the_sample() -> Result<()> {
    assert_agrees(&Site::ansible_sample()?, "hosts.ini")
}

/// `MUSTER_IMPORT_SEEDS` asks for more.
#[test]
#[ignore = "needs Ansible: run make test as root"]
fn it_agrees_on_random_inventories() -> Result<()> {
    for seed in 0..std::env::var("MUSTER_IMPORT_SEEDS").map_or(Ok(10), |count| count.parse())? {
        println!("seed {seed}");
        let files = random::inventory(seed);
        let site = Site::new(&files.iter().map(|(name, text)| (name.as_str(), text)).collect::<Vec<_>>())?;
        assert_agrees(&site, &files[0].0)?;
    }
    Ok(())
}

#[test]
#[ignore = "needs Ansible: run make test as root"]
fn it_agrees_on_an_inventory_in_layers() -> Result<()> {
    let site = Site::new(&[
        ("common/hosts", "[web]\nw[1:2] a=1 b=1\n[db]\nw2\n[web:vars]\nc=1\nd=1"),
        ("common/group_vars/all.yml", "{e: 1, f: 1}"),
        ("common/group_vars/web.yml", "{g: 1, h: 1}"),
        ("common/host_vars/w1.yml", "{i: 1, j: 1}"),
        ("prod/hosts.yml", "web: {hosts: {w1: {a: 2, j: 2}, w3: }, vars: {c: 2, e: 2}}"),
        ("prod/group_vars/all.yml", "{f: 2, h: 2}"),
        ("prod/group_vars/db.yml", "{g: 2}"),
        ("prod/host_vars/w1.yml", "{i: 2}"),
    ])?;
    assert_agrees(&site, "common/hosts prod")
}

/// `inventory` may be several paths. Both the inventory and what `--list` prints for it are imported.
fn assert_agrees(site: &Site, inventory: &str) -> Result<()> {
    let mut ansible = Command::new("ansible-inventory");
    ansible
        .current_dir(site.0.path(""))
        .arg("--list")
        .args(inventory.split(' ').flat_map(|path| ["-i", path]))
        .input("")?;
    ansible.env("ANSIBLE_INVENTORY_UNPARSED_FAILED", "true").env("ANSIBLE_HOME", site.0.path("ansible"));
    let listed = ansible.env("LC_ALL", "C.UTF-8").text()?;
    fs::create_dir(site.0.path("listed"))?;
    fs::write(site.0.path("listed/list.json"), &listed)?;
    let wanted = hosts(&serde_json::from_str(&listed)?);

    for file in [inventory, "listed/list.json"] {
        let text = site.import(&format!("ansible {file}"))?.text;
        let mut got = hosts(&site.exported()?);
        assert_eq!(got.keys().collect::<Vec<_>>(), wanted.keys().collect::<Vec<_>>(), "{file}");
        for (name, wanted) in &wanted {
            let got = got.get_mut(name).context("a host is missing")?;
            // An export says how to connect, where the inventory did not.
            let added = ["ansible_host", "ansible_user", "ansible_ssh_common_args"];
            got.vars.retain(|key, _| wanted.vars.contains_key(key) || !added.contains(&key.as_str()));
            assert_eq!(got.groups, wanted.groups, "{name} from {file}:\n{text}");
            for key in got.vars.keys().chain(wanted.vars.keys()) {
                assert_eq!(got.vars.get(key), wanted.vars.get(key), "`{key}` of {name} from {file}:\n{text}");
            }
        }
    }
    Ok(())
}

/// By short name, each with every group that it is in, however indirectly.
fn hosts(listed: &Value) -> BTreeMap<String, Host> {
    let short = |name: &str| name.split('.').next().unwrap_or_default().to_owned();
    let mut hosts = BTreeMap::<_, Host>::new();
    for (group, _) in listed.as_object().into_iter().flatten() {
        for name in members(listed, group) {
            let is_implied = ["all", "ungrouped"].contains(&group.as_str());
            hosts.entry(short(&name)).or_default().groups.extend((!is_implied).then(|| group.clone()));
        }
    }
    for (name, vars) in listed["_meta"]["hostvars"].as_object().into_iter().flatten() {
        hosts.entry(short(name)).or_default().vars = unmarked(vars).as_object().cloned().unwrap_or_default();
    }
    hosts
}

fn members(listed: &Value, group: &str) -> Vec<String> {
    let names = |key| serde_json::from_value::<Vec<String>>(unmarked(&listed[group][key])).unwrap_or_default();
    names("children").iter().flat_map(|child| members(listed, child)).chain(names("hosts")).collect()
}

fn unmarked(value: &Value) -> Value {
    match value {
        Value::Array(items) => items.iter().map(unmarked).collect(),
        Value::Object(map) => (map.get("__ansible_unsafe").cloned())
            .unwrap_or_else(|| map.iter().map(|(key, value)| (key.clone(), unmarked(value))).collect()),
        other => other.clone(),
    }
}
