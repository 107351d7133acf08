//! A hosted directory with thousands of users, on real Samba and sssd in the lab's containers.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use muster_tests::{
    command::{Run, eventually},
    lab::{Container, Lab, Machine, ssh},
};

use crate::{nodes, row};

static MACHINES: [Machine; 3] =
    [Machine::container("dc1", 21), Machine::container("dc2", 22), Machine::container("n1", 23)];
const PATIENCE: Duration = Duration::from_secs(600);

fn apply(lab: &Lab, users: &[&str]) -> Result<()> {
    let key = ssh::admin_public_key(lab)?;
    let users: Vec<_> = users.iter().map(|set| format!("'{set}': {{groups: [class], ssh_keys: ['{key}']}}")).collect();
    lab.controller().apply(&format!(
        "version: 1\ncluster: lab\ndomain: lab.test\ncontroller: {{addresses: [10.77.0.1]}}\n\
         admin: {{user: labadmin, ssh_keys: ['{key}']}}\n\
         nodes: {{'dc[1-2]': {{}}, n1: {{config: {{directory: {{login_groups: [class]}}}}}}}}\n\
         directory: {{type: hosted, domain: ad.lab.test, servers: [dc1, dc2], groups: {{class: {{}}}}, users: {{{}}}}}",
        users.join(", ")
    ))
}

fn timed(what: &str, work: impl FnOnce() -> Result<()>) -> Result<()> {
    let began = Instant::now();
    work()?;
    row(what, format_args!("{:.1} s", began.elapsed().as_secs_f64()), None);
    Ok(())
}

pub fn run() -> Result<()> {
    let count = nodes(5000);
    let many = format!("u[0001-{count:04}]");
    Lab::test_without_domain(|lab| {
        let (controller, machines) = (lab.controller(), MACHINES.each_ref().map(|machine| lab.container(machine)));
        let [dc1, dc2, member] = &machines;
        let wait = || controller.command(&["wait", "--timeout", "1h"])?.run();
        let log_in = |user: &str| member.ssh().by_key(user).arg("true").run();
        apply(lab, &["first"])?;
        controller.trust_hosts()?;
        controller.serve()?;
        timed("two servers and a member, from launch to ready", || {
            machines.iter().try_for_each(Container::launch)?;
            wait()
        })?;
        timed(&format!("{count} users are added, until both servers have them"), || {
            apply(lab, &["first", &many]).and_then(|()| wait())
        })?;
        timed("then until a later change on one server has reached the other", || {
            dc1.sudo("samba-tool group add later")?;
            eventually("it has arrived", PATIENCE, || dc2.sudo("samba-tool group show later")).map(drop)
        })?;
        member.sudo("sss_cache --everything")?;
        timed("the first login of one of them, with nothing cached", || log_in("u0001"))?;
        timed("one more user, from `apply` to their first login", || {
            ensure!(log_in("ann").is_err());
            apply(lab, &["first", &many, "ann"])?;
            eventually("ann logs in", PATIENCE, || log_in("ann"))
        })?;
        wait()?;
        timed("from `user lock` until that user's key is refused", || {
            controller.text(&["user", "lock", "ann"])?;
            eventually("ann is refused", PATIENCE, || {
                log_in("ann").err().map(drop).ok_or_else(|| anyhow::anyhow!("admitted"))
            })
        })?;
        timed("a server is rebuilt, from launch to ready", || {
            dc2.destroy()?;
            controller.text(&["reset", "dc2"])?;
            dc2.launch()?;
            wait()
        })
    })
}
