//! Each recovery that the manual describes, by the manual's own commands.

use std::{
    fs,
    os::unix::fs::{MetadataExt, symlink},
    time::Duration,
};

use anyhow::Result;
use muster_tests::{
    command::{Run, printed},
    manual::Section,
    sandbox::{Cluster, Fleet, Process, assert_has, free_address, until},
};

use crate::PAIR;

const PATIENCE: Duration = Duration::from_secs(120);
const HOST_KEY: &str = "/etc/ssh/ssh_host_ed25519_key.pub";
const SECRETS: &str = "
secrets: {made: {generate: password}, given: {}}
nodes: {'n[1-4]': {}}
roles: {all: {files: {/made: {secret: made}, /given: {secret: given}}}}";

fn back_up(cluster: &Cluster) -> Result<()> {
    let [backup] = Section::recovery("Making a backup")?.blocks()?;
    cluster.shell().run(&backup).map(drop)
}

/// Also points the test's own commands at the restored state, and starts its controller.
fn restore(cluster: &Cluster, lost: Process) -> Result<Process> {
    let section = Section::recovery("Restoring")?;
    let [restore] = section.blocks()?;
    drop(lost);
    fs::remove_dir_all(cluster.path("state"))?;
    cluster.shell().run(&restore)?;
    symlink("restored", cluster.path("state"))?;
    section.command("serve")?;
    cluster.serve()
}

fn resume(cluster: &Cluster) -> Result<()> {
    let [resume] = Section::recovery("Resuming")?.blocks()?;
    cluster.shell().run(&resume).map(drop)
}

fn stop_cleanly(mut daemon: Process) -> Result<()> {
    daemon.ask_to_stop()?;
    until("the controller has stopped", || Ok(!daemon.is_running()))
}

#[test]
fn a_running_controller_writes_back_a_key_that_is_damaged_or_gone() -> Result<()> {
    let (cluster, [cure, _]) = (Cluster::new(SECRETS)?, Section::recovery("A damaged master key")?.blocks()?);
    let (daemon, path) = (cluster.serve()?, cluster.path("state/master.key"));
    let (key, secret) = (fs::read(&path)?, cluster.ok("secret get made")?);
    back_up(&cluster)?;
    for damage in [Some(&[7; 32][..]), Some(b""), None] {
        damage.map_or_else(|| fs::remove_file(&path), |bytes| fs::write(&path, bytes))?;
        let report = cluster.exits(1, "doctor")?;
        assert_has(&report, "fail  key         state/master.key is ");
        assert_has(&report, "run `muster backup FILE` now");
        assert_has(&cluster.shell().run(&cure)?, "ok    key");
        assert_eq!((fs::read(&path)?, fs::metadata(&path)?.mode() & 0o777), (key.clone(), 0o600));
    }
    assert_eq!(cluster.shell().run("cat state/master.key.damaged-*")?, "\x07".repeat(32));
    cluster.ok("--state proof restore cluster.age")?;
    assert_eq!(cluster.ok("--state proof secret get made")?, secret);

    fs::write(&path, "damaged")?;
    stop_cleanly(daemon)?;
    assert_eq!(cluster.ok("secret get made")?, secret);
    Ok(())
}

#[test]
fn a_controller_writes_its_key_into_no_other_state_and_through_no_link() -> Result<()> {
    let cluster = Cluster::new(PAIR)?;
    let daemon = cluster.serve()?;
    fs::rename(cluster.path("state"), cluster.path("aside"))?;
    cluster.apply(PAIR)?;
    let key = fs::read(cluster.path("state/master.key"))?;
    stop_cleanly(daemon)?;
    assert_eq!(fs::read(cluster.path("state/master.key"))?, key);

    fs::rename(cluster.path("state/master.key"), cluster.path("vault"))?;
    symlink("../vault", cluster.path("state/master.key"))?;
    let _daemon = cluster.serve()?;
    fs::remove_file(cluster.path("vault"))?;
    back_up(&cluster)?;
    assert!(cluster.path("state/master.key").is_symlink() && !cluster.path("vault").exists());
    cluster.ok("--state proof restore cluster.age")?;
    assert_eq!(fs::read(cluster.path("proof/master.key"))?, key);
    Ok(())
}

