//! `enrol.tpm`, with agents whose sandboxes each have an swtpm. `long_tpm` does it with a VM and real firmware.

use std::{fs, path::PathBuf};

use anyhow::{Context, Result};
use muster_proto::v1::{EnrolRequest, KeyProof, TpmClaim, TpmOffer, node_client::NodeClient};
use muster_tests::{
    command::Run,
    sandbox::{Cluster, Machine, RawNode, assert_has, block_on, until},
    swtpm::{SecureBoot, Swtpm},
};
use muster_tpm::{Challenge, Claim, Tpm};

const REQUIRED: &str = "nodes: {n1: {config: {enrol: {tpm: required}}}}";
const DEVICE: &str = "/dev/tpmrm0";
const EVENT_LOG: &str = "/sys/kernel/security/tpm0/binary_bios_measurements";
const VARIABLE: &str = "/sys/firmware/efi/efivars/SecureBoot-8be4df61-93ca-11d2-aa0d-00e098032b8c";

fn chip(cluster: &Cluster, name: &str) -> Result<PathBuf> {
    let state = cluster.path(format!("chip-{name}"));
    Ok(fs::create_dir_all(&state).map(|()| state)?)
}

/// The same name is the same chip.
fn plug_in(cluster: &Cluster, machine: &Machine, name: &str) -> Result<Swtpm> {
    fs::create_dir_all(machine.path("/dev"))?;
    let _ = fs::remove_file(machine.path(DEVICE));
    Swtpm::at_socket(&chip(cluster, name)?, &machine.path(DEVICE))
}

fn cause(cluster: &Cluster, name: &str) -> Result<String> {
    Ok(cluster.node(name)?["cause"].as_str().context("no cause")?.into())
}

#[test]
#[ignore = "needs swtpm: run make test as root"]
fn a_key_in_a_tpm_is_of_no_use_elsewhere_and_each_fault_has_a_way_back() -> Result<()> {
    let cluster = Cluster::new(REQUIRED)?;
    let (_daemon, machine) = (cluster.serve()?, cluster.machine("n1")?);
    assert_has(&machine.refusal()?, "there is no TPM 2.0");
    assert_has(&cause(&cluster, "n1")?, "there is no TPM 2.0");
    let tpm = plug_in(&cluster, &machine, "first")?;
    machine.converge()?;
    assert_eq!(cluster.node("n1")?["tpm_key"], tpm.endorsement_hash()?);

    let mut copy = RawNode::new(&cluster, "n1")?;
    copy.take_identity_of(&machine)?;
    assert!(block_on(copy.open()).is_err(), "the disk holds a key that works");
    drop(tpm);
    let other = plug_in(&cluster, &machine, "second")?;
    assert_has(&machine.refusal()?, "another TPM than the one that enrolled");
    assert_has(&cluster.is_not_ready("--allow-offline")?, "another TPM");
    drop(other);
    assert_has(&machine.refusal()?, "there is no TPM 2.0");

    let tpm = plug_in(&cluster, &machine, "first")?;
    machine.converge()?;
    tpm.change_owner_password("", "locked")?;
    machine.refusal()?;
    assert_has(&cause(&cluster, "n1")?, "tpm2_changeauth -c owner");
    tpm.change_owner_password("locked", "")?;
    let agent = machine.start()?;
    cluster.wait("n1")?;
    cluster.ok("rotate root --yes")?;
    drop(agent);

    tpm.clear()?;
    assert_has(&machine.refusal()?, "has lost the node's key");
    cluster.ok("reset n1")?;
    machine.converge()?;
    // A ban holds, as for a key in a file.
    cluster.ok("reset n1")?;
    assert_has(&machine.refusal()?, "banned");
    Ok(())
}

