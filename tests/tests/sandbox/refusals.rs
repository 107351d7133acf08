//! What cannot be made again is not overwritten: tokens, ids and volumes.

use anyhow::Result;
use muster_tests::sandbox::{Cluster, assert_has};

#[test]
fn user_data_that_was_printed_is_not_killed_unasked() -> Result<()> {
    let pool = "pools: {p: {names: 'p[1-2]', allow_from: [10.1.0.0/16]}}";
    let cluster = Cluster::new(&format!("nodes: {{'n[1-100]': {{}}, unprinted: {{}}}}\n{pool}"))?;
    cluster.ok("user-data n[1-100],p --out printed")?;
    let token = cluster.ok("user-data n50")?;
    cluster.write("nodes: {'n[1-10]': {}}")?;
    assert_has(&cluster.ok("plan muster.yaml")?, "user data printed, so this needs --yes: n[11-100],p)");
    assert_has(&cluster.exits(2, "apply muster.yaml")?, "n[11-100],p; add --yes");
    assert_eq!(cluster.ok("user-data n50")?, token);

    cluster.write(&format!("nodes: {{'n[1-100]': {{}}}}\n{pool}"))?;
    assert_has(&cluster.ok("apply muster.yaml")?, "removed unprinted");
    cluster.write("nodes: {'n[1-10]': {}}")?;
    cluster.ok("apply muster.yaml --yes").map(drop)
}

fn class(users: &str, own: &str) -> String {
    format!("nodes: {{n1: {{config: {{users: {{{own}}}}}}}}}\nroles: {{all: {{users: {{{users}}}}}}}")
}

const STUDENTS: &str = "'student[01-31]': {uid_from: 2001}";

#[test]
fn a_null_takes_one_user_out_of_a_range_and_nothing_renumbers_the_rest() -> Result<()> {
    let cluster = Cluster::new(&class(STUDENTS, ""))?;
    cluster.write(&class(&STUDENTS.replace("01-31", "01-06,08-31"), ""))?;
    let refusal = cluster.exits(1, "apply muster.yaml")?;
    for part in ["the uid of student08 would change from 2008 to 2007", "and 19 more", "--allow renumbering"] {
        assert_has(&refusal, part);
    }
    assert_has(&cluster.exits(1, "apply muster.yaml --allow halted,new-secrets")?, "--allow renumbering");

    for body in [class(&format!("{STUDENTS}, student07: null"), ""), class(STUDENTS, "student07: null")] {
        cluster.apply(&body)?;
        let users = &cluster.json("spec n1")?["users"];
        assert_eq!(users.as_object().unwrap().len(), 30);
        assert!(users["student07"].is_null() && users["student08"]["uid"] == 2008, "{users}");
    }

    // The files of a user who has left are still there.
    cluster.write(&class(STUDENTS, "student07: null, ann: {uid: 2007}"))?;
    assert_has(&cluster.exits(1, "apply muster.yaml")?, "ann would get the uid 2007, which was student07's");
    cluster.ok("apply muster.yaml --allow renumbering")?;
    assert_has(&cluster.ok("events -n 1")?, "allowed renumbering");
    cluster.apply(&class(STUDENTS, "student07: null, ann: {uid: 2007, shell: /bin/sh}")).map(drop)
}

#[test]
fn a_null_that_names_a_whole_key_leaves_the_range_that_replaces_it() -> Result<()> {
    let cluster = Cluster::new(&class(STUDENTS, "'student[01-31]': null, 'student[01-40]': {uid_from: 2001}"))?;
    assert_eq!(cluster.json("spec n1")?["users"].as_object().unwrap().len(), 40);
    Ok(())
}

#[test]
fn a_change_of_a_gid_a_mapping_or_a_volume_is_refused() -> Result<()> {
    let body = "nodes: {n1: {}}
secrets: {join: {}}
directory: {type: active-directory, domain: ad.example.org, account: {user: joiner, secret: join}, id_mapping: true}
roles: {all: {groups: {lab: {gid: 3000}}, disks: {/data: {devices: [/dev/disk/by-id/virtio-data], layout: lvm}}}}";
    let cluster = Cluster::new(body)?;
    for (from, to, cause) in [
        ("3000", "3001", "the gid of lab would change from 3000 to 3001"),
        ("id_mapping: true", "id_mapping: false", "the directory's `id_mapping` would change"),
        (
            "id_mapping: true",
            "id_mapping: true, sssd_options: {ldap_idmap_range_min: '1000000'}",
            "`ldap_idmap_range_min` would change",
        ),
        ("lvm", "raid0", "the `layout` of /data would change from lvm to raid0 on n1"),
        ("lvm", "lvm, fs: ext4", "the `fs` of /data would change from xfs to ext4 on n1"),
    ] {
        cluster.write(&body.replace(from, to))?;
        assert_has(&cluster.ok("plan muster.yaml")?, cause);
        assert_has(&cluster.exits(1, "apply muster.yaml")?, cause);
    }
    assert_has(&cluster.apply(&body.replace("lvm", "lvm, fs: xfs"))?, "applied generation 2");
    Ok(())
}

#[test]
fn a_revoked_node_comes_back_only_with_a_new_token() -> Result<()> {
    let cluster = Cluster::new(crate::PAIR)?;
    let (_daemon, stolen) = (cluster.serve()?, cluster.ok("user-data n1")?);
    cluster.machine_with(&stolen)?.converge()?;
    cluster.ok("revoke n1")?;
    cluster.apply(&crate::PAIR.replace("hello", "meanwhile"))?;
    let kept = cluster.ok("user-data n2")?;
    assert_has(&cluster.exits(0, "reset n[1-2]")?, "n1 was revoked, so it has a new token");
    assert_has(&cluster.machine_with(&stolen)?.refusal()?, "the token is not valid");
    cluster.machine_with(&kept)?.converge()?;
    cluster.machine("n1")?.converge().map(drop)
}

#[test]
fn a_secret_that_a_revoked_node_once_held_is_listed_until_it_is_rotated() -> Result<()> {
    let body = |content: &str| {
        format!(
            "nodes: {{n1: {{}}}}\nsecrets: {{a: {{generate: password}}, b: {{generate: password}}, c: {{generate: password}}}}
roles: {{all: {{files: {{/f: {{content: \"{content}\"}}}}}}}}"
        )
    };
    let cluster = Cluster::new(&body("{{ secret('a') }}{{ secret('b') }}"))?;
    let (_daemon, machine) = (cluster.serve()?, cluster.machine("n1")?);
    machine.converge()?;
    cluster.apply(&body("none"))?;
    machine.converge()?;
    cluster.ok("secret rotate b")?;
    assert_eq!(cluster.json("revoke n1")?["exposure"]["secrets"], serde_json::json!(["a"]));
    assert_has(&cluster.ok("secret list")?, "since n1 had it");
    let known = cluster.ok("secret get a")?;
    cluster.ok("secret rotate a")?;
    assert!(!cluster.ok("secret list")?.contains("n1"));
    cluster.set_secret("a", &known)?;
    assert_has(&cluster.ok("secret list")?, "since n1 had it");
    cluster.ok("secret rotate a")?;
    assert_eq!(cluster.json("revoke n1")?["exposure"]["secrets"], serde_json::json!([]));
    Ok(())
}
