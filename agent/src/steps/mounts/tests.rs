//! What is planned for a mount, against a staged mount table.

use std::os::unix::fs::PermissionsExt;

use muster_proto::Progress;
use serde_json::{Value, json};

use super::*;
use crate::{
    engine::{Engine, Key, Task, after},
    steps,
    testing::{Sandbox, spec, update},
};

fn shared(source: &str) -> Value {
    json!({"mounts": {"/shared": {"type": "nfs", "source": source}}})
}

fn key() -> Key {
    Key::new(StepName::Mounts, "/shared")
}

fn mount(keys: Value) -> Mount {
    serde_json::from_value(keys).unwrap()
}

fn with_table(table: &str) -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.put("/proc/self/mountinfo", table);
    sandbox.put("/etc/systemd/system/remote-fs.target.wants/other", "");
    sandbox
}

fn remember(sandbox: &Sandbox, source: &str, options: &str, automount: bool) {
    let note = json!({"source": source, "options": options, "automount": automount}).to_string();
    sandbox.context(json!({})).ledger.change(|records| records.set_note(&key(), Some(note))).unwrap();
}

const MOUNTED: &str = "9 1 0:5 / /shared rw - nfs4 old:/srv rw\n";

#[test]
fn a_new_mount_gets_a_unit_that_starts_at_boot() {
    assert_eq!(
        with_table("").changes(shared("nfs1:/srv"), key(), plan),
        [
            "make /shared a directory of mode 0755",
            "create /etc/systemd/system/shared.mount",
            "create /etc/systemd/system/remote-fs.target.wants/shared.mount",
            "run `systemctl daemon-reload`",
            "mount nfs1:/srv on /shared",
        ]
    );
}

#[test]
fn only_musters_own_mount_is_replaced() {
    let sandbox = with_table(MOUNTED);
    let (context, key) = (sandbox.context(shared("nfs1:/srv")), key());
    let error = plan(&mut Plan::new(&context, &key)).unwrap_err();
    assert_eq!(error.to_string(), "old:/srv is mounted on /shared, and Muster did not mount it");

    remember(&sandbox, "old:/srv", "", false);
    let changes = sandbox.changes(shared("nfs1:/srv"), key.clone(), plan);
    assert_eq!([&changes[0], changes.last().unwrap()], ["unmount /shared", "mount nfs1:/srv on /shared"]);
    assert_eq!(sandbox.changes(json!({}), key, plan), ["unmount /shared"]);
}

#[test]
fn a_busy_mount_is_not_forced_and_its_users_are_named() {
    let sandbox = with_table(MOUNTED);
    remember(&sandbox, "old:/srv", "", false);
    sandbox.put("/proc/7/comm", "matlab");
    std::os::unix::fs::symlink("/shared/run", sandbox.path("/proc/7/cwd")).unwrap();
    let (context, key) = (sandbox.context(shared("nfs1:/srv")), key());
    let mut planned = Plan::new(&context, &key);
    plan(&mut planned).unwrap();
    assert_eq!(planned.apply(&mut 0).unwrap_err().to_string(), "unmount /shared: it is in use by matlab (7)");
}

#[test]
fn an_automount_is_disarmed_only_after_its_mount_is_gone() {
    let sandbox = with_table(&format!("8 1 0:4 / /shared rw - autofs systemd-1 rw\n{MOUNTED}"));
    remember(&sandbox, "old:/srv", "", true);
    assert_eq!(
        sandbox.changes(json!({}), key(), plan),
        ["unmount /shared", "run `systemctl stop -- shared.automount`"]
    );
}

#[test]
fn a_tmpfs_is_resized_without_being_emptied() {
    let sandbox = with_table("9 1 0:5 / /shared rw - tmpfs tmpfs rw\n");
    remember(&sandbox, "tmpfs", "size=1G", false);
    let changes = sandbox.changes(json!({"mounts": {"/shared": {"type": "tmpfs", "options": "size=2G"}}}), key(), plan);
    assert_eq!(changes.last().unwrap(), "run `systemctl reload -- shared.mount`");
    assert!(!changes.contains(&"unmount /shared".to_owned()));
}

