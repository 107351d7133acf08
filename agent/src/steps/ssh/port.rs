//! What a port needs beside its line in sshd's settings: its label, its socket, and a way through other firewalls.

use anyhow::Result;

use crate::{
    host::{selinux, sshd, systemd::UNIT_DIRECTORY},
    plan::{Context, Plan},
    steps::firewall::{
        firewalld,
        opening::{self, Opening},
        ufw,
    },
};

const LABELLED_ALREADY: u16 = 22;
/// User data makes one of the same name.
const POLICY: &str = "muster-ssh";

/// What is left to do once the files are in place.
#[derive(Default)]
pub struct Move {
    pub port: Option<u16>,
    pub reloads_firewalld: bool,
    /// Muster's rules in ufw for earlier ports, which stay until sshd has left them.
    pub stale: Vec<u16>,
}

/// The note is the port that has been labelled, where that is needed.
pub fn plan(plan: &mut Plan) -> Result<Move> {
    let port = plan.spec.ssh.port;
    let has_policy = plan.host.exists(&firewalld::policy_file(POLICY));
    let in_ufw = ufw::is_installed(plan.host) && (port.is_some() || has_moved(plan));
    let added = if in_ufw { ufw::added_ports(plan.host)? } else { Vec::new() };
    let stale = added.iter().filter(|(other, is_ours)| *is_ours && Some(*other) != port).map(|(other, _)| *other);
    let mut planned = Move { port, reloads_firewalld: has_policy, stale: stale.collect() };
    let Some(port) = port else { return Ok(planned) };

    // Where sshd is on the port already, the site has chosen who may reach it.
    let moves = !sshd::ports(plan.host).is_ok_and(|ports| ports.contains(&port));
    if firewalld::is_installed(plan.host) && (moves || has_policy) {
        firewalld::plan_files(plan, POLICY, &[Opening { ports: [opening::tcp(port)?].into(), from: None }])?;
        planned.reloads_firewalld = firewalld::lacks(plan.host, POLICY, &format!("--query-port={port}/tcp"))?;
    }
    if in_ufw && moves && !added.iter().any(|(other, _)| *other == port) {
        plan.run(ufw::allow_ssh(port));
    }
    if port != LABELLED_ALREADY && plan.host.has_selinux() && plan.note() != Some(port.to_string()) {
        plan.call(format!("label port {port} for SELinux"), move |Context { host, .. }| {
            selinux::label_ssh_port(host, port)
        });
        plan.remember(Some(port.to_string()));
    }
    if let Some(socket) = sshd::Units::find(plan.host)?.socket {
        let text = format!("[Socket]\nListenStream=\nListenStream={port}\nBindIPv6Only=both\n");
        plan.config_unkept(&format!("{UNIT_DIRECTORY}/{socket}.d/muster.conf"), &text)?;
    }
    Ok(planned)
}

fn has_moved(plan: &Plan) -> bool {
    sshd::ports(plan.host).is_ok_and(|ports| ports.iter().any(|port| *port != LABELLED_ALREADY))
}
