//! Leaves the lab's cluster up to explore, and ends it. `make lab` runs `muster-lab up`.

use std::env;
use std::os::unix::process::CommandExt;
use std::process::{Command, ExitCode};

use anyhow::{Context, Result};
use muster_tests::lab::cluster::{self, CLIENT, MACHINES, SERVER};
use muster_tests::lab::directory::{MEMBER, OUTSIDER};
use muster_tests::lab::{DEFAULT_LAB, Lab, Machine, repository, stage};
use muster_tests::programs;

const USAGE: &str = "\
usage: muster-lab up                    start the cluster and leave it running
       muster-lab ssh NODE [COMMAND]    log in as the admin, or as alice@NODE or bob@NODE
       muster-lab muster ARGUMENTS      run muster on the cluster's state
       muster-lab diagnose              print the status and the logs
       muster-lab down                  end it and delete it

MUSTER_LAB names another lab than the usual one, such as that of a failed test.";

fn main() -> ExitCode {
    let name = Lab::chosen_name();
    let arguments: Vec<String> = env::args().skip(1).collect();
    let result = match arguments.iter().map(String::as_str).collect::<Vec<_>>().as_slice() {
        ["up"] => up(&name),
        ["ssh", target, command @ ..] => Lab::open(&name).and_then(|lab| ssh(&lab, target, command)),
        ["muster", arguments @ ..] => Lab::open(&name).and_then(|lab| exec(&mut lab.controller().command(arguments)?)),
        ["diagnose"] => Lab::open(&name).map(|lab| lab.print_diagnostics()),
        ["down"] => Lab::open(&name).and_then(Lab::tear_down),
        ["help" | "--help" | "-h"] => {
            println!("{USAGE}");
            Ok(())
        }
        _ => {
            eprintln!("{USAGE}");
            return ExitCode::from(2);
        }
    };
    result.map_or_else(
        |error| {
            eprintln!("muster-lab: {error:#}");
            ExitCode::FAILURE
        },
        |()| ExitCode::SUCCESS,
    )
}

fn up(name: &str) -> Result<()> {
    programs::muster()?;
    programs::agent()?;
    let lab = Lab::create(name)?;
    let program = invocation(name);
    start_cluster(&lab)
        .inspect_err(|_| lab.print_diagnostics())
        .with_context(|| format!("the lab is left as it is, and `{program} down` ends it"))?;

    let (server, client, user) = (SERVER.name, CLIENT.name, MEMBER.name);
    let inventory = lab.controller().inventory_file();
    println!("The lab is up: both nodes are in the domain, and mount /home from {server} and /shared from {client}.\n");
    println!("  {program} muster status");
    println!("  {program} ssh {client}");
    println!("  {program} ssh {user}@{client}");
    println!("  {program} muster apply {}", inventory.display());
    println!("\nEnd it with:\n\n  {program} down");
    Ok(())
}

fn start_cluster(lab: &Lab) -> Result<()> {
    lab.start_services()?;
    stage("apply the inventory and start the controller", || {
        repository::start_for_cloud_guests(lab)?;
        cluster::define(lab)?;
        lab.controller().serve()
    })?;
    stage("boot the nodes and wait until they are ready (a few minutes)", || {
        for machine in MACHINES {
            cluster::launch(lab, machine, 0)?;
        }
        lab.controller().wait_until_ready()
    })
}

fn ssh(lab: &Lab, target: &str, command: &[&str]) -> Result<()> {
    let (user, node) = target.split_once('@').unwrap_or((cluster::ADMIN, target));
    let ssh = lab.vm(machine_named(node)?).ssh().limit_seconds(0);
    if user == cluster::ADMIN {
        return exec(ssh.as_admin().args(command));
    }
    let account = [MEMBER, OUTSIDER].into_iter().find(|account| account.name == user);
    let account = account.with_context(|| format!("{user} is neither {} nor {}", MEMBER.name, OUTSIDER.name))?;
    exec(ssh.as_user(&account).args(command))
}

fn machine_named(name: &str) -> Result<&'static Machine> {
    let known = MACHINES.map(|machine| machine.name).join(", ");
    MACHINES.into_iter().find(|machine| machine.name == name).with_context(|| format!("no node {name}; try {known}"))
}

fn exec(command: &mut Command) -> Result<()> {
    Err(command.exec()).context("enter the lab's network")
}

/// What to type to run this program on the same lab again.
fn invocation(name: &str) -> String {
    let program = env::args().next().unwrap_or_else(|| "muster-lab".to_owned());
    if name == DEFAULT_LAB { program } else { format!("MUSTER_LAB={name} {program}") }
}
