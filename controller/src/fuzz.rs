//! Fuzz targets for whole files. Those for a smaller parser are beside it.

use crate::{
    failure::is_bad_input,
    import::{Tool, import},
    inventory::{Source, decode},
};

/// What passes `check` is stored, and a controller must be able to read it again.
fn check(text: String) {
    let files = [("slurm.conf".to_owned(), b"{{ cluster.name }}".to_vec())].into();
    let source = Source::new("muster.yaml".into(), text, files);
    match source.check() {
        Ok(checked) => assert_eq!(source.parse().map(|parsed| parsed.nodes.len()).ok(), Some(checked.nodes.len())),
        Err(problems) => assert!(problems.to_string().contains("muster.yaml:")),
    }
}

#[test]
fn fuzz_inventories() {
    let samples: [&[u8]; 4] = [
        include_bytes!("../../examples/demo.yaml"),
        include_bytes!("../../examples/slurm/muster.yaml"),
        include_bytes!("../../tests/lab/inventory.yaml"),
        include_bytes!("../../tests/lab/storage.yaml"),
    ];
    muster_fuzz::bytes(&samples, |bytes| decode("muster.yaml", bytes).into_iter().for_each(check));
}

#[test]
fn fuzz_templates() {
    let samples = [
        "{% for n in roles.all %}{{ n.name | upper }} {{ n.ip }}\n{% endfor %}{{ secret(\"s\") }}",
        "{% set a = node.roles[1:] + [vars.v * 2] %}{{ a | tojson }}{% macro m(x) %}{{ x }}{% endmacro %}{{ m(1) }}",
    ];
    muster_fuzz::text(&samples, |template| {
        let inventory = serde_json::json!({
            "version": 1, "cluster": "c", "controller": {"addresses": ["10.0.0.9"]}, "vars": {"v": 3},
            "secrets": {"s": {}}, "nodes": {"n[1-2]": {"ip_from": "10.0.0.1"}},
            "roles": {"all": {"files": {"/f": {"content": template}}}},
        });
        check(inventory.to_string());
    });
}

fn fuzz_importer(tool: Tool, samples: &[&str]) {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("input");
    muster_fuzz::text(samples, |text| {
        // Terraform's `file()` would read this machine's files.
        std::fs::write(&path, text.replace("file", "elif")).unwrap();
        match import(tool, &path) {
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
