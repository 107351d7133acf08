//! Secrets: made, set, rotated, and kept from everywhere that they do not belong.

use std::{fs, process::Command};

use anyhow::Result;
use base64::{Engine, prelude::BASE64_STANDARD};
use muster_tests::{
    command::Run,
    sandbox::{Cluster, RawNode, assert_has, block_on, until},
};

#[test]
fn all_four_kinds_are_generated_once() -> Result<()> {
    let body = "secrets: {b: {generate: bytes, length: 1024}, p: {generate: password}, w: {generate: passphrase}, k: {generate: ssh-key}}";
    let cluster = Cluster::new(body)?;
    assert_eq!(cluster.command("secret get b")?.outcome()?.stdout.len(), 1024);
    let password = cluster.ok("secret get p")?;
    assert!(password.len() == 32 && password.chars().all(|c| c.is_ascii_alphanumeric()));
    let passphrase = cluster.ok("secret get w")?;
    assert_eq!(
        passphrase.split('.').filter(|word| word.len() > 2 && word.chars().all(|c| c.is_ascii_lowercase())).count(),
        4
    );
    let mut key = tempfile::NamedTempFile::new()?;
    std::io::Write::write_all(&mut key, cluster.ok("secret get k")?.as_bytes())?;
    assert_has(&Command::new("ssh-keygen").arg("-yf").arg(key.path()).text()?, "ssh-ed25519 ");
    cluster.apply(&format!("{body}\nnodes: {{n1: {{}}}}"))?;
    assert_eq!(cluster.ok("secret get p")?, password);
    Ok(())
}

#[test]
fn set_drops_the_newline_of_a_single_line_and_refuses_what_makes_no_sense() -> Result<()> {
    let cluster = Cluster::new("secrets: {token: {}}")?;
    assert_has(&cluster.exits(1, "secret get token")?, "muster secret set token");
    for (typed, stored) in [("a b\n", "a b"), ("a\n\n", "a\n\n"), ("\u{feff}a\r\n", "a"), (" a", " a")] {
        cluster.set_secret("token", typed)?;
        assert_eq!(cluster.ok("secret get token")?, stored);
    }
    assert_has(&cluster.exits(2, "secret set token")?, "is empty");
    assert_has(&cluster.exits(2, "secret get tokn")?, "did you mean `token`?");
    assert_has(&cluster.exits(2, "secret rotate token")?, "is not generated");
    Ok(())
}

#[test]
fn set_keeps_every_byte_of_a_key_or_a_binary_value() -> Result<()> {
    let cluster = Cluster::new("secrets: {token: {}}")?;
    Command::new("ssh-keygen").args(["-q", "-N", "", "-t", "ed25519", "-f"]).arg(cluster.path("key")).run()?;
    for value in [&fs::read(cluster.path("key"))?[..], b"\xff\xfe\x80\n", b"a\0b\n", b"a\r\nb\r\n"] {
        fs::write(cluster.path("value"), value)?;
        let status =
            cluster.command("secret set token")?.stdin(fs::File::open(cluster.path("value"))?).output()?.status;
        assert!(status.success());
        assert_eq!(cluster.command("secret get token")?.outcome()?.stdout, value);
    }
    Ok(())
}

#[test]
fn the_directorys_password_is_refused_with_stray_line_ends() -> Result<()> {
    let directory = "directory: {type: ldap, base: dc=a, servers: [localhost], bind: {user: cn=b, secret: bind}}";
    let cluster = Cluster::new(&format!("secrets: {{bind: {{}}}}\n{directory}"))?;
    cluster.set_secret("bind", "right\r\n")?;
    for typed in ["wrong\n\n", "wrong\n  \n", "wrong\r", "w\0r\0"] {
        assert_has(&format!("{:#}", cluster.set_secret("bind", typed).unwrap_err()), "a single line");
    }
    assert_eq!(cluster.ok("secret get bind")?, "right");
    Ok(())
}

