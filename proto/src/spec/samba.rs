//! What a server of a hosted directory is to hold. It has no password: a server asks for each when it needs it.

use std::{collections::BTreeMap, fmt, str::FromStr, time::UNIX_EPOCH};

use ipnet::IpNet;
use serde::{Deserialize, Serialize};

use crate::{AbsolutePath, ComputerName, DnsName, Invalid, Line, LocalName, NodeName, blob::Shared};

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Samba {
    pub domain: DnsName,
    #[serde(flatten)]
    pub hosted: Hosted,
    /// The addresses of the cluster's nodes, for the firewall.
    pub clients: Shared<Vec<IpNet>>,
    /// Rises with each change of the accounts, so that a server with an older spec cannot undo one.
    pub serial: i64,
    /// The serial at which the admin account's password and the servers' certificates were last replaced.
    #[serde(default, skip_serializing_if = "super::is_default")]
    pub key_serial: i64,
    pub groups: Shared<BTreeMap<LocalName, HostedGroup>>,
    pub users: Shared<BTreeMap<LocalName, HostedUser>>,
}

/// What servers and members both know of the directory.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Hosted {
    /// In the order in which members try them.
    pub servers: Vec<HostedServer>,
    /// Changes when the domain is made anew, after which each member must join again. Empty until it is first made.
    pub founding: String,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct HostedServer {
    pub node: NodeName,
    pub computer_name: ComputerName,
    /// Samba insists on `COMPUTER.DOMAIN`, whatever the cluster's own domain is.
    pub dns_name: DnsName,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct HostedGroup {
    pub gid: u32,
    /// The inventory gives the id. Any other id never replaces one that the directory has.
    pub is_pinned: bool,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct HostedUser {
    pub uid: u32,
    pub is_pinned: bool,
    /// The primary group. Without it the user has a group of their own name and number.
    pub group: Option<LocalName>,
    pub groups: Vec<LocalName>,
    pub shell: Option<AbsolutePath>,
    pub ssh_keys: Vec<Line>,
    /// The last day on which the account works.
    pub expires: Option<Day>,
    pub is_locked: bool,
    /// The serials of the last lock or unlock, and of the last reset. Each is zero if there has been none.
    pub lock_serial: i64,
    pub password_serial: i64,
}

impl Samba {
    /// The step's items.
    pub const DOMAIN: &str = "domain";
    pub const ACCOUNTS: &str = "accounts";
    pub const REPLICATION: &str = "replication";

    /// The account with which the controller prepares joins, and with which a server joins the others.
    pub const ADMIN: &str = "muster-admin";
}

impl Hosted {
    pub fn server(&self, node: &NodeName) -> Option<&HostedServer> {
        self.servers.iter().find(|server| server.node == *node)
    }
}

/// A date, in UTC.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Day(u32);

impl Day {
    const SECONDS: u64 = 86_400;

    /// The first second after it, counted from 1970.
    pub fn end(self) -> i64 {
        (i64::from(self.0) + 1) * Self::SECONDS.cast_signed()
    }
}

impl FromStr for Day {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let start = humantime::parse_rfc3339(&format!("{text}T00:00:00Z")).ok().filter(|_| text.len() == 10);
        let days =
            start.and_then(|time| (time.duration_since(UNIX_EPOCH).ok()?.as_secs() / Self::SECONDS).try_into().ok());
        days.map(Self).ok_or_else(|| Invalid::new(text, "a date", "write the year, month and day, as in `2027-06-30`"))
    }
}

impl fmt::Display for Day {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let start = UNIX_EPOCH + std::time::Duration::from_secs(u64::from(self.0) * Self::SECONDS);
        write!(f, "{:.10}", humantime::format_rfc3339_seconds(start).to_string())
    }
}

stored_as_text!(Day);

#[cfg(test)]
mod tests {
    use super::Day;

    #[test]
    fn a_day_ends_at_the_next_midnight_and_has_one_spelling() {
        let day: Day = "2001-09-08".parse().unwrap();
        assert_eq!((day.to_string(), day.end()), ("2001-09-08".into(), 999_993_600));
        for bad in
            ["2027-02-30", "30.06.2027", "06/30/2027", "2027-6-30", "1969-12-31", "2027-06-30T10:00:00", "éééée0"]
        {
            assert!(bad.parse::<Day>().is_err(), "{bad}");
        }
    }
}
