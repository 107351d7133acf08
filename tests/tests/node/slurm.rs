//! `examples/slurm`, with the real Slurm and munge.

use anyhow::{Result, ensure};
use muster_tests::command::eventually;
use muster_tests::lab::directory::MEMBER;
use muster_tests::lab::slurm::{self, COMPUTE, HEAD, as_member};
use muster_tests::lab::{CONTAINER_PATIENCE, Lab, stage};

use crate::site::prints;

#[test]
#[ignore = "needs the lab: run make test as root"]
fn the_slurm_example_runs_a_directory_users_job() -> Result<()> {
    Lab::test(|lab| {
        stage("three machines turn ready from user data", || launch(lab))?;
        stage("a directory user runs a job", || job_runs(lab))?;
        stage("the login node is trusted, and the head node is not", || host_based_login(lab))?;
        stage("a second run changes nothing", || lab.container(&COMPUTE[0]).changes_nothing())?;
        stage("a node reboots to ready with the controller stopped", || reboot(lab))?;
        stage("it takes jobs again", || job_runs(lab))
    })
}

fn launch(lab: &Lab) -> Result<()> {
    slurm::launch(lab, 1, &[])?;
    // Its package tried to start it long before.
    let started = "systemctl show --property ActiveEnterTimestampMonotonic --value";
    let order = format!(
        "test $({started} slurmd) -ge $({started} muster-ready.target); journalctl -u slurmd | grep -c 'Started '"
    );
    prints(&lab.container(&COMPUTE[0]), &order, "1")
}

fn job_runs(lab: &Lab) -> Result<()> {
    eventually("the job runs", CONTAINER_PATIENCE, || {
        let said = as_member(lab, "cd /tmp; echo $(srun --immediate=20 hostname) $(srun --immediate=20 id -un)")?;
        ensure!(said == format!("cpu1 {}", MEMBER.name), "the job printed {said:?}");
        Ok(())
    })
}

fn host_based_login(lab: &Lab) -> Result<()> {
    let ssh = "ssh -o BatchMode=yes -o PreferredAuthentications=hostbased";
    let said = as_member(lab, &format!("{ssh} cpu1 'echo $(hostname) $(id -un)'"))?;
    ensure!(said == format!("cpu1 {}", MEMBER.name), "{said}");
    let from_head =
        format!("{ssh} -o HostbasedAuthentication=yes -o StrictHostKeyChecking=no -l labadmin cpu1 true 2>&1 || true");
    let refusal = lab.container(&HEAD).sudo(&from_head)?;
    ensure!(refusal.contains("Permission denied (publickey)"), "{refusal}");
    Ok(())
}

fn reboot(lab: &Lab) -> Result<()> {
    lab.controller().stop()?;
    let node = lab.container(&COMPUTE[0]);
    node.reboot()?;
    node.wait_until("it is ready", "muster-agent status")?;
    prints(&node, "systemctl is-active muster-ready.target slurmd munge", "active active active")
}
