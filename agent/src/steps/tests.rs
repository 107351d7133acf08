//! All steps together, in a sandbox.

use std::os::unix::fs::{PermissionsExt, symlink};

use muster_proto::{
    Progress, StepName,
    v1::{HostKey, Roster, RosterRun, StepState, Update, Wait},
};
use serde_json::{Value, json};

use crate::testing::{Sandbox, directory, update};

fn text(content: &str) -> Value {
    json!({"content": [{"text": content}], "mode": "0640"})
}

fn with_keys(kinds: &[&str]) -> Update {
    let key = |kind: &&str| HostKey {
        kind: kind.to_string(),
        private_key: "private".into(),
        public_key: "public".into(),
        certificate: "certificate".into(),
    };
    let mut update = update(json!({}));
    update.assignment.as_mut().unwrap().host_keys = kinds.iter().map(key).collect();
    update
}

#[test]
fn every_name_has_its_step() {
    assert_eq!(super::all().map(|step| step.name).collect::<Vec<_>>(), StepName::ALL);
}

#[test]
fn a_full_spec_turns_ready_and_a_second_run_changes_nothing() {
    let sandbox = Sandbox::new();
    let full = update(json!({
        "admin": {"user": "ops", "ssh_keys": ["ssh-ed25519 AAAA"]},
        "metadata_guard": {"addresses": ["192.0.2.1"], "port": 80},
        "dns": {"servers": ["192.0.2.2"], "search": []},
        "time": {"servers": ["ntp.test"]},
        "packages": {"hello": "present"},
        "directory": directory(),
        "exports": {"/srv": {"to": ["192.0.2.0/24"], "root_squash": true, "read_only": false}},
        "mounts": {"/a": {"type": "nfs", "source": "n2:/a"}, "/a/b": {"type": "nfs", "source": "n2:/b"}},
        "files": {"/a/b/motd": text("hello")},
    }));
    let first = sandbox.converge(full.clone());
    assert_eq!(first.report.progress(), Progress::Ready);
    let skipped = first.report.steps.iter().filter(|step| step.state() == StepState::Skipped);
    let skipped: Vec<_> = skipped.map(|step| format!("{} {}", step.name, step.item).trim().to_owned()).collect();
    assert_eq!(
        skipped.join(", "),
        "dns, time clock, time ntp, accounts, packages hello, directory, exports /srv, mounts /a, mounts /a/b, firewall metadata"
    );
    assert_eq!(sandbox.get("/etc/hostname").unwrap(), "n1\n");
    assert_eq!(sandbox.path("/a/b/motd").metadata().unwrap().permissions().mode() & 0o7777, 0o640);
    assert_eq!(sandbox.converge(full.clone()).changes, 0);

    sandbox.put("/a/b/motd", "drifted");
    assert_eq!(sandbox.converge(full).changes, 1);
    assert_eq!(sandbox.get("/a/b/motd").unwrap(), "hello");
}

#[test]
fn dropped_files_give_way_to_what_was_there() {
    let sandbox = Sandbox::new();
    sandbox.put("/etc/motd", "original");
    symlink("motd", sandbox.path("/etc/link")).unwrap();
    for content in ["one", "two"] {
        let files = ["/etc/motd", "/etc/link", "/opt/a/b", "/srv/c"].map(|path| (path.to_owned(), text(content)));
        sandbox.converge(update(json!({"files": Value::Object(files.into_iter().collect())})));
    }
    sandbox.put("/srv/data", "theirs");
    let run = sandbox.converge(update(json!({})));
    assert_eq!(sandbox.get("/etc/motd").unwrap(), "original");
    assert!(sandbox.path("/etc/link").is_symlink());
    assert!(!sandbox.path("/opt").exists() && !sandbox.path("/srv/c").exists() && sandbox.path("/srv/data").exists());
    assert!(run.report.steps.iter().all(|step| step.name != "files"));
}

#[test]
fn a_file_can_become_a_directory_and_back() {
    let sandbox = Sandbox::new();
    for path in ["/a", "/a/b", "/a"] {
        let run = sandbox.converge(update(json!({"files": {path: text(path)}})));
        assert_eq!(run.report.progress(), Progress::Ready, "{:?}", run.report);
        assert_eq!(sandbox.get(path).unwrap(), path);
    }
}