#[test]
fn a_stopped_controller_takes_its_key_from_an_old_backup_and_loses_nothing() -> Result<()> {
    let (cluster, [_, cure]) = (Cluster::new(SECRETS)?, Section::recovery("A damaged master key")?.blocks()?);
    back_up(&cluster)?;
    cluster.set_secret("given", "later")?;
    let (path, backup) = (cluster.path("state/master.key"), fs::read(cluster.path("cluster.age"))?);
    for damage in [Some(&[7; 32][..]), Some(b"short"), None] {
        damage.map_or_else(|| fs::remove_file(&path), |bytes| fs::write(&path, bytes))?;
        let report = cluster.exits(1, "doctor")?;
        assert_has(&report, "fail  key ");
        assert_has(&report, "`muster --state spare restore BACKUP`");
        cluster.exits(1, "backup cluster.age")?;
        assert_eq!(fs::read(cluster.path("cluster.age"))?, backup);
        cluster.shell().run(&cure)?;
        assert_eq!(fs::metadata(&path)?.mode() & 0o777, 0o600);
        assert_has(&cluster.ok("secret get given")?, "later");
    }
    assert_eq!(cluster.json("status")?["paused"], false);
    Ok(())
}

#[test]
fn what_is_repeated_during_the_pause_holds_after_it() -> Result<()> {
    let (cluster, steps) = (Cluster::new(SECRETS)?, Section::recovery("Resuming")?);
    cluster.set_secret("given", "old")?;
    let daemon = cluster.serve()?;
    let [kept, stolen, leaked, other] = ["n1", "n2", "n3", "n4"].map(|name| cluster.machine(name).unwrap());
    let _agents = [kept.start()?, other.start()?];
    stolen.converge()?;
    cluster.wait("n1,n4")?;
    cluster.command("login")?.env("MUSTER_CREDENTIALS", "eve").input(&cluster.ok("operator add eve")?)?.run()?;
    let as_eve = || cluster.command(&format!("--controller {} status", cluster.address));
    as_eve()?.env("MUSTER_CREDENTIALS", "eve").run()?;
    let (old_secret, old_host_key) = (kept.read("/made")?, kept.read(HOST_KEY)?);
    back_up(&cluster)?;
    let changes = format!(
        "muster {} n2; muster {} n3; muster {} n1; echo new | muster {} given; muster {} made; muster {} eve",
        steps.command("revoke")?,
        steps.command("reset --new-token")?,
        steps.command("rotate-host-keys")?,
        steps.command("secret set")?,
        steps.command("secret rotate")?,
        steps.command("operator remove")?,
    );
    cluster.shell().run(&changes)?;
    cluster.wait("n1,n4")?;

    let _daemon = restore(&cluster, daemon)?;
    cluster.shell().until_online(&["n1", "n4"], PATIENCE)?;
    cluster.shell().run(&changes)?;
    let _rebuilt = cluster.machine("n3")?.start()?;
    resume(&cluster)?;
    assert_has(&stolen.refusal()?, "revoked");
    assert_has(&leaked.refusal()?, "token is not valid");
    assert!(kept.read("/made")? != old_secret && kept.read(HOST_KEY)? != old_host_key);
    assert_eq!([kept.read("/given")?, other.read("/made")?], ["new".into(), kept.read("/made")?]);
    assert!(!as_eve()?.env("MUSTER_CREDENTIALS", "eve").outcome()?.status.success());
    Ok(())
}

#[test]
fn operators_that_a_backup_lacks_are_invited_again() -> Result<()> {
    let (cluster, table) = (Cluster::new(PAIR)?, Section::recovery("Resuming")?);
    let run_as = |name: &str, arguments: &str, input: &str| {
        let mut command = cluster.command(&format!("--controller {} {arguments}", cluster.address))?;
        command.env("MUSTER_CREDENTIALS", name).input(input)?.outcome()
    };
    let daemon = cluster.serve()?;
    let open = cluster.ok("operator add ada")?;
    back_up(&cluster)?;
    assert!(run_as("bob", "login", &cluster.ok("operator add bob")?)?.status.success());
    let _daemon = restore(&cluster, daemon)?;
    assert_has(&printed(&run_as("ada", "login", &open)?), "the invitation is not valid");
    assert!(!run_as("bob", "status", "")?.status.success());
    for name in ["ada", "bob"] {
        let invitation = cluster.ok(&table.command("operator add NAME")?.replace("NAME", name))?;
        let said = printed(&run_as(name, "login", &invitation)?) + &printed(&run_as(name, "status", "")?);
        assert_has(&said, "2 pending");
    }
    Ok(())
}

