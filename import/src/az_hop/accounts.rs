//! Users: from an Active Directory that exists, from one that az-hop builds, or local to each machine.

use std::{collections::BTreeMap, net::IpAddr};

use anyhow::Result;
use muster_proto::DnsName;
use serde_json::json;

use super::MEMBER;
use crate::{draft::Draft, names::identifier, settings::Setting};

/// az-hop knows these groups by number, whatever they are called.
const EVERYONE_GID: u32 = 5000;
const SUDO_GID: u32 = 5002;
const JOIN_SECRET: &str = "join_password";

type Groups<'a> = BTreeMap<u32, &'a str>;

pub fn read(config: &Setting<'_>, admin: &str, homes: &str, draft: &mut Draft) -> Result<()> {
    let mut groups = Groups::new();
    // `groups` is the older name.
    for group in ["groups", "usergroups"].iter().flat_map(|key| config.get(key).items()) {
        let (gid, name) = (group.get("gid"), group.get("name"));
        groups.insert(gid.required(gid.number()?)?, name.required(name.text()?)?);
    }
    let kind = config.get("authentication.user_auth");
    match kind.text()? {
        None | Some("ad") => read_directory(config, admin, homes, &groups, draft)?,
        Some("local") => read_local(&config.get("users"), homes, &groups, draft)?,
        Some(other) => return Err(kind.error(format!("must be `ad` or `local`, and is {other:?}"))),
    }
    draft.role(MEMBER);
    Ok(())
}

fn read_directory(
    config: &Setting<'_>,
    admin: &str,
    homes: &str,
    groups: &Groups<'_>,
    draft: &mut Draft,
) -> Result<()> {
    let settings = config.get("domain");
    let is_existing = settings.get("use_existing_dc").flag()?.unwrap_or(false);
    let domain = match settings.get("name").parse::<DnsName>("a DNS name")? {
        None if !is_existing => "hpc.azure".to_owned(),
        name => settings.get("name").required(name)?.to_string(),
    };
    let (user, servers) = if is_existing {
        let (user, details) = (settings.get("domain_join_user.username"), settings.get("existing_dc_details"));
        let resolvers = details.get("private_dns_servers").list::<IpAddr>("an address")?;
        if !resolvers.is_empty() {
            draft.role("all")["dns"] = json!({"servers": resolvers, "search": [domain]});
        }
        let servers = details.get("domain_controller_names").list::<DnsName>("a DNS name")?;
        (user.required(user.text()?)?, servers.iter().map(DnsName::to_string).collect())
    } else {
        draft.not_carried(
            "the Windows machines that serve the domain; keep them, and see that nodes resolve through them",
        );
        let first = config.get("ad.name").text()?.unwrap_or("ad");
        let has_second = config.get("ad.high_availability").flag()?.unwrap_or(false);
        let second = config.get("ad.ha_name").text()?.or(Some("ad2")).filter(|_| has_second);
        (admin, [first].into_iter().chain(second).map(String::from).collect::<Vec<_>>())
    };

    let mut directory = json!({
        "type": "active-directory",
        "domain": domain,
        "account": {"user": user, "secret": JOIN_SECRET},
        // az-hop records each user's `uid` in the directory.
        "id_mapping": false,
        "qualified_names": false,
        "home": format!("{homes}/%u"),
    });
    if !servers.is_empty() {
        let in_full = |name: &String| if name.contains('.') { name.clone() } else { format!("{name}.{domain}") };
        directory["servers"] = servers.iter().map(in_full).collect();
    }
    if let Some(unit) = settings.get("domain_join_ou").text()? {
        let base: String = domain.split('.').map(|part| format!(",DC={part}")).collect();
        directory["ou"] =
            if unit.to_uppercase().contains("DC=") { unit.into() } else { format!("{unit}{base}").into() };
    }
    draft.top["directory"] = directory;
    draft.top["domain"] = domain.into();
    draft.secret_to_set(JOIN_SECRET, &format!("the password of {user}"));

    let access = &mut draft.role(MEMBER)["directory"];
    access["login_groups"] = json!(["everyone"]);
    if let Some(group) = groups.get(&SUDO_GID) {
        access["sudo_groups"] = json!([group]);
    } else {
        draft.note(format!("no user has sudo, since no group has the gid {SUDO_GID}; see `sudo_groups`"));
    }
    if config.get("users").take().is_some() || !groups.is_empty() {
        draft.not_carried("`users` and their groups, which stay in the directory");
    }
    Ok(())
}

fn read_local(users: &Setting<'_>, homes: &str, groups: &Groups<'_>, draft: &mut Draft) -> Result<()> {
    for (gid, name) in groups {
        if identifier(name) != *name {
            draft.note(format!("group renamed: {name} to {}", identifier(name)));
        }
        draft.role(MEMBER)["groups"][identifier(name)] = json!({"gid": gid});
    }
    for user in users.items() {
        let (name, uid) = (user.get("name"), user.get("uid"));
        let name = name.required(name.text()?)?;
        let secret = format!("{}_password", identifier(name));
        let home = user.get("home").text()?.map_or_else(|| format!("{homes}/%u"), String::from);
        let mut entry = json!({"uid": uid.required(uid.number()?)?, "home": home, "password": {"secret": secret}});
        if let Some(shell) = user.get("shell").text()? {
            entry["shell"] = shell.into();
        }
        if let Some(group) = groups.get(&user.get("gid").number()?.unwrap_or(EVERYONE_GID)) {
            entry["group"] = identifier(group).into();
        }
        let gids = user.get("groups").list::<u32>("a group's number")?;
        if !gids.is_empty() {
            let unknown = |gid| user.get("groups").error(format!("has {gid}, which is not in `usergroups`"));
            let named = gids.iter().map(|gid| groups.get(gid).map(|name| identifier(name)).ok_or_else(|| unknown(gid)));
            entry["groups"] = named.collect::<Result<_>>()?;
        }
        if gids.contains(&SUDO_GID) || user.get("sudo").flag()? == Some(true) {
            entry["sudo"] = true.into();
        }
        draft.role(MEMBER)["users"][name] = entry;
        draft.secret_to_set(&secret, &format!("the password of {name}"));
    }
    Ok(())
}
