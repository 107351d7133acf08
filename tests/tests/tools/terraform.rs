//! OpenTofu runs the module through a cluster's life. In `long_clouds`, HashiCorp's Terraform does.

use std::fs;

use anyhow::{Context, Result};
use muster_tests::{
    command::Run,
    sandbox::{Machine, RawNode, assert_has},
};
use serde_json::json;

use crate::{in_repository, opentofu::Root, remote::Remote};

const REPLACE: &str = r#"-replace=terraform_data.vm["w1"]"#;

fn root() -> Result<Root> {
    let root = Root::new()?;
    fs::write(root.cluster.path("local.txt"), "one")?;
    root.set("create", json!(true))?;
    Ok(root)
}

fn boot(root: &Root, name: &str) -> Result<Machine> {
    root.cluster.machine_with(root.output("muster")?["user_data"][name].as_str().context("no user data")?)
}

#[test]
#[ignore = "needs OpenTofu: run make test as root"]
fn no_edit_replaces_a_machine_and_no_plan_changes_anything() -> Result<()> {
    let root = root()?;
    let cluster = &root.cluster;
    root.exits(0, "plan")?;
    assert!(!cluster.path("state").exists());
    root.apply("")?;
    root.exits(0, "plan -detailed-exitcode")?;
    assert_has(&root.apply("")?, "0 added, 0 changed, 0 destroyed");
    assert_eq!(cluster.json("status")?["generation"], 1);

    let (first, vms) = (root.output("muster")?, root.output("vms")?);
    for name in ["gate1", "w1", "burst"] {
        assert_eq!(first["user_data"][name], cluster.ok(&format!("user-data {name}"))?);
    }
    assert_eq!(first["known_hosts"], cluster.ok("export known-hosts")?);
    let bastion =
        json!({"fqdn": "gate1.one.test", "ip": "10.0.0.4", "public_ip": "203.0.113.10", "port": 2222, "user": null});
    assert_eq!(first["bastions"], json!({"gate1": bastion}));
    assert_eq!(first["addresses_by_role"], json!({"bastion": ["10.0.0.4"], "work": []}));

    let _daemon = cluster.serve()?;
    let machine = boot(&root, "w1")?;
    machine.converge()?;
    assert_eq!(machine.read("/etc/motd")?, "it's $HOME, `id` and \"é\" <&>");
    assert_has(
        &machine.read("/etc/ssh/ssh_host_ed25519_key.pub")?,
        first["host_keys"]["w1"]["ed25519"].as_str().context("no key")?,
    );

    // A new domain changes what `muster user-data` prints. The filler is too much for one variable.
    root.set("workers", json!(["w1", "w2"]))?;
    root.set("motd", json!("edited"))?;
    root.set("domain", json!("two.test"))?;
    root.set("filler", json!(std::iter::repeat_with(fastrand::alphanumeric).take(200_000).collect::<String>()))?;
    root.exits(2, "plan -detailed-exitcode -out=saved")?;
    assert_eq!(cluster.json("status")?["generation"], 1);
    root.exits(0, "show saved")?;
    root.apply("saved")?;
    let (second, later_vms) = (root.output("muster")?, root.output("vms")?);
    for name in ["gate1", "w1", "burst"] {
        assert_eq!((&second["user_data"][name], &later_vms[name]), (&first["user_data"][name], &vms[name]));
    }
    assert_ne!(second["user_data"]["w1"], cluster.ok("user-data w1")?);
    assert_eq!(second["user_data"]["w2"], cluster.ok("user-data w2")?);
    root.exits(0, "plan -detailed-exitcode")?;

    fs::write(cluster.path("local.txt"), "two")?;
    root.apply("")?;
    machine.converge()?;
    assert_eq!((machine.read("/etc/motd")?, machine.read("/etc/local")?), ("edited".into(), "two".into()));

    root.set("motd", json!("{{ nothing }}"))?;
    assert_has(&root.exits(1, "plan")?, "var.inventory:");
    Ok(())
}

