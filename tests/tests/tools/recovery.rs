//! A bastion and its state are lost, and the manual's steps bring the cluster back. `long_bastion` does it with VMs.

use std::fs;

use anyhow::{Result, ensure};
use muster_tests::{
    command::{Run, eventually},
    lab::{CONTAINER_PATIENCE, Lab, Machine, ssh, stage},
    manual::{Section, Shell},
    sandbox::assert_has,
};

static HEAD: Machine = Machine::container("head1", 21);
static NODE: Machine = Machine::container("n1", 22);
const AGENT_PROCESS: &str = "systemctl show --property=MainPID muster-agent";

fn write_inventory(lab: &Lab, word: &str, ssh_port: u16) -> Result<()> {
    let text = format!(
        "version: 1\ncluster: lab\ndomain: lab.test\ncontroller: {{addresses: [head1]}}\n\
         admin: {{user: labadmin, ssh_keys: ['{}']}}\n\
         nodes: {{head1: {{ip: {}, config: {{ssh: {{port: {ssh_port}}}}}}}, n1: {{ip: {}}}}}\n\
         roles: {{all: {{files: {{/etc/word: {{content: {word}}}}}}}}}\n",
        ssh::admin_public_key(lab)?,
        HEAD.address,
        NODE.address
    );
    Ok(fs::write(lab.controller().inventory_file(), text)?)
}

#[test]
#[ignore = "needs the lab: run make test as root"]
fn a_lost_bastion_and_damaged_state_are_recovered_by_the_manual() -> Result<()> {
    Lab::test_without_domain(|lab| {
        let shell = &mut lab.controller().shell();
        stage("deploy, rotate every key, back up, and change the cluster", || set_up(lab, shell))?;
        stage("the bastion is destroyed, and a new one takes its place", || replace_bastion(lab, shell))?;
        stage("a machine with only the bastion's user data is not trusted", || first_boot_key_is_dead(lab, shell))?;
        stage("deploy leaves alone state and keys that it did not bring", || deploy_overwrites_nothing(lab, shell))?;
        stage("damaged state is replaced on the same bastion", || replace_state(lab, shell))?;
        stage("a new SSH port is named once", || move_ssh_port(lab, shell))
    })
}

fn set_up(lab: &Lab, shell: &mut Shell<'_>) -> Result<()> {
    let [backup] = Section::recovery("Making a backup")?.blocks()?;
    write_inventory(lab, "first", 22)?;
    shell.run("muster apply muster.yaml --create")?;
    lab.controller().trust_hosts()?;
    [&HEAD, &NODE].iter().try_for_each(|machine| lab.container(machine).launch())?;
    shell.run("muster deploy head1")?;
    assert_eq!(shell.run("ls state; ls muster-*.age | wc -l")?, "bastion.json\n1\n");
    assert_has(&shell.refusal(backup.trim())?, "the controller has moved to head1");
    shell.run(&format!("export MUSTER_CONTROLLER=ssh://head1\nmuster wait\nmuster rotate all --yes\n{backup}"))?;
    shell.run(&format!("muster export known-hosts >{}", ssh::known_hosts(lab).display()))?;
    write_inventory(lab, "second", 22)?;
    shell.run("muster apply muster.yaml; muster wait").map(drop)
}

fn resume(lab: &Lab, shell: &mut Shell<'_>, word: &str) -> Result<()> {
    let [resume] = Section::recovery("Resuming")?.blocks()?;
    let before = lab.container(&NODE).sudo("cat /etc/word")?;
    shell.until_online(&["head1", "n1"], CONTAINER_PATIENCE)?;
    assert_has(&shell.run("muster status 2>&1")?, "paused");
    ensure!(lab.container(&NODE).sudo("cat /etc/word")? == before, "the node was rolled back");
    write_inventory(lab, word, 22)?;
    shell.run(&resume)?;
    for machine in [&HEAD, &NODE] {
        assert_eq!(lab.container(machine).sudo("cat /etc/word")?, word);
    }
    Ok(())
}

fn replace_bastion(lab: &Lab, shell: &mut Shell<'_>) -> Result<()> {
    let [prepare, deploy] = Section::recovery("A lost bastion")?.blocks()?;
    let agent = lab.container(&NODE).sudo(AGENT_PROCESS)?;
    lab.container(&HEAD).destroy()?;
    fs::remove_dir_all(lab.path("state"))?;
    shell.run(&prepare)?;
    shell.run(&format!("muster export known-hosts >{}", ssh::known_hosts(lab).display()))?;
    lab.container(&HEAD).launch_from(&fs::read_to_string(lab.path("head1.yaml"))?)?;

    let without_reset = "muster --state hasty restore cluster.age && muster --state hasty deploy head1";
    assert_has(&shell.refusal(without_reset)?, "run `muster reset head1` first");
    shell.run(&deploy)?;
    // As after an interruption.
    shell.run("MUSTER_CONTROLLER= muster deploy head1")?;
    resume(lab, shell, "third")?;
    ensure!(lab.container(&NODE).sudo(AGENT_PROCESS)? == agent, "the node's agent was restarted");
    Ok(())
}

fn first_boot_key_is_dead(lab: &Lab, shell: &mut Shell<'_>) -> Result<()> {
    static COPY: Machine = Machine::container("copy", 23);
    lab.container(&COPY).launch_from(&fs::read_to_string(lab.path("head1.yaml"))?)?;
    let admin = lab.container(&COPY).ssh().option("HostKeyAlias=head1.lab.test");
    eventually("the copy shows the first-boot key", CONTAINER_PATIENCE, || admin.as_root("true").run())?;
    // The same state, which now finds the copy where it looks for the bastion.
    shell.run("cp -a restored misled; sed -i 's/\"address\":null/\"address\":\"10.77.0.23\"/' misled/bastion.json")?;
    assert_has(&shell.refusal("MUSTER_STATE=misled muster status")?, "Host key verification failed");
    lab.container(&COPY).destroy()
}

fn deploy_overwrites_nothing(lab: &Lab, shell: &mut Shell<'_>) -> Result<()> {
    let head = lab.container(&HEAD);
    assert_has(&shell.refusal("muster --state hasty deploy head1")?, "holds a controller's state already");
    head.sudo("echo damaged >/var/lib/muster/master.key")?;
    assert_has(&shell.refusal("muster --state restored deploy head1")?, "its master.key is damaged");
    assert_has(&shell.refusal("muster doctor")?, "fail  key");
    let [cure, _] = Section::recovery("A damaged master key")?.blocks()?;
    shell.run(&cure)?;
    shell.run("muster --state restored deploy head1; muster wait").map(drop)
}

fn replace_state(lab: &Lab, shell: &mut Shell<'_>) -> Result<()> {
    let [on_bastion, at_home] = Section::recovery("Damaged state on the bastion")?.blocks()?;
    shell.run("rm -r restored recovered.age")?;
    lab.container(&HEAD).sudo(&on_bastion)?;
    shell.run(&at_home)?;
    resume(lab, shell, "fourth")
}

fn move_ssh_port(lab: &Lab, shell: &mut Shell<'_>) -> Result<()> {
    write_inventory(lab, "fourth", 2222)?;
    shell.run("muster apply muster.yaml")?;
    lab.container(&HEAD).on_port(2222).wait_until("sshd has moved", "true")?;
    shell
        .run("muster --controller ssh://head1:2222 wait; muster status; muster --state restored deploy head1")
        .map(drop)
}
