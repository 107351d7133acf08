//! `users` and `groups`.

use std::{
    collections::{BTreeMap, HashMap, HashSet},
    sync::Arc,
};

use muster_proto::{
    AbsolutePath, LocalName, SecretName, StepName, nodeset,
    parts::Shared,
    spec::{Content, Group, Hold, Part, Password, User},
};

use super::{RoleReader, files::checked};
use crate::{
    edition::Edition,
    keys::{Keys, Shape::*, key},
    memo::{self, Reads},
    model::Node,
    problem::Position,
    public_keys::read_key,
    reader::Read,
    resolved::{Accounts, Id},
    spelling,
    yaml::Yaml,
};

pub const GROUP: Keys = Keys { of: "a group", known: &[key("gid", Count, "The group's id.")] };
pub const USER: Keys = Keys {
    of: "a user",
    known: &[
        key("uid", Count, "The user's id."),
        key("uid_from", Count, "The first uid of a set of users."),
        key("group", Text, "The primary group, from `groups`."),
        key("groups", Texts, "Supplementary groups."),
        key("home", Text, "Default: /home/%u."),
        key("shell", Text, "Default: /bin/bash."),
        key("password", Map(&PASSWORD), "The secret that holds the password."),
        key("ssh_keys", Texts, "Lines for authorized_keys."),
        key("sudo", Flag, "Whether the user may use sudo."),
    ],
};
const PASSWORD: Keys = Keys { of: "`password`", known: &[key("secret", Text, "The name of a secret.")] };

/// Each is a line of every report. More belong in a directory.
const MAX_USERS: usize = 1000;

type Unfinished = Accounts<BTreeMap<LocalName, User>>;

/// Nodes for which these are the same have the same accounts, but for what templates give.
pub fn identities(node: &Node) -> Vec<usize> {
    [memo::identities(node, "users"), vec![usize::MAX], memo::identities(node, "groups")].concat()
}

pub fn read(r: &RoleReader<'_>, config: &Yaml) -> Arc<Accounts> {
    let is_map = |key| config.get(key).is_none_or(|yaml| yaml.as_map().is_some());
    let Some(node) = r.node.filter(|_| is_map("users") && is_map("groups")) else { return read_afresh(r, config) };
    let read = || {
        let side_effects = || (r.findings.borrow().count(), r.held.borrow().len());
        let (before, earlier_reads, read_known_nodes) = (side_effects(), r.reads.take(), r.reads_known_nodes.take());
        // Once more, for what their templates read.
        let accounts = read_afresh(r, &r.config(&["users", "groups"]));
        let reads = r.reads.replace(earlier_reads);
        // Another node's reader would miss what this one has noted on the way.
        let is_personal = reads.is_personal || side_effects() != before || r.reads_known_nodes.get();
        r.reads_known_nodes.set(r.reads_known_nodes.get() || read_known_nodes);
        (accounts, Reads { is_personal, ..reads })
    };
    r.resolver.accounts.get(identities(node), node, read).0
}

fn read_afresh(r: &RoleReader<'_>, config: &Yaml) -> Arc<Accounts> {
    let mut accounts = Unfinished::default();
    for (name, at, yaml) in r.entries(config.get("groups"), "`groups`").filter(|(.., yaml)| !yaml.is_null()) {
        let gid = r.fields(yaml, &GROUP).and_then(|group| read_id(r, r.required(group, "gid", GROUP.of)?));
        if let Some((name, gid)) = read_name(r, at, name).zip(gid) {
            accounts.ids.push(Id { kind: "gid", name: name.clone(), number: gid, at });
            accounts.groups.insert(name, Group { gid });
        }
    }
    let mut removed = removed_from_sets(r, config);
    for (set, at, yaml) in r.entries(config.get("users"), "`users`").filter(|(.., yaml)| !yaml.is_null()) {
        read_set(r, config, (set, &removed.remove(set).unwrap_or_default()), at, yaml, &mut accounts);
    }
    Accounts { users: Shared::new(accounts.users), groups: accounts.groups, ids: accounts.ids }.into()
}

