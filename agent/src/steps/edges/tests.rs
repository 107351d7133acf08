//! The real edges and the real engine, with work that only notes its turn.

use std::{path::Path, sync::Arc, time::Instant};

use fastrand::Rng;
use muster_proto::v1::{StepReport, StepState};
use serde_json::{Map, Value, json};

use super::*;
use crate::{
    engine::{Engine, JobResult, Outcome},
    host::Host,
    testing::{Sandbox, directory},
};

/// A blank Debian machine. It is no sandbox to the steps, so that none of their items or edges is left out.
struct Machine(Sandbox);

struct Run {
    order: Vec<Key>,
    steps: Vec<StepReport>,
}

impl Run {
    fn turn(&self, key: &Key) -> usize {
        self.order.iter().position(|it| it == key).unwrap_or_else(|| panic!("{key} never ran: {:#?}", self.steps))
    }

    fn state(&self, step: StepName, item: &str) -> StepState {
        self.steps.iter().find(|it| it.name == step.to_string() && it.item == item).unwrap().state()
    }
}

impl Machine {
    fn new() -> Self {
        let sandbox = Sandbox::new();
        sandbox.put("/etc/debian_version", "13");
        Self(sandbox)
    }

    fn context(&self, keys: &Value) -> Arc<Context> {
        let context = Arc::into_inner(self.0.context(keys.clone())).unwrap();
        Arc::new(Context { host: Host::staged(self.0.host.root()), ..context })
    }

    /// As after a boot. Each item leaves the trace that its real work would, unless it is one of `failing`.
    fn follow(&self, keys: &Value, failing: &[Key]) -> Run {
        let context = self.context(keys);
        let (edges, mut engine, now) = (Edges::new(&context), Engine::new(true), Instant::now());
        // These still have their circles, so that one would show as items that never run.
        engine.set_tasks(crate::steps::graph::linked_tasks(&context));
        let mut order = Vec::new();
        while let jobs = engine.start_jobs(now)
            && !jobs.is_empty()
        {
            for job in jobs {
                let outcome = |item: &String| match failing.contains(&Key::new(job.step, item)) {
                    true => (item.clone(), Outcome::new(StepState::Failed, "")),
                    false => (item.clone(), Outcome::ok()),
                };
                let outcomes = job.items.iter().map(outcome).collect();
                engine.finish(job.step, &job.items, JobResult { outcomes, changes: 0 }, now);
                order.extend(job.items.iter().map(|item| Key::new(job.step, item)));
            }
        }
        let done: Vec<_> = order.iter().filter(|key| !failing.contains(key)).collect();
        let (named, dropped): (Vec<&Key>, Vec<&Key>) = done.iter().partition(|key| edges.named.contains(key));
        let is_file = |key: &Key| key.step == Files && edges.spec.files.get(&*key.item).is_some_and(|it| !it.directory);
        let files: Vec<_> = named.iter().filter(|key| is_file(key)).map(|key| (*key).clone()).collect();
        for key in named.iter().chain(&dropped).filter(|key| key.step == Files && edges.traced.contains(key)) {
            context.ledger.release(std::slice::from_ref(&key.item), &Default::default()).unwrap();
        }
        context.ledger.reserve(&files).unwrap();
        let signatures: Vec<_> =
            named.iter().filter_map(|key| Some((key.to_string(), edges.signature(key)?))).collect();
        let trace = context.ledger.change(|records| {
            named.iter().for_each(|key| records.set_note(key, (!is_file(key)).then(String::new)));
            dropped.iter().for_each(|key| records.set_note(key, None));
            records.worked.extend(signatures);
        });
        trace.unwrap();
        Run { order, steps: engine.steps() }
    }
}

const PATHS: [&str; 8] = ["/a", "/a/b", "/a/b/c", "/a/d", "/e", "/e/f", "/home", "/home/ann"];

fn is_within(path: &str, directory: &str) -> bool {
    Path::new(path).starts_with(directory)
}