#[test]
#[ignore = "needs swtpm: run make test as root"]
fn leaked_user_data_is_useless_without_the_pinned_tpm() -> Result<()> {
    let cluster = Cluster::new("nodes: {'n[1-2]': {}}")?;
    let (_daemon, [machine, thief]) = (cluster.serve()?, [cluster.machine("n1")?, cluster.machine("n1")?]);
    let (own, foreign) = (plug_in(&cluster, &machine, "own")?, plug_in(&cluster, &thief, "foreign")?);
    let pinned = own.endorsement_hash()?;
    cluster.apply(&format!("nodes: {{'n[1-2]': {{config: {{enrol: {{tpm_keys: ['{pinned}']}}}}}}}}"))?;
    assert_has(&thief.refusal()?, &format!("{}, is not in `enrol.tpm_keys`", foreign.endorsement_hash()?));
    assert_has(
        &format!("{:#}", block_on(RawNode::new(&cluster, "n1")?.enrol()).unwrap_err()),
        "`enrol.tpm` is required",
    );

    // The endorsement key is no secret. This thief names the pinned one, and answers with a TPM of its own.
    let open = |machine: &Machine| Tpm::open(&machine.path(DEVICE));
    let (own_keys, keys) = (open(&machine)?.create_keys()?, open(&thief)?.create_keys()?);
    let (honest, stolen) = (open(&thief)?.claim(&keys)?, open(&machine)?.claim(&own_keys)?.endorsement_key);
    let Claim { endorsement_key, attestation_key, node_key, certification, signature } = honest;
    let honest = TpmClaim { endorsement_key, attestation_key, node_key, certification, signature };
    let raw = RawNode::new(&cluster, "n1")?;
    let refusal = block_on(async {
        let stream = raw.shake_hands().await?;
        let exported = stream.get_ref().1.export_keying_material([0; 32], muster_proto::KEY_PROOF_LABEL, None)?;
        let mut client = NodeClient::new(muster_proto::Channel::over(stream).await?);
        let challenge = client.challenge_tpm(honest.clone()).await?.into_inner();
        let answer =
            open(&thief)?.activate(&keys, &Challenge { credential: challenge.credential, secret: challenge.secret })?;
        let proof = KeyProof { public_key: keys.public_key().into(), signature: open(&thief)?.sign(&keys, &exported)? };
        let claim = Some(TpmClaim { endorsement_key: stolen, ..honest });
        let request =
            EnrolRequest { tpm: Some(TpmOffer { claim, answer, fault: String::new() }), ..raw.enrol_request(proof) };
        Ok(client.enrol(request).await.unwrap_err())
    })?;
    assert_has(refusal.message(), "has not answered its challenge");

    // The pin says which machine it is, so it needs no admission either.
    cluster.ok("rotate all --yes")?;
    machine.converge()?;
    drop(own);
    let twin = cluster.machine("n2")?;
    let _same = plug_in(&cluster, &twin, "own")?;
    assert_has(&twin.refusal()?, "has the key of n1");
    Ok(())
}

#[test]
#[ignore = "needs swtpm: run make test as root"]
fn a_restored_controller_takes_a_rebuilt_machine_once_its_tpm_is_pinned() -> Result<()> {
    let pinning = |hash: &str| format!("nodes: {{head: {{config: {{enrol: {{tpm_keys: ['{hash}']}}}}}}}}");
    let cluster = Cluster::new("nodes: {head: {}}")?;
    let (daemon, lost) = (cluster.serve()?, cluster.machine("head")?);
    let old = plug_in(&cluster, &lost, "old")?;
    cluster.apply(&pinning(&old.endorsement_hash()?))?;
    lost.converge()?;
    cluster.ok("backup cluster.age")?;
    drop(daemon);
    fs::remove_dir_all(cluster.path("state"))?;
    cluster.ok("restore cluster.age")?;
    cluster.ok("reset head")?;

    let (_daemon, rebuilt) = (cluster.serve()?, cluster.machine("head")?);
    let new = plug_in(&cluster, &rebuilt, "new")?;
    rebuilt.refusal()?;
    assert_has(&cause(&cluster, "head")?, &new.endorsement_hash()?);
    cluster.apply(&pinning(&new.endorsement_hash()?))?;
    rebuilt.converge()?;
    assert_eq!(cluster.node("head")?["tpm_key"], new.endorsement_hash()?);
    lost.refusal().map(drop)
}

#[test]
#[ignore = "needs swtpm: run make test as root"]
fn a_running_node_moves_its_key_into_its_tpm_and_a_copy_of_the_old_one_dies() -> Result<()> {
    let inventory = |enrol: &str| {
        format!(
            "nodes: {{n1: {{config: {{launches: p, enrol: {{{enrol}}}}}}}}}\n\
             pools: {{p: {{names: p1, name_from: claim, allow_from: anywhere}}}}"
        )
    };
    let cluster = Cluster::new(&inventory(""))?;
    let (_daemon, machine, mut copy) = (cluster.serve()?, cluster.machine("n1")?, RawNode::new(&cluster, "n1")?);
    let _agent = machine.start()?;
    cluster.wait("n1")?;
    copy.take_identity_of(&machine)?;
    let until_cause = |part: &str| until(part, || Ok(cause(&cluster, "n1")?.contains(part)));

    cluster.apply(&inventory("tpm: required"))?;
    until_cause("move the node's key into a TPM: there is no TPM 2.0")?;
    cluster.apply(&inventory("tpm: off"))?;
    cluster.wait("n1")?;
    let (tpm, wrong) = (plug_in(&cluster, &machine, "own")?, format!("tpm_keys: ['sha256:{}']", "aB".repeat(32)));
    cluster.apply(&inventory(&wrong))?;
    until_cause("is not in `enrol.tpm_keys`")?;
    cluster.apply(&inventory("tpm: required"))?;
    cluster.wait("n1")?;
    assert_eq!(cluster.node("n1")?["tpm_key"], tpm.endorsement_hash()?);
    assert_has(&format!("{:#}", block_on(copy.open()).err().context("the old key works")?), "banned");
    // From a second process.
    assert_has(&machine.command("claim")?.arg("p1").text()?, "#cloud-config");

    cluster.apply(&inventory(&wrong))?;
    cluster.until("n1", "state", "failed")?;
    until_cause("is not in `enrol.tpm_keys`")
}

