//! A node's membership of a directory. The account that joins nodes has no place here.

use std::{collections::BTreeMap, fmt, str::FromStr};

use serde::{Deserialize, Serialize};

use super::Hosted;
use crate::{AbsolutePath, AccountName, ComputerName, DnsName, Endpoint, Host, Invalid, Line, SecretName};

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Directory {
    #[serde(flatten)]
    pub provider: Provider,
    pub domain: DnsName,
    /// With sssd's placeholders, such as `%u`.
    pub home: AbsolutePath,
    /// Whether a home that the directory records for a user comes before `home`.
    #[serde(default)]
    pub own_homes: bool,
    /// Whether users are `name@domain`.
    pub qualified_names: bool,
    /// There is at least one.
    pub login_groups: Vec<AccountName>,
    #[serde(default)]
    pub sudo_groups: Vec<AccountName>,
    /// For the domain's section of `sssd.conf`, where they override Muster's own. Keys are letters, digits and `_`.
    pub sssd_options: BTreeMap<Line, Line>,
}

/// Servers are in the order to try them. Where there are none, DNS names them.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "kebab-case")]
pub enum Provider {
    ActiveDirectory(ActiveDirectory),
    Freeipa(FreeIpa),
    Ldap(Ldap),
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct ActiveDirectory {
    pub servers: Vec<DnsName>,
    pub computer_name: ComputerName,
    /// Whether ids come from SIDs, or else from `uidNumber` and `gidNumber`.
    pub id_mapping: bool,
    /// Set if nodes of this cluster are the servers.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub hosted: Option<Hosted>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct FreeIpa {
    pub servers: Vec<DnsName>,
    pub realm: String,
    /// PEM certificates that vouch for the servers.
    pub ca: String,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Ldap {
    /// There is at least one.
    pub servers: Vec<LdapUrl>,
    pub base: Line,
    /// As sssd's `ldap_schema` names it.
    pub schema: Line,
    /// Without it, nodes search anonymously.
    pub bind: Option<Bind>,
    /// PEM certificates that vouch for the servers. Without them the node's own roots do.
    pub ca: Option<String>,
}

/// A read-only account, whose password is the one directory password that nodes may hold.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Bind {
    /// A distinguished name.
    pub user: Line,
    pub secret: SecretName,
}

impl Directory {
    pub const EVERYONE: &str = "everyone";

    pub fn admits_everyone(&self) -> bool {
        self.login_groups.iter().any(|group| group.as_str() == Self::EVERYONE)
    }

    pub fn hosted(&self) -> Option<&Hosted> {
        match &self.provider {
            Provider::ActiveDirectory(domain) => domain.hosted.as_ref(),
            _ => None,
        }
    }

    pub fn secret(&self) -> Option<&SecretName> {
        match &self.provider {
            Provider::Ldap(ldap) => ldap.bind.as_ref().map(|bind| &bind.secret),
            _ => None,
        }
    }
}

/// `corp.example.org` as `dc=corp,dc=example,dc=org`.
pub fn domain_dn(domain: &str) -> String {
    domain.split('.').map(|label| format!("dc={}", label.to_ascii_lowercase())).collect::<Vec<_>>().join(",")
}

/// An LDAP server, always spoken to over TLS: `ldaps://HOST`, which a bare `HOST` means too, or `ldap://HOST` with
/// StartTLS.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct LdapUrl {
    pub start_tls: bool,
    pub host: Host,
    pub port: u16,
}

impl FromStr for LdapUrl {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let invalid = |_| Invalid::new(text, "an LDAP server", "write `ldaps://HOST[:PORT]` or `ldap://HOST[:PORT]`");
        let start_tls = text.starts_with("ldap://");
        let address = text.strip_prefix(if start_tls { "ldap://" } else { "ldaps://" }).unwrap_or(text);
        let address = address.strip_suffix('/').unwrap_or(address);
        let Endpoint { host, port } = match address.parse() {
            Ok(host) => Endpoint { host, port: if start_tls { 389 } else { 636 } },
            Err(_) => address.parse().map_err(invalid)?,
        };
        Ok(Self { start_tls, host, port })
    }
}

impl fmt::Display for LdapUrl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}://{}:{}", if self.start_tls { "ldap" } else { "ldaps" }, self.host.bracketed(), self.port)
    }
}

stored_as_text!(LdapUrl);

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_way_to_write_an_ldap_server() {
        for (typed, normal) in [
            ("ldap.example.org", "ldaps://ldap.example.org:636"),
            ("ldap://a.org/", "ldap://a.org:389"),
            ("ldaps://[fd00::1]:1636", "ldaps://[fd00::1]:1636"),
        ] {
            assert_eq!(typed.parse::<LdapUrl>().unwrap().to_string(), normal);
        }
        for bad in ["", "ldap://", "ldapi:///", "https://a.org", "ldap://a.org/dc=a", "a.org:0"] {
            assert!(bad.parse::<LdapUrl>().is_err(), "{bad}");
        }
    }
}