#[test]
fn nodes_that_were_rebuilt_after_the_backup_are_reset_again() -> Result<()> {
    let (cluster, table) = (Cluster::new(PAIR)?, Section::recovery("Resuming")?);
    let (daemon, old) = (cluster.serve()?, cluster.machine("n1")?);
    old.converge()?;
    cluster.ok("revoke n2")?;
    back_up(&cluster)?;
    cluster.ok("reset n[1-2]")?;
    let (new, once_revoked) = (cluster.machine("n1")?, cluster.machine("n2")?);
    new.converge()?;
    once_revoked.converge()?;

    let _daemon = restore(&cluster, daemon)?;
    assert_has(&once_revoked.refusal()?, "revoked");
    cluster.ok("apply muster.yaml")?;
    cluster.ok(&table.command("reset NODE")?.replace("NODE", "n[1-2]"))?;
    assert_has(&old.refusal()?, "banned");
    let _agents = [new.start()?, cluster.machine("n2")?.start()?];
    cluster.wait("")
}

#[test]
fn a_dead_token_and_an_expired_certificate_that_the_backup_lacks_need_a_reset() -> Result<()> {
    let (cluster, table) = (Cluster::new(PAIR)?, Section::recovery("Resuming")?);
    let daemon = cluster.serve_with("--node-certificate-lifetime 4s")?;
    let (sleeper, unspent) = (cluster.machine("n1")?, cluster.machine("n2")?);
    back_up(&cluster)?;
    sleeper.converge()?;
    std::thread::sleep(Duration::from_secs(6));
    let _daemon = restore(&cluster, daemon)?;
    cluster.ok("apply muster.yaml")?;
    for (name, machine) in [("n1", sleeper), ("n2", unspent)] {
        assert_has(&machine.refusal()?, "dead since the controller was restored");
        cluster.ok(&table.command("reset NODE")?.replace("NODE", name))?;
        machine.converge()?;
        assert_eq!(cluster.node(name)?["generation"], 2);
    }
    Ok(())
}

#[test]
fn a_node_that_was_added_after_the_backup_runs_on_and_is_rebuilt_from_new_user_data() -> Result<()> {
    let cluster = Cluster::new(&PAIR.replace("n[1-2]", "n1"))?;
    let (daemon, _first) = (cluster.serve()?, cluster.machine("n1")?.start()?);
    back_up(&cluster)?;
    cluster.apply(PAIR)?;
    let (added, outdated) = (cluster.machine("n2")?, cluster.machine("n2")?);
    let agent = added.start()?;
    cluster.wait("")?;
    let host_key = added.read(HOST_KEY)?;

    let _daemon = restore(&cluster, daemon)?;
    cluster.shell().until_online(&["n1"], PATIENCE)?;
    resume(&cluster)?;
    assert_ne!(added.read(HOST_KEY)?, host_key);
    drop(agent);
    cluster.ok("reset n2")?;
    assert_has(&outdated.refusal()?, "token is not valid");
    cluster.machine("n2")?.converge().map(drop)
}

#[test]
#[ignore = "needs PostgreSQL: run make test as root"]
fn a_lost_postgresql_database_is_restored_under_two_controllers() -> Result<()> {
    let (mut fleet, steps) = (Fleet::serving(2, PAIR)?, Section::of("controllers.md", "Restoring")?);
    let machine = fleet.cluster.machine("n1")?;
    let _agent = machine.start()?;
    fleet.cluster.wait("n1")?;
    back_up(&fleet.cluster)?;
    fleet.cluster.apply(&PAIR.replace("hello", "later"))?;
    fleet.cluster.wait("n1")?;
    fleet.daemons.fill_with(|| None);
    fleet.postgres.sql("postgres", "DROP DATABASE muster WITH (FORCE)")?;

    fleet.postgres.sql("postgres", "CREATE DATABASE second OWNER muster")?;
    let url = format!("{}/second", fleet.postgres.url().trim_end_matches("/muster"));
    let [restore] = Section::recovery("Restoring")?.blocks()?;
    fleet.cluster.shell().run(&format!("{restore}MUSTER_DATABASE={url} muster {}", steps.command("migrate")?))?;
    (0..2).try_for_each(|index| fleet.start_with(index, "", &url))?;
    fleet.cluster.shell().until_online(&["n1"], PATIENCE)?;
    assert_eq!(
        (fleet.json(1, "status")?["paused"].as_bool(), machine.read("/etc/motd")?),
        (Some(true), "later n1".into())
    );
    fleet.cluster.write(&PAIR.replace("hello", "resumed"))?;
    fleet.ok(1, &format!("{} muster.yaml", steps.command("apply")?))?;
    fleet.cluster.wait("n1")?;
    assert_eq!(machine.read("/etc/motd")?, "resumed n1");
    // The backup from before the loss is still this cluster's past.
    back_up(&fleet.cluster)
}

