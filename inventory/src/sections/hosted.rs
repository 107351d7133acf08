//! The servers, users and groups of `directory: {type: hosted}`.

use std::collections::HashSet;

use muster_proto::{
    DnsName, LocalName, NodeName, nodeset,
    spec::{HostedServer, Samba},
};

use crate::{
    computer_name::computer_name,
    hosted::{DeclaredGroup, DeclaredUser, HostedDirectory},
    keys::{Keys, Shape::*, key},
    model::Node,
    problem::Position,
    public_keys::read_key,
    reader::{Literal, Read, items},
    resolved::Id,
    spelling,
    yaml::Yaml,
};

pub const GROUP: Keys =
    Keys { of: "a directory's group", known: &[key("gid", Count, "The group's id. Default: the next free one.")] };
pub const USER: Keys = Keys {
    of: "a directory's user",
    known: &[
        key("uid", Count, "The user's id. Default: the next free one."),
        key("uid_from", Count, "The first uid of a set of users."),
        key("group", Text, "The primary group. Default: one of the user's own."),
        key("groups", Texts, "Supplementary groups."),
        key("shell", Text, "Default: /bin/bash."),
        key("ssh_keys", Texts, "Lines as in authorized_keys."),
        key("expires", Text, "The last day on which the account works, such as 2027-06-30."),
    ],
};

/// With more, Samba no longer connects each server to each other one.
const MAX_SERVERS: usize = 3;
/// Distributions give the ids below it to their own accounts, and not alike on every machine.
const MIN_ID: u32 = 1000;
/// Those that Active Directory has from the start.
const NAMES_IN_DOMAIN: [&str; 9] =
    ["administrator", "administrators", "everyone", "guest", "guests", "krbtgt", "replicator", "users", Samba::ADMIN];
/// A node's own account of the same name would hide the directory's.
const SYSTEM_USERS: &str = "root nobody adm backup bin chrony daemon dbus ftp games halt irc list lp mail man \
    messagebus munge news operator proxy rpc shutdown sshd sssd statd sync sys syslog uucp www-data";
/// Beyond those that are named after such users.
const SYSTEM_GROUPS: &str = "nogroup audio cdrom crontab dialout dip disk docker fax floppy input kmem kvm lock lxd mem \
    netdev plugdev render sasl shadow src staff sudo tape tty utmp video voice wheel";

/// The nodes, among which the servers are.
pub struct Cluster<'a> {
    pub name: &'a NodeName,
    pub nodes: &'a [Node],
}

pub fn read(r: &Literal<'_>, directory: &Yaml, domain: Option<&DnsName>, cluster: &Cluster<'_>) -> HostedDirectory {
    let mut hosted = HostedDirectory::default();
    if let Some(yaml) = r.required(directory, "servers", "`directory` of `type: hosted`") {
        hosted.servers = read_servers(r, yaml, domain, cluster);
    }
    for (name, at, yaml) in r.entries(directory.get("groups"), "`groups`").filter(|(.., yaml)| !is_removed(yaml)) {
        let gid = r.fields(yaml, &GROUP).and_then(|group| read_id(r, group.get("gid")?));
        hosted.groups.extend(read_name(r, at, name, true).map(|name| (name, DeclaredGroup { gid, at })));
    }
    let entries: Vec<_> = r.entries(directory.get("users"), "`users`").collect();
    let (nulls, sets): (Vec<_>, Vec<_>) = entries.into_iter().partition(|(.., yaml)| is_removed(yaml));
    let mut removed = HashSet::new();
    if !nulls.is_empty() {
        let listed: HashSet<_> = sets.iter().flat_map(|(set, ..)| nodeset::expand(set).unwrap_or_default()).collect();
        for (set, at, _) in nulls {
            let names = nodeset::expand(set).map_err(|why| r.report(at, why)).unwrap_or_default();
            if let Some(name) = names.iter().find(|name| !listed.contains(*name)) {
                let hint = spelling::hint(name, listed.iter().map(String::as_str));
                r.report(at, format!("`null` takes a user out of a set, and no set has `{name}`{hint}"));
            }
            removed.extend(names);
        }
    }
    for entry in sets {
        read_set(r, directory, entry, &removed, &mut hosted);
    }
    hosted
}

/// An account needs no key, so a name with nothing after it declares one.
fn is_removed(yaml: &Yaml) -> bool {
    yaml.is_null() && !yaml.is_blank()
}

fn read_servers(r: &Literal<'_>, yaml: &Yaml, domain: Option<&DnsName>, cluster: &Cluster<'_>) -> Vec<HostedServer> {
    let mut servers = Vec::<HostedServer>::new();
    let mut add = |name: &str, at| {
        let Some(node) = cluster.nodes.iter().find(|node| node.name.as_str().eq_ignore_ascii_case(name)) else {
            let hint = spelling::hint(name, cluster.nodes.iter().map(|node| node.name.as_str()));
            return r.fail(
                at,
                format!("the servers of a hosted directory are nodes, and `{name}` is not in `nodes`{hint}"),
            );
        };
        if node.pool.is_some() {
            return r.fail(
                at,
                format!("{name} is a name of a pool, whose machines come and go; a server must be in `nodes`"),
            );
        }
        if servers.iter().any(|server| server.node == node.name) {
            return r.fail(at, format!("{name} is listed twice"));
        }
        if servers.len() == MAX_SERVERS {
            return r.fail(at, format!("a hosted directory has at most {MAX_SERVERS} servers"));
        }
        let computer_name = computer_name(&node.name, cluster.name).ok()?;
        let dns_name = r.parse_text(at, &format!("{computer_name}.{}", domain?))?;
        servers.push(HostedServer { node: node.name.clone(), computer_name, dns_name });
        Some(())
    };
    r.non_empty_list(Some(yaml), |item| {
        let names = nodeset::expand(&r.text(item)?).map_err(|why| r.report(item.at, why)).ok()?;
        names.iter().try_for_each(|name| add(name, item.at))
    });
    servers
}

