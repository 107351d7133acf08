//! A cluster goes on from its old state, its old backup, its nodes' old disks and its old user data.

use std::{fs, sync::Mutex};

use anyhow::Result;
use muster_proto::lock;
use muster_tests::{
    command::Run,
    sandbox::{Cluster, Machine, Postgres, assert_has, free_address},
    swtpm::Swtpm,
};

use crate::{agent, each_release, unpack};

const ONCE: &str = "run --once --timeout 2m";

/// For the address that the recorded user data names.
static SERVING: Mutex<()> = Mutex::new(());

fn the_old_node_follows_a_change(cluster: &Cluster) -> Result<()> {
    let read = |path: &str| fs::read_to_string(cluster.path(path));
    fs::write(cluster.path("muster.yaml"), read("muster.yaml")?.replace("/etc/motd", "/etc/issue"))?;
    cluster.ok("apply muster.yaml")?;
    agent(cluster, "n1", ONCE)?.run()?;
    assert_eq!([read("n1/etc/issue")?, read("n1/etc/motd")?], ["Welcome from n1\n", "the image's own\n"]);
    assert_eq!(read("n1/etc/secrets")?, cluster.ok("secret get made")? + " supplied");
    Ok(())
}

fn go_on_from_the_state(cluster: &Cluster) -> Result<()> {
    let host_key = || fs::read_to_string(cluster.path("n1/etc/ssh/ssh_host_ed25519_key.pub"));
    let old_host_key = host_key()?;
    assert_eq!(cluster.ok("export known-hosts")?, fs::read_to_string(cluster.path("known_hosts"))?);
    assert_has(&cluster.ok("inventory 1")?, "First from");
    let _daemon = cluster.serve()?;
    the_old_node_follows_a_change(cluster)?;
    assert_eq!(host_key()?, old_host_key);
    for name in ["n2", "burst", "n3"] {
        let machine = cluster.machine_with(&fs::read_to_string(cluster.path(format!("user-data/{name}.yaml")))?)?;
        if name == "n3" { assert_has(&machine.refusal()?, "revoked") } else { drop(machine.converge()?) }
    }
    assert_eq!([&cluster.node("n2")?["state"], &cluster.node("b2")?["state"]], ["ready", "ready"]);
    Ok(())
}

fn rotate_its_keys(cluster: &Cluster) -> Result<()> {
    let root = fs::read_to_string(cluster.path("user-data/n1.yaml"))?;
    let root = muster_tests::sandbox::RawNode::from_user_data(&root)?.settings.roots.remove(0);
    let _daemon = cluster.serve_with("--grace 1ms")?;
    // A record may be in the middle of this one.
    cluster.ok("rotate ssh-ca --yes")?;
    cluster.ok("rotate all --yes")?;
    assert!(cluster.machine("n1")?.curl_trusts(cluster, &muster_proto::certificate_pem(&root))?);
    agent(cluster, "n1", ONCE)?.run()
}

fn go_on_from_the_backup(cluster: &Cluster) -> Result<()> {
    fs::remove_dir_all(cluster.path("state"))?;
    cluster.ok("restore backup.age")?;
    let _daemon = cluster.serve()?;
    the_old_node_follows_a_change(cluster)
}

#[test]
fn a_cluster_goes_on_from_what_each_release_stored() -> Result<()> {
    let _serving = lock(&SERVING);
    each_release(|release| {
        go_on_from_the_state(&unpack(release)?)?;
        go_on_from_the_backup(&unpack(release)?)?;
        rotate_its_keys(&unpack(release)?)
    })
}

#[test]
#[ignore = "needs PostgreSQL and swtpm: run make test as root"]
fn it_goes_on_from_postgresql_with_its_tpm_its_passwords_and_its_retired_tokens() -> Result<()> {
    let (_serving, recorded) = (lock(&SERVING), std::cell::Cell::new(0));
    each_release(|release| {
        let cluster = unpack(release)?;
        // 0.1.0's record has none of these.
        let Ok(dump) = fs::read_to_string(cluster.path("postgresql.sql")) else { return Ok(()) };
        recorded.set(recorded.get() + 1);
        let postgres = Postgres::start(free_address())?;
        postgres.command("psql")?.args(["-Xq", "-v", "ON_ERROR_STOP=1", &postgres.url()]).input(&dump)?.run()?;
        fs::remove_file(cluster.path("state/muster.db"))?;
        fs::write(cluster.path("state/database.url"), postgres.url())?;
        go_on_from_the_state(&cluster)?;

        let (_daemon, read) = (cluster.serve()?, |path: &str| fs::read_to_string(cluster.path(path)));
        assert_eq!(cluster.ok("user password bo,cy")?, read("passwords")?);
        let _tpm = Swtpm::at_socket(&cluster.path("tpm"), &cluster.path("sealed/dev/tpmrm0"))?;
        agent(&cluster, "sealed", ONCE)?.run()?;
        cluster.machine_with(&read("user-data/j1.yaml")?)?.converge()?;
        let waiting = cluster.machine_with(&read("retired.yaml")?)?.start()?;
        cluster.ok(&format!("admit retired {}", Machine::key_to_admit(&waiting)?))?;
        cluster.wait("retired")
    })?;
    assert!(recorded.get() > 0, "no release has such a record");
    Ok(())
}
