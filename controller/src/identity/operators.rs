//! What each operator may do, as pure rules with the clock passed in.

use std::{fmt, str::FromStr, time::Duration};

use anyhow::{Error, Result, bail};
use muster_proto::{NodeName, plain_text, v1::OperatorInfo};

use super::NodeKey;
use crate::{
    clock,
    failure::{bad_input, refusal},
    words,
};

pub const CERTIFICATE_LIFETIME: Duration = Duration::from_secs(365 * 86_400);
pub const LONGEST_ELEVATION: Duration = Duration::from_secs(12 * 3600);

/// From `Reader` on, each may do all that those before it may.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, clap::ValueEnum)]
pub enum Role {
    /// Claims, releases and watches the names of one pool, and nothing else
    Launcher,
    /// Sees everything but secrets and user data
    Reader,
    /// Also changes the cluster, and prints user data
    Writer,
    /// Also reads secrets, makes backups and manages operators
    Admin,
}

impl Role {
    pub fn word(self) -> &'static str {
        match self {
            Self::Launcher => "launcher",
            Self::Reader => "reader",
            Self::Writer => "writer",
            Self::Admin => "admin",
        }
    }
}

impl FromStr for Role {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let role =
            [Self::Launcher, Self::Reader, Self::Writer, Self::Admin].into_iter().find(|role| role.word() == text);
        role.ok_or_else(|| bad_input(format!("`{}` is not launcher, reader, writer or admin", plain_text(text, 40))))
    }
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct OperatorName(String);

impl OperatorName {
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl FromStr for OperatorName {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let is_plain = text.chars().all(|c| c.is_ascii_alphanumeric() || "._-@".contains(c));
        if !is_plain || text.len() > 64 || !text.starts_with(|c: char| c.is_ascii_alphanumeric()) {
            bail!(bad_input(format!(
                "`{}` is not an operator's name: use up to 64 letters, digits and `._-@`, starting with a letter or digit",
                plain_text(text, 80)
            )));
        }
        Ok(Self(text.to_ascii_lowercase()))
    }
}

impl fmt::Display for OperatorName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

#[derive(Debug, Clone)]
pub struct Operator {
    pub name: OperatorName,
    pub role: Role,
    pub may_elevate_to: Option<Role>,
    pub token_digest: Vec<u8>,
    /// Absent until the invitation is used.
    pub key: Option<NodeKey>,
    /// Of the invitation, and then of the certificate.
    pub expires_at: i64,
    /// With its end.
    pub elevation: Option<(Role, i64)>,
    /// For a launcher.
    pub pool: Option<NodeName>,
    /// Their credentials, or their invitation, have missed this many rotations of the root.
    pub roots_behind: u32,
}

impl Operator {
    fn elevation_at(&self, now: i64) -> Option<(Role, i64)> {
        self.elevation.filter(|(_, until)| now < *until)
    }

    pub fn role_at(&self, now: i64) -> Role {
        self.elevation_at(now).map_or(self.role, |(role, _)| role)
    }

    /// For one who has shown the token. Returns false for a repeat, after a lost reply.
    pub fn accept_invitation(&mut self, key: NodeKey, now: i64) -> Result<bool> {
        match self.key {
            Some(held) if held != key => bail!(refusal(format!(
                "this invitation has been used; if that was not you, have an admin run `muster operator remove {}`",
                self.name
            ))),
            _ if now >= self.expires_at => bail!(refusal("this invitation has expired; ask an admin for another")),
            Some(_) => Ok(false),
            None => {
                (self.key, self.expires_at) = (Some(key), clock::after(now, CERTIFICATE_LIFETIME));
                Ok(true)
            }
        }
    }

    /// By default to the highest role that is allowed, which it returns.
    pub fn elevate(&mut self, wanted: Option<Role>, length: Duration, now: i64) -> Result<Role> {
        let name = &self.name;
        let Some(highest) = self.may_elevate_to else { bail!(refusal(format!("{name} is not allowed to elevate"))) };
        let role = wanted.unwrap_or(highest);
        if role > highest {
            bail!(refusal(format!("{name} may elevate only to {}", highest.word())));
        }
        if role <= self.role {
            bail!(bad_input(format!("{name} has the role {} already", self.role.word())));
        }
        if length > LONGEST_ELEVATION {
            bail!(bad_input(format!("an elevation lasts at most {}", humantime::format_duration(LONGEST_ELEVATION))));
        }
        self.elevation = Some((role, clock::after(now, length)));
        Ok(role)
    }

    pub fn describe(&self, now: i64) -> OperatorInfo {
        let state = match self.key {
            _ if now >= self.expires_at => "expired",
            Some(_) => "active",
            None => "invited",
        };
        let (elevated_to, until) = self.elevation_at(now).unzip();
        OperatorInfo {
            name: self.name.to_string(),
            role: self.role.word().into(),
            may_elevate_to: self.may_elevate_to.map(|role| role.word().into()),
            state: state.into(),
            expires_at: words::timestamp(self.expires_at),
            elevated_to: elevated_to.map(|role| role.word().into()),
            elevated_until: until.map(words::timestamp),
            pool: self.pool.as_ref().map(ToString::to_string),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn invited(may_elevate_to: Option<Role>) -> Operator {
        let (token_digest, key, elevation, pool, roots_behind) = Default::default();
        let name = "Ada".parse().unwrap();
        Operator {
            name,
            role: Role::Reader,
            may_elevate_to,
            token_digest,
            key,
            expires_at: 100,
            elevation,
            pool,
            roots_behind,
        }
    }

    #[test]
    fn an_invitation_admits_one_key_in_time() {
        let mut other = [4; 65];
        other[1] = 0;
        let [first, second] = [[4; 65], other].map(|point| NodeKey::from_bytes(&point).unwrap());
        assert!(invited(None).accept_invitation(first, 100).unwrap_err().to_string().contains("expired"));
        let mut operator = invited(None);
        assert!(operator.accept_invitation(first, 99).unwrap());
        let expires_at = operator.expires_at;
        assert!(!operator.accept_invitation(first, 5000).unwrap());
        assert_eq!(operator.expires_at, expires_at, "a repeat renews nothing");
        assert!(operator.accept_invitation(second, 99).unwrap_err().to_string().contains("has been used"));
    }

    #[test]
    fn an_elevation_is_bounded_in_role_and_in_time() {
        let minute = Duration::from_secs(60);
        assert!(invited(None).elevate(None, minute, 0).is_err());
        let mut operator = invited(Some(Role::Writer));
        assert!(operator.elevate(Some(Role::Admin), minute, 0).is_err());
        assert!(operator.elevate(None, LONGEST_ELEVATION + minute, 0).is_err());
        assert_eq!(operator.role_at(0), Role::Reader);
        operator.elevate(None, minute, 0).unwrap();
        assert_eq!([59, 60].map(|now| operator.role_at(now)), [Role::Writer, Role::Reader]);
    }
}
