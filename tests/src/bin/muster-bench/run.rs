//! One command on many nodes: simulated ones beside an apply, and the lab's containers beside ClusterShell.

use std::time::Instant;

use anyhow::{Result, ensure};
use muster_tests::{
    command::Run,
    lab::{Lab, Machine, ssh},
    sandbox::Cluster,
    swarm::{Swarm, inventory, settings},
};

use crate::{
    meter::{median, seconds},
    nodes, row,
};

const RUNS: u32 = 5;
/// As many as boot where `fs.inotify.max_user_instances` is 1024. Each takes about seven of those.
const CONTAINERS: usize = 147;
/// They boot a few at a time, or systemd's deadlines would pass.
const BOOTING_AT_ONCE: usize = 4;

/// The medians of runs that take turns.
fn compare(mut one: impl FnMut(u32) -> Result<f64>, mut other: impl FnMut() -> Result<f64>) -> Result<(f64, f64)> {
    let runs = (0..RUNS).map(|run| Ok((one(run)?, other()?))).collect::<Result<Vec<_>>>()?;
    eprintln!("seconds: {runs:.2?}");
    let (ones, others) = runs.into_iter().unzip();
    Ok((median(ones), median(others)))
}

pub fn simulated() -> Result<()> {
    let count = nodes(15_000);
    let (cluster, mut swarm) = (Cluster::new(&inventory(count, 0, 1))?, Swarm::default());
    swarm.add(&settings(&cluster, 0)?)?;
    let _daemon = cluster.serve()?;
    swarm.go()?;
    swarm.until_ready(1)?;
    let apply = |run| {
        seconds(|| cluster.apply(&inventory(count, 0, run + 2)).and_then(|_| swarm.until_ready(u64::from(run) + 2)))
    };
    let (apply, run) = compare(apply, || seconds(|| cluster.ok("run @all -- uname -r").map(drop)))?;
    let measured =
        format!("{run:.1} s, which is {:.2} times the {apply:.1} s of an apply that reaches them", run / apply);
    row(format_args!("one command on {count} simulated nodes"), measured, Some(("2 times", run <= 2.0 * apply)));
    Ok(())
}

pub fn beside_clustershell() -> Result<()> {
    let count = nodes(CONTAINERS);
    let machine = |number: u8| Machine::container(format!("n{number}").leak(), 100 + number);
    let machines: &[_] = (1..=u8::try_from(count)?).map(machine).collect::<Vec<_>>().leak();
    Lab::test_without_domain(|lab| {
        let controller = lab.controller();
        controller.apply(&format!(
            "version: 1\ncluster: lab\ndomain: lab.test\ncontroller: {{addresses: [10.77.0.1]}}\n\
             admin: {{user: labadmin, ssh_keys: ['{}']}}\nnodes: {{'n[1-{count}]': {{ip_from: {}}}}}",
            ssh::admin_public_key(lab)?,
            machines[0].address
        ))?;
        controller.trust_hosts()?;
        controller.serve()?;
        let began = Instant::now();
        for some in machines.chunks(BOOTING_AT_ONCE) {
            some.iter().try_for_each(|machine| lab.container(machine).launch())?;
            controller.command(&["wait"])?.args(some.iter().map(|machine| machine.name)).run()?;
            eprintln!("{} is ready after {:.0?}", some[some.len() - 1].name, began.elapsed());
        }
        let all_say = |mut command: std::process::Command, heading: String| {
            seconds(|| {
                let said = command.text()?;
                ensure!(said.contains(&heading), "{said}");
                Ok(())
            })
        };
        let addresses = format!("10.77.0.[101-{}]", 100 + count);
        let clush = |options: &str| {
            let (mut clush, config) = (lab.network().command("clush"), lab.path("ssh_config"));
            clush.args([
                "-bSn",
                "-l",
                "labadmin",
                "-w",
                &addresses,
                "-o",
                &format!("-F {} {options}", config.display()),
            ]);
            clush.args(["sudo", "uname", "-r"]);
            all_say(clush, format!("{addresses} ({count})"))
        };
        let muster = || all_say(controller.command(&["run", "@all", "--", "uname", "-r"])?, format!("({count}): ok"));
        let kept_open =
            format!("-oControlMaster=auto -oControlPersist=60 -oControlPath={}/%%h", lab.path("").display());
        for (how, options) in [("", ""), (" on open SSH connections", &kept_open)] {
            clush(options)?;
            let (theirs, ours) = compare(|_| clush(options), muster)?;
            let measured = format!("{ours:.2} s against {theirs:.2} s, which is {:.1} times faster", theirs / ours);
            row(format_args!("one command as root on {count} containers, against ClusterShell{how}"), measured, None);
        }
        Ok(())
    })
}
