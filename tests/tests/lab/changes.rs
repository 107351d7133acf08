//! What the agent changes, and that it changes nothing when there is nothing to do.

use std::collections::BTreeSet;

use anyhow::{Result, ensure};
use muster_tests::command::Run;
use muster_tests::lab::cluster::{self, CLIENT, MACHINES, SERVER};
use muster_tests::lab::{Lab, Vm};

/// A line for each thing that a needless write, join, restart or remount would alter.
const FINGERPRINT: &str = r#"
find /etc /var/lib/dpkg/status -printf '%p inode %i modified %T@ changed %C@\n'
for unit in ssh sssd chrony systemd-timesyncd systemd-resolved nfs-server nfs-mountd; do
  echo "$unit" $(systemctl show --property MainPID,InvocationID "$unit")
done
grep -E ' nfs4? ' /proc/self/mountinfo || true"#;

pub fn packages_are_installed(lab: &Lab) -> Result<()> {
    // The inventory names hello, and the join needs adcli.
    for program in ["/usr/bin/hello", "/usr/sbin/adcli"] {
        let in_image = cluster::guest(&CLIENT)?.command("test").args(["-e", program]).outcome()?;
        ensure!(in_image.status.code() == Some(1), "{program} may be in the image already: {in_image:?}");
    }
    let status = lab.vm(&CLIENT).sudo("dpkg-query --show --showformat '${db:Status-Status} ' hello adcli")?;
    ensure!(status == "installed installed ", "hello and adcli are: {status}");
    Ok(())
}

pub fn kernel_is_set(lab: &Lab) -> Result<()> {
    let script = "ip -brief link show type dummy | wc -l; sysctl -n vm.swappiness; modprobe nbd || echo blocked
        nft list table inet muster | grep -c 'policy drop'";
    let found = lab.vm(&CLIENT).sudo(script)?;
    ensure!(found.lines().eq(["2", "7", "blocked", "1"]), "{found}");
    Ok(())
}

pub fn second_run_changes_nothing(lab: &Lab) -> Result<()> {
    lab.vm(&CLIENT).sudo("test -s /etc/krb5.keytab; systemctl is-active sssd")?;
    for machine in MACHINES {
        let vm = lab.vm(machine);
        vm.sudo("systemctl stop muster-agent")?;
        let before = fingerprint(&vm)?;
        let output = vm.sudo("muster-agent run --once")?;
        let after = fingerprint(&vm)?;

        let summary = output.lines().last().unwrap_or_default();
        let count = summary.split_once(" changes").and_then(|(start, _)| start.rsplit([' ', '(']).next());
        ensure!(count == Some("0"), "the second run on {} printed:\n{output}", machine.name);
        let altered: Vec<_> = before.symmetric_difference(&after).collect();
        ensure!(altered.is_empty(), "the second run on {} altered {altered:#?}", machine.name);
        vm.sudo("systemctl start muster-agent")?;
    }
    lab.controller().wait_until_ready()
}

pub fn daemons_come_back(lab: &Lab) -> Result<()> {
    let losses =
        [(&CLIENT, "firewalld chrony", "nfs-mountd"), (&SERVER, "nfs-server ssh.socket ssh", "systemd-timesyncd")];
    for (machine, stopped, killed) in losses {
        let vm = lab.vm(machine);
        vm.wait_until("the agent is ready", "muster-agent status")?;
        vm.sudo(&format!("systemctl kill --signal=KILL {killed}; systemctl stop {stopped}"))?;
    }
    for (machine, stopped, killed) in losses {
        let script = format!("for unit in {stopped} {killed}; do systemctl is-active $unit; done; muster-agent status");
        lab.vm(machine).wait_until("they are back", &script)?;
    }
    lab.controller().wait_until_ready()
}

pub fn edit_reaches_the_nodes(lab: &Lab) -> Result<()> {
    every_motd_opens_with(lab, "Welcome")?;
    lab.controller().apply(&cluster::inventory(lab)?.replace("greeting: Welcome", "greeting: Back"))?;
    lab.controller().wait_until_ready()?;
    every_motd_opens_with(lab, "Back")
}

fn every_motd_opens_with(lab: &Lab, greeting: &str) -> Result<()> {
    for machine in MACHINES {
        let motd = lab.vm(machine).sudo("cat /etc/motd")?;
        ensure!(motd == format!("{greeting} to {}\n", machine.fqdn()), "/etc/motd on {} is {motd:?}", machine.name);
    }
    Ok(())
}

fn fingerprint(vm: &Vm) -> Result<BTreeSet<String>> {
    Ok(vm.sudo(FINGERPRINT)?.lines().map(str::to_owned).collect())
}
