//! The parts of a spec that set up the machine itself.

use std::{
    net::{IpAddr, Ipv4Addr, Ipv6Addr},
    sync::Arc,
};

use ipnet::IpNet;
use serde::{Deserialize, Serialize};

use crate::{AccountName, DnsName, Host, Line, blob::Shared};

/// The account that always gets in: by key, with sudo, whatever the directory and the mounts are doing.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Admin {
    pub user: AccountName,
    /// Lines of `authorized_keys`. There is at least one.
    pub ssh_keys: Vec<Line>,
}

impl Admin {
    /// Far from 1000, where sites start their own, and outside the ranges that systemd keeps.
    pub const UID: u32 = 60_900;

    /// Outside `/home`, which a shared mount may cover or hang.
    pub fn home(&self) -> String {
        format!("/var/home/{}", self.user)
    }
}

/// Only root and `users` may reach this TCP port on these addresses, since a cloud serves user data there.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct MetadataGuard {
    pub addresses: Vec<IpAddr>,
    pub port: u16,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub users: Vec<AccountName>,
}

impl Default for MetadataGuard {
    /// Every cloud's IPv4 address, then the IPv6 addresses of AWS, Google and OpenStack.
    fn default() -> Self {
        let addresses = vec![
            Ipv4Addr::new(169, 254, 169, 254).into(),
            Ipv6Addr::new(0xfd00, 0xec2, 0, 0, 0, 0, 0, 0x254).into(),
            Ipv6Addr::new(0xfd20, 0xce, 0, 0, 0, 0, 0, 0x254).into(),
            Ipv6Addr::new(0xfe80, 0, 0, 0, 0, 0, 0xa9fe, 0xa9fe).into(),
        ];
        Self { addresses, port: 80, users: Vec::new() }
    }
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Ssh {
    pub password_login: bool,
    /// Without one, the port is the image's.
    pub port: Option<u16>,
    pub trust_hosts: Option<TrustedHosts>,
    /// Some node trusts this one, so its client offers host-based login.
    pub is_trusted: bool,
}

/// Machines whose users may log in under the same name, with no key or password.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct TrustedHosts {
    /// A nodeset. A machine proves its name with its host certificate.
    pub nodes: Shared<Arc<str>>,
    /// It must also call from one of these, so that a stolen host key is of no use elsewhere.
    pub from: Shared<Vec<IpNet>>,
}

/// An empty list leaves that setting as the machine has it.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Dns {
    pub servers: Vec<IpAddr>,
    pub search: Vec<DnsName>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Time {
    /// NTP servers. There is at least one.
    pub servers: Vec<Host>,
}