/// Has only what `muster check` accepts: no disk within a mount, no circle of binds, and nothing within a file.
fn random_spec(rng: &mut Rng) -> Value {
    let [mut disks, mut mounts, mut exports, mut files] = <[Map<String, Value>; 4]>::default();
    for (index, path) in PATHS.into_iter().enumerate() {
        if files.iter().any(|(file, value)| value["directory"] != true && is_within(path, file)) {
            continue;
        }
        let is_on_mount = mounts.keys().any(|point| is_within(path, point));
        let earlier_trees = PATHS[..index].iter().filter(|other| other[..2] != path[..2]);
        let source = rng.choice(earlier_trees.copied().collect::<Vec<_>>()).unwrap_or("/srv");
        let (map, value) = match rng.u8(..12) {
            0 if !is_on_mount => (&mut disks, json!({"devices": ["/dev/disk/a"], "wait_seconds": 1})),
            1 => (&mut mounts, json!({"type": "nfs", "source": "n2:/a", "options": "sec=krb5"})),
            2 => (&mut mounts, json!({"type": "bind", "source": source, "required": rng.bool()})),
            3 => (&mut mounts, json!({"type": "lustre", "source": "10.0.0.1@tcp:/a"})),
            4 => (&mut mounts, json!({"type": "tmpfs"})),
            5 if path != "/home" => {
                files.insert(path.into(), json!({"owner": "ann"}));
                continue;
            }
            _ => (&mut Map::new(), Value::Null),
        };
        map.insert(path.into(), value);
        if rng.u8(..4) == 0 {
            files.insert(path.into(), json!({"directory": true}));
        }
        if rng.u8(..4) == 0 {
            exports.insert(path.into(), json!({"to": [], "root_squash": true, "read_only": false}));
        }
    }
    for path in ["/etc/lnet.conf", "/etc/ssh/sshd_config.d/a.conf", "/etc/systemd/system/a.service", "/etc/pam.d/a"] {
        if rng.bool() {
            files.insert(path.into(), json!({}));
        }
    }
    let ann = json!({"uid": 1000, "groups": [], "home": "/home/ann", "shell": "/bin/sh", "ssh_keys": [], "sudo": true});
    let others = json!({
        "admin": {"user": "ops", "ssh_keys": ["ssh-ed25519 AAAA"]},
        "metadata_guard": {"addresses": ["192.0.2.1"], "port": 80},
        "dns": {"servers": ["192.0.2.2"], "search": []},
        "time": {"servers": ["ntp.test"]},
        "users": {"ann": ann},
        "upgrade": {"packages": "first-boot"},
        "packages": {"hello": "present", "sudo": "present", "xfsprogs": "present"},
        "directory": directory(),
        "kernel": {"modules": {"dummy": {}}, "sysctl": {"vm.swappiness": "1"}},
        "firewall": {"ssh": {"ports": ["22"], "protocol": "tcp", "from": ["0.0.0.0/0"]}},
        "services": {"a": {"restart_on": ["/a"]}, "b": {"after": ["ready"]}, "c": {"after": ["hooks.h", "mounts"]}},
        "hooks": {"h": {"run": ["/e/f"], "timeout_ms": 1, "when": "once"}},
        "checks": {"k": {"run": ["/a/d"], "timeout_ms": 1, "every_ms": 60_000}},
    });
    let mut spec: Map<_, _> = others.as_object().unwrap().clone().into_iter().filter(|_| rng.bool()).collect();
    spec.extend(
        [("disks", disks), ("mounts", mounts), ("exports", exports), ("files", files)]
            .map(|(step, items)| (step.into(), items.into())),
    );
    spec.into()
}

fn keys_of(spec: &Value, steps: &[StepName]) -> Vec<Key> {
    let of_step = |step: &StepName| {
        Vec::from_iter(spec[step.to_string()].as_object().unwrap().keys().map(|it| Key::new(*step, it)))
    };
    steps.iter().flat_map(of_step).collect()
}

#[test]
fn any_spec_can_follow_any_other() {
    for seed in 0..20 {
        let (mut rng, machine) = (Rng::with_seed(seed), Machine::new());
        let mut old = json!({"disks": {}, "mounts": {}, "exports": {}, "files": {}});
        for _ in 0..25 {
            let new = random_spec(&mut rng);
            let pair = format!("seed {seed}, from {old} to {new}");
            let run = machine.follow(&new, &[]);
            let stuck: Vec<_> = run.steps.iter().filter(|step| !step.state().is_done()).collect();
            assert!(stuck.is_empty(), "{pair}: {stuck:#?}");

            let all = [Disks, Mounts, Exports, Files];
            let (was, is) = (keys_of(&old, &all), keys_of(&new, &all));
            let is_point = |key: &&Key| matches!(key.step, Disks | Mounts);
            for point in was.iter().chain(&is).filter(is_point) {
                let within = |key: &&Key| *key != point && is_within(&key.item, &point.item);
                if is.contains(point) {
                    for key in is.iter().filter(within) {
                        assert!(run.turn(point) < run.turn(key), "{key} is done beneath {point}; {pair}");
                    }
                }
                if is.contains(point) != was.contains(point) {
                    let is_home = |key: &Key| *key == Key::new(Files, "/home/ann") && new.get("users").is_some();
                    for key in was.iter().filter(within).filter(|key| !is.contains(key) && !is_home(key)) {
                        assert!(run.turn(key) < run.turn(point), "{key} is undone too late for {point}; {pair}");
                    }
                }
            }
            old = new;
        }
    }
}

