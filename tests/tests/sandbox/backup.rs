//! Backups, and the paused controller that a restore makes.

use std::{fs, os::unix::fs::symlink, process::Command};

use anyhow::Result;
use muster_tests::{
    command::{Run, printed},
    programs,
    sandbox::{Cluster, assert_has, until},
};

use crate::PAIR;

fn lose_state_and_restore(cluster: &Cluster) -> Result<String> {
    fs::remove_dir_all(cluster.path("state"))?;
    cluster.exits(0, "restore backup.age")
}

#[test]
fn a_wrong_passphrase_or_a_damaged_file_changes_nothing() -> Result<()> {
    let cluster = Cluster::new(PAIR)?;
    cluster.ok("backup backup.age")?;
    assert_has(&cluster.exits(2, "restore backup.age")?, "holds state already");
    assert_has(&cluster.exits(2, "backup muster.yaml")?, "is not an earlier backup");
    let wrong =
        cluster.command("--state new restore backup.age")?.env("MUSTER_BACKUP_PASSPHRASE", "other").outcome()?;
    assert_eq!(wrong.status.code(), Some(2));
    assert_has(&printed(&wrong), "the passphrase is wrong");

    let whole = fs::read(cluster.path("backup.age"))?;
    let mut flipped = whole.clone();
    flipped[whole.len() / 2] ^= 1;
    for damaged in [&flipped[..], &whole[..whole.len() - 1], &whole[..20], &[]] {
        fs::write(cluster.path("damaged.age"), damaged)?;
        assert_has(&cluster.exits(2, "--state new restore damaged.age")?, "the file is damaged");
    }
    assert!(!cluster.path("new").exists());
    cluster.ok("--state new restore backup.age")?;
    assert_eq!(cluster.ok("--state new user-data n1")?, cluster.ok("user-data n1")?);
    Ok(())
}

#[test]
fn a_backup_that_could_not_be_served_is_not_restored() -> Result<()> {
    let cluster = Cluster::new(PAIR)?;
    let _daemon = cluster.serve()?;
    cluster.database()?.execute("UPDATE generations SET source = '{'", [])?;
    cluster.ok("backup backup.age")?;
    assert_has(&cluster.exits(1, "--state new restore backup.age")?, "read generation 1");
    assert!(!cluster.path("new").exists());
    Ok(())
}

fn encrypted(passphrase: &str, bytes: &[u8]) -> Result<Vec<u8>> {
    let mut recipient = age::scrypt::Recipient::new(passphrase.into());
    recipient.set_work_factor(10);
    Ok(age::encrypt(&recipient, bytes)?)
}

/// What a command prints, which must end with this status and leave the file as it is.
fn spares(cluster: &Cluster, file: &str, code: i32, command: &mut Command) -> Result<String> {
    let (before, output) = (fs::read(cluster.path(file))?, command.outcome()?);
    assert_eq!(output.status.code(), Some(code), "{}", printed(&output));
    assert!(fs::read(cluster.path(file))? == before, "{file} has changed");
    Ok(printed(&output))
}

#[test]
fn a_backup_replaces_only_an_earlier_one_of_the_same_cluster() -> Result<()> {
    let cluster = Cluster::new(PAIR)?;
    let refused = |code, state: &str, passphrase: &str| {
        let mut backup = cluster.command(&format!("--state {state} backup kept.age"))?;
        spares(&cluster, "kept.age", code, backup.env("MUSTER_BACKUP_PASSPHRASE", passphrase))
    };
    cluster.ok("backup old.age")?;
    fs::copy(cluster.path("old.age"), cluster.path("kept.age"))?;
    cluster.ok("revoke n2")?;
    cluster.ok("backup kept.age")?;
    assert_has(&refused(2, "state", "another passphrase")?, "the passphrase is wrong");

    cluster.ok("--state twin apply muster.yaml --create")?;
    assert_has(&refused(2, "twin", "correct horse")?, "another cluster, also called test");
    fs::write(cluster.path("other.yaml"), fs::read_to_string(cluster.path("muster.yaml"))?.replace("test", "other"))?;
    cluster.ok("--state other apply other.yaml --create")?;
    assert_has(&refused(2, "other", "correct horse")?, "another cluster, called test");

    // Its generation is the same, and it lacks the revocation.
    cluster.ok("--state behind restore old.age")?;
    assert_has(&refused(1, "behind", "correct horse")?, "holds history that this state lacks");
    cluster.ok("--state behind backup old.age")?;

    let whole = fs::read(cluster.path("kept.age"))?;
    fs::write(cluster.path("kept.age"), &whole[..whole.len() - 1])?;
    assert_has(&refused(2, "state", "correct horse")?, "the file is damaged");
    fs::write(cluster.path("kept.age"), encrypted("correct horse", b"someone's diary")?)?;
    assert_has(&refused(2, "state", "correct horse")?, "does not open as an earlier backup");
    Ok(())
}

