//! Changing a running cluster: plans, history and rollbacks.

use std::fs;

use anyhow::Result;
use muster_tests::sandbox::{Cluster, assert_has};
use serde_json::json;

use crate::running::{NEW, OLD, six};

#[test]
fn a_plan_folds_changes_hides_secrets_and_stores_nothing() -> Result<()> {
    let before = r#"
secrets: {key: {generate: password}}
nodes: {"n[1-3]": {roles: [w]}, old: {}, still: {}}
roles:
  w: {files: {/motd: {content: "one\n{{ node.name }}\n"}, /gone: {content: x}}}"#;
    let cluster = Cluster::new(before)?;
    assert_has(&cluster.ok("plan muster.yaml")?, "No node would change.");
    cluster.write(
        &before
            .replace("old:", "new:")
            .replace("\"one", "\"two {{ secret('key') }}")
            .replace("/gone: {content: x}", ""),
    )?;
    let text = cluster.ok("plan muster.yaml")?;
    for part in [
        "add new\n",
        "remove old\n",
        "change n[1-3], as shown for n1\n",
        "  - files /gone content: x\n",
        "-one\n",
        "+two <secret key>\n",
        "No user data would differ.",
    ] {
        assert_has(&text, part);
    }
    assert!(!text.contains("still") && !text.contains(&cluster.ok("secret get key")?));
    assert_eq!(cluster.json("status")?["generation"], 1);
    Ok(())
}

#[test]
fn a_file_that_lists_every_node_is_one_change() -> Result<()> {
    let before = r#"
nodes: {"n[1-4]": {roles: [w]}}
roles:
  w: {files: {/all: {content: "{% for it in roles.w %}{{ it.name }}\n{% endfor %}"}}}"#;
    let cluster = Cluster::new(before)?;
    cluster.write(&before.replace("n[1-4]", "n[2-4]"))?;
    assert_has(&cluster.ok("plan muster.yaml")?, "change n[2-4]\n");
    Ok(())
}

#[test]
fn a_plan_names_exactly_the_user_data_that_an_apply_changes() -> Result<()> {
    let mut cluster = Cluster::blank()?;
    let admin = "admin: {user: ops, ssh_keys: [ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIIoTnpO+M9VGz3lqBiaSAdacLTrzCRHRlNnge0Ul823b]}";
    let mut body =
        "nodes: {a: {ip: 10.0.0.1}, b: {ip: 10.0.0.2}}\npools: {p: {names: p1, allow_from: [10.1.0.0/16]}}".to_owned();
    cluster.controller = "{addresses: [10.0.0.9]}".into();
    cluster.apply(&body)?;
    let edits = [
        ("nodes:", "domain: x.org\nnodes:", "a,b"),
        ("nodes:", &format!("{admin}\nnodes:"), "a,b,p"),
        ("10.0.0.2", "10.0.0.9", "b"),
        ("10.0.0.1", "10.0.0.3", ""),
    ];
    for (from, to, expected) in edits {
        let print = || ["a", "b", "p"].map(|name| (name, cluster.ok(&format!("user-data {name}")).unwrap()));
        let before = print();
        body = body.replace(from, to);
        cluster.write(&body)?;
        assert_eq!(cluster.json("plan muster.yaml")?["user_data"], expected);
        cluster.apply(&body)?;
        let changed: Vec<_> = print().into_iter().filter(|now| !before.contains(now)).map(|(name, _)| name).collect();
        assert_eq!(changed.join(","), expected);
    }
    Ok(())
}

#[test]
fn explain_names_the_role_behind_each_value() -> Result<()> {
    let cluster = Cluster::new(
        "vars: {v: 1}
nodes: {n1: {roles: [w], config: {files: {/f: {mode: '0600'}}}}}
roles:
  all: {files: {/f: &same {content: a, mode: '0644'}}}
  w: {files: {/f: {content: b}, /g: *same}}",
    )?;
    let explained = cluster.json("spec n1 --explain")?;
    let origins: Vec<_> = explained["explain"]
        .as_array()
        .unwrap()
        .iter()
        .map(|origin| json!([origin["path"], origin["set_by"], origin["overrides"]]))
        .collect();
    assert_eq!(
        origins,
        [
            json!([["vars", "v"], "vars", []]),
            json!([["files", "/f", "content"], "role w", ["role all"]]),
            json!([["files", "/f", "mode"], "config", ["role all"]]),
            json!([["files", "/g", "content"], "role w", []]),
            json!([["files", "/g", "mode"], "role w", []]),
        ]
    );
    assert_has(&cluster.ok("spec n1 --explain")?, "role w (muster.yaml, line 8), over role all  \"b\"");
    Ok(())
}

