//! az-hop's `config.yml`.

use anyhow::Result;
use muster_tests::sandbox::assert_has;
use serde_json::json;

use crate::site::{import, keys, refusal, sample};

#[test]
fn the_sample_gives_its_right_result() -> Result<()> {
    let imported = import("az-hop", "config.yml", sample("az-hop/config.yml")?)?;
    let (inventory, roles) = (&imported.inventory, &imported.inventory["roles"]);
    assert_eq!(keys(&inventory["nodes"]), ["jumpbox", "ondemand", "scheduler"]);
    assert_eq!(inventory["nodes"]["jumpbox"]["roles"], json!(["member", "nfs-client", "bastion"]));
    assert_eq!(roles["bastion"]["ssh"]["port"], 8822);
    for (pool, names) in [("htc", "htc-[1-40]"), ("mpi", "mpi-[1-4]")] {
        let roles = ["member", "nfs-client", "compute"];
        let wanted = json!({"names": names, "name_from": "hostname", "roles": roles, "allow_from": ["compute"]});
        assert_eq!(inventory["pools"][pool], wanted);
    }
    assert_eq!(inventory["networks"]["compute"], json!(["10.2.2.0/23"]));
    let directory = json!({
        "type": "active-directory",
        "domain": "tidal.example.org",
        "servers": ["dca.tidal.example.org", "dcb.tidal.example.org"],
        "ou": "OU=Cluster,DC=tidal,DC=example,DC=org",
        "account": {"user": "joiner", "secret": "join_password"},
        "id_mapping": false,
        "qualified_names": false,
        "home": "/sharedhome/%u",
    });
    assert_eq!(inventory["directory"], directory);
    assert_eq!(roles["member"]["directory"]["sudo_groups"], json!(["tidal-sudo"]));
    let home = json!({"type": "nfs", "source": "10.2.0.36:/home-vol", "options": "rw,hard,vers=3,tcp,_netdev"});
    assert_eq!(roles["nfs-client"]["mounts"], json!({"/sharedhome": home}));
    for part in [
        "the mount /data, whose server is known only after a deployment",
        "muster secret set join_password",
        "let the controller reach the directory",
        "unsupported image: OpenLogic:CentOS:7_9",
        "`queue_manager`",
        "`jumpbox.vm_size`",
    ] {
        assert_has(&imported.notes, part);
    }
    Ok(())
}

#[test]
fn ports_are_open_between_the_roles_that_exist() -> Result<()> {
    let config = sample("az-hop/config.yml")?;
    let roles = &import("az-hop", "config.yml", &config)?.inventory["roles"];
    assert_eq!(roles["all"]["firewall"]["ssh"], json!({"ports": [22], "from": ["@bastion", "@compute"]}));
    assert_eq!(roles["bastion"]["firewall"]["ssh"], json!({"ports": [8822], "from": ["anywhere"]}));
    assert_eq!(roles["scheduler"]["firewall"]["batch"]["from"], json!(["@ondemand", "@compute"]));
    assert_eq!(keys(&roles["ondemand"]["firewall"]), ["batch", "desktops", "web"]);

    let larger = format!("{config}cyclecloud: {{vm_size: x}}\nlustre: {{mds_sku: x, oss_count: 3}}");
    let larger = import("az-hop", "config.yml", larger)?.inventory;
    assert_eq!(larger["nodes"]["lustre,lustre-oss-[0-2]"]["roles"], json!(["lustre"]));
    assert_eq!(keys(&larger["roles"]["ondemand"]["firewall"]), ["batch", "cyclecloud", "desktops", "lustre", "web"]);

    let open = import("az-hop", "config.yml", config.replace("network:\n", "network:\n  create_nsg: false\n"))?;
    assert!(!open.text.contains("firewall"), "{}", open.text);
    Ok(())
}