#[test]
fn a_weak_passphrase_makes_no_backup_and_still_opens_an_old_one() -> Result<()> {
    let cluster = Cluster::new(PAIR)?;
    let with = |passphrase: &str, arguments: &str| {
        cluster.command(arguments)?.env("MUSTER_BACKUP_PASSPHRASE", passphrase).outcome()
    };
    for weak in ["a", "password123", "abababababababab"] {
        let output = with(weak, "backup weak.age")?;
        assert_has(&printed(&output), "too easy to guess");
        assert!(output.status.code() == Some(2) && !cluster.path("weak.age").exists());
    }
    cluster.ok("backup strong.age")?;
    let snapshot =
        age::decrypt(&age::scrypt::Identity::new("correct horse".into()), &fs::read(cluster.path("strong.age"))?)?;
    fs::write(cluster.path("weak.age"), encrypted("a", &snapshot)?)?;
    assert_has(&printed(&with("a", "--state old restore weak.age")?), "Restored test at generation 1");
    Ok(())
}

#[test]
fn a_backup_follows_a_link_and_spares_the_states_own_files() -> Result<()> {
    let cluster = Cluster::new(PAIR)?;
    for (target, link) in [("real.age", "latest"), ("state/master.key", "key")] {
        symlink(target, cluster.path(link))?;
    }
    assert_has(&cluster.exits(2, "backup latest")?, "leads nowhere");
    fs::write(cluster.path("real.age"), "")?;
    cluster.ok("backup latest")?;
    assert!(cluster.path("latest").is_symlink());
    cluster.ok("--state proof restore real.age")?;

    assert_has(&spares(&cluster, "key", 2, &mut cluster.command("backup key")?)?, "is not an earlier backup");
    assert_has(&cluster.exits(2, "backup state")?, "is not an earlier backup");
    for file in ["state/muster.db-journal", "state/bastion.json"] {
        assert_has(&cluster.exits(2, &format!("backup {file}"))?, "one of the state's own files");
    }
    Ok(())
}

#[test]
fn a_full_disk_a_kill_or_a_damaged_database_leaves_the_earlier_backup() -> Result<()> {
    let cluster = Cluster::blank()?;
    cluster.apply(PAIR)?;
    let _daemon = cluster.serve()?;
    cluster.ok("backup kept.age")?;
    let earlier = fs::read(cluster.path("kept.age"))?;
    // The limit falls within the new file. Passing it kills the command, or fails the write if the signal is ignored.
    let limited = |prefix: &str| {
        let script = format!("{prefix} prlimit --core=0 --fsize={} \"$0\" backup kept.age", earlier.len() - 100);
        let mut sh = Command::new("sh");
        sh.args(["-c", &script]).arg(programs::muster()?).current_dir(cluster.path(""));
        sh.env_clear().env("MUSTER_STATE", "state").env("MUSTER_BACKUP_PASSPHRASE", "correct horse");
        anyhow::Ok(sh)
    };
    assert_has(&spares(&cluster, "kept.age", 1, &mut limited("trap '' XFSZ;")?)?, "write kept.age: File too large");
    assert!(
        fs::read_dir(cluster.path(""))?.flatten().all(|entry| !entry.file_name().to_string_lossy().starts_with('.'))
    );
    assert!(!limited("")?.outcome()?.status.success() && fs::read(cluster.path("kept.age"))? == earlier);
    cluster.ok("backup kept.age")?;

    cluster.database()?.execute_batch("UPDATE cluster SET keys = zeroblob(100)")?;
    let said = spares(&cluster, "kept.age", 1, &mut cluster.command("backup kept.age")?)?;
    assert_has(&said, "check the new backup; kept.age is untouched");
    Ok(())
}