#[test]
fn history_keeps_each_inventory_and_a_rollback_is_a_new_generation() -> Result<()> {
    let cluster = Cluster::new(&six(OLD))?;
    let first = fs::read_to_string(cluster.path("muster.yaml"))?;
    assert_has(&cluster.exits(2, "rollback")?, "no earlier generation");
    cluster.apply(&six(NEW))?;
    assert_eq!(cluster.ok("inventory 1")?, first);
    assert_has(&cluster.ok("rollback")?, "applied generation 3");
    assert_eq!(cluster.ok("inventory")?, first);
    let history = cluster.json("history")?;
    assert_eq!(
        [&history["generations"][1]["note"], &history["generations"][2]["note"]],
        ["muster.yaml", "rollback to 1"]
    );
    assert_has(&cluster.exits(2, "rollback 9")?, "no generation 9");

    assert_has(&cluster.exits(1, "apply muster.yaml --if-generation 2")?, "is 3, not 2");
    assert_has(&cluster.ok("apply muster.yaml --if-generation 3")?, "applied generation 4");
    Ok(())
}

#[test]
fn a_plan_shows_each_different_value_and_names_those_that_it_cannot() -> Result<()> {
    let body = |cpu: &str, gpu: &str, line: &str| {
        format!(
            "nodes: {{'cpu[1-9]': {{config: {{packages: {{slurmd: {cpu}}}}}}}, 'gpu[1-2]': {{config: {{packages: {{slurmd: {gpu}}}}}}}}}
roles: {{all: {{files: {{/f: {{content: '{line} {{{{ node.name | reverse }}}}'}}}}}}}}"
        )
    };
    let cluster = Cluster::new(&body("1.0-1", "1.0-1", "old"))?;
    cluster.write(&body("2.0-1", "absent", "new"))?;
    let text = cluster.ok("plan muster.yaml")?;
    for part in ["change cpu[1-9], as", "change gpu[1-2], as", "1.0-1 -> absent", "! files /f content differs"] {
        assert_has(&text, part);
    }
    Ok(())
}

#[test]
fn a_blank_entry_and_a_firewall_that_admits_nobody_are_refused() -> Result<()> {
    let cluster = Cluster::blank()?;
    let write =
        |role: &str| cluster.write(&format!("nodes: {{a: {{roles: [w]}}}}\nroles:\n  unused:\n  w:\n    {role}"));
    for (role, cause) in [
        ("services:\n      munge:", "this entry has no value"),
        ("packages: {vim: }", "this entry has no value"),
        ("firewall: {ssh: {ports: [22], from: ['@unused']}}", "roles that no node has"),
    ] {
        write(role)?;
        assert_has(&cluster.exits(2, "check muster.yaml")?, cause);
    }
    write("packages: {vim: null}\n    firewall: {ssh: {ports: [22], from: ['@w']}}")?;
    cluster.ok("check muster.yaml").map(drop)
}

#[test]
fn an_apply_warns_of_nodes_that_it_shuts_out() -> Result<()> {
    let mut cluster = Cluster::blank()?;
    cluster.controller = "{addresses: [10.0.0.9], allow_from: [10.0.0.0/24]}".into();
    cluster.write("nodes: {a: {ip: 10.0.0.1}, b: {ip: 10.0.1.1}, c: {}}")?;
    assert_has(&cluster.exits(0, "apply muster.yaml --create")?, "admits no known address of b");
    Ok(())
}

#[test]
fn a_second_rollback_goes_further_back_and_only_a_number_returns_to_what_was_undone() -> Result<()> {
    let value = |name: &str| six(&format!("/f: {{content: {name}}}"));
    let cluster = Cluster::new(&value("first"))?;
    cluster.apply(&value("second"))?;
    cluster.apply(&value("bad"))?;
    let after = |command| {
        anyhow::Ok(cluster.ok(command).and_then(|_| cluster.json("spec n1"))?["files"]["/f"]["content"].clone())
    };
    assert_eq!([after("rollback")?, after("rollback")?], ["second", "first"]);
    assert_has(&cluster.exits(2, "rollback")?, "was not rolled back");
    assert_eq!(cluster.json("history")?["generations"][2]["rolled_back"], true);
    assert_eq!([after("rollback 3")?, after("rollback")?], ["bad", "first"]);
    Ok(())
}
