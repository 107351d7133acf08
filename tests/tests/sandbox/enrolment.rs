//! The enrolment table of `docs/trust.md`, row by row.

use anyhow::Result;
use muster_tests::sandbox::{Cluster, Fault, Proxy, RawNode, assert_has, block_on, until};

use crate::PAIR;

const REUSE: &str = "nodes: {n1: {ip: 127.0.0.1, config: {enrol: {reuse: when-offline, expires: 1s}}}}";

#[test]
fn a_token_works_only_from_where_it_is_allowed() -> Result<()> {
    let body = "networks: {here: [127.0.0.0/8]}\nnodes: {n1: {ip: 10.9.9.9, config: {enrol: {}}}}";
    let cluster = Cluster::new(body)?;
    let (_daemon, machine) = (cluster.serve()?, cluster.machine("n1")?);
    assert_has(&machine.refusal()?, "outside `allow_from`");
    assert_has(&cluster.ok("show n1")?, "(from 127.0.0.1)");
    cluster.apply(&body.replace("enrol: {}", "enrol: {allow_from: [here]}"))?;
    machine.converge().map(drop)
}

#[test]
fn the_controller_admits_only_its_own_allow_from() -> Result<()> {
    let mut cluster = Cluster::blank()?;
    let open = cluster.controller.clone();
    cluster.controller = open.replace("]}", "], allow_from: [10.0.0.0/8]}");
    cluster.apply(PAIR)?;
    let daemon = cluster.serve()?;
    let _agent = cluster.machine("n1")?.start()?;
    daemon.until_logged("outside `controller.allow_from`")?;
    assert_eq!(cluster.node("n1")?["state"], "pending");
    cluster.controller = open;
    cluster.apply(PAIR)?;
    cluster.wait("n1")
}

#[test]
fn a_lost_reply_gives_the_same_identity_again() -> Result<()> {
    let mut cluster = Cluster::blank()?;
    let proxy = Proxy::before(&mut cluster)?;
    cluster.apply(PAIR)?;
    let (_daemon, machine) = (cluster.serve()?, cluster.machine("n1")?);
    proxy.set(Fault::DropReplies);
    let agent = machine.start()?;
    cluster.until("n1", "state", "converging")?;
    assert!(!agent.log().contains("enrolled"), "{}", agent.log());
    drop(agent);

    proxy.set(Fault::None);
    machine.converge()?;
    assert!(cluster.node("n1")?["refusal"].is_null());
    Ok(())
}

#[test]
fn a_spent_token_is_refused_and_recorded_and_the_node_is_undisturbed() -> Result<()> {
    let cluster = Cluster::new(PAIR)?;
    let _daemon = cluster.serve()?;
    let agent = cluster.machine("n1")?.start()?;
    cluster.wait("n1")?;
    let (log, second) = (agent.log(), cluster.machine("n1")?);
    assert_has(&second.refusal()?, "already used");
    assert!(!second.path("/etc/motd").exists());
    let node = cluster.node("n1")?;
    assert_has(node["refusal"].as_str().unwrap(), "already used");
    assert!(node["state"] == "ready" && node["online"] == true && agent.log() == log);
    drop(agent);
    cluster.until("n1", "cause", "another machine has its user data, and is refused")?;
    assert_has(&cluster.ok("show n1")?, "muster reset n1");
    Ok(())
}

#[test]
fn an_expired_token_is_refused_until_a_reset_which_needs_no_reboot() -> Result<()> {
    let cluster = Cluster::new("nodes: {n1: {config: {enrol: {expires: 1s}}}}")?;
    let (_daemon, machine) = (cluster.serve()?, cluster.machine("n1")?);
    cluster.until("n1", "cause", "the token expired unused")?;
    assert_has(&cluster.ok("show n1")?, "muster reset n1");
    let agent = machine.start()?;
    agent.until_logged("expired")?;
    cluster.ok("reset n1")?;
    cluster.apply("nodes: {n1: {}}")?;
    cluster.wait("")
}

#[test]
fn a_reset_restarts_the_time_that_a_token_has() -> Result<()> {
    let cluster = Cluster::new(PAIR)?;
    let first = cluster.node("n1")?["token_expires_at"].clone();
    until("the expiry moves on", || {
        cluster.ok("reset n1")?;
        Ok(cluster.node("n1")?["token_expires_at"].as_str() > first.as_str())
    })
}