#[test]
fn the_copy_that_deploy_left_is_backed_up_only_on_request() -> Result<()> {
    let cluster = Cluster::blank()?;
    cluster.apply(PAIR)?;
    cluster.database()?.execute_batch("UPDATE cluster SET moved_to = 'n1', move_is_done = 1")?;
    assert_has(&cluster.exits(1, "backup last.age")?, "--controller ssh://n1");
    assert!(!cluster.path("last.age").exists());
    cluster.ok("backup last.age --frozen")?;
    cluster.ok("--state thawed restore last.age")?;
    assert_has(&cluster.ok("--state thawed apply muster.yaml")?, "generation 2");
    Ok(())
}

#[test]
fn a_key_whose_database_was_moved_aside_is_never_replaced() -> Result<()> {
    let cluster = Cluster::blank()?;
    cluster.apply(PAIR)?;
    let user_data = cluster.ok("user-data n1")?;
    cluster.ok("backup ours.age")?;
    cluster.ok("--state twin apply muster.yaml --create")?;
    cluster.ok("--state twin backup theirs.age")?;
    fs::rename(cluster.path("state/muster.db"), cluster.path("aside.db"))?;
    for command in ["apply muster.yaml --create", "restore theirs.age", "apply muster.yaml --create"] {
        let said = spares(&cluster, "state/master.key", 2, &mut cluster.command(command)?)?;
        assert_has(&said, "master.key, which cannot be made again");
    }
    assert_has(&cluster.exits(2, "status")?, "put muster.db back");
    spares(&cluster, "state/master.key", 0, &mut cluster.command("restore ours.age")?)?;
    assert_eq!(cluster.ok("user-data n1")?, user_data);
    Ok(())
}

#[test]
fn a_creation_that_was_killed_is_run_again_and_clears_away_only_its_own_files() -> Result<()> {
    let cluster = Cluster::blank()?;
    cluster.write(PAIR)?;
    let create_over = |code, files: &[&str]| {
        let _ = fs::remove_dir_all(cluster.path("state"));
        fs::create_dir_all(cluster.path("state/staging"))?;
        files.iter().try_for_each(|file| fs::write(cluster.path("state").join(file), "old"))?;
        cluster.exits(code, "apply muster.yaml --create")
    };
    // What a kill leaves at each point: before the key, within the database, and between the two moves.
    for files in [
        &[][..],
        &["staging/master.key"],
        &["staging/master.key", "staging/muster.db", "staging/muster.db-wal"],
        &["master.key", "staging/muster.db"],
    ] {
        create_over(0, files)?;
        assert_has(&cluster.ok("status")?, "2 pending");
    }
    for files in [
        &["master.key"][..],
        &["master.key", "staging/master.key", "staging/muster.db"],
        &["staging/thesis.tex"],
        &[".gitignore"],
    ] {
        create_over(2, files)?;
        assert_eq!(fs::read_to_string(cluster.path("state").join(files[0]))?, "old");
    }
    Ok(())
}

#[test]
fn a_move_to_postgresql_spares_the_database_of_an_earlier_move() -> Result<()> {
    let cluster = Cluster::blank()?;
    cluster.apply(PAIR)?;
    fs::write(cluster.path("state/muster.db.migrated"), "earlier")?;
    let mut migrate = cluster.command(&format!("migrate --database postgresql://muster@{}/muster", cluster.address))?;
    assert_has(&spares(&cluster, "state/muster.db.migrated", 1, &mut migrate)?, "left from an earlier move");
    Ok(())
}