#[test]
fn an_unset_secret_holds_back_only_its_own_file() -> Result<()> {
    let cluster =
        Cluster::new("secrets: {late: {}}\nnodes: {n1: {config: {files: {/a: {secret: late}, /b: {content: x}}}}}")?;
    let (_daemon, machine) = (cluster.serve()?, cluster.machine("n1")?);
    let _agent = machine.start()?;
    until("only that file is left", || {
        let node = cluster.node("n1")?;
        let left = node["steps"]
            .as_array()
            .into_iter()
            .flatten()
            .filter(|step| step["state"] != "ok" && step["state"] != "skipped");
        Ok(left.map(|step| format!("{} {}", step["item"], step["state"])).eq([r#""/a" "waiting""#]))
    })?;
    assert_has(&cluster.ok("show n1")?, "Run `muster secret set late`.");
    assert!(machine.path("/b").exists() && !machine.path("/a").exists());
    cluster.set_secret("late", "value")?;
    cluster.wait("")?;
    assert_eq!(machine.read("/a")?, "value");
    Ok(())
}

#[test]
fn a_rotation_reaches_exactly_the_nodes_that_use_the_secret() -> Result<()> {
    let body = r#"
secrets: {key: {generate: password}}
nodes: {user: {ip: 127.0.0.1, config: {files: {/k: {content: "key={{ secret('key') }}"}}}}, other: {}}"#;
    let cluster = Cluster::new(body)?;
    let (_daemon, user) = (cluster.serve()?, cluster.machine("user")?);
    let _agent = user.start()?;
    cluster.wait("user")?;
    let before = user.read("/k")?;
    block_on(async {
        let mut other = RawNode::new(&cluster, "other")?;
        other.enrol().await?;
        let mut session = other.open().await?;
        session.update().await?;
        assert_eq!(cluster.json("secret rotate key")?["nodes"], "user");
        cluster.wait("user")?;
        assert_eq!(user.read("/k")?, format!("key={}", cluster.ok("secret get key")?));
        assert_ne!(user.read("/k")?, before);

        // The next thing that the other node hears is the next generation.
        cluster.apply(&format!("{body}\n# a comment"))?;
        let update = session.update().await?;
        assert_eq!((update.generation, update.assignment.is_none()), (2, true));
        Ok(())
    })
}

#[test]
fn planted_secrets_are_in_no_database_log_argument_or_output() -> Result<()> {
    const PLANTED: &str = "planted-5f1c9a7e-secret";
    let body = r#"
secrets: {set: {}, made: {generate: password}}
nodes: {n1: {config: {files: {/ok: {content: "{{ secret('set') }} {{ secret('made') }}"}, /blocked/f: {secret: set}}}}}"#;
    let cluster = Cluster::new(body)?;
    let (daemon, machine) = (cluster.serve()?, cluster.machine("n1")?);
    let mut seen = vec![cluster.set_secret("set", PLANTED)?.into_bytes()];
    machine.write("/blocked", "makes a step with a secret fail")?;
    let agent = machine.start()?;
    cluster.until("n1", "state", "failed")?;
    until("the secrets have arrived", || Ok(machine.read("/ok")?.contains(PLANTED)))?;

    for command in [
        "status",
        "show n1",
        "spec n1",
        "facts",
        "secret list",
        "export known-hosts",
        "apply muster.yaml",
        "wait --timeout 0s",
    ] {
        for format in ["text", "json"] {
            let output = cluster.command(&format!("{command} -o {format}"))?.outcome()?;
            // n1 has failed, so the wait does too.
            assert_eq!(output.status.code(), Some(i32::from(command.starts_with("wait"))), "{command}: {output:?}");
            seen.extend([output.stdout, output.stderr]);
        }
    }
    for command in ["status", "facts", "plan"] {
        let output = machine.command(command)?.outcome()?;
        seen.extend([output.stdout, output.stderr]);
    }
    cluster.ok("backup backup.age")?;
    for process in [&daemon, &agent] {
        seen.extend([process.log().into_bytes(), fs::read(format!("/proc/{}/cmdline", process.id()))?]);
    }
    for file in ["state/muster.db", "state/muster.db-wal", "backup.age"] {
        seen.push(fs::read(cluster.path(file))?);
    }
    let seen = seen.concat();
    assert!(holds(&seen, b"/blocked/f") && holds(&seen, b"CREATE TABLE"), "the search itself works");

    let key_file = machine.read("/etc/ssh/ssh_host_ed25519_key")?;
    let key = BASE64_STANDARD.decode(key_file.lines().filter(|line| !line.starts_with('-')).collect::<String>())?;
    // Where OpenSSH's format has an ed25519 key's private half.
    let host_key = &key[161..193];
    assert!(holds(key_file.as_bytes(), host_key), "the search finds a key in its own file");
    let token = RawNode::new(&cluster, "n1")?.settings.token.expose().clone();
    let (made, user_data) = (cluster.ok("secret get made")?, cluster.ok("user-data n1")?);
    for secret in [PLANTED.as_bytes(), made.as_bytes(), host_key] {
        assert!(!holds(&seen, secret) && !holds(user_data.as_bytes(), secret), "{}", secret.escape_ascii());
    }
    assert!(!holds(&seen, token.as_bytes()));
    Ok(())
}

/// As it is, or within base64 that starts at any byte and has its lines broken anywhere.
fn holds(bytes: &[u8], secret: &[u8]) -> bool {
    let has = |bytes: &[u8], part: &[u8]| bytes.windows(part.len()).any(|window| window == part);
    let unbroken: Vec<_> = bytes.iter().copied().filter(|byte| *byte != b'\n').collect();
    let encoded = |start: usize| BASE64_STANDARD.encode(&secret[start..][..(secret.len() - start) / 3 * 3]);
    has(bytes, secret) || (0..3).any(|start| has(&unbroken, encoded(start).as_bytes()))
}
