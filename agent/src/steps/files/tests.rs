//! Many files at once.

use muster_proto::lock;
use serde_json::{Value, json};

use super::*;
use crate::testing::{Sandbox, update};

/// Each in a directory of its own, which the agent has to make unless it is there.
fn paths(count: usize) -> Vec<String> {
    (0..count).map(|number| format!("/many/{number:03}/file")).collect()
}

fn spec(paths: &[String]) -> Value {
    json!({"files": Value::from_iter(paths.iter().map(|path| (path.clone(), json!({"content": [{"text": "ours"}]}))))})
}

fn ledger_writes(sandbox: &Sandbox, spec: Value, paths: &[String]) -> usize {
    let context = sandbox.context(spec);
    let result = converge(&STEP, &context, paths);
    assert_eq!(result.outcomes.iter().filter(|(_, outcome)| outcome.state.is_done()).count(), paths.len());
    assert_eq!(result.changes as usize, paths.len());
    *lock(&context.ledger.writes)
}

#[test]
fn new_files_share_one_write_of_the_ledger() {
    let (sandbox, paths) = (Sandbox::new(), Vec::from_iter((0..50).map(|number| format!("/{number}"))));
    assert_eq!(ledger_writes(&sandbox, spec(&paths), &paths), 1);
}

#[test]
fn dropped_files_and_their_directories_share_one_write_of_the_ledger() {
    let (sandbox, paths) = (Sandbox::new(), paths(50));
    sandbox.put(&paths[7], "theirs");
    sandbox.converge(update(spec(&paths)));
    assert_eq!(ledger_writes(&sandbox, json!({}), &paths), 1);
    assert_eq!(sandbox.get(&paths[7]).unwrap(), "theirs");
    assert_eq!(sandbox.path("/many").read_dir().unwrap().count(), 1);
    sandbox.context(json!({})).ledger.read(|records| {
        assert!(records.items(StepName::Files).is_empty());
        assert!(!records.directories.iter().any(|directory| directory.starts_with("/many")));
    });
}

#[test]
fn a_crash_before_the_ledger_hears_of_dropped_files_is_made_good() {
    let (sandbox, paths) = (Sandbox::new(), paths(4));
    sandbox.put(&paths[0], "theirs");
    sandbox.converge(update(spec(&paths)));
    let context = sandbox.context(json!({}));
    for key in paths[..3].iter().map(|path| Key::new(StepName::Files, path)) {
        assert_eq!(step::plan(&STEP, &context, &key).unwrap().apply_releases(&mut 0).unwrap().len(), 1);
    }
    std::fs::remove_dir(sandbox.path("/many/001")).unwrap();

    assert_eq!(sandbox.converge(update(json!({}))).changes, 1);
    assert_eq!(sandbox.get(&paths[0]).unwrap(), "theirs");
    assert_eq!(sandbox.path("/many").read_dir().unwrap().count(), 1);
    assert!(sandbox.context(json!({})).ledger.read(|records| records.items(StepName::Files).is_empty()));
}

#[test]
fn a_dropped_file_that_needs_a_test_gets_it() {
    let (sandbox, paths) = (Sandbox::new(), paths(2));
    sandbox.converge(update(spec(&paths)));
    let refused = |planned: &mut Plan| {
        plan(planned)?;
        planned.release_other_files()?;
        if planned.key.item == "/many/000/file" {
            planned.guard(|_| anyhow::bail!("locked out"));
        }
        Ok(())
    };
    let result = converge(&Step { plan: refused, ..STEP }, &sandbox.context(json!({})), &paths);
    assert_eq!(result.outcomes[0].1.detail, "locked out");
    assert_eq!([sandbox.get(&paths[0]), sandbox.get(&paths[1])], [Some("ours".into()), None]);
}
