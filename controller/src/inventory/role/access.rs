//! `enrol`, `ssh.host_keys` and the other parts of a role that the controller acts on itself.

use std::time::Duration;

use ipnet::IpNet;
use muster_proto::spec::MetadataGuard;

use super::RoleReader;
use crate::inventory::{
    model::{EnrolPolicy, HostKeyPolicy},
    reader::{Keys, Read, parse_duration},
    resolve::Access,
    yaml::Yaml,
};

const ENROL: Keys = Keys {
    of: "`enrol`",
    known: &["expires", "reuse", "allow_from", "protect_metadata", "metadata_addresses", "metadata_users"],
};
const HOST_KEYS: Keys = Keys { of: "`host_keys`", known: &["rsa", "shared_by", "names"] };

const DEFAULT_EXPIRY: Duration = Duration::from_secs(7 * 86_400);

pub fn read(r: &RoleReader<'_>, config: &Yaml) -> Access {
    let enrol = config.get("enrol").and_then(|enrol| r.fields(enrol, &ENROL));
    let host_keys = config.get("ssh").and_then(|ssh| ssh.get("host_keys")).and_then(|keys| r.fields(keys, &HOST_KEYS));
    Access {
        enrol: r.never_held(enrol, || read_enrol(r, enrol)),
        host_keys: r.never_held(host_keys, || host_keys.map(|yaml| read_host_keys(r, yaml)).unwrap_or_default()),
        ssh_port: super::ssh::read_port(r, config),
        upgrade: super::packages::read_upgrade(r, config),
    }
}

pub fn read_metadata_guard(r: &RoleReader<'_>, config: &Yaml) -> Option<MetadataGuard> {
    let enrol = config.get("enrol");
    let get = |key| enrol.and_then(|enrol| enrol.get(key));
    r.never_held(enrol, || {
        let listed = get("metadata_addresses").map(|list| r.non_empty_list(Some(list), |address| r.address(address)));
        let usual = MetadataGuard::default();
        let addresses = listed.unwrap_or(usual.addresses);
        let users = r.list(get("metadata_users"), |user| r.parse(user));
        r.flag(get("protect_metadata"), true).then_some(MetadataGuard { addresses, port: usual.port, users })
    })
}

fn read_enrol(r: &RoleReader<'_>, enrol: Option<&Yaml>) -> EnrolPolicy {
    let get = |key| enrol.and_then(|enrol| enrol.get(key));
    let expires = get("expires").and_then(|yaml| {
        r.expect(yaml, "`never`, or a duration such as `90s`, `15m` or `7d`", |text| match text {
            "never" => Some(None),
            _ => parse_duration(text).map(Some),
        })
    });
    let reuse = get("reuse").and_then(|yaml| r.choice(yaml, &[("never", false), ("when-offline", true)]));
    let reuse = reuse.unwrap_or(false);
    let listed = get("allow_from").map(|yaml| r.network_list(yaml, &r.inventory().networks));
    let declared: Vec<_> = r.node.iter().flat_map(|node| node.declared_addresses()).map(IpNet::from).collect();
    let allow_from = listed.or((!declared.is_empty()).then_some(declared));
    if let Some(yaml) = get("reuse")
        && reuse
        && allow_from.is_none()
        && r.node.is_some_and(|node| node.pool.is_none())
    {
        r.report(yaml.at, "`reuse` needs the node's `ip` or `enrol.allow_from`, to confine a token that lasts".into());
    }
    EnrolPolicy { expires: expires.unwrap_or(Some(DEFAULT_EXPIRY)).filter(|_| !reuse), reuse, allow_from }
}

fn read_host_keys(r: &RoleReader<'_>, yaml: &Yaml) -> HostKeyPolicy {
    let shared = yaml.get("shared_by").and_then(|by| r.choice(by, &[("node", false), ("prefix", true)]));
    let names = r.list(yaml.get("names"), |name| r.parse(name));
    // OpenSSH refuses a certificate with more than 256 names.
    if names.len() > 200 {
        r.report(yaml.at, "list at most 200 `names`".into());
    }
    HostKeyPolicy { rsa: r.flag(yaml.get("rsa"), false), shared_by_prefix: shared.unwrap_or(false), names }
}
