//! `mounts`.

use muster_proto::{
    AbsolutePath, DnsName, SecretName,
    spec::{Content, Credentials, Mount, MountOptions, Part, Source},
};

use super::exports::find_export;
use crate::{
    keys::{Keys, Shape::*, key},
    reader::Read,
    resolved::ExportNeed,
    role::{RoleReader, files::checked},
    yaml::Yaml,
};

pub const MOUNT: Keys = Keys {
    of: "a mount",
    known: &[
        key("type", Choice(&KINDS), "The kind of filesystem."),
        key("source", Text, "What to mount."),
        key("options", Text, "Mount options."),
        key("automount", Flag, "Mounts it at first use."),
        key("required", Flag, "Whether the node needs this mount to be ready. Default: true."),
        key("credentials", Map(&CREDENTIALS), "For `smb`."),
    ],
};
const CREDENTIALS: Keys = Keys {
    of: "`credentials`",
    known: &[
        key("user", Text, "The account's name."),
        key("secret", Text, "The name of a secret."),
        key("domain", Text, "The account's domain."),
    ],
};

#[derive(Clone, Copy, PartialEq, Eq)]
enum Kind {
    Nfs,
    Smb,
    Lustre,
    Cvmfs,
    Bind,
    Tmpfs,
}

const KINDS: [(&str, Kind); 6] = [
    ("nfs", Kind::Nfs),
    ("smb", Kind::Smb),
    ("lustre", Kind::Lustre),
    ("cvmfs", Kind::Cvmfs),
    ("bind", Kind::Bind),
    ("tmpfs", Kind::Tmpfs),
];

/// Habits from fstab that would do nothing in a unit, or do harm.
const REFUSED_OPTIONS: [(&[&str], &str); 3] = [
    (&["password", "pass", "password2", "pass2"], "would show the password to every user; use `credentials`"),
    (&["x-systemd.automount", "noauto"], "works only in fstab; a mount takes `automount: true`"),
    (&["bg"], "would hide a failed mount; Muster keeps trying by itself"),
];

pub fn read_mount(r: &RoleReader<'_>, path: &AbsolutePath, yaml: &Yaml) -> Option<Mount> {
    let mount = r.fields(yaml, &MOUNT)?;
    let options = mount.get("options").and_then(|options| read_options(r, options));
    let (automount, required) = (r.flag(mount.get("automount"), false), r.flag(mount.get("required"), true));
    let credentials = mount.get("credentials").and_then(|credentials| read_credentials(r, credentials));
    let kind = r.choice(r.required(mount, "type", MOUNT.of)?, &KINDS)?;
    if let Some(credentials) = mount.get("credentials").filter(|_| kind != Kind::Smb) {
        r.report(credentials.at, "only an `smb` mount takes `credentials`".into());
    }
    let source = read_source(r, kind, mount)?;
    let mut homes = false;
    if let Source::Nfs(source) = &source
        && let Some((client, server)) = r.node.zip(r.inventory().node_at(&source.server))
    {
        let serving = find_export(r, mount.get("source")?.at, client, server, source)?;
        homes = serving.homes;
        let need = ExportNeed { mount: path.clone(), server: server.name.clone(), export: serving.export };
        r.needs.borrow_mut().push(need);
    }
    Some(Mount { source, options, credentials, automount, required, homes })
}

fn read_source(r: &RoleReader<'_>, kind: Kind, mount: &Yaml) -> Option<Source> {
    let source = || r.required(mount, "source", MOUNT.of);
    match kind {
        Kind::Nfs => r.parse(source()?).map(Source::Nfs),
        Kind::Smb => r.parse(source()?).map(Source::Smb),
        Kind::Lustre => r.parse(source()?).map(Source::Lustre),
        Kind::Bind => r.parse(source()?).map(Source::Bind),
        Kind::Cvmfs => r.expect(source()?, "a repository's full name, such as `software.eessi.io`", |text| {
            text.parse::<DnsName>().ok().filter(|name| name.as_str().contains('.')).map(Source::Cvmfs)
        }),
        Kind::Tmpfs => match mount.get("source") {
            Some(source) if r.text(source)? != "tmpfs" => r.fail(source.at, "a `tmpfs` has no `source`"),
            _ => Some(Source::Tmpfs),
        },
    }
}

pub fn read_options(r: &RoleReader<'_>, yaml: &Yaml) -> Option<MountOptions> {
    let options: MountOptions = r.parse(yaml)?;
    for (names, why) in REFUSED_OPTIONS {
        for name in names.iter().filter(|name| options.get(name).is_some()) {
            r.report(yaml.at, format!("the option `{name}` {why}"));
        }
    }
    if ["user", "username"].iter().any(|name| options.get(name).is_some_and(|user| user.contains('%'))) {
        r.report(yaml.at, "`USER%PASSWORD` would show the password to every user; use `credentials`".into());
    }
    Some(options)
}

fn read_credentials(r: &RoleReader<'_>, yaml: &Yaml) -> Option<Credentials> {
    let credentials = r.fields(yaml, &CREDENTIALS)?;
    let user = r.required(credentials, "user", CREDENTIALS.of).and_then(|user| r.parse(user));
    let domain = credentials.get("domain").and_then(|domain| r.parse(domain));
    let named = r.required(credentials, "secret", CREDENTIALS.of)?;
    let secret: SecretName = r.parse(named)?;
    checked(r, named.at, Content(vec![Part::Secret(secret.clone())]))?;
    if r.inventory().secrets.get(&secret).is_some_and(|kind| !kind.is_one_line()) {
        r.report(named.at, format!("`{secret}` is not generated as a password"));
    }
    Some(Credentials { user: user?, domain, secret })
}