/// For each key of `users`, the names that a null has taken out of it. A null removes the key that is spelt the same
/// way, and if there is none, its names from the keys of its own role and of those beneath.
fn removed_from_sets<'a>(r: &RoleReader<'a>, config: &'a Yaml) -> HashMap<&'a str, HashSet<String>> {
    let mut sets = HashMap::<_, HashSet<_>>::new();
    let layers: Vec<_> = r.node.map_or(vec![config], |node| node.profile.layers.iter().map(|(_, it)| it).collect());
    for users in layers.iter().filter_map(|layer| layer.get("users")).filter(|_| r.edition() >= Edition::Second) {
        let Some(entries) = users.as_map() else {
            // A template gives them.
            let is_typed =
                |key: &str| layers.iter().any(|layer| layer.get("users").is_some_and(|it| it.get(key).is_some()));
            let keys = config.get("users").and_then(Yaml::as_map).into_iter().flatten().map(|(key, _)| &**key);
            keys.filter(|key| !is_typed(key)).for_each(|key| _ = sets.entry(key).or_default());
            continue;
        };
        let (nulls, given): (Vec<_>, Vec<_>) = entries.iter().partition(|(_, entry)| entry.value.is_null());
        given.iter().for_each(|(key, _)| _ = sets.entry(&***key).or_default());
        for (key, _) in nulls {
            if sets.remove(&**key).is_none() {
                let names = nodeset::expand(key).unwrap_or_default();
                sets.values_mut().for_each(|removed| removed.extend(names.iter().cloned()));
            }
        }
    }
    sets
}

/// The users of one key, who differ only in name, number and home. Those that are removed leave their numbers unused.
fn read_set(
    r: &RoleReader<'_>,
    config: &Yaml,
    (set, removed): (&str, &HashSet<String>),
    at: Position,
    yaml: &Yaml,
    all: &mut Unfinished,
) -> Option<()> {
    let names = nodeset::expand(set).map_err(|why| r.report(at, why)).ok()?;
    if names.len() + all.users.len() > MAX_USERS {
        return r.fail(at, format!("a node can have at most {MAX_USERS} local users; use a `directory` for more"));
    }
    let names: Vec<_> = names.iter().map(|name| read_name(r, at, name)).collect::<Option<_>>()?;
    let first = read_user(r, config, r.fields(yaml, &USER)?, names.len());
    if let Some(node) = r.take_wait(&["users", set]) {
        let hold = |name| Hold { step: StepName::Accounts, item: format!("{}{name}", User::ITEM), node: node.clone() };
        r.held.borrow_mut().extend(names.iter().filter(|name| !removed.contains(name.as_str())).map(hold));
        return None;
    }
    let first = first?;
    for (name, uid) in names.into_iter().zip(first.uid..).filter(|(name, _)| !removed.contains(name.as_str())) {
        if r.inventory().admin.as_ref().is_some_and(|admin| admin.user.as_str() == name.as_str()) {
            return r.fail(at, format!("{name} is the `admin` account, which is set up there"));
        }
        if !Id::is_usable(uid) {
            return r.fail(at, format!("{name} would get the uid {uid}, which is reserved"));
        }
        let home = r.parse_text(at, &first.home.as_str().replace("%u", name.as_str()))?;
        let group = first.group.clone().or_else(|| all.groups.contains_key(&name).then(|| name.clone()));
        let kinds = ["uid"].into_iter().chain(group.is_none().then_some("gid"));
        all.ids.extend(kinds.map(|kind| Id { kind, name: name.clone(), number: uid, at }));
        if all.users.insert(name.clone(), User { uid, home, group, ..first.clone() }).is_some() {
            return r.fail(at, format!("the user {name} is listed twice"));
        }
    }
    Some(())
}

