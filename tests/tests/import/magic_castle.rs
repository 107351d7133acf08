//! Magic Castle's `main.tf` and `terraform_data.yaml`.

use anyhow::Result;
use muster_tests::sandbox::assert_has;
use serde_json::json;

use crate::site::{Site, import, keys, refusal, sample};

const KEY: &str = "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIIoTnpO+M9VGz3lqBiaSAdacLTrzCRHRlNnge0Ul823b ops";

#[test]
fn the_sample_gives_its_right_result() -> Result<()> {
    let imported = import("magic-castle", "main.tf", sample("magic-castle/main.tf")?)?;
    let (inventory, roles) = (&imported.inventory, &imported.inventory["roles"]);
    assert_eq!(["cluster", "domain", "cloud"].map(|key| &inventory[key]), ["heron", "heron.example.org", "openstack"]);
    assert_eq!(keys(&inventory["nodes"]), ["gpu-node[1-4]", "login[1-2]", "mgmt1", "node[1-3]"]);
    assert_eq!(inventory["nodes"]["gpu-node[1-4]"], json!({"roles": ["node", "pool"]}));
    assert_eq!(roles["pool"]["enrol"]["reuse"], "when-offline");
    assert_eq!(roles["all"]["ssh"]["host_keys"], json!({"rsa": true, "shared_by": "prefix"}));
    assert_eq!(keys(&inventory["nodes"]["mgmt1"]["config"]["exports"]), ["/mnt/nfs/home", "/mnt/nfs/project"]);
    let nfs = |name| json!({"type": "nfs", "source": format!("mgmt1:/mnt/nfs/{name}")});
    for role in ["login", "node"] {
        assert_eq!(roles[role]["mounts"], json!({"/home": nfs("home"), "/project": nfs("project")}));
    }
    assert_eq!([&inventory["directory"]["type"], &inventory["directory"]["servers"][0]], ["hosted", "mgmt1"]);
    assert_eq!(inventory["directory"]["users"], json!({"user[01-12]": {"uid_from": 60001}}));
    assert_eq!(roles["all"]["directory"], json!({"login_groups": ["everyone"]}));
    assert_has(&imported.notes, "launch mgmt1 from a Debian or Ubuntu image");
    for part in ["~/.ssh/id_ed25519.pub cannot be read", "`instances.spare`, whose `count` is 0", "`instances.*.type`"]
    {
        assert_has(&imported.notes, part);
    }
    Ok(())
}

#[test]
fn variables_locals_and_files_are_evaluated() -> Result<()> {
    let main = r#"
        locals { tags = concat(["node"], var.big ? ["big"] : []) }
        module "dns" { source = "./dns/cloudflare" }
        module "cluster" {
          source       = "git::https://github.com/ComputeCanada/magic_castle.git//aws?ref=14.0.0"
          cluster_name = "${var.site}-a"
          domain       = "example.org"
          image        = "CentOS-7-x64"
          instances    = merge({ a100 = { type = data.x.y, tags = local.tags, count = var.racks * 2 } }, {})
          public_keys  = [file("~/.ssh/id.pub"), file("${path.module}/id")]
          nb_users     = 3
          guest_passwd = "hunter2!"
          hieradata    = "password: hunter2"
        }"#;
    let site = Site::new(&[
        ("main.tf", main),
        ("variables.tf", "variable \"site\" { default = \"east\" }\nvariable \"racks\" { default = 1 }"),
        ("terraform.tfvars", "racks = 3\nbig = true"),
        (".ssh/id.pub", &format!("{KEY}\n")),
        ("id", "-----BEGIN OPENSSH PRIVATE KEY-----\nhunter2"),
    ])?;
    let imported = site.import("magic-castle main.tf")?;
    let inventory = &imported.inventory;
    assert_eq!([&inventory["cluster"], &inventory["cloud"]], ["east-a", "aws"]);
    assert_eq!(inventory["nodes"], json!({"a[1001-1006]": {"roles": ["node", "big"], "prefix": "a100"}}));
    assert_eq!(inventory["admin"], json!({"user": "centos", "ssh_keys": [KEY]}));
    assert_eq!(inventory["directory"]["users"], json!({"user[1-3]": {"uid_from": 60001}}));
    assert_has(&imported.notes, "`guest_passwd`");
    for part in
        ["`module.dns`", "`hieradata`", "unsupported image: CentOS-7", "not an SSH public key in `public_keys[1]`"]
    {
        assert_has(&imported.notes, part);
    }
    assert!(!(imported.text + &imported.notes).contains("hunter2"));
    Ok(())
}