#[test]
fn a_dead_server_is_waited_for_and_a_refusal_fails() {
    let nfs = mount(json!({"type": "nfs", "source": "nfs1:/srv"}));
    let outcome = |cause| Outcome::of(Err(health::explain("/shared", &nfs, cause)));
    let dead = outcome("mount.nfs: No route to host");
    assert_eq!((dead.state, dead.waits_for.as_str()), (StepState::Waiting, "nfs1"));
    assert_eq!(outcome("mount.nfs: access denied by server").state, StepState::Failed);

    let health = |complaint| health::judge("/shared", &nfs, complaint).ok();
    assert_eq!(health("stat: Stale file handle"), Some(Health::Stale));
    assert_eq!([health("stat: Permission denied"), health("stat: Input/output error")], [Some(Health::Sound), None]);
}

#[test]
fn the_cause_is_what_the_helper_said_in_the_last_attempt() {
    let journal = [
        "Failed to mount a.mount - /a.",
        "a.mount: Mount process exited, code=exited, status=5/NOTINSTALLED",
        "Is the MGS running?",
        "mount.lustre: mount 10.0.0.4@tcp:/fs at /a failed: Input/output error",
        "Mounting a.mount - /a...",
        "Failed to mount a.mount - /a.",
        "an earlier complaint",
    ];
    assert_eq!(
        unit::cause("a.mount", &journal.map(String::from)).unwrap(),
        "mount.lustre: mount 10.0.0.4@tcp:/fs at /a failed: Input/output error Is the MGS running?"
    );
}

#[test]
fn unit_text_means_what_the_spec_says() {
    let scratch = json!({"devices": ["/dev/disk/a"], "ephemeral": true, "wait_seconds": 1});
    let spec = spec(json!({"disks": {"/scratch": scratch}, "mounts": {
        "/tmp": {"type": "bind", "source": "/scratch/tmp"},
        "/a b%": {"type": "nfs", "source": "fd00::1:/100%", "options": "ro"},
        "/apps": {"type": "bind", "source": "/a b%/apps"},
        "/apps2": {"type": "bind", "source": "/apps/2"},
        "/local": {"type": "bind", "source": "/srv"},
        "/public": {"type": "smb", "source": "//files/public"},
        "/cvmfs/cvmfs-config.cern.ch": {"type": "cvmfs", "source": "cvmfs-config.cern.ch"},
        "/cvmfs/sft.cern.ch": {"type": "cvmfs", "source": "sft.cern.ch"},
    }}));
    for (path, part) in [
        ("/a b%", "What=[fd00::1]:/100%%\nWhere=/a b%%\nType=nfs\nOptions=ro,_netdev,nofail\n"),
        // systemd would take these for local, and order them before the network that they need.
        ("/apps2", "Type=none\nOptions=bind,_netdev,nofail\n"),
        ("/local", "Type=none\nOptions=bind\n"),
        ("/local", "[Unit]\nBefore=local-fs.target\n"),
        ("/tmp", "Type=none\nOptions=bind,nofail\n"),
        ("/public", "Type=cifs\nOptions=guest,"),
        ("/cvmfs/sft.cern.ch", "After=cvmfs-cvmfs\\x2dconfig.cern.ch.mount nss-lookup.target\n"),
        ("/cvmfs/sft.cern.ch", "What=sft.cern.ch\nWhere=/cvmfs/sft.cern.ch\nType=cvmfs\nOptions=_netdev,nofail\n"),
    ] {
        let text = settings::unit(&spec, path, &spec.mounts[path]).text().unwrap();
        assert!(text.contains(part), "{text}");
    }
    assert!(unit::value("/a\\").is_err());
}

#[test]
fn an_smb_password_with_a_comma_is_only_in_a_file_of_roots() {
    let credentials = json!({"user": "svc", "domain": "CORP", "secret": "share"});
    let mut update =
        update(json!({"mounts": {"/shared": {"type": "smb", "source": "//f/s", "credentials": credentials}}}));
    let sandbox = with_table("");
    let mut attempt = |password: Option<&str>| {
        update.assignment.as_mut().unwrap().secrets.extend(password.map(|value| ("share".into(), value.into())));
        let (context, key) = (sandbox.context_for(update.clone()), key());
        let mut planned = Plan::new(&context, &key);
        Outcome::of(plan(&mut planned).and_then(|()| planned.apply(&mut 0))).detail
    };
    assert!(attempt(None).ends_with("run `muster secret set share`"));
    assert_eq!(attempt(Some("two\nlines")), "the secret share is not one line of text");
    assert_eq!(attempt(Some(" a,b=c")), "a sandbox does not run `systemctl daemon-reload`");
    let file = smb::credentials_file("/shared");
    assert_eq!(sandbox.get(&file).unwrap(), "username=svc\ndomain=CORP\npassword= a,b=c\n");
    assert_eq!(sandbox.path(&file).metadata().unwrap().permissions().mode() & 0o777, 0o600);
    let unit = sandbox.get("/etc/systemd/system/shared.mount").unwrap();
    assert!(unit.contains(&format!("Options=credentials={file},")) && !unit.contains("a,b"), "{unit}");
}

