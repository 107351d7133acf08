//! `muster facts` against what each guest's own tools say.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use muster_tests::command::eventually;
use muster_tests::lab::cluster::MACHINES;
use muster_tests::lab::{Lab, Vm};
use serde_json::{Value, json};

const DESCRIBE: &str = r#"
. /etc/os-release
cat <<JSON
{"cpus": $(nproc), "memory_bytes": $(free --bytes | awk '/^Mem:/ {print $2}'),
 "kernel": "$(uname -r)", "arch": "$(uname -m)", "os": {"id": "$ID", "version": "$VERSION_ID"},
 "cloud": {"instance_id": "$(cat /var/lib/cloud/data/instance-id)"},
 "lsblk": $(lsblk --json --bytes --nodeps --output NAME,SIZE),
 "ip": $(ip -json -4 address show dev eth0),
 "link": $(ip -json link show dev eth0),
 "findmnt": $(findmnt --json --list --nofsroot --types ext4,nfs,nfs4 --output TARGET,SOURCE,FSTYPE)}
JSON"#;

pub fn agree_with_the_guests(lab: &Lab) -> Result<()> {
    for machine in MACHINES {
        let expected = observe(&lab.vm(machine))?;
        let has_shared = list(&expected["mounts"])?.iter().any(|mount| mount["path"] == "/shared");
        ensure!(has_shared, "{} has the mounts {}", machine.name, expected["mounts"]);

        eventually(&format!("the facts of {} agree", machine.name), Duration::from_secs(60), || {
            let facts = &lab.controller().json(&["facts", machine.name])?[machine.name];
            ensure!(includes(facts, &expected), "the guest has {expected:#}\nand muster says {facts:#}");
            let same_count = |key: &str| anyhow::Ok(list(&facts[key])?.len() == list(&expected[key])?.len());
            ensure!(same_count("disks")? && same_count("gpus")?, "muster lists devices that are not there: {facts:#}");
            Ok(())
        })?;
    }
    Ok(())
}

/// What the guest says, in the shape of `muster facts`.
fn observe(vm: &Vm) -> Result<Value> {
    let guest: Value = serde_json::from_str(&vm.sudo(DESCRIBE)?)?;
    let disks = list(&guest["lsblk"]["blockdevices"])?.iter();
    let disks: Vec<_> = disks.map(|disk| json!({"name": disk["name"], "size_bytes": disk["size"]})).collect();
    let mounts: Vec<_> = (list(&guest["findmnt"]["filesystems"])?.iter())
        .map(|mount| json!({"path": mount["target"], "source": mount["source"], "type": mount["fstype"]}))
        .collect();
    let (link, address) = (&guest["link"][0], &guest["ip"][0]["addr_info"][0]);
    let address = format!("{}/{}", address["local"].as_str().context("eth0 has no address")?, address["prefixlen"]);
    Ok(json!({
        "cpus": guest["cpus"], "memory_bytes": guest["memory_bytes"], "kernel": guest["kernel"], "arch": guest["arch"],
        "os": guest["os"], "cloud": guest["cloud"], "disks": disks, "mounts": mounts, "gpus": [],
        "interfaces": [{"name": "eth0", "mac": link["address"], "mtu": link["mtu"], "addresses": [address]}],
    }))
}

/// Whether `whole` has all that `part` has. It may have more keys, and more items in any order.
fn includes(whole: &Value, part: &Value) -> bool {
    match (whole, part) {
        (Value::Object(_), Value::Object(part)) => part.iter().all(|(key, value)| includes(&whole[key], value)),
        (Value::Array(whole), Value::Array(part)) => {
            part.iter().all(|wanted| whole.iter().any(|item| includes(item, wanted)))
        }
        _ => whole == part,
    }
}

fn list(value: &Value) -> Result<&Vec<Value>> {
    value.as_array().with_context(|| format!("{value} is not a list"))
}