#[test]
fn locals_in_any_file_and_try_are_read_as_terraform_reads_them() -> Result<()> {
    let main = r#"
        module "cluster" {
          source       = "./aws"
          cluster_name = try(local.custom.name, local.name)
          domain       = "example.org"
          instances = {
            node = { tags = ["node"], count = try(local.custom.nodes, 9) }
            gpu  = { tags = ["node"], count = can(local.custom.gpus) ? 5 : lookup(local.custom, "gpus", 1) }
          }
        }"#;
    let site = Site::new(&[("main.tf", main), ("site.tf", "locals {\n name = \"east\"\n custom = { nodes = 2 }\n}")])?;
    let inventory = site.import("magic-castle main.tf")?.inventory;
    assert_eq!(inventory["cluster"], "east");
    assert_eq!(inventory["nodes"], json!({"gpu1,node[1-2]": {"roles": ["node"]}}));
    Ok(())
}

#[test]
fn the_form_without_tags_gets_them() -> Result<()> {
    let main = r#"module "openstack" {
          cluster_name = "old"
          instances = {
            mgmt = { type = "a", count = 1 },
            node = [{ type = "b", count = 2 }, { type = "c", count = 1, prefix = "gpu" }]
          }
          storage = { type = "nfs", home_size = 50 }
        }"#;
    let inventory = import("magic-castle", "main.tf", main)?.inventory;
    assert_eq!(keys(&inventory["nodes"]), ["gpu-node1,node[1-2]", "mgmt1"]);
    assert_eq!(inventory["roles"]["node"]["mounts"]["/home"]["source"], "mgmt1:/mnt/nfs/home");
    Ok(())
}

#[test]
fn terraform_data_gives_addresses_and_disks_and_an_empty_address_is_absent() -> Result<()> {
    let data = json!({"terraform": {
        "instances": {
            "mgmt1": {"local_ip": "10.0.0.5", "public_ip": "", "tags": ["puppet", "nfs"], "hostkeys": {"rsa": "x"},
                      "volumes": {"nfs": {"home": {"glob": "/dev/disk/by-id/*abc", "size": 80}}}},
            "login1": {"local_ip": "10.0.0.6", "public_ip": "203.0.113.9", "tags": ["login", "public"]},
            "node1": {"local_ip": "", "prefix": "node", "tags": ["node"], "specs": {"gpus": 2}},
        },
        "tag_ip": {"login": ["10.0.0.6"]},
        "data": {"cluster_name": "heron", "domain_name": "heron.example.org", "sudoer_username": "rocky",
                 "public_keys": [KEY], "nb_users": 2, "guest_passwd": "hunter2!"},
    }});
    let imported = import("magic-castle", "terraform_data.yaml", data.to_string())?;
    let (inventory, nodes) = (&imported.inventory, &imported.inventory["nodes"]);
    assert_eq!(nodes["login1"], json!({"roles": ["login", "public"], "ip": "10.0.0.6", "public_ip": "203.0.113.9"}));
    assert_eq!(nodes["node1"], json!({"roles": ["node"], "config": {"expect": {"gpus": 2, "mode": "warn"}}}));
    assert_eq!(keys(&nodes["mgmt1"]), ["config", "ip", "roles"]);
    let disk = json!({"devices": ["/dev/disk/by-id/*abc"], "adopt": true});
    assert_eq!(nodes["mgmt1"]["config"]["disks"]["/mnt/nfs/home"], disk);
    assert_eq!([&inventory["controller"]["addresses"][0], &inventory["admin"]["jump"]], ["mgmt1", "login1"]);
    assert_has(&imported.notes, "`terraform.instances.*.hostkeys`");
    assert!(!imported.text.contains("PLACEHOLDER") && !(imported.text + &imported.notes).contains("hunter2"));
    Ok(())
}

#[test]
fn an_error_names_the_place_and_the_cause() -> Result<()> {
    let main = sample("magic-castle/main.tf")?;
    for (old, new, message) in [
        ("= 12", "= = 12", "main.tf:28:"),
        ("count = 3", "count = var.unset", "main.tf:11:3: `instances.node.count` has no value"),
        ("count = 3", "count = 1 / 0", "`instances.node.count` has no value"),
        ("count = 3", "count = -3", "`instances.node.count` must be a whole number"),
        ("instances", "machines", "no `module` block here has `instances`"),
    ] {
        assert_has(&refusal("magic-castle", "main.tf", main.replace(old, new))?, message);
    }
    assert_has(&refusal("magic-castle", "data.yaml", "a: 1")?, "`terraform.instances` is missing");
    Ok(())
}
