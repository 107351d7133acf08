//! The running sshd: what it makes of its settings, where it listens, and a restart that is undone if it fails.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};

use anyhow::{Context as _, Result, bail, ensure};

use super::{admission, login};
use crate::{
    engine::Kept,
    host::{
        Access, Command, Family, Host, network,
        systemd::{self, systemctl},
    },
    plan::{Context, Plan},
    steps::{accounts::admin, firewall::firewalld},
};

pub type Setting = (&'static str, String);

/// What `sshd -T` prints for a login by the admin.
pub struct Effective(pub(super) String);

impl Effective {
    /// Fails if the admin could not log in.
    pub fn read(context: &Context) -> Result<Self> {
        let admin = context.desired.spec.admin.as_ref().map(|admin| admin.user.as_str());
        let effective = Self::for_login(&context.host, admin.unwrap_or("root"), Ipv4Addr::LOCALHOST.into())?;
        if let Some(admin) = admin {
            let groups = context.host.output(&Command::new("id", ["--name", "--groups", "--", admin]))?.stdout;
            // An account that is yet to be made gets this group.
            let groups: Vec<_> =
                if groups.is_empty() { vec![admin::GROUP] } else { groups.split_whitespace().collect() };
            if let Some(keyword) = admission::obstacle(&effective, admin, &groups) {
                bail!("sshd's {keyword} would lock {admin} out");
            }
            let keys = context.desired.spec.admin.iter().flat_map(|admin| &admin.ssh_keys).map(|key| key.as_str());
            let mut own = keys.filter(|key| !key.ends_with(" muster-deploy"));
            ensure!(
                own.any(|key| admission::accepts_key(&effective, key)),
                "sshd's PubkeyAcceptedAlgorithms would lock {admin} out: it takes none of the types in `admin.ssh_keys`"
            );
        }
        Ok(effective)
    }

    pub(super) fn for_login(host: &Host, user: &str, from: IpAddr) -> Result<Self> {
        // Debian's sshd will not even test without it, and systemd makes it only while the service runs.
        if host.family()? == Family::Debian && !host.exists("/run/sshd") {
            host.make_directory("/run/sshd", Access::root(0o755))?;
        }
        let output =
            host.output(&Command::new("sshd", ["-T", "-C", &format!("user={user},host={from},addr={from}")]))?;
        ensure!(output.status.success(), "sshd refuses its settings: {}", output.complaint());
        Ok(Self(output.stdout))
    }

    pub(super) fn values(&self, keyword: &str) -> impl Iterator<Item = &str> {
        let lines = self.0.lines().filter_map(|line| line.split_once(' '));
        lines.filter(move |(name, _)| name.eq_ignore_ascii_case(keyword)).map(|(_, value)| value)
    }

    pub fn verify(&self, settings: &[Setting]) -> Result<()> {
        for (name, wanted) in settings {
            ensure!(
                self.values(name).any(|value| value.eq_ignore_ascii_case(wanted)),
                "`sshd -T` does not show `{name} {wanted}`: something in /etc/ssh overrides it"
            );
            if let Some(other) = self.values(name).find(|value| *name == "Port" && value != wanted) {
                bail!("`sshd -T` also shows `Port {other}`: take that out of /etc/ssh");
            }
        }
        Ok(())
    }
}

#[derive(Clone, Copy)]
pub struct Units {
    service: &'static str,
    /// Set where systemd listens on sshd's behalf.
    pub socket: Option<&'static str>,
    is_in_use: bool,
}

impl Units {
    pub fn find(host: &Host) -> Result<Self> {
        let is_debian = host.family()? == Family::Debian;
        let (service, socket) = if is_debian { ("ssh.service", "ssh.socket") } else { ("sshd.service", "sshd.socket") };
        let is_in_use = |unit| systemd::state(host, unit).map(|state| state.active || state.enabled);
        let socket = is_in_use(socket)?.then_some(socket);
        Ok(Self { service, socket, is_in_use: socket.is_some() || is_in_use(service)? })
    }

    /// Sessions outlive it. A reload would return before sshd listens again, and hide a port that is taken.
    fn restart(self, host: &Host) -> Result<()> {
        host.output(&systemctl("reset-failed", &[self.socket.unwrap_or(self.service), self.service]))?;
        let Some(socket) = self.socket else { return systemd::act(host, "restart", self.service) };
        systemd::reload(host)?;
        systemd::act(host, "stop", self.service)?;
        systemd::act(host, "restart", socket)
    }

    fn addresses(self, host: &Host) -> Result<Vec<SocketAddr>> {
        let Some(socket) = self.socket else {
            let effective = Effective::for_login(host, "root", Ipv4Addr::LOCALHOST.into())?;
            return Ok(effective
                .values("ListenAddress")
                .filter_map(|text| text.split(' ').next()?.parse().ok())
                .collect());
        };
        let shown = host.run(&systemctl("show --property=Listen --value", &[socket]))?;
        Ok(shown.split_whitespace().filter_map(|word| word.parse().ok()).collect())
    }
}

/// Empty on a machine whose sshd is turned off.
pub fn addresses(host: &Host) -> Result<Vec<SocketAddr>> {
    let units = Units::find(host)?;
    if units.is_in_use { units.addresses(host) } else { Ok(Vec::new()) }
}

pub fn ports(host: &Host) -> Result<Vec<u16>> {
    Ok(addresses(host)?.iter().map(SocketAddr::port).collect())
}

/// An sshd that is neither running nor enabled is left off.
pub fn plan_running(plan: &mut Plan, is_restarted: bool) -> Result<()> {
    let units = Units::find(plan.host)?;
    if !units.is_in_use {
        return Ok(());
    }
    let first = units.socket.unwrap_or(units.service);
    if is_restarted || systemd::state(plan.host, first)?.active {
        plan.watch(Kept::Unit(first.into()));
    } else if systemd::state(plan.host, units.service)?.active {
        // systemd starts no socket while its service runs.
        plan.watch(Kept::Unit(units.service.into()));
    } else {
        plan.running(first, false);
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_overridden_setting_and_a_second_port_are_named() {
        let settings = [("PasswordAuthentication", "no".into()), ("Port", "2222".into())];
        let verdict = |text: &str| Effective(text.into()).verify(&settings).map_err(|error| error.to_string());
        assert_eq!(verdict("port 2222\npasswordauthentication no\n"), Ok(()));
        assert!(
            verdict("port 2222\npasswordauthentication yes\n").unwrap_err().contains("`PasswordAuthentication no`")
        );
        assert!(verdict("port 2222\nport 22\npasswordauthentication no\n").unwrap_err().contains("`Port 22`"));
    }
}
