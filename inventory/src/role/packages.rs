//! `packages`, `repositories` and `upgrade`.

use std::collections::BTreeMap;

use muster_proto::{
    Label, Line, PackageName,
    spec::{AgentUpgrade, PackageState, PackageUpgrade, Repository, RepositoryKind, Upgrade},
};

use super::RoleReader;
use crate::{
    keys::{Keys, Shape::*, key},
    reader::Read,
    yaml::Yaml,
};

pub const REPOSITORY: Keys = Keys {
    of: "a repository",
    known: &[
        key("type", Choice(&IS_APT), "The package manager."),
        key("url", Text, "An http, https or file URL."),
        key("suite", Text, "For `apt`."),
        key("components", Texts, "For `apt`. Default: main."),
        key("key", Text, "The armoured public key."),
        key("key_file", LocalPath, "A local file that holds that key."),
        key("unsigned", Flag, "Uses the repository without checking signatures."),
    ],
};
const IS_APT: [(&str, bool); 2] = [("apt", true), ("dnf", false)];
const PACKAGE_UPGRADES: [(&str, PackageUpgrade); 2] =
    [("never", PackageUpgrade::Never), ("first-boot", PackageUpgrade::FirstBoot)];
const AGENT_UPGRADES: [(&str, AgentUpgrade); 2] = [("auto", AgentUpgrade::Auto), ("manual", AgentUpgrade::Manual)];
pub const UPGRADE: Keys = Keys {
    of: "`upgrade`",
    known: &[
        key("packages", Choice(&PACKAGE_UPGRADES), "When all packages are upgraded."),
        key("agent", Choice(&AGENT_UPGRADES), "Whether the agent follows the controller's."),
    ],
};
/// Without one of these, the admin could not log in or the agent could not start.
const VITAL: [&str; 3] = ["openssh-server", "sudo", "systemd"];

pub fn read(r: &RoleReader<'_>, yaml: &Yaml) -> Option<BTreeMap<PackageName, PackageState>> {
    Some(r.named(Some(yaml), "`packages`, as in `{rsync: present}`,", |name: &PackageName, state| {
        match r.parse(state)? {
            PackageState::Absent if VITAL.contains(&name.base()) => {
                r.fail(state.at, format!("removing {name} would lock you out"))
            }
            state => Some(state),
        }
    }))
}

pub fn read_upgrade(r: &RoleReader<'_>, config: &Yaml) -> Upgrade {
    let upgrade = config.get("upgrade").and_then(|yaml| r.fields(yaml, &UPGRADE));
    let get = |key| upgrade.and_then(|upgrade| upgrade.get(key));
    r.never_held(upgrade, || Upgrade {
        packages: get("packages").and_then(|word| r.choice(word, &PACKAGE_UPGRADES)).unwrap_or_default(),
        agent: get("agent").and_then(|word| r.choice(word, &AGENT_UPGRADES)).unwrap_or_default(),
    })
}

pub fn read_repositories(r: &RoleReader<'_>, yaml: Option<&Yaml>) -> BTreeMap<Label, Repository> {
    r.named(yaml, "`repositories`", |_, yaml| {
        let repository = r.fields(yaml, &REPOSITORY)?;
        let url = r.required(repository, "url", REPOSITORY.of).and_then(|url| read_url(r, url));
        let (kind, key) = (read_kind(r, repository), read_key(r, repository));
        Some(Repository { kind: kind?, url: url?, key: key? })
    })
}

pub fn read_url(r: &RoleReader<'_>, yaml: &Yaml) -> Option<Line> {
    let url: Line = r.expect(yaml, "an `http`, `https` or `file` URL with no spaces", |url| {
        let rest = ["http://", "https://", "file:/"].iter().find_map(|scheme| url.strip_prefix(scheme))?;
        url.parse().ok().filter(|_| !rest.is_empty() && !rest.contains(char::is_whitespace))
    })?;
    if url.as_str().split('/').nth(2).is_some_and(|authority| authority.contains('@')) {
        return r.fail(yaml.at, "a password never stands in the inventory; put it in a file, with a secret");
    }
    Some(url)
}

fn read_kind(r: &RoleReader<'_>, repository: &Yaml) -> Option<RepositoryKind> {
    let is_apt = r.choice(r.required(repository, "type", REPOSITORY.of)?, &IS_APT)?;
    if !is_apt {
        return match repository.get("suite").or(repository.get("components")) {
            Some(yaml) => r.fail(yaml.at, "only an `apt` repository has `suite` and `components`"),
            None => Some(RepositoryKind::Dnf),
        };
    }
    let word = |yaml: &Yaml| -> Option<Line> {
        r.expect(yaml, "one word", |text| text.parse().ok().filter(|_| !text.is_empty() && !text.contains(' ')))
    };
    let suite = word(r.required(repository, "suite", "an `apt` repository")?)?;
    let components = match (repository.get("components"), suite.as_str().ends_with('/')) {
        (Some(yaml), true) => return r.fail(yaml.at, "a `suite` that ends with `/` has no `components`"),
        (None, true) => Vec::new(),
        (None, false) => vec!["main".parse().ok()?],
        (listed, false) => r.non_empty_list(listed, word),
    };
    Some(RepositoryKind::Apt { suite, components })
}

/// The inner `None` is for a repository that is declared unsigned.
fn read_key(r: &RoleReader<'_>, repository: &Yaml) -> Option<Option<String>> {
    let is_unsigned = r.flag(repository.get("unsigned"), false);
    let (yaml, text) = match (repository.get("key"), repository.get("key_file"), is_unsigned) {
        (None, None, true) => return Some(None),
        (None, None, false) if !r.is_complete() => return None,
        (Some(key), None, false) => (key, r.text(key)?.into_owned()),
        (None, Some(path), false) => (path, r.local_file(path)?.text().unwrap_or_default()),
        _ => return r.fail(repository.at, "a repository needs exactly one of `key`, `key_file` and `unsigned: true`"),
    };
    let text = text.trim();
    if !text.starts_with("-----BEGIN PGP PUBLIC KEY BLOCK-----\n")
        || !text.ends_with("\n-----END PGP PUBLIC KEY BLOCK-----")
        || text.contains("PRIVATE KEY")
    {
        return r.fail(yaml.at, "expected the repository's public key as text, as `gpg --export --armor` prints it");
    }
    Some(Some(format!("{text}\n")))
}
