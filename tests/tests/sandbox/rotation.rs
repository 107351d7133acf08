//! `muster rotate` under running agents, and what the old keys open afterwards.
//!
//! `MUSTER_FAULT_SEED` sets what is killed when.

use std::{env, fs, process::Command, thread, time::Duration};

use anyhow::{Context, Result};
use base64::{Engine, prelude::BASE64_STANDARD};
use muster_proto::certificate_pem;
use muster_tests::{
    command::{Run, printed},
    sandbox::{Cluster, Machine, Process, RawNode, assert_has, block_on, free_address},
};
use serde_json::json;

const INVENTORY: &str = "
secrets: {munge: {generate: bytes}, licence: {}}
roles: {base: {files: {/etc/keys: {secret: licence}}}}
nodes: {'n[1-2]': {roles: [base]}, 'off': {roles: [base]}, unlaunched: {roles: [base]}, unprinted: {}}
pools: {burst: {names: 'b[1-2]', allow_from: [127.0.0.0/8]}}";
const GRACE: &str = "--grace 3s";

fn as_operator(cluster: &Cluster, credentials: &str, arguments: &str) -> Result<Command> {
    let mut command = cluster.command(arguments)?;
    command.env("MUSTER_STATE", "nowhere").env("MUSTER_CONTROLLER", cluster.address.to_string());
    command.env("MUSTER_CREDENTIALS", credentials);
    Ok(command)
}

fn invite(cluster: &Cluster, name: &str) -> Result<()> {
    let invitation = cluster.ok(&format!("operator add {name} --role admin"))?;
    as_operator(cluster, &format!("{name}.json"), "login")?.input(&invitation)?.run()
}

fn root_of(user_data: &str) -> Result<String> {
    Ok(certificate_pem(&RawNode::from_user_data(user_data)?.settings.roots[0]) + "\n")
}

struct Running {
    cluster: Cluster,
    daemon: Option<Process>,
    agents: Vec<(Machine, Option<Process>)>,
}

impl Running {
    /// Each round kills the command, and perhaps the controller or an agent, a little later than the last.
    fn rotate_through_kills(&mut self, keys: &str, rng: &mut fastrand::Rng) -> Result<()> {
        let (arguments, began) = (format!("rotate {keys} --yes"), self.rotations_done(keys)?);
        for round in 1..=3 {
            let command = Process::start(&mut self.cluster.command(&arguments)?, self.cluster.path("rotate.log"))?;
            thread::sleep(Duration::from_millis(rng.u64(..300 * round)));
            match rng.usize(..4) {
                0 | 1 => {
                    self.daemon = None;
                    drop(command);
                    self.daemon = Some(self.cluster.serve_with(GRACE)?);
                    self.cluster.wait("n1,n2")?;
                }
                agent => {
                    drop(command);
                    let (machine, process) = &mut self.agents[agent - 2];
                    *process = None;
                    *process = Some(machine.start()?);
                    self.cluster.wait("n1,n2")?;
                }
            }
            let known_hosts = self.cluster.ok("export known-hosts")?;
            for (machine, _) in &self.agents {
                assert!(machine.is_trusted_by(&known_hosts)?, "no login would work in round {round} of {keys}");
            }
            if self.rotations_done(keys)? > began {
                return Ok(());
            }
        }
        self.cluster.ok(&arguments).map(drop)
    }

