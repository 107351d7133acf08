//! `ssh`, but for its `host_keys`.

use muster_proto::spec::{Ssh, TrustedHosts};

use super::{
    RoleReader,
    peers::{self, Peers},
};
use crate::{
    keys::{Keys, Shape::*, key},
    model::HostKeyPolicy,
    reader::Read,
    yaml::Yaml,
};

pub const SSH: Keys = Keys {
    of: "`ssh`",
    known: &[
        key("port", Count, "Where sshd listens."),
        key("password_login", Flag, "Whether sshd takes passwords. Default: false."),
        key("host_keys", Map(&HOST_KEYS), "The permanent host keys."),
        key("trust_hosts", Texts, "Each `@role` that is trusted for host-based login."),
    ],
};
pub const HOST_KEYS: Keys = Keys {
    of: "`host_keys`",
    known: &[
        key("rsa", Flag, "An RSA-4096 key, beside ed25519 and P-256."),
        key("shared_by", Choice(&SHARED_BY), "`prefix` gives nodes of one prefix the same keys."),
        key("names", Texts, "More names for the host certificates."),
    ],
};
const SHARED_BY: [(&str, bool); 2] = [("node", false), ("prefix", true)];
pub const DEFAULT_PORT: u16 = 22;

pub fn read(r: &RoleReader<'_>, yaml: &Yaml) -> Option<Ssh> {
    let ssh = r.fields(yaml, &SSH)?;
    Some(Ssh {
        password_login: r.flag(ssh.get("password_login"), false),
        trust_hosts: ssh.get("trust_hosts").and_then(|roles| read_trust(r, roles)),
        ..Ssh::default()
    })
}

pub fn read_port(r: &RoleReader<'_>, config: &Yaml) -> Option<u16> {
    let yaml = config.get("ssh")?.get("port")?;
    let port = r.never_held(Some(yaml), || r.number(yaml, 1, u16::MAX.into()))?.try_into().ok()?;
    if r.node.is_some_and(|node| r.inventory().controller_ports(node).contains(&port)) {
        return r.fail(yaml.at, format!("the controller listens on port {port} of this node"));
    }
    Some(port)
}

fn read_trust(r: &RoleReader<'_>, yaml: &Yaml) -> Option<TrustedHosts> {
    let role = |peers| match peers {
        Peers::Role(role) => Some(role),
        Peers::Networks(_) => r.fail(yaml.at, "only nodes can prove who they are; list roles, as in `\"@login\"`"),
    };
    let roles = peers::read(r, Some(yaml)).into_iter().map(role).collect::<Option<_>>()?;
    r.reads_known_nodes.set(true);
    Some(r.resolver.group(roles, Vec::new()))
}

pub fn read_host_keys(r: &RoleReader<'_>, yaml: &Yaml) -> HostKeyPolicy {
    let shared = yaml.get("shared_by").and_then(|by| r.choice(by, &SHARED_BY));
    let names = r.list(yaml.get("names"), |name| r.parse(name));
    // OpenSSH refuses a certificate with more than 256 names.
    if names.len() > 200 {
        r.report(yaml.at, "list at most 200 `names`".into());
    }
    HostKeyPolicy { rsa: r.flag(yaml.get("rsa"), false), shared_by_prefix: shared.unwrap_or(false), names }
}
