//! A role's `directory`: the node joins, these groups may log in, and those may use sudo.

use muster_proto::{
    AccountName, LocalName,
    spec::{ActiveDirectory, Directory, FreeIpa, Provider},
};

use super::{RoleReader, hosted};
use crate::{
    computer_name::computer_name,
    keys::{Keys, Shape::*, key},
    model::{Backend, JoinKind},
    reader::Read,
    spelling,
    yaml::Yaml,
};

pub const DIRECTORY: Keys = Keys {
    of: "a role's `directory`",
    known: &[
        key("login_groups", Texts, "Who may log in. `everyone` admits all."),
        key("sudo_groups", Texts, "Who may use sudo."),
    ],
};

fn read_group(r: &RoleReader<'_>, yaml: &Yaml) -> Option<AccountName> {
    let text = r.text(yaml)?;
    if text.starts_with('%') || text.contains(['\\', '=']) {
        return r.fail(yaml.at, "write the group's bare name, with no `%`, `DOMAIN\\` or `CN=`");
    }
    if let Some((_, hosted)) = r.inventory().hosted_directory()
        && text != Directory::EVERYONE
        && !hosted.groups.contains_key(&*text)
    {
        let hint = spelling::hint(&text, hosted.groups.keys().map(LocalName::as_str));
        return r.fail(yaml.at, format!("`{text}` is not in the directory's `groups`{hint}"));
    }
    r.parse_text(yaml.at, &text)
}

pub fn read(r: &RoleReader<'_>, yaml: &Yaml) -> Option<Directory> {
    let groups = r.required(r.fields(yaml, &DIRECTORY)?, "login_groups", DIRECTORY.of);
    let login_groups = r.non_empty_list(groups, |group| read_group(r, group));
    let sudo_groups = r.list(yaml.get("sudo_groups"), |item| match read_group(r, item)? {
        group if group.as_str() == Directory::EVERYONE => r.fail(item.at, "`everyone` cannot have sudo; name a group"),
        group => Some(group),
    });
    let Some(settings) = &r.inventory().directory else {
        return r.fail(yaml.at, "this role joins a directory, and the inventory has no top-level `directory`");
    };
    let provider = match &settings.backend {
        Backend::Ldap(ldap) => Provider::Ldap(ldap.clone()),
        Backend::Hosted(declared) => Provider::ActiveDirectory(ActiveDirectory {
            servers: declared.servers.iter().map(|server| server.dns_name.clone()).collect(),
            computer_name: computer_name(&r.node?.name, &r.inventory().cluster).ok()?,
            id_mapping: false,
            hosted: Some(hosted::as_nodes_know_it(r, declared)),
        }),
        Backend::Joinable(join) => match &join.kind {
            JoinKind::ActiveDirectory { id_mapping, .. } => Provider::ActiveDirectory(ActiveDirectory {
                servers: join.servers.clone(),
                computer_name: computer_name(&r.node?.name, &r.inventory().cluster).ok()?,
                id_mapping: *id_mapping,
                hosted: None,
            }),
            JoinKind::FreeIpa { realm } => {
                Provider::Freeipa(FreeIpa { servers: join.servers.clone(), realm: realm.clone(), ca: join.ca.clone()? })
            }
        },
    };
    Some(Directory {
        provider,
        domain: settings.domain.clone(),
        home: settings.home.clone(),
        own_homes: settings.own_homes,
        qualified_names: settings.qualified_names,
        login_groups,
        sudo_groups,
        sssd_options: settings.sssd_options.clone(),
    })
}