#[test]
#[ignore = "needs swtpm: run make test as root"]
fn secure_boot_is_judged_from_the_quote_whatever_the_node_says() -> Result<()> {
    let cluster = Cluster::new(&REQUIRED.replace("{enrol", "{expect: {secure_boot: true}, enrol"))?;
    let (_daemon, machine) = (cluster.serve()?, cluster.machine("n1")?);
    machine.write(VARIABLE, "\x06\0\0\0\x01")?;
    machine.write(EVENT_LOG, "")?;
    let mut log_of_secure_boot = Vec::new();
    for (secure_boot, lies, expected) in [
        (SecureBoot::On, false, ""),
        (SecureBoot::Off, false, "the TPM's quote shows that secure boot is off"),
        (SecureBoot::Off, true, "secure boot is not proven"),
    ] {
        let tpm = plug_in(&cluster, &machine, "own")?;
        let log = tpm.measure_boot(secure_boot)?;
        fs::write(machine.path(EVENT_LOG), if lies { &log_of_secure_boot } else { &log })?;
        machine.converge()?;
        let (node, is_on) = (cluster.node("n1")?, expected.is_empty());
        assert_eq!(node["state"], if is_on { "ready" } else { "failed" });
        assert_has(&cause(&cluster, "n1")?, expected);
        assert_eq!(cluster.json("facts n1")?["n1"]["secure_boot"], is_on);
        log_of_secure_boot = if is_on { log } else { log_of_secure_boot };
    }
    Ok(())
}

#[test]
#[ignore = "needs swtpm: run make test as root"]
fn a_machine_with_no_disk_is_known_by_its_tpm() -> Result<()> {
    let cluster = Cluster::new(
        "roles: {all: {enrol: {tpm: required}}}
nodes: {n1: {ip: 127.0.0.1, config: {enrol: {reuse: when-offline}}}}
pools: {p: {names: 'p[1-3]', allow_from: [127.0.0.0/8]}}",
    )?;
    let _daemon = cluster.serve_with("--grace 1ms")?;
    let boot = |token: &str, tpm: &str| {
        let machine = cluster.machine(token)?;
        let _tpm = plug_in(&cluster, &machine, tpm)?;
        machine.converge()
    };
    boot("n1", "first")?;
    assert_has(&format!("{:#}", boot("n1", "second").unwrap_err()), "another TPM");
    boot("n1", "first")?;
    for _ in 0..2 {
        boot("p", "second")?;
    }
    assert_eq!(cluster.json("status")?["pools"][0]["members"], 1);
    Ok(())
}

#[test]
fn a_pin_that_would_pin_nothing_is_refused() -> Result<()> {
    let (cluster, zeros) = (Cluster::blank()?, "0".repeat(64));
    let write = |of_role: &str, of_node: &str| {
        cluster.write(&format!(
            "roles: {{all: {{enrol: {{{of_role}}}}}}}\nnodes: {{n1: {{config: {{enrol: {{{of_node}}}}}}}}}"
        ))
    };
    let pin = |hash: &str| format!("tpm_keys: ['{hash}']");
    for (of_role, of_node, expected) in [
        ("tpm: off", pin(&format!("sha256:{zeros}")), "this pins nothing"),
        ("", pin("sha256:e3b0c44298fc1c149afbf4c8996fb92427ae41e4649b934ca495991b7852b855"), "the hash of nothing"),
        ("", pin(&zeros), "`sha256:` and 64 hexadecimal digits"),
        ("", "tpm: true".into(), "required"),
    ] {
        write(of_role, &of_node)?;
        assert_has(&cluster.exits(2, "check muster.yaml")?, expected);
    }
    write(&pin(&format!("sha256:{zeros}")), "tpm: off, tpm_keys: null")?;
    cluster.ok("check muster.yaml").map(drop)
}