#[test]
fn after_a_restore_nodes_come_back_none_is_rolled_back_and_no_spent_token_works() -> Result<()> {
    let inventory = |word: &str| {
        let pool = "pools: {p: {names: 'p[1-2]', allow_from: [127.0.0.0/8], forget_after: 5s}}";
        format!("{}\n{pool}", PAIR.replace("1-2", "1-5").replace("hello", word))
    };
    let cluster = Cluster::new(&inventory("old"))?;
    let daemon = cluster.serve()?;
    let [before, since, rebuilt, member] = ["n1", "n2", "n3", "p"].map(|name| cluster.machine(name).unwrap());
    let (replaced, late, sleeper) = (cluster.machine("n3")?, cluster.machine("n4")?, cluster.machine("n5")?);
    let mut agents = vec![before.start()?];
    replaced.converge()?;
    cluster.wait("n1")?;
    cluster.ok("backup backup.age")?;

    cluster.ok("reset n3")?;
    for word in ["newer", "newest"] {
        cluster.apply(&inventory(word))?;
    }
    agents.extend([since.start()?, rebuilt.start()?, member.start()?]);
    cluster.wait("n[1-3],p1")?;
    sleeper.converge()?;
    drop(daemon);
    assert_has(&lose_state_and_restore(&cluster)?, "repeat every revocation");
    let _daemon = cluster.serve_with("--grace 0s")?;

    assert_eq!(cluster.json("status")?["paused"], true);
    until("the running nodes are back", || {
        let is_back =
            |node: &&serde_json::Value| node["online"] == true && node["state"] == "ready" && node["generation"] == 3;
        Ok(cluster.nodes()?.iter().filter(is_back).count() == 4)
    })?;
    assert_eq!(before.read("/etc/motd")?, "newest n1");
    assert_has(&replaced.refusal()?, "banned");
    assert_has(&cluster.machine("n2")?.refusal()?, "already used");
    assert_has(&cluster.machine("n5")?.refusal()?, "dead since the controller was restored");
    assert_has(&cluster.machine("p")?.refusal()?, "paused");

    assert_has(&cluster.apply(&inventory("resumed"))?, "generation 4");
    cluster.wait("n[1-3],p1")?;
    sleeper.converge()?;
    assert_eq!([since.read("/etc/motd")?, sleeper.read("/etc/motd")?], ["resumed n2", "resumed n5"]);
    assert_has(&late.refusal()?, "dead since");
    cluster.ok("reset n4")?;
    late.converge().map(drop)
}

#[test]
fn a_paused_controller_frees_no_names_and_a_node_that_is_ahead_is_told_apart() -> Result<()> {
    let inventory = |word: &str| {
        format!(
            "{}\npools: {{p: {{names: p1, allow_from: [127.0.0.0/8], forget_after: 1s}}}}",
            PAIR.replace("hello", word)
        )
    };
    let cluster = Cluster::new(&inventory("old"))?;
    let (daemon, ahead) = (cluster.serve()?, cluster.machine("n1")?);
    let member = cluster.machine("p")?.start()?;
    cluster.wait("p1")?;
    cluster.ok("backup backup.age")?;
    for word in ["two", "three", "four"] {
        cluster.apply(&inventory(word))?;
    }
    ahead.converge()?;
    drop((daemon, member));
    lose_state_and_restore(&cluster)?;
    let _daemon = cluster.serve_with("--grace 0s")?;
    std::thread::sleep(std::time::Duration::from_secs(3));
    assert_eq!(cluster.node("p1")?["state"], "ready");

    cluster.apply(&inventory("resumed"))?;
    cluster.until("p1", "state", "pending")?;
    let _agent = ahead.start()?;
    cluster.until("n1", "cause", "holds generation 4, which is newer than the controller's")?;
    assert_eq!(ahead.read("/etc/motd")?, "four n1");
    assert_has(&cluster.apply(&inventory("resumed"))?, "generation 5");
    cluster.wait("n1")
}