#[test]
fn a_reset_bans_the_old_machine_and_arms_the_same_user_data_once_for_each_id() -> Result<()> {
    let cluster = Cluster::new(PAIR)?;
    let _daemon = cluster.serve()?;
    let (old, new, user_data) = (cluster.machine("n1")?, cluster.machine("n1")?, cluster.ok("user-data n1")?);
    let half_dead = old.start()?;
    cluster.wait("n1")?;
    assert_eq!(cluster.ok("reset n1 --request-id vm-2")?, "reset n1\n");
    half_dead.until_logged("banned")?;
    drop(half_dead);
    assert_has(&old.refusal()?, "banned");
    assert_eq!((cluster.node("n1")?["state"].as_str(), cluster.ok("user-data n1")?), (Some("pending"), user_data));

    new.converge()?;
    let key = "/etc/ssh/ssh_host_ed25519_key";
    assert_eq!(new.read(key)?, old.read(key)?);
    assert_eq!(cluster.ok("reset n1 --request-id vm-2")?, "reset no nodes\n");
    new.converge().map(drop)
}

#[test]
fn a_new_token_kills_the_old_user_data_and_the_old_host_keys() -> Result<()> {
    let cluster = Cluster::new(PAIR)?;
    let _daemon = cluster.serve()?;
    let (old, copy) = (cluster.machine("n1")?, cluster.machine("n1")?);
    old.converge()?;
    cluster.ok("reset n1 --new-token")?;
    assert_has(&copy.refusal()?, "token is not valid");
    let new = cluster.machine("n1")?;
    new.converge()?;
    let key = "/etc/ssh/ssh_host_ed25519_key.pub";
    assert_ne!(new.read(key)?, old.read(key)?);
    assert_has(&cluster.ok("export known-hosts")?, &format!("@revoked * {}", old.read(key)?.trim()));
    Ok(())
}

const EXPOSED: &str = r#"
secrets: {held: {generate: password}, other: {generate: password}}
nodes:
  n1: {roles: [client], config: {files: {/s: {secret: held}}}}
  nfs: {config: {exports: {/srv: {to: ["@client"]}}, files: {/s: {secret: other}}}}
roles: {client: }"#;

#[test]
fn a_revocation_kills_key_and_token_and_a_reset_lifts_it() -> Result<()> {
    let cluster = Cluster::new(EXPOSED)?;
    let _daemon = cluster.serve()?;
    let (machine, server) = (cluster.machine("n1")?, cluster.machine("nfs")?);
    let (agent, _server) = (machine.start()?, server.start()?);
    cluster.wait("")?;
    until("the server knows the client", || Ok(server.read("/etc/hosts")?.contains("n1.test")))?;
    assert_eq!(cluster.json("spec nfs")?["exports"]["/srv"]["to"][0], "127.0.0.1/32");

    assert_eq!(cluster.json("revoke n1")?["exposure"]["secrets"], serde_json::json!(["held"]));
    agent.until_logged("revoked")?;
    let replacement = cluster.machine("n1")?;
    assert_has(&replacement.refusal()?, "revoked");
    assert_eq!(cluster.node("n1")?["state"], "revoked");
    assert_has(&cluster.exits(0, "user-data n1")?, "until `muster reset 'n1'`");
    assert_eq!(cluster.json("spec nfs")?["exports"]["/srv"]["to"], serde_json::json!([]));
    until("the server forgets the client", || Ok(!server.read("/etc/hosts")?.contains("n1.test")))?;
    let key = machine.read("/etc/ssh/ssh_host_ecdsa_key.pub")?;
    assert_has(&cluster.ok("export known-hosts")?, &format!("@revoked * {}", key.trim()));
    cluster.wait("")?;

    cluster.ok("reset n1")?;
    drop(agent);
    assert_has(&machine.refusal()?, "banned");
    assert_has(&replacement.refusal()?, "token is not valid");
    let replacement = cluster.machine("n1")?;
    replacement.converge()?;
    assert_ne!(replacement.read("/etc/ssh/ssh_host_ecdsa_key.pub")?, key);
    Ok(())
}

