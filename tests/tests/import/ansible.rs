//! Ansible inventories, where Ansible itself is not needed to judge.

use anyhow::Result;
use muster_tests::{command::Run, sandbox::assert_has};
use serde_json::{Value, json};

use crate::site::{Site, import, keys, refusal};

#[test]
fn the_sample_gives_its_right_result() -> Result<()> {
    let site = Site::ansible_sample()?;
    let imported = site.import("ansible hosts.ini")?;
    assert_eq!(keys(&imported.inventory["nodes"]), ["cpu[01-06]", "gpu-a,gpu-b,gpu-c", "head", "jump"]);
    assert_eq!(imported.inventory["admin"]["user"], "labadmin");
    assert_eq!(imported.text.matches("# PLACEHOLDER").count(), 2);
    assert_has(&imported.notes, "placeholder: set `admin.ssh_keys`");
    assert_has(&imported.notes, "placeholder: set `controller.addresses`");
    assert_has(&imported.notes, "cloud firewall: let every node reach the controller");

    assert_eq!(keys(&site.exported()?["_meta"]["hostvars"]).len(), 11);
    let gpu = site.0.json("spec gpu-b")?;
    assert_eq!(
        (&gpu["roles"], &gpu["vars"]),
        (&json!(["slurm-node", "gpu"]), &json!({"partition": "accel", "gpus": 4}))
    );
    assert_eq!(site.0.json("spec cpu03")?["vars"], json!({"partition": "batch", "scratch_days": 14}));
    assert_eq!(site.0.json("spec jump")?["ssh"]["port"], 2222);
    assert_eq!(site.0.json("spec head")?["ip"], "10.1.0.5");
    Ok(())
}

#[test]
fn a_variable_goes_by_ansibles_precedence_and_a_map_is_replaced() -> Result<()> {
    let inventory = "all:\n  vars: {tree: {a: 1, b: 2}, gone: here}\n  children:\n\
         \x20   parent: {vars: {depth: parent, file: inventory}, children: {child: {hosts: h, vars: {depth: child, file: child}}}}\n\
         \x20   a: {hosts: h, vars: {sibling: a, ranked: a, ansible_group_priority: 5}}\n\
         \x20   b: {hosts: h, vars: {ranked: b, named: b, tree: {b: 3}, gone: null}}\n\
         \x20   c: {hosts: {h: {own: inventory}}, vars: {named: c}}";
    let files = [("hosts.yml", inventory), ("group_vars/parent/1.yml", "file: parent"), ("host_vars/h", "own: file")];
    let site = Site::new(&files)?;
    assert_has(&site.import("ansible hosts.yml")?.notes, "null values, since a role's null removes its key: vars.gone");
    site.exported()?;
    let wanted = json!({
        "depth": "child", "file": "parent", "sibling": "a", "ranked": "a", "named": "c", "own": "file", "tree": {"b": 3},
    });
    assert_eq!(site.0.json("spec h")?["vars"], wanted);
    Ok(())
}

#[test]
fn a_list_is_unwrapped_and_folded_again() -> Result<()> {
    let host = |address| json!({"ansible_host": address, "motd": {"__ansible_unsafe": "{{ hi }}"}, "size": 1e20});
    let listed = json!({
        "_meta": {"hostvars": {"n1": host("10.0.0.255"), "n2": host("10.0.1.0"), "odd": {"a": [{"__ansible_unsafe": "4"}]}}},
        "all": {"children": ["ungrouped", "work"]},
        "work": {"hosts": [{"__ansible_unsafe": "n1"}, "n2"]},
    });
    let imported = import("ansible", "list.json", listed.to_string())?;
    let nodes =
        json!({"n[1-2]": {"roles": ["work"], "ip_from": "10.0.0.255"}, "odd": {"config": {"vars": {"a": ["4"]}}}});
    assert_eq!(imported.inventory["nodes"], nodes);
    assert_eq!(imported.inventory["roles"]["work"]["vars"], json!({"motd": "{{ hi }}", "size": 1e20}));
    assert_has(&imported.notes, "are not rendered: motd");
    Ok(())
}

#[test]
fn no_password_is_copied() -> Result<()> {
    let vars = "db: {user: app, password: hunter2}\nurl: https://me:hunter2@example.org/\npassword_file: /etc/pw\n\
                sealed: !vault |\n  $ANSIBLE_VAULT;1.1;AES256\n  hunter2\nusers: [{name: a, hash: $6$hunter2}]";
    let site = Site::new(&[
        ("hosts", "[web]\nw[1:2] ansible_ssh_pass=hunter2\n[all:vars]\nansible_become_password=hunter2"),
        ("group_vars/web/main.yml", vars),
        ("group_vars/web/vault.yml", "$ANSIBLE_VAULT;1.1;AES256\nhunter2"),
        ("group_vars/wbe.yml", "typo: 1"),
    ])?;
    let imported = site.import("ansible hosts")?;
    assert!(!imported.text.contains("hunter2") && !imported.notes.contains("hunter2"), "{}", imported.text);
    let secrets = ["ansible_become_password", "ansible_ssh_pass", "db_password", "sealed", "url", "users_hash"];
    assert_eq!(keys(&imported.inventory["secrets"]), secrets);
    let kept = json!({"db": {"user": "app"}, "password_file": "/etc/pw", "users": [{"name": "a"}]});
    assert_eq!(imported.inventory["roles"]["web"]["vars"], kept);
    for part in ["`ansible_ssh_pass` of w1, w2", "vault.yml, which is encrypted", "group_vars: wbe.yml"] {
        assert_has(&imported.notes, part);
    }
    Ok(())
}

