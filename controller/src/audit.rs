//! Who does what, as the audit log words it.

use std::{fmt::Display, net::IpAddr};

use muster_proto::{NodeName, plain_text};

use crate::identity::operators::{Operator, Role};

#[derive(Debug, Clone)]
pub enum Actor {
    /// Someone who can open the state directory, and so may do anything. The name is only what they say it is.
    Local(String),
    /// The same, from another machine: "USER@HOST".
    Ssh(String),
    Operator(Box<Operator>, IpAddr),
    /// A node that calls as the launcher of these pools.
    Launcher(NodeName, Vec<NodeName>, IpAddr),
    /// A caller with no certificate yet, or a node.
    Machine(IpAddr),
    Controller,
}

macro_rules! kinds {
    ($($kind:ident $word:literal)*) => {
        #[derive(Debug, Clone, Copy, PartialEq, Eq)]
        pub enum EventKind { $($kind),* }

        impl EventKind {
            pub const WORDS: &[&str] = &[$($word),*];

            pub fn named(word: &str) -> Option<Self> {
                match word { $($word => Some(Self::$kind),)* _ => None }
            }

            pub fn word(self) -> &'static str {
                match self { $(Self::$kind => $word),* }
            }
        }
    };
}

kinds! {
    Apply "apply"
    Rollout "rollout"
    Enrol "enrol"
    Refusal "refusal"
    Forget "forget"
    Claim "claim"
    Release "release"
    Reset "reset"
    Revoke "revoke"
    RotateHostKeys "rotate-host-keys"
    Rotate "rotate"
    Admit "admit"
    UpgradeAgents "upgrade-agents"
    Hold "hold"
    Unhold "unhold"
    Run "run"
    Reboot "reboot"
    Patch "patch"
    UserData "user-data"
    SecretRead "secret-read"
    SecretSet "secret-set"
    SecretRotate "secret-rotate"
    UserPassword "user-password"
    UserReset "user-reset"
    UserLock "user-lock"
    UserUnlock "user-unlock"
    Domain "domain"
    Backup "backup"
    Restore "restore"
    Deploy "deploy"
    Migrate "migrate"
    OperatorAdd "operator-add"
    OperatorRemove "operator-remove"
    Login "login"
    Elevate "elevate"
    Denial "denial"
}

/// It gets its time and its id when it is stored.
pub struct AuditEvent {
    pub actor: String,
    pub source: String,
    pub kind: EventKind,
    pub subject: String,
    pub detail: String,
}

/// The person behind this process, also through sudo.
pub fn local_user() -> String {
    let named = ["SUDO_USER", "USER", "LOGNAME"].into_iter().find_map(|variable| std::env::var(variable).ok());
    let is_word = |name: &String| !name.is_empty() && name.bytes().all(|byte| byte.is_ascii_graphic());
    let named = named.filter(is_word).or_else(|| whoami::username().ok().filter(is_word));
    named.unwrap_or_else(|| rustix::process::getuid().as_raw().to_string())
}

/// The same, as another machine is told.
pub fn user_at_host() -> String {
    format!("{}@{}", local_user(), rustix::system::uname().nodename().to_bytes().escape_ascii())
}

impl Actor {
    pub fn here() -> Self {
        Self::Local(local_user())
    }

    /// What it has without an elevation.
    pub fn lasting_role(&self) -> Option<Role> {
        match self {
            Self::Local(_) | Self::Ssh(_) => Some(Role::Admin),
            Self::Operator(operator, _) => Some(operator.role),
            Self::Launcher(..) => Some(Role::Launcher),
            Self::Machine(_) | Self::Controller => None,
        }
    }

    /// For a launcher, which may touch nothing else.
    pub fn pools(&self) -> Option<&[NodeName]> {
        match self {
            Self::Operator(operator, _) if operator.role == Role::Launcher => Some(operator.pool.as_slice()),
            Self::Launcher(_, pools, _) => Some(pools),
            _ => None,
        }
    }

    pub fn event(&self, kind: EventKind, subject: impl Display, detail: impl Display) -> AuditEvent {
        let (actor, source) = match self {
            Self::Local(user) => (format!("local:{}", plain_text(user, 64)), None),
            Self::Ssh(user) => (format!("ssh:{}", plain_text(user, 128)), None),
            Self::Operator(operator, source) => (format!("operator:{}", operator.name), Some(source)),
            Self::Launcher(node, _, source) => (format!("node:{node}"), Some(source)),
            Self::Machine(source) => ("machine".into(), Some(source)),
            Self::Controller => ("controller".into(), None),
        };
        let source = source.map(IpAddr::to_string).unwrap_or_default();
        AuditEvent { actor, source, kind, subject: subject.to_string(), detail: plain_text(&detail.to_string(), 2000) }
    }
}