#[test]
fn a_name_that_is_removed_and_added_again_revives_nothing() -> Result<()> {
    let cluster = Cluster::new(EXPOSED)?;
    let _daemon = cluster.serve()?;
    let (machine, copy) = (cluster.machine("n1")?, cluster.machine("n1")?);
    let agent = machine.start()?;
    cluster.wait("n1")?;
    cluster.write(&EXPOSED.replace("  n1:", "  n2:"))?;
    assert_has(&cluster.exits(0, "apply muster.yaml --yes")?, "held these secrets: held.");
    agent.until_logged("not in the inventory")?;
    drop(agent);
    assert_has(
        &cluster.ok("export known-hosts")?,
        &format!("@revoked * {}", machine.read("/etc/ssh/ssh_host_ecdsa_key.pub")?.trim()),
    );

    cluster.apply(EXPOSED)?;
    assert_has(&copy.refusal()?, "token is not valid");
    assert_has(&machine.refusal()?, "banned");
    cluster.machine("n1")?.converge().map(drop)
}

#[test]
fn a_reusable_token_never_expires_and_passes_on_only_while_the_node_is_offline() -> Result<()> {
    let cluster = Cluster::new(REUSE)?;
    let _daemon = cluster.serve()?;
    assert!(cluster.node("n1")?["token_expires_at"].is_null());
    cluster.wait("")?;
    cluster.exits(1, "wait n1 --timeout 0s")?;
    let (first, second) = (cluster.machine("n1")?, cluster.machine("n1")?);
    let agent = first.start()?;
    cluster.wait("n1")?;
    assert_has(&second.refusal()?, "is online");
    drop(agent);
    cluster.until("n1", "online", false)?;
    second.converge()?;
    assert_has(&first.refusal()?, "banned");
    Ok(())
}

#[test]
fn nobody_is_offline_until_a_new_controllers_grace_has_passed() -> Result<()> {
    let cluster = Cluster::new(REUSE)?;
    let daemon = cluster.serve()?;
    cluster.machine("n1")?.converge()?;
    drop(daemon);
    let (daemon, second) = (cluster.serve_with("--grace 1h")?, cluster.machine("n1")?);
    assert_has(&second.refusal()?, "is online");
    drop(daemon);
    let _daemon = cluster.serve_with("--grace 0s")?;
    second.converge().map(drop)
}

#[test]
fn a_certificate_that_expired_while_the_machine_was_off_is_renewed_unless_banned() -> Result<()> {
    let cluster = Cluster::new(PAIR)?;
    let _daemon = cluster.serve_with("--node-certificate-lifetime 4s")?;
    let (kept, reset) = (cluster.machine("n1")?, cluster.machine("n2")?);
    kept.converge()?;
    reset.converge()?;
    cluster.ok("reset n2")?;
    std::thread::sleep(std::time::Duration::from_secs(6));
    kept.start()?.until_logged("renewed")?;
    kept.converge()?;
    assert_has(&reset.refusal()?, "banned");
    Ok(())
}

#[test]
fn a_cloned_disk_sets_key_and_spec_aside_and_enrols_from_its_own_user_data() -> Result<()> {
    let cluster = Cluster::new(PAIR)?;
    let _daemon = cluster.serve()?;
    let (original, same_data, new_data) = (cluster.machine("n1")?, cluster.machine("n1")?, cluster.machine("n2")?);
    original.converge()?;
    same_data.clone_disk_of(&original)?;
    new_data.clone_disk_of(&original)?;
    assert_has(&same_data.refusal()?, "already used");
    new_data.converge()?;
    assert_eq!(new_data.read("/etc/motd")?, "hello n2");
    original.converge().map(drop)
}

#[test]
fn of_two_streams_with_one_key_the_one_that_answers_is_kept() -> Result<()> {
    let cluster = Cluster::new(PAIR)?;
    let _daemon = cluster.serve()?;
    let (original, twin) = (cluster.machine("n1")?, cluster.machine("n1")?);
    original.converge()?;
    twin.clone_disk_of(&original)?;
    twin.write("/sys/class/dmi/id/product_uuid", &original.read("/sys/class/dmi/id/product_uuid")?)?;
    cluster.until("n1", "online", false)?;
    let _agent = original.start()?;
    cluster.until("n1", "online", true)?;
    assert_has(&twin.refusal()?, "another machine is connected");
    assert_has(cluster.node("n1")?["refusal"].as_str().unwrap(), "a second machine connected");

    block_on(async {
        let mut node = RawNode::new(&cluster, "n2")?;
        node.enrol().await?;
        let mut silent = node.open().await?;
        silent.update().await?;
        node.open().await?.update().await?;
        assert_has(&silent.end().await.to_string(), "replaced");
        Ok(())
    })
}
