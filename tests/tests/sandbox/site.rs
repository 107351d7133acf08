//! A site that is kept in git and applied from CI, and machines that already run.

use std::{fs, process::Command};

use anyhow::Result;
use muster_tests::{
    command::{Run, printed},
    sandbox::{Cluster, assert_has},
};
use serde_json::json;

fn role(keys: &str) -> String {
    format!("nodes: {{n1: {{}}}}\nroles: {{all: {keys}}}\n")
}

#[test]
fn a_generation_holds_its_included_files_and_history_says_where_it_came_from() -> Result<()> {
    let cluster = Cluster::blank()?;
    let git = |arguments: &str| {
        let mut git = Command::new("git");
        git.current_dir(cluster.path("")).args(["-c", "user.name=test", "-c", "user.email=test@example.org"]);
        git.args(arguments.split(' ')).text()
    };
    let include = |text: &str| {
        fs::write(cluster.path("roles/all.yaml"), role(&format!("{{files: {{/f: {{content: {text}}}}}}}")))
    };
    fs::create_dir(cluster.path("roles"))?;
    include("one")?;
    cluster.write("include: ['roles/*.yaml']")?;
    ["init", "add .", "commit -m first"].into_iter().try_for_each(|arguments| git(arguments).map(drop))?;
    cluster.ok("apply muster.yaml --create --message first-try")?;
    let (_daemon, machine) = (cluster.serve()?, cluster.machine("n1")?);
    cluster.exits(0, "plan muster.yaml --exit-code")?;
    assert_has(&cluster.ok("spec n1 --explain")?, "roles/all.yaml, line 2");

    include("two")?;
    assert_has(&cluster.exits(3, "plan muster.yaml --exit-code")?, "two");
    cluster.ok("plan muster.yaml")?;
    cluster.ok("apply muster.yaml")?;
    machine.converge()?;
    assert_eq!(machine.read("/f")?, "two");

    fs::remove_dir_all(cluster.path("roles"))?;
    cluster.exits(2, "plan muster.yaml --exit-code")?;
    cluster.ok("rollback --message undo")?;
    machine.converge()?;
    assert_eq!(machine.read("/f")?, "one");
    assert_has(&cluster.ok("inventory 2 --file ./roles/all.yaml")?, "content: two");

    let (history, commit) = (cluster.json("history")?, git("rev-parse HEAD")?);
    for (index, (message, uncommitted)) in [("first-try", false), ("", true), ("undo", false)].into_iter().enumerate() {
        let row = &history["generations"][index];
        assert_eq!(
            json!([row["message"], row["uncommitted"], row["commit"]]),
            json!([message, uncommitted, commit.trim()])
        );
        assert!(row["who"].as_str().is_some_and(|who| !who.is_empty()), "{row}");
    }
    assert_has(&cluster.ok("history")?, &format!("{}+changes", &commit[..12]));
    Ok(())
}

#[test]
fn a_secret_from_the_environment_or_a_file_is_stored_with_the_apply() -> Result<()> {
    let cluster = Cluster::blank()?;
    let inventory =
        role("{files: {/a: {secret: a}, /b: {secret: b}}}") + "secrets: {a: {env: SITE_A}, b: {file: b.key}}\n";
    let with = |value: &str, arguments: &str| cluster.command(arguments)?.env("SITE_A", value).outcome();
    cluster.write(&inventory)?;
    cluster.ok("check muster.yaml")?;
    fs::write(cluster.path("b.key"), "\u{feff}from-a-vault\r\n")?;
    assert!(with("hunter2", "apply muster.yaml --create")?.status.success());
    let (_daemon, machine) = (cluster.serve()?, cluster.machine("n1")?);
    let values = || anyhow::Ok([machine.converge().and_then(|_| machine.read("/a"))?, machine.read("/b")?]);
    assert_eq!(values()?, ["hunter2", "from-a-vault"]);

    fs::remove_file(cluster.path("b.key"))?;
    assert_has(&cluster.exits(0, "apply muster.yaml")?, "stays as it is");
    assert_eq!(with("hunter2", "plan muster.yaml --exit-code")?.status.code(), Some(0));
    let plan = with("hunter3", "plan muster.yaml --exit-code")?;
    assert!(plan.status.code() == Some(3) && !printed(&plan).contains("hunter"), "{}", printed(&plan));
    assert!(!with("hunter3", "apply muster.yaml --if-generation 7")?.status.success());
    assert_eq!(values()?, ["hunter2", "from-a-vault"]);

    assert_has(&printed(&with("hunter3", "apply muster.yaml")?), "stored a new value of a");
    assert_eq!(values()?, ["hunter3", "from-a-vault"]);
    let found = Command::new("grep").args(["-rlE", "hunter|from-a-vault"]).arg(cluster.path("state")).outcome()?;
    assert_eq!(found.status.code(), Some(1), "{}", printed(&found));
    Ok(())
}

