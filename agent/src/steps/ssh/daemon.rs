//! Keeps sshd running, and undoes a restart that fails.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};

use anyhow::{Context as _, Result, bail, ensure};

use super::login;
use crate::{
    engine::Kept,
    host::{network, sshd::Units},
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