#[test]
fn a_circle_is_an_error_that_names_it() {
    let machine = Machine::new();
    let context = machine.context(&json!({
        "mounts": {"/etc/cvmfs": {"type": "cvmfs", "source": "a.test"}}, "files": {"/etc/cvmfs/a": {}},
    }));
    let mut tasks = crate::steps::graph::linked_tasks(&context);
    tasks.iter_mut().for_each(|task| task.work = Arc::new(|_, _| JobResult::default()));
    fail_circles(&mut tasks);
    let outcomes = tasks.iter().flat_map(|task| (task.work)(&task.items, Default::default()).outcomes);
    let circle = "each waits for the next: files /etc/cvmfs/a, mounts /etc/cvmfs, files /etc/cvmfs/a";
    let failed = Outcome::new(StepState::Failed, circle);
    assert_eq!(Vec::from_iter(outcomes), [("/etc/cvmfs".into(), failed.clone()), ("/etc/cvmfs/a".into(), failed)]);
}

#[test]
fn a_mistake_fails_alone_and_what_has_worked_goes_on() {
    let mut keys = json!({
        "mounts": {"/home": {"type": "nfs", "source": "n2:/home"}},
        "services": {"slurmd": {"after": ["ready", "hooks.licence"]}},
        "hooks": {"licence": {"run": ["true"], "timeout_ms": 1, "when": "once"}},
        "checks": {"health": {"run": ["true"], "timeout_ms": 1, "every_ms": 60_000}},
    });
    let (working, new) = (Machine::new(), Machine::new());
    working.follow(&keys, &[]);
    keys["packages"] = json!({"helo": "present"});
    keys["mounts"]["/dta"] = json!({"type": "tmpfs"});
    keys["hooks"]["added"] = keys["hooks"]["licence"].clone();
    let mistakes = [Key::new(Packages, "helo"), Key::new(Mounts, "/dta")];
    let states = |run: Run| {
        [(Services, "slurmd"), (Checks, "health"), (Hooks, "added")].map(|(step, item)| run.state(step, item))
    };
    let (ok, blocked) = (StepState::Ok, StepState::Blocked);
    assert_eq!(states(working.follow(&keys, &mistakes)), [ok, ok, blocked]);
    assert_eq!(states(new.follow(&keys, &mistakes)), [blocked; 3]);
    // The service has never run without this one.
    assert_eq!(states(working.follow(&keys, &[Key::new(Mounts, "/home")])), [blocked; 3]);
}

#[test]
fn first_things_come_first() {
    let run = Machine::new().follow(
        &json!({
            "time": {"servers": ["ntp.test"]},
            "directory": directory(),
            "admin": {"user": "ops", "ssh_keys": ["ssh-ed25519 AAAA"]},
            "groups": {"munge": {"gid": 900}},
            "packages": {"munge": "present"},
            "disks": {"/scratch": {"devices": ["/dev/disk/a"], "wait_seconds": 1}},
            "files": {"/scratch/tmp": {"directory": true}},
            "mounts": {"/tmp": {"type": "bind", "source": "/scratch/tmp"}},
        }),
        &[],
    );
    for chain in [
        vec![(Time, "clock"), (Time, "ntp"), (Directory, "")],
        vec![(Packages, "sudo"), (Accounts, "group munge"), (Packages, "munge")],
        vec![
            (Packages, "xfsprogs"),
            (Disks, "/scratch"),
            (Packages, "munge"),
            (Files, "/scratch/tmp"),
            (Mounts, "/tmp"),
        ],
    ] {
        assert!(chain.iter().map(|(step, item)| run.turn(&Key::new(*step, *item))).is_sorted(), "{chain:?}");
    }
}
