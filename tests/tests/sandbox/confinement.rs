//! What stays in its folder, and what only its owner can read.

use std::{fs, os::unix::fs::PermissionsExt, process::Command, time::Instant};

use anyhow::Result;
use muster_proto::CONTROLLER_NAME;
use muster_tests::{
    command::Run,
    sandbox::{Cluster, until},
};

use crate::PAIR;

#[test]
fn the_download_serves_an_agent_and_no_other_file() -> Result<()> {
    let cluster = Cluster::new(PAIR)?;
    // With this directory, a name that is pasted into the path could climb.
    fs::create_dir_all(cluster.path("agents/muster-agent-x"))?;
    fs::write(cluster.path("agents/muster-agent-x86_64"), "agent ")?;
    fs::write(cluster.path("agents/muster-agent-other"), "other ")?;
    let _daemon = cluster.serve_with("--agents agents")?;
    let get = |name: &str| {
        let mut curl = Command::new("curl");
        curl.args(["-q", "--silent", "--insecure", "--path-as-is", "--noproxy", "*", "--write-out", "%{http_code}"]);
        curl.args(["--connect-to", &format!("::{}", cluster.address)]);
        curl.arg(format!("https://{CONTROLLER_NAME}/v1/agent/{name}")).text()
    };
    assert_eq!(get("x86_64")?, "agent 200");
    let absolute = cluster.path("state/master.key").display().to_string().replace('/', "%2f");
    for name in ["other", "x%2f..%2f..%2fstate%2fmaster.key", "x86_64%00", &absolute] {
        assert_eq!(get(name)?, "404", "{name}");
    }
    // This is no route, so gRPC says that it is no method, with no body.
    assert_eq!(get("x/../../state/master.key")?, "200");
    Ok(())
}

#[test]
fn keys_specs_and_secrets_are_for_their_owner_alone() -> Result<()> {
    let cluster =
        Cluster::new("secrets: {s: {generate: password}}\nnodes: {n1: {config: {files: {/s: {secret: s}}}}}")?;
    let (_daemon, machine) = (cluster.serve()?, cluster.machine("n1")?);
    machine.converge()?;
    let on_the_node =
        ["identity.json", "settings.json", "update.pb", ""].map(|name| format!("/var/lib/muster-agent/{name}"));
    let on_the_node = on_the_node.iter().map(String::as_str).chain(["/s", "/etc/ssh/ssh_host_ed25519_key"]);
    let in_the_state = ["master.key", "operator.sock", ""].map(|name| cluster.path("state").join(name));
    for path in on_the_node.map(|path| machine.path(path)).chain(in_the_state) {
        assert_eq!(path.metadata()?.permissions().mode() & 0o077, 0, "{}", path.display());
    }
    Ok(())
}

#[test]
fn an_agent_that_dies_within_a_write_leaves_no_copy_behind() -> Result<()> {
    let with = |files: &str| {
        format!("secrets: {{s: {{generate: password}}}}\nnodes: {{n1: {{config: {{files: {{{files}}}}}}}}}")
    };
    let cluster = Cluster::new(&with(""))?;
    let (_daemon, machine) = (cluster.serve()?, cluster.machine("n1")?);
    machine.converge()?;
    let files: Vec<_> = (0..300).map(|number| format!("/opt/s/f{number}: {{secret: s}}")).collect();
    cluster.apply(&with(&files.join(", ")))?;
    let has_draft = || {
        let names = fs::read_dir(machine.path("/opt/s")).into_iter().flatten().flatten();
        names.into_iter().any(|entry| entry.file_name().to_string_lossy().starts_with(".muster-"))
    };
    until("a kill has left a draft", || {
        let _ = fs::remove_dir_all(machine.path("/opt/s"));
        let (agent, started) = (machine.start()?, Instant::now());
        while !has_draft() && started.elapsed().as_secs() < 20 {}
        drop(agent);
        Ok(has_draft())
    })?;
    cluster.ok("rollback")?;
    machine.converge()?;
    assert!(!machine.path("/opt/s").exists());
    assert_eq!(fs::read_dir(machine.path("/var/lib/muster-agent/temporary"))?.count(), 0);
    Ok(())
}
