//! `files`.

use std::collections::BTreeMap;

use base64::prelude::{BASE64_STANDARD, Engine};
use muster_proto::{
    AbsolutePath, Line, Mode, SecretName,
    spec::{Content, File, Part},
};

use super::RoleReader;
use crate::{
    edition::Edition,
    keys::{Keys, Shape::*, key},
    local_files::{Form, LocalFile},
    memo::identity,
    private_keys,
    problem::Position,
    reader::Read,
    spelling,
    yaml::Yaml,
};

pub const FILE: Keys = Keys {
    of: "a file",
    known: &[
        key("content", Text, "The text."),
        key("secret", Text, "The secret whose value is the whole file."),
        key("source", Text, "A local file, relative to the inventory."),
        key("base64", Text, "The bytes, in base64."),
        key("link", Text, "Makes it a symbolic link to this."),
        key("directory", Flag, "Makes it a directory."),
        key("owner", Text, "A name or a number. Default: root."),
        key("group", Text, "A name or a number."),
        key("mode", Text, "Octal, such as \"0640\"."),
        key("template", Flag, "`false` turns off template rendering."),
    ],
};
/// A file has one of these.
const BODIES: [&str; 6] = ["content", "secret", "source", "base64", "link", "directory"];
/// The agent holds all of a node's files in memory.
const MAX_BYTES: usize = 32 << 20;

/// Paths that another step writes. Two writers would undo each other for ever.
const WRITTEN_BY_STEPS: [(&str, &str); 8] = [
    ("/etc/ssh/sshd_config.d/00-muster.conf", "ssh"),
    ("/etc/hostname", "hostname"),
    ("/etc/hosts", "hosts"),
    ("/etc/ssh/ssh_host_ed25519_key", "ssh"),
    ("/etc/ssh/ssh_host_ecdsa_key", "ssh"),
    ("/etc/ssh/ssh_host_rsa_key", "ssh"),
    ("/etc/sssd/sssd.conf", "directory"),
    ("/etc/krb5.keytab", "directory"),
];
const ALWAYS_RUN: [&str; 3] = ["hostname", "hosts", "ssh"];

pub fn read(r: &RoleReader<'_>, yaml: &Yaml) -> Option<File> {
    let file = r.fields(yaml, &FILE)?;
    let owner = file.get("owner").and_then(|owner| r.parse(owner));
    let group = file.get("group").and_then(|group| r.parse(group));
    let mode = file.get("mode").and_then(|mode| r.mode(mode));
    let is_template = r.flag(file.get("template"), true);
    let is_directory = r.flag(file.get("directory"), false);
    let is_set = |key: &&str| *key != "directory" || is_directory;
    let mut bodies = BODIES.into_iter().filter(is_set).filter_map(|key| Some((key, file.get(key)?)));
    let plain = File { content: Content::default(), link: None, directory: false, owner, group, mode };
    let mut is_executable = false;
    let content = match (bodies.next(), bodies.next()) {
        (Some((one, _)), Some((other, yaml))) => {
            r.fail(yaml.at, format!("a file has `{one}` or `{other}`, not both; set one to null"))
        }
        (Some(("directory", _)), _) => return Some(File { directory: true, ..plain }),
        (Some(("link", target)), _) => return Some(File { link: Some(read_link(r, file, target)?), ..plain }),
        (Some(("secret", name)), _) => checked(r, name.at, Content(vec![Part::Secret(r.parse(name)?)])),
        (Some(("source", path)), _) => {
            let local = r.local_file(path)?;
            is_executable = local.is_executable;
            read_source(r, path.at, &local, is_template)
        }
        (Some(("base64", text)), _) if r.inventory().templates.get(text).is_some() => read_base64(r, text),
        (Some(("base64", text)), _) => r.once((identity(Some(text)), true), || read_base64(r, text)),
        _ => read_content(r, r.required(file, "content", FILE.of)?, is_template),
    }?;
    let default_mode = match (content.secrets().next().is_some(), is_executable) {
        (false, false) => Mode::PUBLIC_FILE,
        (false, true) => Mode::PUBLIC_PROGRAM,
        (true, false) => Mode::PRIVATE_FILE,
        (true, true) => Mode::PRIVATE_PROGRAM,
    };
    Some(File { content, mode: mode.or(Some(default_mode)), ..plain })
}

fn read_link(r: &RoleReader<'_>, file: &Yaml, target: &Yaml) -> Option<Line> {
    if let Some(yaml) = ["owner", "group", "mode"].into_iter().find_map(|key| file.get(key)) {
        return r.fail(yaml.at, "a link has no owner or mode of its own; set them on what it points to");
    }
    r.expect(target, "a path", |path| path.parse().ok().filter(|_| (1..4096).contains(&path.len())))
}

