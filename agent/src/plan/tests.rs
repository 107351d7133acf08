//! Plans that are cut short.

use anyhow::bail;
use muster_proto::StepName;
use serde_json::json;

use super::*;
use crate::{host::Entry, testing::Sandbox};

#[test]
fn a_service_is_told_of_a_change_until_that_succeeds() {
    let sandbox = Sandbox::new();
    let (context, key) = (sandbox.context(json!({})), StepName::Dns.into());
    let run = |works: bool| {
        let mut plan = Plan::new(&context, &key);
        plan.config("/etc/a.conf", "new\n").unwrap();
        let must_tell = plan.finish_files().unwrap();
        plan.call("reload", move |_| if works { Ok(()) } else { bail!("no") });
        assert_eq!(plan.apply(&mut 0).is_ok(), works);
        must_tell
    };
    assert_eq!([run(false), run(true), run(true)], [true, true, false]);
}

#[test]
fn a_failed_guard_rolls_files_back_and_stops_the_plan() {
    let sandbox = Sandbox::new();
    sandbox.put("/etc/old.conf", "old");
    let (context, key) = (sandbox.context(json!({})), StepName::Ssh.into());
    let mut plan = Plan::new(&context, &key);
    plan.config("/etc/old.conf", "bad\n").unwrap();
    plan.config("/etc/new.conf", "bad\n").unwrap();
    plan.guard(|_| bail!("rejected"));
    plan.config("/etc/later.conf", "bad\n").unwrap();
    assert_eq!(plan.apply(&mut 0).unwrap_err().to_string(), "rejected");
    let files = ["old", "new", "later"].map(|name| sandbox.get(&format!("/etc/{name}.conf")));
    assert_eq!(files, [Some("old".into()), None, None]);
}

#[test]
fn a_trial_that_a_crash_cut_short_still_goes_back_to_the_start() {
    let sandbox = Sandbox::new();
    sandbox.put("/etc/a.conf", "good");
    let key = StepName::Ssh.into();
    let run = |crashes: bool| {
        let context = sandbox.context(json!({}));
        let mut plan = Plan::new(&context, &key);
        plan.config("/etc/a.conf", "bad\n").unwrap();
        assert!(plan.finish_files().unwrap());
        plan.call("go on", move |_| if crashes { bail!("killed") } else { Ok(()) });
        plan.trial(
            "restart",
            |_| bail!("no answer"),
            |context| context.host.write("/recovered", &Entry::Link { target: "x".into() }),
        );
        let error = plan.apply(&mut 0).unwrap_err().to_string();
        (error, context.failed_trials.error(&key, &context.desired).is_some())
    };
    assert_eq!(run(true), ("killed".into(), false));
    assert_eq!(run(false), ("no answer; the change was undone".into(), true));
    assert_eq!(sandbox.get("/etc/a.conf").unwrap(), "good");
    assert!(sandbox.path("/recovered").is_symlink());
}

#[test]
fn a_dropped_block_leaves_later_edits_in_place() {
    let sandbox = Sandbox::new();
    sandbox.put("/etc/a.conf", "theirs\n");
    let (context, key) = (sandbox.context(json!({})), StepName::Time.into());
    let mut plan = Plan::new(&context, &key);
    plan.block("/etc/a.conf", &Block { text: "ours\n", position: Position::Top, displaces: &|_| false }).unwrap();
    plan.apply(&mut 0).unwrap();
    sandbox.put("/etc/a.conf", &(sandbox.get("/etc/a.conf").unwrap() + "later\n"));

    let mut plan = Plan::new(&context, &key);
    assert!(plan.finish_files().unwrap());
    plan.apply(&mut 0).unwrap();
    assert_eq!(sandbox.get("/etc/a.conf").unwrap(), "theirs\nlater\n");
    assert!(context.ledger.read(|records| records.items(StepName::Time).is_empty()));
}

#[test]
fn a_login_is_not_tested_until_another_trial_has_been_undone() {
    let sandbox = Sandbox::new();
    sandbox.put("/etc/gate", "open");
    let (context, key) = (sandbox.context(json!({})), StepName::Ssh.into());
    let (written, was_written) = std::sync::mpsc::channel();
    std::thread::scope(|scope| {
        scope.spawn(|| {
            let mut plan = Plan::new(&context, &key);
            plan.take_login_turn();
            plan.take_login_turn();
            plan.config("/etc/gate", "shut").unwrap();
            plan.guard(move |_| {
                written.send(())?;
                std::thread::sleep(std::time::Duration::from_millis(200));
                bail!("locked out")
            });
            plan.apply(&mut 0).unwrap_err();
        });
        was_written.recv().unwrap();
        Plan::new(&context, &key).take_login_turn();
        assert_eq!(sandbox.get("/etc/gate").unwrap(), "open");
    });
}
