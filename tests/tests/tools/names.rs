//! The inventory takes the keys and the names that their own programs take.

use std::{fs, process::Command};

use anyhow::Result;
use muster_proto::UnitName;
use muster_tests::{
    command::{Run, printed},
    sandbox::{Cluster, assert_has},
};
use serde_json::json;

#[test]
fn check_and_ssh_keygen_agree_on_lines_of_authorized_keys() -> Result<()> {
    let cluster = Cluster::blank()?;
    let generate = |kind: &str, bits: &str| {
        let path = cluster.path(format!("{kind}{bits}"));
        Command::new("ssh-keygen").args(["-q", "-N", "", "-C", "", "-t", kind, "-b", bits, "-f"]).arg(&path).run()?;
        anyhow::Ok(fs::read_to_string(path.with_extension("pub"))?.trim().to_owned())
    };
    let key = generate("ed25519", "256")?;
    for (line, is_valid) in [
        (generate("rsa", "2048")?, true),
        (generate("ecdsa", "384")?, true),
        (generate("ecdsa", "521")?, true),
        (format!(r#"command="du -s /srv" {key}"#), true),
        (format!(r#"restrict,command="echo \"a, b\"",from="10.0.0.0/8,!10.1.*" {key} Zoë's laptop"#), true),
        (format!("cert-authority,principals=\"a,b\"\t{}", key.replace(' ', "   ")), true),
        (format!(r#"command="du -s /srv {key}"#), false),
        (format!("command=du -s {key}"), false),
        (key[..key.len() - 4].to_owned(), false),
        (key.replace("ssh-ed25519", "ssh-rsa"), false),
    ] {
        let theirs = Command::new("ssh-keygen").args(["-l", "-f", "-"]).input(&format!("{line}\n"))?.outcome()?;
        assert_eq!(theirs.status.success(), is_valid, "{line}: {}", printed(&theirs));
        cluster.write(&format!("admin: {}", json!({"user": "ops", "ssh_keys": [line]})))?;
        cluster.exits(if is_valid { 0 } else { 2 }, "check muster.yaml")?;
    }
    // A real private key, as opposed to the shape of one.
    cluster.write("nodes: {n1: {config: {files: {/k: {source: ed25519256}}}}}")?;
    assert_has(&cluster.exits(2, "check muster.yaml")?, "ed25519256:1:1: this is a private key");
    Ok(())
}

#[test]
#[ignore = "needs systemd-analyze: run make test as root"]
fn muster_and_systemd_agree_on_the_names_of_units() -> Result<()> {
    let directory = tempfile::tempdir()?;
    let long = "a".repeat(247);
    let valid = ["worker@a", "worker@", "a@b@c", "a@.b", r"\x2da", r"a@dev-a\x2db", "_a", "a@b.path", &long];
    let names = valid.map(|name| (name, true)).into_iter().chain(["@a", "a+b", "a b", "é"].map(|name| (name, false)));
    for (name, is_valid) in names {
        let unit = format!("{name}.service");
        fs::write(directory.path().join(&unit), "[Service]\nExecStart=/bin/true\n")?;
        let theirs =
            Command::new("systemd-analyze").args(["verify", "--man=no"]).arg(directory.path().join(&unit)).outcome()?;
        assert_eq!(theirs.status.success(), is_valid, "{unit}: {}", printed(&theirs));
        assert_eq!(unit.parse::<UnitName>().ok().map(|name| name.unit()), is_valid.then_some(unit));
    }
    Ok(())
}