#[test]
fn the_older_form_gets_az_hops_defaults() -> Result<()> {
    let config = "resource_group: Old_RG\nadmin_user: boss\nhomedir_mountpoint: /homes\nad: {vm_size: x}\n\
                  scheduler: {vm_size: x}\ngroups: [{name: users, gid: 5000}]\nusers: [{name: ann, uid: 10001}]\nqueues:\n\
                  - {name: hb_v2, vm_size: Standard_HB120rs_v2, max_core_count: 1024}\n\
                  - {name: tiny, vm_size: Standard_D3_v2, max_core_count: 8}";
    let imported = import("az-hop", "config.yml", config)?;
    let (inventory, directory) = (&imported.inventory, &imported.inventory["directory"]);
    assert_eq!([&inventory["cluster"], &inventory["pools"]["hb-v2"]["names"]], ["old-rg", "hb-v2-[1-8]"]);
    let hosted = json!({
        "type": "hosted", "domain": "hpc.azure", "servers": ["ad"], "home": "/homes/%u",
        "groups": {"group-5000": {"gid": 5000}}, "users": {"ann": {"uid": 10001, "group": "group-5000"}},
    });
    assert_eq!(*directory, hosted);
    for part in ["set the size of `pools.tiny.names`", "set `networks.compute`", "the mount /homes", "no jumpbox"] {
        assert_has(&imported.notes, part);
    }
    Ok(())
}

#[test]
fn az_hops_own_domain_becomes_a_hosted_one_with_the_same_ids() -> Result<()> {
    let config = sample("az-hop/config.yml")?.replace("use_existing_dc: true", "use_existing_dc: false");
    let imported = import("az-hop", "config.yml", format!("{config}ad: {{high_availability: true}}\n"))?;
    let (inventory, directory) = (&imported.inventory, &imported.inventory["directory"]);
    assert_eq!([&directory["type"], &directory["domain"]], ["hosted", "tidal.example.org"]);
    assert_eq!(directory["servers"], json!(["ad", "ad2"]));
    assert_eq!(directory["groups"]["domain_users"], json!({"gid": 5000}));
    let user = json!({"uid": 10001, "group": "domain_users", "groups": ["tidal-admins", "tidal-sudo"]});
    assert_eq!(directory["users"]["opsuser"], user);
    assert_eq!(inventory["roles"]["member"]["directory"]["sudo_groups"], json!(["tidal-sudo"]));
    assert_has(&imported.notes, "launch ad and ad2 from a Debian or Ubuntu image");
    Ok(())
}

#[test]
fn local_users_keep_their_ids_and_get_secrets() -> Result<()> {
    let config = sample("az-hop/config.yml")?.replace("user_auth: ad", "user_auth: local");
    let imported = import("az-hop", "config.yml", config.replace("uid: 10001", "uid: 10001, password: hunter2"))?;
    let user = json!({
        "uid": 10001, "group": "Domain_Users", "groups": ["tidal-admins", "tidal-sudo"], "sudo": true,
        "home": "/sharedhome/%u", "password": {"secret": "opsuser_password"},
    });
    assert_eq!(imported.inventory["roles"]["member"]["users"]["opsuser"], user);
    assert_eq!(imported.inventory.get("directory"), None);
    assert_has(&imported.notes, "`users[*].password`");
    assert!(!(imported.text + &imported.notes).contains("hunter2"));
    Ok(())
}

#[test]
fn an_error_names_the_place_and_the_cause() -> Result<()> {
    let config = sample("az-hop/config.yml")?;
    for (old, new, message) in [
        ("max_count: 40", "max_count: many", "config.yml:36:43: `queues[0].max_count` must be a whole number"),
        ("10.2.2.0/23", "10.2.2.0/33", "`network.vnet.subnets.compute.address_prefixes` must be a CIDR"),
        ("admin_user", "admin", "`admin_user` is missing"),
        ("name: htc, ", "", "`queues[0].name` is missing"),
    ] {
        assert_has(&refusal("az-hop", "config.yml", config.replace(old, new))?, message);
    }
    Ok(())
}