    fn rotations_done(&self, keys: &str) -> Result<usize> {
        let is_done = |line: &&str| line.contains(&format!(r#""subject":"{keys}","detail":"done""#));
        Ok(self.cluster.ok("events --kind rotate -o json")?.lines().filter(is_done).count())
    }
}

#[test]
fn each_key_is_rotated_through_kills_and_the_old_state_then_opens_nothing() -> Result<()> {
    let seed = env::var("MUSTER_FAULT_SEED").map_or(Ok(1), |seed| seed.parse())?;
    let (cluster, mut rng) = (Cluster::new(INVENTORY)?, fastrand::Rng::with_seed(seed));
    cluster.set_secret("licence", "paid")?;
    let daemon = Some(cluster.serve_with(GRACE)?);
    let [old_user_data, old_pool_data] =
        ["unlaunched", "burst"].map(|name| cluster.ok(&format!("user-data {name}")).unwrap());
    let (off, first_root, mut agents) = (cluster.machine("off")?, root_of(&old_user_data)?, Vec::new());
    off.converge()?;
    for name in ["n1", "n2"] {
        let machine = cluster.machine(name)?;
        machine.write("/etc/muster/root.pem", &first_root)?;
        let agent = machine.start()?;
        agents.push((machine, Some(agent)));
    }
    cluster.wait("n1,n2")?;
    invite(&cluster, "ada")?;
    let (thief, old_known_hosts) = (cluster.steal()?, cluster.ok("export known-hosts")?);
    let old_host_key = agents[0].0.read("/etc/ssh/ssh_host_ed25519_key")?;

    let mut running = Running { cluster, daemon, agents };
    for keys in ["root", "ssh-ca", "master", "deploy", "all"] {
        let master_key = fs::read(running.cluster.path("state/master.key"))?;
        running.rotate_through_kills(keys, &mut rng).with_context(|| format!("rotate {keys}, with seed {seed}"))?;
        let is_new = master_key != fs::read(running.cluster.path("state/master.key"))?;
        assert_eq!(is_new, ["master", "all"].contains(&keys), "{keys}");
        let has_same_host_key = old_host_key == running.agents[0].0.read("/etc/ssh/ssh_host_ed25519_key")?;
        assert_eq!(has_same_host_key, keys != "all", "{keys}");
    }
    let Running { cluster, daemon, agents } = running;
    cluster.wait("n1,n2")?;
    for (machine, agent) in &agents {
        assert!(!agent.as_ref().context("an agent")?.log().contains("failed"));
        assert_eq!(machine.read("/etc/muster/root.pem")?, root_of(&cluster.ok("user-data n1")?)?);
        assert!(!machine.is_trusted_by(&old_known_hosts)?);
    }
    let rotation = &cluster.json("status")?["rotation"];
    let behind = ["stage", "nodes", "operators", "user_data", "needs_backup"].map(|key| rotation[key].clone());
    assert_eq!(json!(behind), json!(["done", "off", ["ada"], "burst,unlaunched", true]));

    // Each of those has a way back.
    assert!(off.curl_trusts(&cluster, &first_root)?, "old user data downloads the agent");
    off.converge()?;
    assert_has(&printed(&as_operator(&cluster, "ada.json", "secret get licence")?.outcome()?), "has a new root");
    let unlaunched = cluster.machine_with(&old_user_data)?;
    let waiting = unlaunched.start()?;
    let key = Machine::key_to_admit(&waiting)?;
    let shown = cluster.ok("show unlaunched")?;
    assert!(shown.contains("muster admit unlaunched KEY") && !shown.contains(&key), "{shown}");
    cluster.ok(&format!("admit unlaunched {key}"))?;
    let mut impostor = RawNode::from_user_data(&old_user_data)?;
    assert!(block_on(impostor.enrol()).is_err(), "one machine was admitted, and no other");
    cluster.wait("unlaunched")?;
    assert_eq!(unlaunched.read("/etc/keys")?, "paid");
    cluster.machine("burst")?.converge()?;
    cluster.ok("backup new.age")?;
    assert_eq!(cluster.json("status")?["rotation"], json!(null));

    // As a node: with the tokens that it has, and with a certificate that it makes.
    assert_has(&cluster.machine_with(&old_pool_data)?.refusal()?, "rotate all");
    assert_has(&cluster.machine_with(&thief.ok("user-data unprinted")?)?.refusal()?, "token is not valid");
    let mut elsewhere = thief.steal()?;
    elsewhere.address = free_address();
    let forger = elsewhere.serve()?;
    elsewhere.ok("reset n1")?;
    let mut forged = RawNode::new(&elsewhere, "n1")?;
    let real = std::mem::replace(&mut forged.settings.controllers, vec![elsewhere.address.to_string().parse()?]);
    block_on(forged.enrol())?;
    forged.settings.controllers = real;
    let refusal = block_on(forged.open()).err().context("a forged certificate opened a stream")?;
    assert!(
        refusal.downcast_ref::<tonic::Status>().is_none_or(|it| it.code() != tonic::Code::PermissionDenied),
        "TLS let it in"
    );

    // As an operator.
    let invitation = elsewhere.ok("operator add ada2 --role admin")?;
    as_operator(&elsewhere, "mallory.json", "login")?.input(&invitation)?.run()?;
    let credentials = elsewhere.path("mallory.json").display().to_string();
    let tried = as_operator(&cluster, &credentials, "secret get licence")?.outcome()?;
    assert!(tried.status.code() == Some(1) && tried.stdout.is_empty(), "{}", printed(&tried));

    // As a controller, at the real one's address.
    drop((daemon, forger));
    let impostor = thief.serve()?;
    impostor.until_logged("from before a rotation of the root")?;
    agents[0].1.as_ref().context("an agent")?.until_logged("is not this cluster's controller")?;
    assert_has(&off.fails_within("2s")?, "is not this cluster's controller");
    assert_has(&printed(&as_operator(&cluster, "ada.json", "status")?.outcome()?), "is not this cluster's controller");
    assert!(!off.curl_trusts(&cluster, &agents[1].0.read("/etc/muster/root.pem")?)?);
    assert!(thief.nodes()?.iter().all(|node| node["online"] == false));

    // Nor does its master key open the database.
    if cluster.path("state/muster.db").exists() {
        fs::copy(thief.path("state/master.key"), cluster.path("state/master.key"))?;
        assert_has(&cluster.exits(1, "secret get licence")?, "the master key is of no use");
    }
    Ok(())
}

#[test]
fn what_the_old_state_still_has_is_listed_until_it_is_changed() -> Result<()> {
    let directory = "directory: {type: hosted, domain: ad.test, servers: [n1], users: {'s[1-2]': {}USERS}}";
    let inventory = |users| format!("{INVENTORY}\n{}", directory.replace("USERS", users));
    let cluster = Cluster::new(&inventory(", gone: {}"))?;
    cluster.set_secret("licence", "paid")?;
    let passwords = |cluster: &Cluster, users: &str| cluster.ok(&format!("user password {users}"));
    let (first, of_gone) = (passwords(&cluster, "s1")?, passwords(&cluster, "gone")?);
    cluster.apply(&inventory(""))?;
    let (thief, munge) = (cluster.steal()?, cluster.command("secret get munge")?.outcome()?.stdout);

    assert_has(&cluster.exits(2, "rotate all")?, "add --yes");
    let told = cluster.ok("rotate all --yes")?;
    ["secrets munge: run `muster secret rotate", "secrets licence: change each", "passwords of s[1-2]"]
        .iter()
        .for_each(|part| assert_has(&told, part));
    assert_eq!(passwords(&cluster, "s1")?, first);
    for site in [&cluster, &thief] {
        site.apply(&inventory(", gone: {}, new: {}"))?;
    }
    assert_ne!(passwords(&cluster, "new")?, passwords(&thief, "new")?);
    assert_ne!(passwords(&cluster, "gone")?, of_gone);

    cluster.set_secret("licence", "paid")?;
    let listed = || Ok::<_, anyhow::Error>(cluster.ok("secret list")?.matches("before `rotate all` has it").count());
    assert_eq!(listed()?, 2);
    let again = cluster.json("rotate all --yes --secrets")?;
    assert_eq!(
        json!([again["rotated_secrets"], again["leftovers"]["supplied_secrets"]]),
        json!([["munge"], ["licence"]])
    );
    assert_ne!(cluster.command("secret get munge")?.outcome()?.stdout, munge);
    cluster.set_secret("licence", "paid again")?;
    assert_eq!(listed()?, 0);
    Ok(())
}

#[test]
fn a_rotation_waits_for_its_nodes_and_can_stop_once_the_new_ca_is_trusted() -> Result<()> {
    let cluster = Cluster::new("nodes: {'n[1-2]': {}}")?;
    let daemon = cluster.serve_with(GRACE)?;
    let [n1, n2] = ["n1", "n2"].map(|name| cluster.machine(name).unwrap());
    let agents = [n1.start()?, n2.start()?];
    cluster.wait("")?;
    let (before, identity) = (cluster.ok("export known-hosts")?, cluster.ok("terraform identity")?);

    cluster.ok("hold n2 --reason test")?;
    assert_has(&cluster.exits(1, "rotate ssh-ca --yes")?, "n2 is held");
    assert_eq!(cluster.ok("export known-hosts")?, before);
    cluster.ok("rotate root --yes")?;
    assert_has(&cluster.ok("rotate ssh-ca --yes --allow stragglers")?, "yet to follow a rotation: n2\n");
    cluster.ok("unhold n2")?;
    cluster.wait("")?;
    let before = cluster.ok("export known-hosts")?;

    assert_has(&cluster.ok("rotate ssh-ca --prepare")?, "trusted, and not yet used");
    let prepared = cluster.ok("export known-hosts")?;
    assert!(n1.is_trusted_by(&before)? && n1.is_trusted_by(&prepared)?);
    assert_has(&cluster.exits(1, "rotate root --yes")?, "`muster rotate ssh-ca`");
    assert_has(&cluster.exits(0, "rotate master --yes")?, "rotated master");

    agents[1].freeze()?;
    assert_has(&cluster.exits(1, "rotate ssh-ca --yes --timeout 2s")?, "n2 has not followed in time");
    assert_has(&cluster.ok("status")?, "nodes that have yet to follow a rotation: n2");
    assert!(n2.is_trusted_by(&cluster.ok("export known-hosts")?)?);
    cluster.ok("rotate ssh-ca --yes --allow stragglers --timeout 1s")?;
    assert!(!n2.is_trusted_by(&cluster.ok("export known-hosts")?)?);
    agents[1].thaw()?;
    cluster.wait("")?;
    assert!(n2.is_trusted_by(&prepared)? && !n2.is_trusted_by(&before)?);
    assert_eq!(cluster.json("status")?["rotation"]["nodes"], "");
    assert_eq!(cluster.ok("terraform identity")?, identity);

    drop(daemon);
    assert_has(&cluster.exits(1, "rotate root --yes")?, "only a running controller");
    Ok(())
}

#[test]
fn user_data_and_invitations_outlive_five_rotations_of_the_root() -> Result<()> {
    let cluster = Cluster::new("nodes: {n1: {}}")?;
    let (user_data, invitation) = (cluster.ok("user-data n1")?, cluster.ok("operator add ada")?);
    cluster.ok("backup cluster.age")?;
    (0..5).try_for_each(|_| cluster.ok("rotate root --yes").map(drop))?;
    assert_has(&cluster.exits(1, "rotate root --yes")?, "would cut them off: the operator ada");
    let (_daemon, machine) = (cluster.serve()?, cluster.machine_with(&user_data)?);
    assert!(machine.curl_trusts(&cluster, &root_of(&user_data)?)?);
    machine.converge()?;
    as_operator(&cluster, "ada.json", "login")?.input(&invitation)?.run()?;
    assert_eq!(cluster.json("status")?["rotation"]["operators"], json!(["ada"]));
    as_operator(&cluster, "ada.json", "history")?.run()?;
    let stored: serde_json::Value = serde_json::from_slice(&fs::read(cluster.path("ada.json"))?)?;
    assert_eq!(stored["root"], RawNode::new(&cluster, "n1")?.settings.roots[0]);
    cluster.ok("backup cluster.age")?;
    assert_eq!(cluster.json("status")?["rotation"], json!(null));
    (0..5).try_for_each(|_| cluster.ok("rotate root --yes").map(drop))?;
    assert_has(&cluster.exits(1, "rotate root --yes")?, "would cut them off: n1, the operator ada");
    machine.converge().map(drop)
}

#[test]
fn new_user_data_brings_back_a_machine_that_a_rotation_cut_off() -> Result<()> {
    let cluster = Cluster::new("nodes: {late: {}, stored: {}}")?;
    let (_daemon, old_user_data) = (cluster.serve_with("--grace 1s")?, cluster.ok("user-data late")?);
    let (late, stored) = (cluster.machine_with(&old_user_data)?, cluster.machine("stored")?);
    stored.install_and_converge(&cluster.ok("user-data stored")?)?;
    cluster.ok("rotate all --yes")?;

    // Its token is retired.
    assert!(late.install(&old_user_data)?.status.success());
    assert_has(&late.refusal()?, "muster admit late");
    late.install_and_converge(&cluster.ok("user-data late")?)?;
    let namesake = Cluster::new("nodes: {late: {}}")?;
    assert_has(&printed(&late.install(&namesake.ok("user-data late")?)?), "already late");

    // It has missed six roots.
    (0..5).try_for_each(|_| cluster.ok("rotate root --yes --allow stragglers").map(drop))?;
    assert_has(&stored.fails_within("2s")?, "is not this cluster's controller");
    fs::remove_dir_all(stored.path("/etc/muster"))?;
    fs::remove_file(stored.path("/var/lib/muster-agent/identity.json"))?;
    cluster.ok("reset stored")?;
    stored.install_and_converge(&cluster.ok("user-data stored")?)?;
    assert!(stored.is_trusted_by(&cluster.ok("export known-hosts")?)?);
    Ok(())
}

#[test]
fn the_command_for_a_theft_keeps_no_key_of_a_rotation_that_was_under_way() -> Result<()> {
    let cluster = Cluster::new("nodes: {n1: {}}")?;
    cluster.ok("rotate all --prepare")?;
    let thief = cluster.steal()?;
    thief.ok("rotate all --yes")?;
    cluster.ok("rotate all --yes --secrets")?;
    assert_ne!(root_of(&cluster.ok("user-data n1")?)?, root_of(&thief.ok("user-data n1")?)?);
    Ok(())
}

#[test]
fn nothing_that_the_old_master_key_opens_is_left_in_the_database() -> Result<()> {
    let cluster = Cluster::blank()?;
    cluster.apply(&INVENTORY.replace("unprinted: {}", "rsa: {config: {ssh: {host_keys: {rsa: true}}}}"))?;
    let _daemon = cluster.serve()?;
    let sealed = || {
        let (database, query) = (
            cluster.database()?,
            "SELECT keys FROM cluster UNION SELECT value FROM secrets UNION SELECT rsa FROM host_keys WHERE rsa IS NOT NULL",
        );
        let values = database.prepare(query)?.query_map([], |row| row.get(0))?.collect::<Result<Vec<Vec<u8>>, _>>()?;
        anyhow::Ok(values)
    };
    cluster.set_secret("licence", &BASE64_STANDARD.encode([7; 6000]))?;
    let mut old = sealed()?;
    cluster.set_secret("licence", "paid")?;
    old.extend(sealed()?);
    let host_keys = cluster.ok("export sshfp")?;
    cluster.ok("rotate master --yes")?;
    let files = ["state/muster.db", "state/muster.db-wal"].map(|file| fs::read(cluster.path(file)).unwrap()).concat();
    assert_eq!(old.len(), 8);
    assert!(old.iter().all(|value| files.windows(16).all(|window| window != &value[value.len() - 16..])));
    assert_eq!((cluster.ok("secret get licence")?.as_str(), cluster.ok("export sshfp")?), ("paid", host_keys));
    Ok(())
}

#[test]
fn a_backup_from_before_a_new_master_key_still_learns_from_its_nodes() -> Result<()> {
    let cluster = Cluster::new("nodes: {'n[1-2]': {}}")?;
    let (daemon, machine) = (cluster.serve()?, cluster.machine("n1")?);
    cluster.ok("backup before.age")?;
    cluster.ok("rotate master --yes")?;
    fs::write(cluster.path("other"), "not a backup")?;
    cluster.exits(2, "backup other")?;
    assert_eq!(cluster.json("status")?["rotation"]["needs_backup"], true);
    cluster.ok("revoke n2")?;
    machine.converge()?;
    drop(daemon);
    fs::remove_dir_all(cluster.path("state"))?;
    cluster.ok("restore before.age")?;
    let (_daemon, _agent) = (cluster.serve()?, machine.start()?);
    cluster.until("n2", "state", "revoked")
}

#[test]
fn a_bastion_is_not_left_behind_with_the_stragglers() -> Result<()> {
    let mut cluster = Cluster::blank()?;
    cluster.controller = format!("{{addresses: ['{}', 127.0.0.9]}}", cluster.address);
    cluster.apply("nodes: {head: {ip: 127.0.0.9, config: {enrol: {allow_from: anywhere}}}}")?;
    let _daemon = cluster.serve()?;
    cluster.machine("head")?.converge()?;
    assert_has(&cluster.exits(1, "rotate deploy --yes --allow stragglers --timeout 1s")?, "head hosts the controller");
    assert_eq!(cluster.json("status")?["rotation"]["stage"], "trusting");
    let said = cluster.exits(0, "rotate deploy --yes --allow stragglers,bastion --timeout 1s")?;
    ["yet to follow a rotation: head", "run this command once more"].iter().for_each(|part| assert_has(&said, part));
    Ok(())
}