#[test]
fn a_node_takes_the_branch_of_its_family_and_of_no_other_role() -> Result<()> {
    let cluster = Cluster::new(
        "nodes: {'n[1-3]': {roles: [r]}}\nsecrets: {s: {generate: password}}
roles:
  r: {os: {debian: {files: {/f: {content: apt}}}, rhel: {files: {/f: {content: dnf}}}}}
  other: {os: {rhel: {files: {/s: {secret: s}}}}}",
    )?;
    assert_eq!(cluster.json("spec n1")?["os"]["rhel"]["files"]["/f"]["content"], "dnf");
    let _daemon = cluster.serve()?;
    for (name, release, text) in
        [("n1", "ID=rocky\nID_LIKE=\"rhel centos\"\n", "dnf"), ("n2", "ID=ubuntu\nID_LIKE=debian\n", "apt")]
    {
        let machine = cluster.machine(name)?;
        machine.write("/etc/os-release", release)?;
        machine.converge()?;
        assert_eq!(machine.read("/f")?, text);
        assert_eq!(cluster.json(&format!("spec {name}"))?["files"]["/f"]["content"], text);
        assert!(!machine.command("secret")?.arg("s").outcome()?.status.success());
    }
    cluster.wait_even_offline("n[1-2]")?;

    let machine = cluster.machine("n3")?;
    machine.write("/etc/os-release", "ID=alpine\n")?;
    let _agent = machine.start()?;
    muster_tests::sandbox::until("it says why", || {
        Ok(cluster.ok("show n3")?.contains("neither the Debian nor the RHEL"))
    })?;
    assert!(!machine.path("/f").exists());
    Ok(())
}

#[test]
fn a_block_and_an_absence_are_planned_repaired_and_undone() -> Result<()> {
    let cluster = Cluster::new(&role("{}"))?;
    let (_daemon, machine) = (cluster.serve()?, cluster.machine("n1")?);
    machine.write("/etc/default/grub", "A=1\n")?;
    machine.write("/etc/old.conf", "old")?;
    let edits = |lines: &str| {
        role(&format!(
            "{{files: {{/etc/default/grub: {{block: '{lines}'}}, /etc/new: {{block: x}}, /etc/old.conf: {{absent: true}}}}}}"
        ))
    };
    cluster.write(&edits("B=2"))?;
    let plan = cluster.ok("plan muster.yaml")?;
    ["B=2", "absent"].iter().for_each(|part| assert_has(&plan, part));
    cluster.apply(&edits("B=2"))?;
    machine.converge()?;
    let settings = || {
        let text = machine.read("/etc/default/grub")?;
        anyhow::Ok(text.lines().filter(|line| !line.starts_with('#')).collect::<Vec<_>>().join(" "))
    };
    assert_eq!((&*settings()?, machine.path("/etc/old.conf").exists()), ("A=1 B=2", false));
    assert_has(&machine.converge()?, " 0 changes");

    machine.write("/etc/default/grub", &(machine.read("/etc/default/grub")?.replace("B=2", "B=0") + "C=3\n"))?;
    machine.write("/etc/old.conf", "again")?;
    let plan = machine.command("plan")?.text()?;
    ["/etc/default/grub", "/etc/old.conf"].iter().for_each(|path| assert_has(&plan, path));
    machine.converge()?;
    assert_eq!((&*settings()?, machine.path("/etc/old.conf").exists()), ("A=1 B=2 C=3", false));

    cluster.apply(&edits("B=4"))?;
    machine.converge()?;
    assert_eq!(settings()?, "A=1 B=4 C=3");
    cluster.apply(&role("{}"))?;
    machine.converge()?;
    assert_eq!([machine.read("/etc/default/grub")?, machine.read("/etc/old.conf")?], ["A=1\nC=3\n", "old"]);
    assert!(!machine.path("/etc/new").exists());
    Ok(())
}