fn read_user(r: &RoleReader<'_>, config: &Yaml, user: &Yaml, count: usize) -> Option<User> {
    let group = user.get("group").and_then(|group| read_primary_group(r, config, group));
    let groups = r.list(user.get("groups"), |group| r.parse(group));
    let home = read_path(r, user.get("home"), "/home/%u");
    if let Some(yaml) =
        user.get("home").filter(|_| count > 1 && home.as_ref().is_some_and(|home| !home.as_str().contains("%u")))
    {
        r.report(yaml.at, "several users cannot share one home; `%u` stands for each one's name".into());
    }
    let shell = read_path(r, user.get("shell"), "/bin/bash");
    let password = user.get("password").and_then(|password| read_password(r, password));
    let ssh_keys = r.list(user.get("ssh_keys"), |key| read_key(r, key));
    let sudo = r.flag(user.get("sudo"), false);
    let uid = match (user.get("uid"), user.get("uid_from")) {
        (Some(_), Some(from)) => r.fail(from.at, "a user has `uid` or `uid_from`, not both; set one to null"),
        (Some(uid), None) if count > 1 => r.fail(uid.at, "several users cannot share one `uid`; use `uid_from`"),
        (None, Some(from)) => read_id(r, from),
        _ => read_id(r, r.required(user, if count > 1 { "uid_from" } else { "uid" }, USER.of)?),
    };
    Some(User { uid: uid?, group, groups, home: home?, shell: shell?, password, ssh_keys, sudo })
}

fn read_name(r: &RoleReader<'_>, at: Position, name: &str) -> Option<LocalName> {
    if name == "root" {
        return r.fail(at, "Muster leaves root alone");
    }
    r.parse_text(at, name)
}

/// A single `{{ }}` has been replaced by its value. `ids` sees to it that all nodes get the same.
fn read_id(r: &RoleReader<'_>, yaml: &Yaml) -> Option<u32> {
    // The template's own error says more, and a role that is read alone has no value for it.
    if r.inventory().templates.giving_data(yaml).is_some() {
        r.text(yaml)?;
    }
    match yaml.as_str().and_then(|text| text.parse().ok()).filter(|id| (1..=Id::MAX).contains(id)) {
        Some(id) if !Id::is_usable(id) => r.fail(yaml.at, format!("the id {id} is reserved")),
        None => r.fail(yaml.at, format!("an id is a plain number from 1 to {}", Id::MAX)),
        id => id,
    }
}

fn read_primary_group(r: &RoleReader<'_>, config: &Yaml, yaml: &Yaml) -> Option<LocalName> {
    let name: LocalName = r.parse(yaml)?;
    let declared = config.get("groups").and_then(Yaml::as_map);
    if r.is_complete() && !declared.is_some_and(|groups| groups.contains_key(name.as_str())) {
        let hint = spelling::hint(name.as_str(), declared.into_iter().flatten().map(|(name, _)| &**name));
        return r
            .fail(yaml.at, format!("a primary group needs its `gid` in `groups`, and `{name}` is not there{hint}"));
    }
    Some(name)
}

fn read_path(r: &RoleReader<'_>, yaml: Option<&Yaml>, default: &str) -> Option<AbsolutePath> {
    let Some(yaml) = yaml else { return default.parse().ok() };
    let path: AbsolutePath = r.parse(yaml)?;
    if path.as_str().contains(':') { r.fail(yaml.at, "/etc/passwd cannot hold a path with `:`") } else { Some(path) }
}

fn read_password(r: &RoleReader<'_>, yaml: &Yaml) -> Option<Password> {
    if yaml.as_str().is_some() {
        return r.fail(yaml.at, "a password never stands in the inventory: write `{secret: NAME}`");
    }
    let yaml = r.required(r.fields(yaml, &PASSWORD)?, "secret", PASSWORD.of)?;
    let secret: SecretName = r.parse(yaml)?;
    checked(r, yaml.at, Content(vec![Part::Secret(secret.clone())]))?;
    if r.inventory().secrets.get(&secret).is_some_and(|kind| !kind.is_one_line()) {
        return r.fail(yaml.at, format!("`{secret}` is not generated as a password or a passphrase"));
    }
    Some(Password { secret })
}
