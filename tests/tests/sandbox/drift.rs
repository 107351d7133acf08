//! `muster drift`: each repair is reported, and what it overwrote is kept.

use std::{fs, os::unix::fs::PermissionsExt};

use anyhow::{Context, Result};
use muster_tests::sandbox::{Cluster, Machine, assert_has};
use serde_json::Value;

use crate::running::Running;

const FILES: &str = r#"
      /etc/a: {content: "one\ntwo\n"}
      /etc/key: {content: "password={{ secret('word') }}\n"}
      /etc/link: {link: /etc/a}
      /etc/old: {absent: true}
      /etc/shared: {block: ours}
      /srv/data: {directory: true, mode: "0750"}
      /run/note: {content: x}"#;

fn inventory(files: &str) -> String {
    format!("secrets: {{word: {{generate: password}}}}\nnodes: {{'n[1-3]': {{}}}}\nroles:\n  all:\n    files:{files}")
}

/// Each as "NODES WHAT", sorted.
fn repairs(drift: &Value) -> Vec<String> {
    let line = |it: &Value| [&it["nodes"], &it["what"]].map(|part| part.as_str().unwrap_or_default()).join(" ");
    let mut lines: Vec<_> = drift["repairs"].as_array().into_iter().flatten().map(line).collect();
    lines.sort();
    lines
}

fn kept(drift: &Value, machine: &Machine, what: &str) -> Result<String> {
    let repair = drift["repairs"].as_array().into_iter().flatten().find(|it| it["what"].to_string().contains(what));
    machine.read(repair.and_then(|it| it["kept"]["n1"].as_str()).with_context(|| format!("no copy for {what}"))?)
}

#[test]
fn each_repair_is_reported_and_folded_and_no_edit_is_lost_or_shown() -> Result<()> {
    let Running { cluster, machines, agents: _agents, daemon: _daemon } = &Running::ready(&inventory(FILES), 3)?;
    assert_eq!(cluster.ok("drift --now")?, "Nothing was repaired.\n");
    let (n1, word) = (&machines[0], cluster.ok("secret get word")?);
    machines[..2].iter().try_for_each(|machine| machine.write("/etc/a", "one\nthree\nfour\n"))?;
    let edited_key = format!("password={word}\nother=hunter2\n");
    n1.write("/etc/key", &edited_key)?;
    n1.write("/etc/old", "back")?;
    n1.write("/etc/shared", &n1.read("/etc/shared")?.replace("ours", "mine"))?;
    fs::remove_file(n1.path("/etc/link"))?;
    fs::set_permissions(n1.path("/srv/data"), fs::Permissions::from_mode(0o777))?;
    fs::remove_file(n1.path("/run/note"))?;
    // The rest of this file is not Muster's.
    machines[2].write("/etc/shared", &(machines[2].read("/etc/shared")? + "theirs\n"))?;
    fs::set_permissions(machines[2].path("/etc/a"), fs::Permissions::from_mode(0o666))?;

    let drift = cluster.json("drift --now")?;
    let expected = [
        "n1 /etc/key was edited (lines: +1 -0)",
        "n1 /etc/link was removed",
        "n1 /etc/old had come back",
        "n1 /etc/shared was edited (lines: +1 -1)",
        "n1 create /run/note",
        "n1 make /srv/data a directory of mode 0750",
        "n3 /etc/a was given the mode 0666",
        "n[1-2] /etc/a was edited (lines: +2 -1)",
    ];
    assert_eq!(repairs(&drift), expected);
    assert_eq!([n1.read("/etc/a")?, kept(&drift, n1, "/etc/a was edited")?], ["one\ntwo\n", "one\nthree\nfour\n"]);
    assert_eq!([kept(&drift, n1, "/etc/key")?, kept(&drift, n1, "/etc/old")?], [edited_key, "back".into()]);
    assert_has(&kept(&drift, n1, "/etc/shared")?, "mine");
    let directory = n1.path("/var/lib/muster-agent/kept");
    for path in fs::read_dir(&directory)?.map(|entry| entry.unwrap().path()).chain([directory]) {
        assert_eq!(fs::metadata(path)?.permissions().mode() & 0o077, 0);
    }
    let shown = [drift.to_string(), cluster.ok("drift --all")?, cluster.ok("logs n1")?, cluster.ok("show n1 --all")?];
    assert!(shown.iter().all(|text| !text.contains(word.trim()) && !text.contains("hunter2")), "{shown:?}");

    machines[1].write("/etc/a", "one\nthree\nfour\n")?;
    assert_has(&cluster.ok("drift n2 --now")?, "n2  files: /etc/a was edited (lines: +2 -1) (2 times since 20");
    Ok(())
}

#[test]
fn a_change_of_the_spec_is_no_drift_but_an_edit_that_it_overwrites_is() -> Result<()> {
    let cluster = Cluster::new(&inventory(FILES))?;
    let (_daemon, machine) = (cluster.serve()?, cluster.machine("n1")?);
    machine.write("/etc/a", "the image's own")?;
    machine.converge()?;
    let second = FILES.replace("two", "2").replace("ours", "new").replace("0750", "0700");
    for files in [&second, FILES] {
        cluster.apply(&inventory(files))?;
        cluster.ok("secret rotate word")?;
        cluster.ok("rotate-host-keys n1")?;
        machine.converge()?;
    }
    // A boot empties /run.
    machine.write("/proc/sys/kernel/random/boot_id", "another")?;
    fs::remove_file(machine.path("/run/note"))?;
    machine.converge()?;
    assert_eq!(repairs(&cluster.json("drift")?), [""; 0]);
    assert!(!machine.path("/var/lib/muster-agent/kept").exists());

    machine.write("/etc/a", "by hand")?;
    machine.write("/etc/key", "also by hand")?;
    cluster.apply(&inventory(" {/etc/a: {content: third}}"))?;
    machine.converge()?;
    let drift = cluster.json("drift")?;
    assert_eq!(repairs(&drift), ["n1 /etc/a was edited", "n1 /etc/key was edited"]);
    assert_eq!([kept(&drift, &machine, "/etc/a")?, kept(&drift, &machine, "/etc/key")?], ["by hand", "also by hand"]);
    assert!(!machine.path("/etc/key").exists());
    Ok(())
}

#[test]
fn an_edit_that_cannot_be_kept_is_not_overwritten() -> Result<()> {
    let cluster = Cluster::new(&inventory(FILES))?;
    let (_daemon, machine) = (cluster.serve()?, cluster.machine("n1")?);
    machine.converge()?;
    machine.write("/var/lib/muster-agent/kept", "in the way")?;
    machine.write("/etc/a", "by hand")?;
    assert_has(&machine.fails_within("2m")?, "/var/lib/muster-agent/kept");
    assert_eq!(machine.read("/etc/a")?, "by hand");
    Ok(())
}