#[test]
fn a_proxy_and_a_block_in_one_file_come_and_go_together() -> Result<()> {
    let cluster = Cluster::new(&role("{}"))?;
    let (_daemon, machine) = (cluster.serve()?, cluster.machine("n1")?);
    machine.write("/etc/environment", "A=1\n")?;
    let _agent = machine.start()?;
    for _ in 0..3 {
        cluster.apply(&role("{proxy: {url: 'http://127.0.0.1:3128'}, files: {/etc/environment: {block: B=2}}}"))?;
        cluster.wait("")?;
        ["A=1\n", "B=2\n", "http_proxy="]
            .iter()
            .for_each(|part| assert_has(&machine.read("/etc/environment").unwrap(), part));
        cluster.apply(&role("{}"))?;
        cluster.wait("")?;
        assert_eq!(machine.read("/etc/environment")?, "A=1\n");
    }
    Ok(())
}

#[test]
fn any_kind_of_file_follows_any_other_and_the_original_comes_back() -> Result<()> {
    let cluster = Cluster::new(&role("{}"))?;
    let (_daemon, machine) = (cluster.serve()?, cluster.machine("n1")?);
    let _agent = machine.start()?;
    machine.write("/f", "theirs\n")?;
    machine.write("/served", "fetched")?;
    let sum = Command::new("sha256sum").arg(machine.path("/served")).text()?;
    let url = format!("url: 'file:///served', sha256: '{}'", &sum[..64]);
    let kinds = [
        ("content: ours", Some("ours")),
        ("block: b", Some("theirs\nb")),
        ("absent: true", None),
        (&url, Some("fetched")),
    ];
    // Every ordered pair.
    for (keys, text) in [0, 1, 0, 2, 0, 3, 1, 2, 1, 3, 2, 3, 0].map(|index| kinds[index]) {
        cluster.apply(&role(&format!("{{files: {{/f: {{{keys}}}}}}}")))?;
        cluster.wait("")?;
        let found = machine.read("/f").ok();
        let found = found.map(|text| text.lines().filter(|line| !line.starts_with('#')).collect::<Vec<_>>().join("\n"));
        assert_eq!(found.as_deref(), text, "{keys}");
    }
    cluster.apply(&role("{}"))?;
    cluster.wait("")?;
    assert_eq!(machine.read("/f")?, "theirs\n");
    Ok(())
}

#[test]
fn install_makes_a_machine_one_node_and_no_other() -> Result<()> {
    let cluster = Cluster::new(crate::PAIR)?;
    let (_daemon, machine) = (cluster.serve()?, cluster.machine_with("")?);
    assert_eq!(machine.install("#cloud-config\n")?.status.code(), Some(2));
    assert!(!machine.path("/etc").exists());

    machine.write("/etc/ssh/ssh_host_ed25519_key", "its own")?;
    for text in [cluster.ok("user-data n1")?, cluster.ok("user-data n1")?.replace('\n', "\r\n")] {
        machine.install_and_converge(&text)?;
    }
    assert_eq!(machine.read("/etc/motd")?, "hello n1");
    assert_eq!(machine.read("/var/lib/muster-agent/earlier-host-keys/ssh_host_ed25519_key")?, "its own");
    assert_has(&printed(&machine.install(&cluster.ok("user-data n2")?)?), "already n1");
    Ok(())
}