/// The users of one key. Those that are removed leave their numbers unused.
fn read_set(
    r: &Literal<'_>,
    directory: &Yaml,
    (set, at, yaml): (&str, Position, &Yaml),
    removed: &HashSet<String>,
    hosted: &mut HostedDirectory,
) -> Option<()> {
    let names = nodeset::expand(set).map_err(|why| r.report(at, why)).ok()?;
    if names.len() + hosted.users.len() > HostedDirectory::MAX_USERS {
        return r.fail(at, format!("a hosted directory can have at most {} users", HostedDirectory::MAX_USERS));
    }
    let user = r.fields(yaml, &USER)?;
    let read_group = |yaml: &Yaml| {
        let (name, declared) = (r.text(yaml)?, directory.get("groups").and_then(Yaml::as_map));
        if declared.and_then(|groups| groups.get(&*name)).is_some_and(|entry| !is_removed(&entry.value)) {
            return name.parse::<LocalName>().ok();
        }
        let hint = spelling::hint(&name, hosted.groups.keys().map(LocalName::as_str));
        r.fail(yaml.at, format!("`{name}` is not in the directory's `groups`{hint}"))
    };
    let first = DeclaredUser {
        uid: match (user.get("uid"), user.get("uid_from")) {
            (Some(_), Some(from)) => r.fail(from.at, "a user has `uid` or `uid_from`, not both"),
            (Some(uid), None) if names.len() > 1 => {
                r.fail(uid.at, "several users cannot share one `uid`; use `uid_from`")
            }
            (uid, from) => uid.or(from).and_then(|id| read_id(r, id)),
        },
        group: user.get("group").and_then(read_group),
        groups: items(user.get("groups")).iter().filter_map(read_group).collect(),
        shell: user.get("shell").and_then(|shell| {
            let is_path = |text: &str| text.parse().ok().filter(|_| !text.contains(':'));
            r.expect(shell, "a program's full path, such as `/bin/bash`", is_path)
        }),
        ssh_keys: r.list(user.get("ssh_keys"), |key| read_key(r, key)),
        expires: user.get("expires").and_then(|day| r.parse(day)),
        at,
    };
    for (name, offset) in names.iter().zip(0..).filter(|(name, _)| !removed.contains(*name)) {
        let (name, uid) = (read_name(r, at, name, false)?, first.uid.map(|uid| uid + offset));
        if let Some(uid) = uid.filter(|uid| !Id::is_usable(*uid)) {
            return r.fail(at, format!("{name} would get the uid {uid}, which is reserved"));
        }
        if hosted.groups.contains_key(&name) {
            return r.fail(at, format!("{name} is also a group, and a directory cannot give one name to both"));
        }
        if hosted.users.insert(name.clone(), DeclaredUser { uid, ..first.clone() }).is_some() {
            return r.fail(at, format!("the user {name} is listed twice"));
        }
    }
    Some(())
}

/// The error is why a user or a group of a hosted directory cannot have it.
pub fn hosted_name(name: &str, is_group: bool) -> Result<LocalName, &'static str> {
    let mut of_systems = SYSTEM_USERS.split_whitespace().chain(SYSTEM_GROUPS.split_whitespace().filter(|_| is_group));
    let is_systems = of_systems.any(|taken| taken == name);
    match name {
        _ if name.contains(char::is_uppercase) => Err("nodes show every name in lower case, so write it that way"),
        _ if name.ends_with('.') => Err("Active Directory allows no `.` at the end"),
        _ if NAMES_IN_DOMAIN.contains(&name) => Err("the directory has an account of that name for its own use"),
        _ if is_systems => Err("Linux has one of that name on each node"),
        _ => name.parse().or(Err(
            "use up to 32 letters, digits, `-`, `_` and `.`, with at least one letter, and start with no `-` or `.`",
        )),
    }
}

fn read_name(r: &Literal<'_>, at: Position, name: &str, is_group: bool) -> Option<LocalName> {
    hosted_name(name, is_group)
        .map_err(|why| r.report(at, format!("{name:?} cannot be a name in the directory: {why}")))
        .ok()
}

fn read_id(r: &Literal<'_>, yaml: &Yaml) -> Option<u32> {
    match r.number(yaml, MIN_ID as usize, Id::MAX as usize)?.try_into().ok()? {
        id if Id::is_usable(id) => Some(id),
        id => r.fail(yaml.at, format!("the id {id} is reserved")),
    }
}