#[test]
fn a_node_is_rebuilt_whether_the_reset_or_the_launch_comes_first() -> Result<()> {
    let (cluster, steps) = (Cluster::new(PAIR)?, Section::of("operating.md", "Rebuilding a node")?);
    let (_daemon, reset) = (cluster.serve()?, steps.command("reset NODE")?.replace("NODE", "n1"));
    let [first, second, third] = [(); 3].map(|()| cluster.machine("n1").unwrap());
    first.converge()?;
    cluster.ok(&reset)?;
    second.converge()?;

    let early = third.start()?;
    early.until_logged("already used")?;
    cluster.ok(&reset)?;
    cluster.wait("n1")?;
    assert_eq!([second.read(HOST_KEY)?, third.read(HOST_KEY)?], [first.read(HOST_KEY)?, first.read(HOST_KEY)?]);
    Ok(())
}

#[test]
fn nothing_that_a_stolen_node_held_is_of_use_afterwards() -> Result<()> {
    let steps = Section::of("operating.md", "A stolen or retired node")?;
    let shared = "all: {ssh: {host_keys: {shared_by: prefix}}, ";
    let cluster = Cluster::new(&SECRETS.replace("1-4", "1-2").replace("all: {", shared))?;
    cluster.set_secret("given", "old")?;
    let (_daemon, kept, stolen) = (cluster.serve()?, cluster.machine("n1")?, cluster.machine("n2")?);
    let _agent = kept.start()?;
    stolen.converge()?;
    cluster.wait("n1")?;
    let held = ["/made", "/given", HOST_KEY];
    assert!(held.iter().all(|path| kept.read(path).unwrap() == stolen.read(path).unwrap()));

    let advice = cluster.exits(0, &steps.command("revoke NODE")?.replace("NODE", "n2"))?;
    assert_has(&advice, "secrets: given, made.");
    let rotation = advice.split('`').find(|quoted| quoted.starts_with("muster rotate-host-keys")).unwrap();
    cluster.shell().run(&format!("muster secret rotate made; echo new | muster secret set given; {rotation}"))?;
    cluster.wait("n1")?;
    assert_has(&stolen.refusal()?, "revoked");
    assert!(held.iter().all(|path| kept.read(path).unwrap() != stolen.read(path).unwrap()));
    let known_hosts = cluster.ok(steps.command("export known-hosts")?)?;
    assert_has(&known_hosts, &format!("@revoked * {}", stolen.read(HOST_KEY)?.trim()));
    Ok(())
}

#[test]
fn the_controllers_address_is_moved_in_two_applies() -> Result<()> {
    let (mut cluster, steps) = (Cluster::new(PAIR)?, Section::of("operating.md", "Moving the controller's address")?);
    let (daemon, running, printed_before) = (cluster.serve()?, cluster.machine("n1")?, cluster.machine("n2")?);
    let agent = running.start()?;
    let (old, new) = (cluster.address, free_address());
    cluster.controller = format!("{{addresses: ['{old}', '{new}']}}");
    cluster.apply(PAIR)?;
    cluster.wait("n1")?;
    steps.command("wait")?;

    drop(daemon);
    (cluster.address, cluster.controller) = (new, format!("{{addresses: ['{new}']}}"));
    let _daemon = cluster.serve()?;
    cluster.apply(&PAIR.replace("hello", "moved"))?;
    cluster.wait("n1")?;
    drop(agent);
    running.converge()?;
    assert_eq!(running.read("/etc/motd")?, "moved n1");
    assert_has(&printed_before.fails_within("2s")?, &old.to_string());
    cluster.machine("n2")?.converge().map(drop)
}
