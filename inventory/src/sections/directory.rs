//! `directory`: where users come from, and the account with which the controller prepares each node's way in.

use std::collections::BTreeMap;

use muster_proto::{
    DnsName, Host, Line, SecretName,
    spec::{Bind, Ldap, LdapUrl},
};
use rustls::pki_types::{CertificateDer, pem::PemObject};

use super::hosted;
use crate::{
    keys::{Keys, Shape::*, key, required},
    local_files::LocalFiles,
    model::{Backend, DirectorySettings, JoinAccount, JoinKind, Joinable, SecretKind},
    reader::{Literal, Read},
    spelling,
    yaml::Yaml,
};

pub const DIRECTORY: Keys = Keys {
    of: "`directory`",
    known: &[
        required("type", Choice(&KINDS), "The kind of directory."),
        key("domain", Text, "Its DNS domain."),
        key("servers", Texts, "DNS names, URLs for `ldap`, or nodes for `hosted`."),
        key("groups", ByName(&Map(&hosted::GROUP)), "A hosted directory's groups, by name."),
        key("users", ByName(&Map(&hosted::USER)), "A hosted directory's users, by name or set: `student[01-30]`."),
        key("ou", Text, "Where Active Directory keeps the computer accounts."),
        key("account", Map(&ACCOUNT), "The account that the controller uses to create computer accounts."),
        key("id_mapping", Flag, "`false` takes ids from the directory."),
        key("realm", Text, "FreeIPA's Kerberos realm."),
        key("base", Text, "LDAP's search base."),
        key("bind", Map(&BIND), "The account that nodes use to search LDAP."),
        key("schema", Choice(&SCHEMAS), "LDAP's schema."),
        key("home", Text, "Users' homes, in which %u is the name."),
        key("ca_file", LocalPath, "A local file of certificates that vouch for the servers."),
        key("qualified_names", Flag, "Users are NAME@domain."),
        key("sssd_options", ByName(&Text), "Further options for sssd's domain."),
    ],
};
const ACCOUNT: Keys = Keys {
    of: "`account`",
    known: &[required("user", Text, "The account's name."), required("secret", Text, "The name of a secret.")],
};
const BIND: Keys = Keys {
    of: "`bind`",
    known: &[required("user", Text, "A distinguished name."), required("secret", Text, "The name of a secret.")],
};

const ACTIVE_DIRECTORY: &str = "active-directory";
const FREEIPA: &str = "freeipa";
const LDAP: &str = "ldap";
const HOSTED: &str = "hosted";
const KINDS: [(&str, &str); 4] =
    [(ACTIVE_DIRECTORY, ACTIVE_DIRECTORY), (FREEIPA, FREEIPA), (LDAP, LDAP), (HOSTED, HOSTED)];
const SCHEMAS: [(&str, &str); 2] = [("rfc2307", "rfc2307"), ("rfc2307bis", "rfc2307bis")];

/// The keys that only some types take.
const ONLY_FOR: [(&str, &[&str]); 9] = [
    ("ou", &[ACTIVE_DIRECTORY]),
    ("account", &[ACTIVE_DIRECTORY, FREEIPA]),
    ("realm", &[FREEIPA]),
    ("base", &[LDAP]),
    ("bind", &[LDAP]),
    ("schema", &[LDAP]),
    ("ca_file", &[ACTIVE_DIRECTORY, FREEIPA, LDAP]),
    ("groups", &[HOSTED]),
    ("users", &[HOSTED]),
];

type Secrets = BTreeMap<SecretName, SecretKind>;

