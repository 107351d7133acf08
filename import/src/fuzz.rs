//! Fuzz targets for whole files. Those for a smaller parser are beside it.

use muster_inventory::is_bad_input;

use crate::{Tool, import};

fn fuzz_importer(tool: Tool, samples: &[&str]) {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("input");
    muster_fuzz::text(samples, |text| {
        // Terraform's `file()` would read this machine's files.
        std::fs::write(&path, text.replace("file", "elif")).unwrap();
        match import(tool, std::slice::from_ref(&path)) {
            Ok(imported) => assert!(imported.inventory.contains("version: 1")),
            Err(error) => assert!(is_bad_input(&error), "{error:#}"),
        }
    });
}

#[test]
fn fuzz_ansible() {
    let samples = [
        include_str!("../../tests/tests/import/samples/ansible/hosts.ini"),
        "[g]\nh[a:c]:22 v=\"{'k': [1, 0x1f, -2.5e3, (None, '\\u00e9')]}\"\n[p:children]\ng\n[p:vars]\nw=1_0\n",
        "all:\n  children:\n    g: {hosts: {'h[01:03]': {a: 0o7, b: 1:30, c: !unsafe x}}, vars: &v {d: yes}}\n",
        r#"{"_meta": {"hostvars": {"h": {"ansible_host": "10.0.0.1"}}}, "g": {"hosts": ["h"]}}"#,
    ];
    fuzz_importer(Tool::Ansible, &samples);
}

#[test]
fn fuzz_magic_castle() {
    let data = "terraform:\n  data: {cluster_name: c, domain_name: c.org, nb_users: 2}\n  \
                instances: {node1: {local_ip: 10.0.0.1, prefix: node, tags: [node], specs: {gpus: 1}}}\n";
    fuzz_importer(Tool::MagicCastle, &[include_str!("../../tests/tests/import/samples/magic-castle/main.tf"), data]);
}

#[test]
fn fuzz_az_hop() {
    fuzz_importer(Tool::AzHop, &[include_str!("../../tests/tests/import/samples/az-hop/config.yml")]);
}
