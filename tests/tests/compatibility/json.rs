//! JSON output may gain fields, and keeps those that it had.

use std::{fs, mem::discriminant, os::unix::fs::MetadataExt};

use anyhow::Result;
use muster_tests::{command::Run, programs, sandbox::Cluster};
use serde_json::{Deserializer, Value, json};

use crate::{agent, each_release, unpack};

/// Only the types of these must stay: words for people, an age, and a statistic that is taken otherwise than in 0.1.0.
const CHANGING: [&str; 5] = ["detail", "advice", "age_seconds", "typical_boot/began_ms", "typical_boot/ended_ms"];

pub fn lost(old: &Value, new: &Value, path: &str) -> Vec<String> {
    match (old, new) {
        (Value::Object(old), Value::Object(_)) => {
            old.iter().flat_map(|(key, old)| lost(old, &new[key], &format!("{path}/{key}"))).collect()
        }
        (Value::Array(old), Value::Array(new)) if old.len() == new.len() => {
            old.iter().zip(new).flat_map(|(old, new)| lost(old, new, path)).collect()
        }
        _ if old == new => Vec::new(),
        _ if discriminant(old) == discriminant(new) && CHANGING.iter().any(|key| path.ends_with(key)) => Vec::new(),
        _ => vec![format!("{path} was {old}, and is {new}")],
    }
}

fn values(text: &str) -> Result<Value> {
    Ok(Deserializer::from_str(text).into_iter::<Value>().collect::<Result<_, _>>()?)
}

fn lost_from_the_agents_status(cluster: &Cluster) -> Result<Vec<String>> {
    let old = values(&fs::read_to_string(cluster.path("agent-status.json"))?)?;
    // A status holds only for the boot that wrote it.
    let random = cluster.path("n1/proc/sys/kernel/random");
    fs::create_dir_all(&random)?;
    fs::write(random.join("boot_id"), old[0]["boot_id"].as_str().unwrap_or_default())?;
    let new = values(&agent(cluster, "n1", "status -o json")?.text()?)?;
    Ok(lost(&old, &new, "muster-agent status"))
}

/// Tokens and invitations expire, so the clock is set back to the moment of the record.
fn printed_at_that_time(cluster: &Cluster, command: &str) -> Result<Value> {
    let recorded = cluster.path("agent-status.json").metadata()?.mtime();
    let mut command = cluster.command(&format!("{command} -o json"))?;
    command.env("LD_PRELOAD", programs::libfaketime()?).env("FAKETIME_DONT_FAKE_MONOTONIC", "1");
    values(&command.env("FAKETIME_FMT", "%s").env("FAKETIME", format!("@{recorded}")).text()?)
}

#[test]
#[ignore = "needs libfaketime: run make test as root"]
fn each_command_prints_what_it_printed_of_the_same_state() -> Result<()> {
    each_release(|release| {
        let cluster = unpack(release)?;
        let mut all_lost = lost_from_the_agents_status(&cluster)?;
        for entry in release.join("json").read_dir()? {
            let path = entry?.path();
            let command = path.file_stem().unwrap_or_default().to_string_lossy().replace('_', " ");
            let new = printed_at_that_time(&cluster, &command)?;
            all_lost.extend(lost(&values(&fs::read_to_string(&path)?)?, &new, &command));
        }
        assert!(all_lost.is_empty(), "{}", all_lost.join("\n"));
        Ok(())
    })
}

#[test]
fn a_field_that_goes_or_changes_is_noticed() {
    let old = json!({"nodes": [{"name": "a", "online": true, "detail": "x"}]});
    let new = json!({"nodes": [{"name": "b", "detail": "y", "added": 1}]});
    assert_eq!(lost(&old, &new, ""), [r#"/nodes/name was "a", and is "b""#, "/nodes/online was true, and is null"]);
}