#[test]
fn an_unset_secret_holds_back_only_its_file() {
    let sandbox = Sandbox::new();
    let mut update =
        update(json!({"files": {"/key": {"content": [{"secret": "munge"}], "mode": "0400"}, "/motd": text("hi")}}));
    let run = sandbox.converge(update.clone());
    assert_eq!([run.step("/key").state(), run.step("/motd").state()], [StepState::Waiting, StepState::Ok]);
    assert!(run.step("/key").detail.ends_with("run `muster secret set munge`"));

    update.assignment.as_mut().unwrap().secrets.insert("munge".into(), b"value".into());
    assert_eq!(sandbox.converge(update).report.progress(), Progress::Ready);
    assert_eq!(sandbox.get("/key").unwrap(), "value");
}

#[test]
fn a_held_item_waits_and_stays_as_it_is() {
    let sandbox = Sandbox::new();
    sandbox.converge(update(json!({"files": {"/conf": text("old")}})));
    let held =
        json!([{"step": "files", "item": "//conf", "node": "n2"}, {"step": "mounts", "item": "/data", "node": "n3"}]);
    let run = sandbox.converge(update(json!({"held": held, "files": {"/data/file": text("new")}})));
    assert_eq!([&run.step("/conf").waits_for, &run.step("/data/file").waits_for], ["n2", "n3"]);
    assert_eq!([sandbox.get("/conf"), sandbox.get("/data/file")], [Some("old".into()), None]);
}

#[test]
fn only_an_item_that_was_never_done_waits() {
    let sandbox = Sandbox::new();
    let free = update(json!({"files": {"/a": text("a")}}));
    let wait = Wait { step: "files".into(), item: "/a".into(), node: "n2".into(), reason: "not yet".into() };
    let told_to_wait = Update { waits: vec![wait], ..free.clone() };
    let states = [told_to_wait.clone(), free, told_to_wait].map(|update| sandbox.converge(update).step("/a").state());
    assert_eq!(states, [StepState::Waiting, StepState::Ok, StepState::Ok]);
}

#[test]
fn the_roster_joins_the_machines_own_hosts_unless_the_operator_takes_the_file() {
    let sandbox = Sandbox::new();
    sandbox.put("/etc/hosts", "127.0.0.1 localhost\n127.0.1.1 n1\n");
    let runs = vec![RosterRun { first_name: "n1".into(), first_address: "10.0.0.1".into(), count: 2 }];
    let with_roster = |spec| Update { roster: Some(Roster { digest: vec![1], runs: runs.clone() }), ..update(spec) };
    sandbox.converge(with_roster(json!({})));
    let hosts = sandbox.get("/etc/hosts").unwrap();
    let active: Vec<_> = hosts.lines().filter(|line| !line.starts_with('#')).collect();
    assert_eq!(active, ["127.0.0.1 localhost", "10.0.0.1 n1.lab.test n1", "10.0.0.2 n2.lab.test n2"]);

    let taken = with_roster(json!({"files": {"/etc/hosts": text("mine")}}));
    assert_eq!([sandbox.converge(taken.clone()).changes, sandbox.converge(taken).changes], [1, 0]);
    sandbox.converge(with_roster(json!({})));
    assert_eq!(sandbox.get("/etc/hosts").unwrap(), hosts);
}

#[test]
fn host_keys_replace_the_first_boot_key_for_good() {
    let sandbox = Sandbox::new();
    sandbox.put("/etc/ssh/ssh_host_ecdsa_key", "first boot");
    sandbox.converge(with_keys(&["ecdsa", "ed25519"]));
    assert_eq!(sandbox.get("/etc/ssh/ssh_host_ecdsa_key-cert.pub").unwrap(), "certificate\n");
    sandbox.converge(with_keys(&["ed25519"]));
    assert_eq!(sandbox.get("/etc/ssh/ssh_host_ecdsa_key"), None);
    assert_eq!(sandbox.converge(with_keys(&["../x"])).report.progress(), Progress::Failed);
}

#[test]
fn a_preview_names_changes_and_makes_none() {
    let sandbox = Sandbox::new();
    let previews = super::preview(&sandbox.context(json!({"files": {"/motd": text("hi")}})));
    assert_eq!(previews.iter().find(|preview| preview.item == "/motd").unwrap().changes, ["create /motd"]);
    assert!(!sandbox.path("/motd").exists() && !sandbox.path("/etc").exists());
}
