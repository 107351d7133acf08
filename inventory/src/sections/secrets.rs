//! `secrets`: their names, and how each comes by its value.

use std::collections::BTreeMap;

use muster_proto::SecretName;

use crate::{
    keys::{Keys, Shape::*, key},
    model::{SecretKind, SecretSource},
    reader::{Literal, Read, is_variable_name},
    yaml::Yaml,
};

pub const SECRET: Keys = Keys {
    of: "a secret",
    known: &[
        key("generate", Choice(&KINDS), "Without it, you supply the value with `muster secret set`."),
        key("env", Text, "The environment variable from which `muster apply` reads the value."),
        key("file", LocalPath, "The file from which `muster apply` reads the value."),
        key("length", Count, "Bytes, characters or words."),
    ],
};
const KINDS: [(&str, SecretKind); 4] = [
    named(SecretKind::Bytes(32)),
    named(SecretKind::Password(32)),
    named(SecretKind::Passphrase(4)),
    named(SecretKind::SshKey),
];

const fn named(kind: SecretKind) -> (&'static str, SecretKind) {
    (kind.word(), kind)
}

pub fn read(r: &Literal<'_>, yaml: Option<&Yaml>) -> BTreeMap<SecretName, SecretKind> {
    let secret = |(name, at, body)| {
        let kind = read_kind(r, body).unwrap_or(SecretKind::Supplied);
        Some((r.parse_text(at, name)?, kind))
    };
    r.entries(yaml, "`secrets`").filter_map(secret).collect()
}

pub fn read_sources(r: &Literal<'_>, yaml: Option<&Yaml>) -> BTreeMap<SecretName, SecretSource> {
    let entries = yaml.and_then(Yaml::as_map).into_iter().flatten();
    entries.filter_map(|(name, entry)| Some((name.parse().ok()?, read_source(r, &entry.value)?))).collect()
}

fn read_source(r: &Literal<'_>, secret: &Yaml) -> Option<SecretSource> {
    let mut given = ["generate", "env", "file"].into_iter().filter_map(|key| Some((key, secret.get(key)?)));
    match (given.next()?, given.next()) {
        ((one, _), Some((other, yaml))) => r.fail(yaml.at, format!("a secret has `{one}` or `{other}`, not both")),
        (("env", yaml), None) => {
            let name = r.text(yaml)?;
            // Not quoted, since it may be the value itself.
            if !is_variable_name(&name) {
                return r.fail(yaml.at, "`env` takes the name of a variable, with no `$`: letters, digits and `_`");
            }
            Some(SecretSource::Variable(name.into()))
        }
        (("file", yaml), None) => r.expect(yaml, "the path of a file, with no `~`", |path| {
            (!path.is_empty() && !path.starts_with('~'))
                .then(|| SecretSource::File(r.file_names.local_path(yaml.at, path)))
        }),
        _ => None,
    }
}

fn read_kind(r: &Literal<'_>, yaml: &Yaml) -> Option<SecretKind> {
    if yaml.as_str().is_some() {
        return r.fail(yaml.at, "a secret's value never stands in the inventory: write `{}`, then `muster secret set`");
    }
    let secret = r.fields(yaml, &SECRET)?;
    let kind = match secret.get("generate") {
        Some(word) => r.choice(word, &KINDS)?,
        None => SecretKind::Supplied,
    };
    let Some(length) = secret.get("length") else { return Some(kind) };
    match kind {
        SecretKind::Bytes(_) => r.number(length, 8, 65_536).map(SecretKind::Bytes),
        SecretKind::Password(_) => r.number(length, 8, 1024).map(SecretKind::Password),
        SecretKind::Passphrase(_) => r.number(length, 4, 64).map(SecretKind::Passphrase),
        _ => r.fail(length.at, "`length` goes only with `generate: bytes`, `password` or `passphrase`"),
    }
}
