//! `muster run`, on sandboxes that are allowed to run commands.

use std::process::Command;

use anyhow::Result;
use muster_tests::{
    command::{Run, printed},
    sandbox::{Cluster, Machine, Process, assert_has, until},
};
use serde_json::{Value, json};

use crate::running::{OLD, Running, six};

fn script(cluster: &Cluster, options: &str, script: &str) -> Result<Command> {
    let mut command = cluster.command(&format!("run {options} -- sh -c"))?;
    command.arg(script);
    Ok(command)
}

fn results(cluster: &Cluster, options: &str, text: &str) -> Result<Value> {
    Ok(serde_json::from_slice(&script(cluster, &format!("{options} -o json"), text)?.outcome()?.stdout)?)
}

fn pid_on(machine: &Machine) -> Result<String> {
    until("it has started", || Ok(machine.read("/pid").is_ok_and(|pid| pid.ends_with('\n'))))?;
    Ok(machine.read("/pid")?.trim().to_owned())
}

fn until_gone(pid: &str) -> Result<()> {
    let stat = || std::fs::read_to_string(format!("/proc/{pid}/stat"));
    until("the program has ended", || Ok(stat().map_or(true, |stat| stat.contains(") Z"))))
}

#[test]
fn equal_output_is_folded_and_every_node_is_accounted_for() -> Result<()> {
    let mut running = Running::obedient(&six(OLD), 5)?;
    let cluster = &running.cluster;
    assert_eq!(cluster.ok("run n[1-5] -- echo $HOME *")?, "n[1-5] (5): ok\n  $HOME *\n");
    running.agents.pop();
    cluster.until("n5", "online", false)?;
    let text = "case $(cat etc/hostname) in n3) echo no >&2; exit 7;; n4) echo slow; sleep 600;; *) cat f;; esac";
    let output = script(cluster, "@w --timeout 6s", text)?.outcome()?;
    let expected = "n[1-2] (2): ok\n  old\nn[5-6] (2): offline\nn3: exit status 7\n  stderr: no\nn4: timed out\n  slow\n\
        muster: failed: n3; timed out: n4; offline: n[5-6]\n";
    assert_eq!((output.status.code(), printed(&output).as_str()), (Some(1), expected));

    let json = results(cluster, "n[1-2]", "exit 3")?;
    let expected = json!([{"nodes": "n[1-2]", "count": 2, "outcome": "failed", "exit_code": 3, "detail": "", "stdout": "",
        "stderr": "", "truncated": false}]);
    assert_eq!((&json["results"], &json["nodes"]["failed"]), (&expected, &json!("n[1-2]")));
    assert_has(&cluster.exits(1, "run n1 -- no-such-program")?, "n1: not started: No such file");
    assert_has(&cluster.command("run n1 --")?.arg("uname -r").text().unwrap_err().to_string(), "no shell reads");

    // With a batch of one, each finds the lock free.
    let lock = cluster.path("lock").display().to_string();
    script(cluster, "n[1-4] --batch 1", &format!("mkdir {lock} && sleep 0.2 && rmdir {lock}"))?.run()?;
    let audited = cluster.ok("events --kind run")?;
    assert_has(&audited, r#": ["echo","$HOME","*"]"#);
    assert_has(&audited, "has ended; offline: n[5-6]; timed-out: n4; failed: n3; ok: n[1-2]");

    let _plain = running.machines[4].start()?;
    cluster.until("n5", "online", true)?;
    assert_has(&cluster.exits(1, "run n5 -- touch ran")?, "a sandbox takes no commands");
    assert!(!running.machines[4].path("/ran").exists());
    Ok(())
}

#[test]
fn output_is_bounded_shown_as_text_and_has_no_secret() -> Result<()> {
    let body = "secrets: {word: {generate: password}, key: {generate: ssh-key}}\nnodes: {n1: {}}\n\
        roles: {all: {files: {/word: {secret: word}, /key: {secret: key}}}}";
    let running = Running::obedient(body, 1)?;
    let (cluster, machine) = (&running.cluster, &running.machines[0]);
    let word = cluster.ok("secret get word")?.trim().to_owned();
    let files =
        "word key etc/ssh/ssh_host_ed25519_key var/lib/muster-agent/settings.json var/lib/muster-agent/identity.json";
    let said = script(cluster, "n1", &format!("cat {files}; sed -n 3p key; echo {word} >&2"))?.text()?;
    let stored = |name: &str| {
        anyhow::Ok(serde_json::from_str::<Value>(&machine.read(&format!("/var/lib/muster-agent/{name}.json"))?)?)
    };
    let third_line = |path| anyhow::Ok(machine.read(path)?.lines().nth(2).unwrap().to_owned());
    let [token, key] =
        [&stored("settings")?["token"], &stored("identity")?["key"]].map(|it| it.as_str().unwrap().to_owned());
    for secret in [&word, &token, &key, &third_line("/key")?, &third_line("/etc/ssh/ssh_host_ed25519_key")?] {
        assert!(!said.contains(secret), "{secret} is in {said}");
    }
    assert_has(&said, "stderr: <secret word>");
    assert_has(&cluster.ok("events --kind run")?, "echo <secret word>");

    let said = script(cluster, "n1", r"printf 'a\033[2J\tb\377\0\r\nn2: ok\rc'")?.text()?;
    assert_eq!(said, "n1: ok\n  a\\u{1b}[2J\tb\u{fffd}\\u{0}\n  n2: ok\\u{d}c\n");
    let long = &results(cluster, "n1", "seq 2000000")?["results"][0];
    let text = long["stdout"].as_str().unwrap();
    assert_eq!((&long["truncated"], text.len(), text.ends_with("\n2000000\n")), (&json!(true), 64 << 10, true));
    Ok(())
}

#[test]
fn an_interrupt_ends_it_everywhere_and_later_nodes_never_start() -> Result<()> {
    let running = Running::obedient(&six(OLD), 3)?;
    let mut command = script(&running.cluster, "n[1-3] --batch 2", "sleep 600 & echo $! >pid; wait")?;
    let mut run = Process::start(&mut command, running.cluster.path("run.log"))?;
    let children = [pid_on(&running.machines[0])?, pid_on(&running.machines[1])?];
    run.interrupt()?;
    assert_eq!(run.exit_code()?, Some(1));
    assert_has(&run.log(), "n[1-3] (3): cancelled");
    children.iter().try_for_each(|pid| until_gone(pid))?;
    until("it is audited", || {
        Ok(running.cluster.ok("events --kind run")?.contains("cancelled: n[1-2]; not begun: n3"))
    })?;
    assert!(!running.machines[2].path("/pid").exists());
    Ok(())
}

#[test]
fn nothing_runs_twice_when_an_agent_or_the_controller_is_killed() -> Result<()> {
    let mut running = Running::obedient(&six(OLD), 1)?;
    let (cluster, machine) = (&running.cluster, &running.machines[0]);
    let start = |log: &str| {
        let text = "echo ran >>count; echo $$ >pid; while [ -e pid ]; do sleep 0.1; done";
        let run = Process::start(&mut script(cluster, "n1", text)?, cluster.path(log))?;
        anyhow::Ok((run, pid_on(machine)?))
    };
    let end = |pid: &str| std::fs::remove_file(machine.path("/pid")).map_err(Into::into).and_then(|()| until_gone(pid));

    let (mut run, pid) = start("first.log")?;
    running.agents.clear();
    let _agent = machine.start_obedient()?;
    assert_eq!(run.exit_code()?, Some(1));
    assert_has(&run.log(), "n1: outcome unknown: its agent has restarted");
    end(&pid)?;

    let (mut run, pid) = start("second.log")?;
    running.daemon = None;
    assert_eq!(run.exit_code()?, Some(1));
    assert_has(&run.log(), "the command may run until its timeout");
    let _daemon = cluster.serve()?;
    cluster.wait("n1")?;
    end(&pid)?;
    assert_eq!(cluster.ok("run n1 -- cat count")?, "n1: ok\n  ran\n  ran\n");
    Ok(())
}