fn read_source(r: &RoleReader<'_>, at: Position, file: &LocalFile, is_template: bool) -> Option<Content> {
    let report =
        |Position { line, column }, message: &str| r.report(at, format!("{}:{line}:{column}: {message}", file.path));
    let is_strict = r.edition() >= Edition::Second;
    if is_strict && let Some(key) = file.private_key_at() {
        report(key, &format!("this is {}", private_keys::ADVICE));
    }
    match is_template.then(|| file.form()) {
        Some(Form::Text(text)) => Some(Content(vec![Part::Text(text.clone())])),
        Some(Form::Template(text, templates)) => {
            checked(r, at, r.render(templates, text, |error| report(error.at, &error.message))?)
        }
        Some(Form::BrokenTemplate(flaw)) if is_strict && r.reports_template_errors => {
            report(*flaw, "this is not UTF-8 text; save the template as UTF-8, or set `template: false`");
            None
        }
        _ => Some(Content(vec![Part::Bytes(file.bytes.clone())])),
    }
}

fn read_base64(r: &RoleReader<'_>, yaml: &Yaml) -> Option<Content> {
    let holds_key = |bytes: &[u8]| str::from_utf8(bytes).is_ok_and(|text| private_keys::in_file(text).is_some());
    match BASE64_STANDARD.decode(r.text(yaml)?.split_whitespace().collect::<String>()) {
        Ok(bytes) if r.edition() >= Edition::Second && holds_key(&bytes) => {
            r.fail(yaml.at, format!("this holds {}", private_keys::ADVICE))
        }
        Ok(bytes) => Some(Content(vec![Part::Bytes(bytes.into())])),
        Err(error) => r.fail(yaml.at, format!("this is not base64: {error}")),
    }
}

fn read_content(r: &RoleReader<'_>, yaml: &Yaml, is_template: bool) -> Option<Content> {
    match yaml.as_str() {
        None => r.fail(yaml.at, format!("`content` must be text, and this is {}", yaml.kind())),
        Some(text) if is_template => checked(r, yaml.at, r.content(yaml, text)?),
        Some(text) => r.literal(yaml, text),
    }
}

/// Refuses a secret that is not declared, or that must never leave the controller.
pub fn checked(r: &RoleReader<'_>, at: Position, content: Content) -> Option<Content> {
    let inventory = r.inventory();
    for name in content.secrets() {
        if !inventory.secrets.contains_key(name) {
            let hint = spelling::hint(name.as_str(), inventory.secrets.keys().map(SecretName::as_str));
            r.report(at, format!("unknown secret `{name}`{hint}"));
        } else if inventory.join_secret() == Some(name) {
            r.report(at, format!("`{name}` is the directory account's password, which never goes to a node"));
        }
    }
    Some(content)
}

pub fn check_size(r: &RoleReader<'_>, config: &Yaml, files: &BTreeMap<AbsolutePath, File>) {
    let sizes = || files.iter().map(|(path, file)| (file.content.size(), path));
    if let Some((_, largest)) = sizes().max().filter(|_| sizes().map(|(size, _)| size).sum::<usize>() > MAX_BYTES) {
        let at = config.get("files").and_then(|files| files.get(largest.as_str())).unwrap_or(config).at;
        r.report(at, format!("a node's files may hold {} MiB in all; put {largest} in a package", MAX_BYTES >> 20));
    }
}

/// Refuses a file that something else on the node would have to be.
pub fn check_overlaps(r: &RoleReader<'_>, config: &Yaml) {
    let Some(files) = config.get("files").and_then(Yaml::as_map) else { return };
    for (path, step) in WRITTEN_BY_STEPS {
        if let Some(file) = files.get(path).filter(|_| ALWAYS_RUN.contains(&step) || config.get(step).is_some()) {
            r.report(file.key_at, format!("the `{step}` step writes {path}"));
        }
    }
    let is_directory = |file: &Yaml| r.flag(file.get("directory"), false);
    let is_file =
        |path: &&str| files.get(*path).is_some_and(|file| !file.value.is_null() && !is_directory(&file.value));
    for kind in ["files", "mounts", "exports", "disks"] {
        for (path, entry) in config.get(kind).and_then(Yaml::as_map).into_iter().flatten() {
            let ancestors = path.match_indices('/').map(|(end, _)| &path[..end]);
            if let Some(file) = ancestors.chain((kind != "files").then_some(&**path)).find(is_file)
                && !entry.value.is_null()
            {
                r.report(
                    entry.key_at,
                    format!("{path} needs {file} to be a directory, and `files` makes it a file or a link"),
                );
            }
        }
    }
}
