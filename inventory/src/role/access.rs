//! `enrol`, `ssh.host_keys` and the other parts of a role that the controller acts on itself.

use std::time::Duration;

use ipnet::IpNet;
use muster_proto::{NodeName, spec::MetadataGuard};

use super::{RoleReader, ssh};
use crate::{
    TpmKey, TpmPolicy,
    keys::{
        Keys,
        Shape::{self, *},
        key,
    },
    model::EnrolPolicy,
    reader::{Read, parse_duration},
    resolved::Access,
    spelling,
    yaml::Yaml,
};

pub const ENROL: Keys = Keys {
    of: "`enrol`",
    known: &[
        key("expires", Shape::Duration, "How long an unused token lasts, or `never`. Default: 7d."),
        key("reuse", Choice(&REUSE), "Whether a new machine may take the name while its holder is offline."),
        key("allow_from", Texts, "Where a machine may enrol from: network names, CIDRs, addresses or `anywhere`."),
        key("tpm", Choice(&TPM), "Whether the node's key must be in a TPM. Default: off, or required with `tpm_keys`."),
        key(
            "tpm_keys",
            Texts,
            "The TPMs that may take the name, each as `sha256:` and the hash of its endorsement key.",
        ),
        key("protect_metadata", Flag, "Only root may reach the metadata service. Default: true."),
        key("metadata_addresses", Texts, "The metadata service's addresses."),
        key("metadata_users", Texts, "Accounts besides root that may reach the metadata service."),
    ],
};
const TPM: [(&str, bool); 2] = [("off", false), ("required", true)];
const HASH_OF_NOTHING: &str = "sha256:e3b0c44298fc1c149afbf4c8996fb92427ae41e4649b934ca495991b7852b855";
const REUSE: [(&str, bool); 2] = [("never", false), ("when-offline", true)];

const DEFAULT_EXPIRY: Duration = Duration::from_secs(7 * 86_400);

pub fn read(r: &RoleReader<'_>, config: &Yaml) -> Access {
    let enrol = config.get("enrol").and_then(|enrol| r.fields(enrol, &ENROL));
    let host_keys =
        config.get("ssh").and_then(|ssh| ssh.get("host_keys")).and_then(|keys| r.fields(keys, &ssh::HOST_KEYS));
    Access {
        enrol: r.never_held(enrol, || read_enrol(r, enrol)),
        tpm: r.never_held(enrol, || read_tpm(r, enrol)),
        host_keys: r.never_held(host_keys, || host_keys.map(|yaml| ssh::read_host_keys(r, yaml)).unwrap_or_default()),
        ssh_port: ssh::read_port(r, config),
        upgrade: super::packages::read_upgrade(r, config),
        launches: r.never_held(config.get("launches"), || r.list(config.get("launches"), |pool| read_pool(r, pool))),
    }
}

fn read_pool(r: &RoleReader<'_>, yaml: &Yaml) -> Option<NodeName> {
    let (name, pools) = (r.text(yaml)?, &r.inventory().pools);
    match pools.get(&*name) {
        Some(pool) if pool.has_token() => r.fail(yaml.at, format!("the pool {name} needs `name_from: claim` for this")),
        Some(pool) => Some(pool.name.clone()),
        None => r.fail(
            yaml.at,
            format!("unknown pool `{name}`{}", spelling::hint(&name, pools.keys().map(NodeName::as_str))),
        ),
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

fn read_tpm(r: &RoleReader<'_>, enrol: Option<&Yaml>) -> TpmPolicy {
    let get = |key| enrol.and_then(|enrol| enrol.get(key));
    let read_key = |yaml: &Yaml| {
        let key = r.expect(yaml, "`sha256:` and 64 hexadecimal digits", |text| text.parse::<TpmKey>().ok())?;
        if key.to_string() == HASH_OF_NOTHING {
            return r.fail(yaml.at, "this is the hash of nothing; the command that was to print the key has failed");
        }
        Some(key)
    };
    let keys = get("tpm_keys").map(|list| r.non_empty_list(Some(list), read_key));
    let is_required = get("tpm").and_then(|yaml| r.choice(yaml, &TPM)).unwrap_or(keys.is_some());
    if let Some(list) = get("tpm_keys").filter(|_| !is_required) {
        r.report(
            list.at,
            "this pins nothing while `enrol.tpm` is off; set `tpm: required`, or `tpm_keys: null`".into(),
        );
    }
    TpmPolicy { is_required, keys: keys.unwrap_or_default() }
}

fn read_enrol(r: &RoleReader<'_>, enrol: Option<&Yaml>) -> EnrolPolicy {
    let get = |key| enrol.and_then(|enrol| enrol.get(key));
    let expires = get("expires").and_then(|yaml| {
        r.expect(yaml, "`never`, or a duration such as `90s`, `15m` or `7d`", |text| match text {
            "never" => Some(None),
            _ => parse_duration(text).map(Some),
        })
    });
    let reuse = get("reuse").and_then(|yaml| r.choice(yaml, &REUSE));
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