/// A value with an error gets a stand-in, so that roles which join are not blamed for a missing directory.
pub fn read(
    r: &Literal<'_>,
    yaml: &Yaml,
    secrets: &Secrets,
    files: &LocalFiles,
    cluster: &hosted::Cluster<'_>,
) -> Option<DirectorySettings> {
    let directory = r.fields(yaml, &DIRECTORY)?;
    let kind = r.required(directory, "type", DIRECTORY.of).and_then(|kind| r.choice(kind, &KINDS));
    let ca = directory.get("ca_file").and_then(|path| read_ca(r, path, files));
    let domain = match kind {
        Some(ACTIVE_DIRECTORY | FREEIPA | HOSTED) => r.required(directory, "domain", DIRECTORY.of),
        _ => directory.get("domain"),
    };
    let domain: Option<DnsName> = domain.and_then(|domain| r.parse(domain));
    kind.inspect(|kind| refuse_other_types_keys(r, directory, kind));
    let backend = match kind {
        Some(LDAP) => read_ldap(r, directory, secrets, ca).map(Backend::Ldap),
        Some(HOSTED) => Some(Backend::Hosted(hosted::read(r, directory, domain.as_ref(), cluster))),
        Some(kind) => read_joinable(r, directory, kind, domain.as_ref(), secrets, ca).map(Backend::Joinable),
        None => None,
    };
    let backend = backend.or_else(stand_in)?;
    let home = directory.get("home").and_then(|home| r.parse(home));
    Some(DirectorySettings {
        domain: domain.or_else(|| domain_of(&backend)).or_else(|| LDAP.parse().ok())?,
        qualified_names: r.flag(directory.get("qualified_names"), false),
        sssd_options: read_sssd_options(r, directory.get("sssd_options")),
        own_homes: home.is_none() && matches!(kind, Some(FREEIPA | LDAP)),
        home: home.or_else(|| "/home/%u".parse().ok())?,
        backend,
    })
}

fn stand_in() -> Option<Backend> {
    let nothing: Line = "".parse().ok()?;
    Some(Backend::Ldap(Ldap { servers: Vec::new(), base: nothing.clone(), schema: nothing, bind: None, ca: None }))
}

fn refuse_other_types_keys(r: &Literal<'_>, directory: &Yaml, kind: &str) {
    for (key, kinds) in ONLY_FOR.iter().filter(|(_, kinds)| !kinds.contains(&kind)) {
        if let Some(value) = directory.get(key) {
            let advice = match (*key, kind) {
                ("account", LDAP) => "; LDAP needs no join, and nodes search as `bind`",
                ("account" | "ca_file", HOSTED) => "; Muster makes a hosted directory's own",
                _ => "",
            };
            r.report(value.at, format!("`{key}` goes only with `type: {}`{advice}", kinds.join("` or `type: ")));
        }
    }
    if let Some(mapping) = directory.get("id_mapping").filter(|_| kind != ACTIVE_DIRECTORY)
        && r.flag(Some(mapping), false)
    {
        r.report(mapping.at, format!("only Active Directory maps ids; `type: {kind}` has them in the directory"));
    }
}

fn read_joinable(
    r: &Literal<'_>,
    directory: &Yaml,
    kind: &str,
    domain: Option<&DnsName>,
    secrets: &Secrets,
    ca: Option<String>,
) -> Option<Joinable> {
    let required = |key| r.required(directory, key, &format!("`directory` of `type: {kind}`"));
    let servers = r.list(directory.get("servers"), |server| read_server(r, server));
    let account = required("account").and_then(|account| read_credentials(r, account, &ACCOUNT, secrets));
    let kind = if kind == FREEIPA {
        required("ca_file");
        let realm = directory.get("realm").and_then(|realm| r.parse::<DnsName>(realm));
        JoinKind::FreeIpa { realm: realm.as_ref().or(domain)?.as_str().to_ascii_uppercase() }
    } else {
        let ou = directory.get("ou").and_then(|ou| read_dn(r, ou, "OU=HPC,DC=example,DC=org", "DC="));
        JoinKind::ActiveDirectory { ou, id_mapping: r.flag(required("id_mapping"), true) }
    };
    let (user, secret) = account?;
    Some(Joinable { kind, servers, account: JoinAccount { user, secret }, ca })
}

fn read_ldap(r: &Literal<'_>, directory: &Yaml, secrets: &Secrets, ca: Option<String>) -> Option<Ldap> {
    let required = |key| r.required(directory, key, "`directory` of `type: ldap`");
    let servers = r.non_empty_list(required("servers"), |server| read_ldap_server(r, server));
    let schema = directory.get("schema").and_then(|schema| r.choice(schema, &SCHEMAS)).unwrap_or("rfc2307");
    let bind = directory.get("bind").and_then(|bind| read_credentials(r, bind, &BIND, secrets));
    let base = read_dn(r, required("base")?, "dc=example,dc=org", "=")?;
    let bind = bind.map(|(user, secret)| Bind { user, secret });
    Some(Ldap { servers, base, schema: schema.parse().ok()?, bind, ca })
}

