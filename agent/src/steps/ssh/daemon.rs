//! Keeps sshd running, and undoes a restart that fails.

use std::{
    net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr},
    thread,
    time::Duration,
};

use anyhow::{Context as _, Result, bail, ensure};

use super::{login, served_keys};
use crate::{
    engine::Kept,
    host::{Command, network, sshd::Units},
    plan::{Context, Plan},
    steps::firewall::firewalld,
};

/// An sshd that is neither running nor enabled is left off.
pub fn plan_running(plan: &mut Plan, is_restarted: bool) -> Result<()> {
    let units = Units::find(plan.host)?;
    if !units.is_in_use {
        return Ok(());
    }
    let first = units.socket.unwrap_or(units.service);
    // systemd starts no socket while its service runs.
    match is_restarted.then_some(first).or(units.active) {
        Some(unit) => plan.watch(Kept::Unit(unit.into())),
        None => plan.running(first, false),
    }
    Ok(())
}

pub fn plan_restart(plan: &mut Plan, port: Option<u16>, reloads_firewalld: bool) -> Result<()> {
    let units = Units::find(plan.host)?;
    if units.is_in_use {
        let admits_admin = login::still_works(plan);
        let restart = move |Context { host, .. }: &Context| {
            if reloads_firewalld {
                firewalld::reload(host)?;
            }
            units.restart(host)
        };
        let test = move |context: &Context| {
            restart(context)?;
            require_answers(units.addresses(&context.host)?, port)?;
            admits_admin(context)
        };
        plan.trial("restart sshd", test, restart);
    }
    Ok(())
}

/// For new host keys, or for files that sshd reads at each login. Returns false if sshd has to be restarted instead.
pub fn plan_gentle_change(plan: &mut Plan) -> Result<bool> {
    let units = Units::find(plan.host)?;
    if units.active != Some(units.socket.unwrap_or(units.service)) {
        return Ok(false);
    }
    let admits_admin = login::still_works(plan);
    let test = move |context: &Context| {
        take_host_keys(context, units)?;
        admits_admin(context)
    };
    plan.trial("have sshd take the change", test, move |context| units.restart(&context.host));
    Ok(true)
}

/// Up to OpenSSH 9.7, sshd reads its host keys for each connection.
fn take_host_keys(context: &Context, units: Units) -> Result<()> {
    let (host, addresses) = (&context.host, units.addresses(&context.host)?);
    let shows_them = || addresses.iter().min().is_some_and(|address| shows_certificates(context, *address));
    if shows_them() {
        return Ok(());
    }
    // A reload returns before sshd listens again.
    let after_a_pause = |pause_ms| {
        thread::sleep(Duration::from_millis(pause_ms));
        shows_them()
    };
    if units.reload(host).is_err() || ![100, 500, 2000].into_iter().any(after_a_pause) {
        units.restart(host)?;
    }
    require_answers(addresses, None)
}

fn shows_certificates(context: &Context, address: SocketAddr) -> bool {
    let kinds = Vec::from_iter(served_keys(context).map(|key| key.kind.as_str())).join(",");
    let ip = if address.ip().is_unspecified() { Ipv4Addr::LOCALHOST.into() } else { address.ip() };
    let scan = Command::new("ssh-keyscan", ["-c", "-t", &kinds, "-p", &address.port().to_string(), &ip.to_string()]);
    let shown = context.host.run(&scan).unwrap_or_default();
    served_keys(context).all(|key| key.certificate.split(' ').nth(1).is_some_and(|encoded| shown.contains(encoded)))
}

/// sshd starts if it can bind any one address. IPv6 may be off, so it counts only where there is nothing else.
fn require_answers(mut addresses: Vec<SocketAddr>, port: Option<u16>) -> Result<()> {
    if let Some(stray) = addresses.iter().find(|address| port.is_some_and(|port| port != address.port())) {
        bail!("sshd still listens on {stray}");
    }
    if addresses.iter().any(SocketAddr::is_ipv4) {
        addresses.retain(SocketAddr::is_ipv4);
    }
    ensure!(!addresses.is_empty(), "sshd listens nowhere");
    addresses.into_iter().try_for_each(|address| {
        let ips: &[IpAddr] = match address.ip() {
            ip if !ip.is_unspecified() => &[ip],
            IpAddr::V4(_) => &[Ipv4Addr::LOCALHOST.into()],
            IpAddr::V6(_) => &[Ipv6Addr::LOCALHOST.into(), Ipv4Addr::LOCALHOST.into()],
        };
        let greeting = network::greeting(ips, address.port()).ok().filter(|greeting| greeting.starts_with(b"SSH-"));
        greeting
            .map(drop)
            .with_context(|| format!("sshd does not answer on {address}; another program may have the port"))
    })
}