#[test]
fn passwords_in_other_spellings_and_hosts_of_other_kinds_are_named() -> Result<()> {
    let text = "all: {hosts: {n1: {}, switch: {ansible_connection: network_cli}}, vars: {vault_port: 8200,
        slurmdbd: {StoragePass: hunter2}, vault_x: hunter2, rhsm_activationkey: hunter2, PassWord: hunter2}}";
    let imported = import("ansible", "hosts.yml", text)?;
    assert!(!imported.text.contains("hunter2") && imported.text.contains("8200"), "{}", imported.text);
    assert_has(&imported.notes, "no Linux machine: switch");
    Ok(())
}

#[test]
fn a_switch_a_path_and_a_checksum_are_no_passwords() -> Result<()> {
    let vars = json!({"server_tokens": "off", "munge_key": "files/munge.key", "tokens_checksum": "sha256:00ff"});
    let imported = import("ansible", "hosts.yml", json!({"all": {"hosts": {"n1": {}}, "vars": vars}}).to_string())?;
    assert_eq!(imported.inventory["vars"], vars);
    assert!(imported.inventory["secrets"].is_null(), "{}", imported.text);
    Ok(())
}

#[test]
fn hosts_and_groups_get_usable_names_and_stay_reachable() -> Result<()> {
    let hosts =
        "[a.b]\nweb.x.org\ndb.x.org\nweb.y.org\nold_box\n10.0.0.7\n[2001:db8::1]:2200\ntwin ansible_host=10.0.0.7";
    let site = Site::new(&[("hosts", hosts)])?;
    let imported = site.import("ansible hosts")?;
    assert_has(&imported.notes, "web.y.org to web-y-org, old_box to old-box, 10.0.0.7 to ip-10-0-0-7");
    assert_has(&imported.notes, "group renamed: a.b to a_b");
    let exported = &site.exported()?["_meta"]["hostvars"];
    let reached = ["web", "web-y-org", "old-box", "ip-10-0-0-7", "ip-2001-db8-1", "twin"];
    let addresses = ["web.x.org", "web.y.org", "old_box", "10.0.0.7", "2001:db8::1", "10.0.0.7"];
    assert_eq!(reached.map(|name| &exported[name]["ansible_host"]), addresses);
    assert_eq!(exported["ip-2001-db8-1"]["ansible_port"], 2200);
    Ok(())
}

#[test]
fn a_directory_is_read_in_order() -> Result<()> {
    let site = Site::new(&[
        ("inventory/1-hosts", "[g]\nh a=1 b=1"),
        ("inventory/2-more.yml", "g: {hosts: {h: {b: 0, b: 2}}}"),
        ("inventory/README.md", "Not an inventory."),
        ("inventory/host_vars/h.json", "{\"c\": 3}"),
    ])?;
    let imported = site.import("ansible inventory")?;
    assert_eq!(imported.inventory["nodes"]["h"]["config"]["vars"], json!({"a": 1, "b": 2, "c": 3}));
    assert_has(&imported.notes, "2-more.yml:1: `b` is already set on line 1; the last value counts");
    Ok(())
}

#[test]
fn with_json_output_stdout_is_only_json() -> Result<()> {
    let printed = Site::new(&[("unused", "")])?.0.command("import ansible - -o json")?.input("n[1:3]")?.text()?;
    let printed: Value = serde_json::from_str(&printed)?;
    assert_has(printed["inventory"].as_str().unwrap_or_default(), "  n[1-3]: {}\n");
    assert_has(&printed["notes"].to_string(), "placeholder: set `cluster`");
    Ok(())
}

#[test]
fn an_error_names_the_place_and_the_cause() -> Result<()> {
    for (text, message) in [
        ("a\nb note='open", "hosts:2:1: a quote is not closed"),
        ("a password hunter2", "hosts:1:1: word 2 is not `NAME=VALUE`"),
        ("a\n[g:vars]\nx=1", "hosts:2:1: the group `g` has no section"),
        ("a\n[g:children]\nlost", "hosts:3:1: the group `lost` has no section"),
        ("a\n[g:children]\nh\n[h:children]\ng", "is among its own children"),
        ("[g:var]", "`:var` is no kind of section"),
        ("n[1-4]", "must read `[FIRST:LAST]`"),
        ("n[01:100]", "padded differently"),
        ("n[4:1]", "runs backwards"),
        ("# nothing", "lists no hosts"),
        ("#!/bin/sh\necho {}", "this is a script"),
        ("plugin: amazon.aws.aws_ec2", "hosts:1:9: this sets up a plugin"),
        ("all:\n  vars: [a]", "hosts:2:9: variables must be a map"),
    ] {
        let said = refusal("ansible", "hosts", text)?;
        assert_has(&said, message);
        assert!(!said.contains("hunter2"), "{said}");
    }
    Ok(())
}
