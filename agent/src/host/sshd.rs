//! The machine's sshd: what it makes of its settings, its units, and where it listens.

use std::{
    net::{IpAddr, Ipv4Addr, SocketAddr},
    sync::{PoisonError, RwLock},
};

use anyhow::{Result, bail, ensure};

use super::{
    Access, Command, Family, Host,
    systemd::{self, Unit, systemctl},
};

pub type Setting = (&'static str, String);

/// A restart takes `/run/sshd` away for a moment, and `sshd -T` needs it.
static RUN_DIRECTORY: RwLock<()> = RwLock::new(());

/// What `sshd -T` prints for one login.
pub struct Effective(pub String);

impl Effective {
    pub fn for_login(host: &Host, user: &str, from: IpAddr) -> Result<Self> {
        let _no_restart = RUN_DIRECTORY.read().unwrap_or_else(PoisonError::into_inner);
        // Debian's sshd will not even test without it, and systemd makes it only while the service runs.
        if host.family()? == Family::Debian && !host.exists("/run/sshd") {
            host.make_directory("/run/sshd", Access::root(0o755))?;
        }
        let output =
            host.output(&Command::new("sshd", ["-T", "-C", &format!("user={user},host={from},addr={from}")]))?;
        ensure!(output.status.success(), "sshd refuses its settings: {}", output.complaint());
        Ok(Self(output.stdout))
    }

    pub fn values(&self, keyword: &str) -> impl Iterator<Item = &str> {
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
    pub service: &'static str,
    /// Set where systemd listens on sshd's behalf.
    pub socket: Option<&'static str>,
    pub is_in_use: bool,
    /// The socket if it listens, or else the service if it runs.
    pub active: Option<&'static str>,
}

impl Units {
    pub fn find(host: &Host) -> Result<Self> {
        let is_debian = host.family()? == Family::Debian;
        let (service, socket) = if is_debian { ("ssh.service", "ssh.socket") } else { ("sshd.service", "sshd.socket") };
        let found = Unit::find_all(host, &[socket, service])?;
        let (of_socket, of_service) = (found[0].state, found[1].state);
        let active = of_socket.active.then_some(socket).or(of_service.active.then_some(service));
        let socket = (of_socket.active || of_socket.enabled).then_some(socket);
        Ok(Self { service, socket, active, is_in_use: socket.is_some() || of_service.active || of_service.enabled })
    }

    /// Sessions outlive it. A reload would return before sshd listens again, and hide a port that is taken.
    pub fn restart(self, host: &Host) -> Result<()> {
        let _no_test = RUN_DIRECTORY.write().unwrap_or_else(PoisonError::into_inner);
        host.output(&systemctl("reset-failed", &[self.socket.unwrap_or(self.service), self.service]))?;
        let Some(socket) = self.socket else { return systemd::act(host, "restart", self.service) };
        systemd::reload(host)?;
        systemd::act(host, "stop", self.service)?;
        systemd::act(host, "restart", socket)
    }

    /// Has it read its host keys anew. A socket keeps callers waiting meanwhile, and Debian 12's sshd loses one at a SIGHUP.
    pub fn reload(self, host: &Host) -> Result<()> {
        let _no_test = RUN_DIRECTORY.write().unwrap_or_else(PoisonError::into_inner);
        systemd::act(host, if self.socket.is_some() { "stop" } else { "reload" }, self.service)
    }

    pub fn addresses(self, host: &Host) -> Result<Vec<SocketAddr>> {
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