#[test]
fn a_lustre_module_that_does_not_fit_is_named_as_the_cause() {
    let sandbox = Sandbox::new();
    sandbox.put("/proc/sys/kernel/osrelease", "6.8.0-2\n");
    sandbox.put("/lib/modules/6.8.0-2/modules.dep", "kernel/fs/xfs/xfs.ko:\n");
    let explain = |complaint| clients::explain_lustre_module(&sandbox.host, complaint);
    assert_eq!(explain("not found"), "no Lustre module is installed for the running kernel, 6.8.0-2");
    sandbox.put("/lib/modules/6.8.0-1/modules.dep", "updates/fs/lustre.ko.xz: updates/net/lnet.ko.xz\n");
    assert_eq!(explain(""), "the Lustre module does not fit the running kernel, 6.8.0-2: it is built for 6.8.0-1");
    sandbox.put("/lib/modules/6.8.0-2/modules.dep", "weak-updates/lustre.ko:\n");
    assert!(explain("could not insert 'lustre': Invalid argument").contains("does not fit"));
    assert!(explain("Key was rejected by service").starts_with("load the Lustre module: Key"));
}

#[test]
fn a_mount_point_below_a_link_is_one_clear_error() {
    let sandbox = with_table("");
    std::os::unix::fs::symlink("srv", sandbox.path("/data")).unwrap();
    let key = Key::new(StepName::Mounts, "/data/a");
    let context = sandbox.context(json!({"mounts": {"/data/a": {"type": "tmpfs"}}}));
    let error = plan(&mut Plan::new(&context, &key)).unwrap_err();
    assert_eq!(error.to_string(), "/data is a link to srv, and systemd mounts only on a real path: name that");
}

#[test]
fn a_mount_that_is_not_required_holds_back_neither_readiness_nor_later_steps() {
    let context = Sandbox::new().context(json!({"mounts": {"/shared": {"type": "tmpfs", "required": false}}}));
    assert!((STEP.optional)(&context, "/shared"));
    for outcome in [Outcome::waiting("nfs1", "down"), Outcome::new(StepState::Failed, "denied")] {
        let share = Task::fixed(StepName::Mounts, vec!["/shared".into()], outcome.clone());
        let later = Task::fixed(StepName::Files, vec!["/motd".into()], Outcome::ok());
        let (mut engine, now) = (Engine::new(true), std::time::Instant::now());
        engine.set_tasks(vec![
            Task { optional: ["/shared".into()].into(), ..share },
            Task { dependencies: vec![after(StepName::Mounts)], ..later },
        ]);
        for job in engine.start_jobs(now) {
            engine.finish(job.step, &job.items, job.run(), now);
        }
        let report = muster_proto::v1::Report { steps: engine.steps(), ..Default::default() };
        assert_eq!((report.progress(), report.steps[0].state()), (Progress::Ready, outcome.state));
    }
}

#[test]
fn logins_ask_for_homes_only_while_a_mount_has_them() {
    let (sandbox, key) = (Sandbox::new(), Key::new(StepName::Mounts, homes::ITEM));
    sandbox.put("/etc/pam.d/sshd", "@include common-session\n");
    let converge = |keys| {
        let context = sandbox.context(keys);
        steps::step::converge_each(&STEP, &context, std::slice::from_ref(&key.item));
        sandbox.get("/etc/pam.d/sshd").unwrap()
    };
    let hooked = converge(json!({"mounts": {"/home": {"type": "nfs", "source": "a:/b", "homes": true}}}));
    assert!(hooked.find("session optional pam_exec.so").unwrap() < hooked.find("@include").unwrap());
    assert!(!sandbox.path("/etc/pam.d/login").exists());
    assert_eq!(converge(json!({})), "@include common-session\n");
}