#[test]
#[ignore = "needs OpenTofu: run make test as root"]
fn a_replaced_machine_is_armed_again_once() -> Result<()> {
    let root = root()?;
    let cluster = &root.cluster;
    root.apply("")?;
    let _daemon = cluster.serve()?;
    let old = boot(&root, "w1")?;
    old.converge()?;
    root.exits(0, &format!("plan {REPLACE}"))?;
    let new = boot(&root, "w1")?;
    new.refusal()?;

    let said = root.apply(REPLACE)?;
    let place = |text| said.find(text).with_context(|| format!("{text:?} is not in {said}"));
    assert!(place("w1 is armed again")? < place(r#"terraform_data.vm["w1"]: Creating"#)?, "{said}");
    new.converge()?;
    old.refusal()?;
    assert_has(&root.apply("")?, "0 added, 0 changed, 0 destroyed");
    // As when Terraform is killed after the reset, and runs it again.
    let id = said.split("--request-id=").nth(1).and_then(|rest| rest.split('"').next()).context("no request id")?;
    cluster.ok(&format!("terraform release --request-id={id} w1"))?;
    new.converge()?;
    boot(&root, "w1")?.refusal()?;

    cluster.ok("revoke w1")?;
    assert_has(&root.apply(REPLACE)?, "w1 stays revoked");
    assert_eq!(cluster.node("w1")?["state"], "revoked");
    root.set("workers", json!([]))?;
    root.apply("")?;
    assert_eq!(cluster.nodes()?.len(), 1);
    root.exits(0, "destroy -auto-approve")?;
    Ok(())
}

#[test]
#[ignore = "needs OpenTofu: run make test as root"]
fn a_runner_without_the_state_gets_an_error() -> Result<()> {
    let root = root()?;
    let cluster = &root.cluster;
    assert_has(&root.exits(1, "apply -auto-approve -var=create=false")?, "holds no Muster state");
    assert!(!cluster.path("state").exists());
    root.apply("")?;
    let vms = root.output("vms")?;

    // `create` is still set.
    fs::rename(cluster.path("state"), cluster.path("kept"))?;
    for command in ["plan", "apply -auto-approve", "plan -var=motd=edited", "apply -auto-approve -var=motd=edited"] {
        assert_has(&root.exits(1, command)?, "holds no Muster state");
        assert!(!cluster.path("state").exists());
    }
    cluster.apply("")?;
    assert_has(&root.exits(1, "apply -auto-approve -var=motd=edited")?, "has other keys");
    assert_eq!(cluster.json("status")?["generation"], 1);

    fs::remove_dir_all(cluster.path("state"))?;
    fs::rename(cluster.path("kept"), cluster.path("state"))?;
    root.exits(0, "plan -detailed-exitcode -var=create=false")?;
    assert_eq!(root.output("vms")?, vms);
    Ok(())
}

#[test]
#[ignore = "needs OpenTofu: run make test as root"]
fn a_runner_needs_only_a_way_to_the_controller() -> Result<()> {
    let root = root()?;
    root.apply("")?;
    let _daemon = root.cluster.serve()?;
    boot(&root, "w1")?.converge()?;
    let (vms, Remote { path, url }) = (root.output("vms")?, Remote::of(&root.cluster)?);
    root.set("state", json!("none"))?;
    root.set("controller", json!(url))?;
    root.set("workers", json!(["w1", "w2"]))?;
    root.command("apply -auto-approve").env("PATH", &path).run()?;
    assert_eq!(root.output("vms")?["w1"], vms["w1"]);
    boot(&root, "w2")?.converge()?;
    root.command(&format!("apply -auto-approve {REPLACE}")).env("PATH", &path).run()?;
    boot(&root, "w1")?.converge()?;
    assert!(!root.cluster.path("none").exists());
    Ok(())
}

#[test]
#[ignore = "needs OpenTofu: run make test as root"]
fn only_a_destroy_goes_on_when_the_controller_is_gone() -> Result<()> {
    let mut root = root()?;
    root.apply("")?;
    let Remote { path, url } = Remote::of(&root.cluster)?;
    root.environment.push(("PATH", path));
    root.set("controller", json!(url))?;
    root.set("create", json!(false))?;
    root.apply("")?;
    let outputs = root.output("muster")?;

    Remote::cut(&root.cluster)?;
    for command in ["plan", "plan -var=create=true", "apply -auto-approve -var=motd=edited"] {
        assert_has(&root.exits(1, command)?, "No route to host");
    }
    assert_has(&root.exits(1, "apply -auto-approve -refresh-only")?, "No route to host");
    assert_eq!(root.output("muster")?, outputs);
    assert_has(&root.exits(1, "destroy -auto-approve")?, "state rm module.machines");
    root.exits(0, "state rm module.machines")?;
    root.exits(0, "destroy -auto-approve")?;
    assert_eq!(root.exits(0, "state list")?, "");
    Ok(())
}

#[test]
#[ignore = "needs OpenTofu: run make test as root"]
fn state_from_the_first_release_keeps_its_machines() -> Result<()> {
    let root = root()?;
    root.use_first_release()?;
    root.command("apply -auto-approve").run()?;
    let (outputs, vms) = (root.output("muster")?, root.output("vms")?);
    let token = RawNode::new(&root.cluster, "w1")?.settings.token.expose().clone();
    assert_has(&root.command("show").text()?, &token);

    root.use_this_release()?;
    root.init()?;
    root.exits(0, "plan -detailed-exitcode")?;
    // An edit puts off the reads, whose old results are still in the state.
    root.exits(0, "plan -var=motd=edited")?;
    assert_has(&root.apply("")?, "0 added, 0 changed, 0 destroyed");
    assert_eq!((root.output("muster")?, root.output("vms")?), (outputs, vms.clone()));
    assert!(!root.exits(0, "show")?.contains(&token));

    root.cluster.ok("reset w1 --new-token")?;
    root.apply(r#"-target=terraform_data.vm -replace=module.muster.terraform_data.user_data["w1"]"#)?;
    root.apply("")?;
    assert_eq!(root.output("muster")?["user_data"]["w1"], root.cluster.ok("user-data w1")?);
    let later = root.output("vms")?;
    assert!(later["gate1"] == vms["gate1"] && later["w1"] != vms["w1"]);
    Ok(())
}

#[test]
#[ignore = "needs OpenTofu: run make test as root"]
fn the_module_and_its_examples_are_formatted() -> Result<()> {
    Root::new()?.command("fmt -check -diff -recursive").arg(in_repository("packaging/terraform")).arg("main.tf").run()
}

#[test]
#[ignore = "needs OpenTofu: run make test as root"]
fn a_file_is_read_as_written_and_user_data_that_has_died_is_named() -> Result<()> {
    let root = Root::new()?;
    let cluster = &root.cluster;
    let module = r#"
variable "program" {}
variable "controller_address" {}
module "muster" {
  source         = "./module"
  program        = var.program
  state          = "state"
  create         = true
  inventory_file = "muster.yaml"
}"#;
    fs::write(cluster.path("main.tf"), module)?;
    cluster.write("nodes: {a: {config: {packages: {slurm: 23.10}}}}")?;
    root.apply("")?;
    assert_eq!(cluster.json("spec a")?["packages"]["slurm"], "23.10");
    cluster.write("nodes: {a: {}, b: {}}")?;
    assert!(!root.apply("")?.contains("No new machine"));
    // It is removed, and then comes back with a new token.
    for rollback in ["rollback 1 --yes", "rollback 2"] {
        cluster.ok(rollback)?;
        assert_has(&root.exits(0, "plan")?, "No new machine can enrol with the user data of b:");
    }
    Ok(())
}