/// The domain that an LDAP base's `dc` parts spell.
fn domain_of(backend: &Backend) -> Option<DnsName> {
    let Backend::Ldap(ldap) = backend else { return None };
    let base = ldap.base.as_str().to_ascii_lowercase();
    base.split(',').filter_map(|part| part.trim().strip_prefix("dc=")).collect::<Vec<_>>().join(".").parse().ok()
}

fn read_dn(r: &Literal<'_>, yaml: &Yaml, example: &str, must_hold: &str) -> Option<Line> {
    r.expect(yaml, &format!("a distinguished name such as `{example}`"), |name| {
        name.parse().ok().filter(|_| name.to_ascii_uppercase().contains(must_hold))
    })
}

fn read_ldap_server(r: &Literal<'_>, yaml: &Yaml) -> Option<LdapUrl> {
    let url: LdapUrl = r.parse(yaml)?;
    match url.to_string() {
        text if text.starts_with("ldaps:") && text.ends_with(":389") => {
            r.fail(yaml.at, "port 389 takes StartTLS: write `ldap://HOST`")
        }
        text if text.starts_with("ldap:") && text.ends_with(":636") => {
            r.fail(yaml.at, "port 636 takes TLS: write `ldaps://HOST`")
        }
        _ => Some(url),
    }
}

fn read_server(r: &Literal<'_>, yaml: &Yaml) -> Option<DnsName> {
    if yaml.as_str().is_some_and(|text| text.contains("://")) {
        return r.fail(yaml.at, "give the server's DNS name alone, and not a URL");
    }
    match r.parse(yaml)? {
        Host::Name(name) => Some(name),
        Host::Ip(_) => r.fail(yaml.at, "give the server's DNS name; Kerberos and TLS cannot use an address"),
    }
}

fn read_credentials(r: &Literal<'_>, yaml: &Yaml, keys: &Keys, secrets: &Secrets) -> Option<(Line, SecretName)> {
    let fields = r.fields(yaml, keys)?;
    let user = r
        .required(fields, "user", keys.of)
        .and_then(|user| r.expect(user, "a user's name", |name| name.parse().ok().filter(|_| !name.trim().is_empty())));
    let secret = r.required(fields, "secret", keys.of)?;
    let name: SecretName = r.parse(secret)?;
    match secrets.get(&name) {
        None => {
            let hint = spelling::hint(name.as_str(), secrets.keys().map(SecretName::as_str));
            r.fail(secret.at, format!("unknown secret `{name}`{hint}"))
        }
        Some(kind) if !kind.is_one_line() => r.fail(secret.at, format!("`{name}` is not generated as a password")),
        Some(_) => Some((user?, name)),
    }
}

fn read_ca(r: &Literal<'_>, yaml: &Yaml, files: &LocalFiles) -> Option<String> {
    let path = r.text(yaml)?;
    let pem = files
        .get(&r.file_names.local_path(yaml.at, &path))
        .map_err(|why| r.report(yaml.at, why))
        .ok()?
        .text()
        .unwrap_or_default();
    let certificates: Result<Vec<_>, _> = CertificateDer::pem_slice_iter(pem.as_bytes()).collect();
    match certificates {
        _ if pem.contains("PRIVATE KEY") => {
            r.fail(yaml.at, format!("{path} holds a private key; give only certificates"))
        }
        Ok(certificates) if !certificates.is_empty() => Some(pem),
        _ => r.fail(yaml.at, format!("{path} holds no certificate in PEM format")),
    }
}

fn read_sssd_options(r: &Literal<'_>, yaml: Option<&Yaml>) -> BTreeMap<Line, Line> {
    let option = |(key, at, value): (&str, _, _)| {
        if key.is_empty() || !key.chars().all(|c| c.is_ascii_alphanumeric() || c == '_') {
            return r.fail(at, format!("`{key}` is not the name of an sssd option"));
        }
        if key == "ldap_default_authtok" {
            return r.fail(at, "a password never stands in the inventory; use `bind`, with a secret");
        }
        Some((r.parse_text(at, key)?, r.parse(value)?))
    };
    r.entries(yaml, "`sssd_options`").filter_map(option).collect()
}
