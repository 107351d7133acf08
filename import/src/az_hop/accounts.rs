//! Users: from an Active Directory that exists, from one that az-hop builds, or local to each machine.

use std::{collections::BTreeMap, net::IpAddr};

use anyhow::Result;
use muster_inventory::hosted_name;
use muster_proto::DnsName;
use serde_json::{Value, json};

use super::{MEMBER, machines};
use crate::{
    draft::Draft,
    names::{Unique, identifier},
    settings::Setting,
};

/// az-hop knows these groups by number, whatever they are called.
const EVERYONE_GID: u32 = 5000;
const SUDO_GID: u32 = 5002;
const JOIN_SECRET: &str = "join_password";

type Groups<'a> = BTreeMap<u32, &'a str>;

pub fn read(config: &Setting<'_>, homes: &str, names: &mut Unique, draft: &mut Draft) -> Result<()> {
    let mut groups = Groups::new();
    // `groups` is the older name.
    for group in ["groups", "usergroups"].iter().flat_map(|key| config.get(key).items()) {
        let (gid, name) = (group.get("gid"), group.get("name"));
        groups.insert(gid.required(gid.number()?)?, name.required(name.text()?)?);
    }
    let kind = config.get("authentication.user_auth");
    match kind.text()? {
        None | Some("ad") if config.get("domain.use_existing_dc").flag()? == Some(true) => {
            read_existing(config, homes, &groups, draft)?
        }
        None | Some("ad") => read_own(config, homes, &groups, names, draft)?,
        Some("local") => read_local(&config.get("users"), homes, &groups, draft)?,
        Some(other) => return Err(kind.error(format!("must be `ad` or `local`, and is {other:?}"))),
    }
    draft.role(MEMBER);
    Ok(())
}

fn read_existing(config: &Setting<'_>, homes: &str, groups: &Groups<'_>, draft: &mut Draft) -> Result<()> {
    let settings = config.get("domain");
    let domain = settings.get("name").required(settings.get("name").parse::<DnsName>("a DNS name")?)?.to_string();
    let (user, details) = (settings.get("domain_join_user.username"), settings.get("existing_dc_details"));
    let user = user.required(user.text()?)?;
    let resolvers = details.get("private_dns_servers").list::<IpAddr>("an address")?;
    if !resolvers.is_empty() {
        draft.role("all")["dns"] = json!({"servers": resolvers, "search": [domain]});
    }
    let mut directory = json!({
        "type": "active-directory",
        "domain": domain,
        "account": {"user": user, "secret": JOIN_SECRET},
        // az-hop records each user's `uid` in the directory.
        "id_mapping": false,
        "qualified_names": false,
        "home": format!("{homes}/%u"),
    });
    let servers = details.get("domain_controller_names").list::<DnsName>("a DNS name")?;
    if !servers.is_empty() {
        let in_full =
            |name: &DnsName| if name.as_str().contains('.') { name.to_string() } else { format!("{name}.{domain}") };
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
    admit_everyone(groups.get(&SUDO_GID).copied(), draft);
    if config.get("users").take().is_some() || !groups.is_empty() {
        draft.not_carried("`users` and their groups, which stay in the directory");
    }
    Ok(())
}

fn admit_everyone(sudo_group: Option<&str>, draft: &mut Draft) {
    let access = &mut draft.role(MEMBER)["directory"];
    access["login_groups"] = json!(["everyone"]);
    if let Some(group) = sudo_group {
        access["sudo_groups"] = json!([group]);
    } else {
        draft.note(format!("no user has sudo, since no group has the gid {SUDO_GID}; see `sudo_groups`"));
    }
}

/// The domain that az-hop makes itself, on Windows.
fn read_own(
    config: &Setting<'_>,
    homes: &str,
    groups: &Groups<'_>,
    names: &mut Unique,
    draft: &mut Draft,
) -> Result<()> {
    let domain =
        config.get("domain.name").parse::<DnsName>("a DNS name")?.map_or("hpc.azure".into(), |it| it.to_string());
    let has_second = config.get("ad.high_availability").flag()?.unwrap_or(false);
    let second = config.get("ad.ha_name").text()?.or(Some("ad2")).filter(|_| has_second);
    let servers = [config.get("ad.name").text()?.unwrap_or("ad")].into_iter().chain(second);
    let servers: Vec<_> = servers.map(|name| machines::add(name, &["directory"], names, draft)).collect();
    draft.host_directory(&domain, &servers);
    draft.note("users have no SSH keys yet; give them `ssh_keys`, or set `ssh.password_login` where they log in");
    draft.top["directory"]["home"] = format!("{homes}/%u").into();
    draft.top["domain"] = domain.into();

    let mut renamed = BTreeMap::new();
    for (gid, name) in groups {
        let plain = identifier(name).to_lowercase();
        let usable = if hosted_name(&plain, true).is_ok() { plain } else { format!("group-{gid}") };
        if usable != *name {
            draft.note(format!("group renamed: {name} to {usable}"));
        }
        draft.top["directory"]["groups"][&usable] = json!({"gid": gid});
        renamed.insert(*gid, usable);
    }
    for user in config.get("users").items() {
        let (name, mut entry, _) = read_user(&user, &renamed)?;
        if let Err(why) = hosted_name(&name.to_lowercase(), false) {
            draft.not_carried(format!("the user {name}: {why}"));
            continue;
        }
        if let Some(home) = user.get("home").text()?.filter(|home| *home != format!("{homes}/{name}")) {
            draft.not_carried(format!("the home {home}; that of {name} is now in {homes}"));
        }
        // az-hop gives sudo by a group's number, or in older files by a flag.
        if let Some(group) = renamed.get(&SUDO_GID).filter(|_| user.get("sudo").flag().is_ok_and(|it| it == Some(true)))
        {
            let mut all = entry["groups"].as_array().cloned().unwrap_or_default();
            all.extend((!all.contains(&json!(group))).then(|| json!(group)));
            entry["groups"] = all.into();
        }
        draft.top["directory"]["users"][name.to_lowercase()] = entry;
    }
    admit_everyone(renamed.get(&SUDO_GID).map(String::as_str), draft);
    Ok(())
}

/// The name, the keys that a local and a hosted user share, and whether they are in the group that has sudo.
fn read_user<'a>(user: &Setting<'a>, groups: &BTreeMap<u32, String>) -> Result<(&'a str, Value, bool)> {
    let (name, uid) = (user.get("name"), user.get("uid"));
    let (name, mut entry) = (name.required(name.text()?)?, json!({"uid": uid.required(uid.number()?)?}));
    if let Some(shell) = user.get("shell").text()? {
        entry["shell"] = shell.into();
    }
    if let Some(group) = groups.get(&user.get("gid").number()?.unwrap_or(EVERYONE_GID)) {
        entry["group"] = json!(group);
    }
    let gids = user.get("groups").list::<u32>("a group's number")?;
    if !gids.is_empty() {
        let unknown = |gid| user.get("groups").error(format!("has {gid}, which is not in `usergroups`"));
        entry["groups"] =
            gids.iter().map(|gid| groups.get(gid).cloned().ok_or_else(|| unknown(gid))).collect::<Result<_>>()?;
    }
    Ok((name, entry, gids.contains(&SUDO_GID)))
}

fn read_local(users: &Setting<'_>, homes: &str, groups: &Groups<'_>, draft: &mut Draft) -> Result<()> {
    for (gid, name) in groups {
        if identifier(name) != *name {
            draft.note(format!("group renamed: {name} to {}", identifier(name)));
        }
        draft.role(MEMBER)["groups"][identifier(name)] = json!({"gid": gid});
    }
    let renamed = groups.iter().map(|(gid, name)| (*gid, identifier(name))).collect();
    for user in users.items() {
        let (name, mut entry, has_sudo) = read_user(&user, &renamed)?;
        let secret = format!("{}_password", identifier(name));
        entry["home"] = user.get("home").text()?.map_or_else(|| format!("{homes}/%u"), String::from).into();
        entry["password"] = json!({"secret": secret});
        if has_sudo || user.get("sudo").flag()? == Some(true) {
            entry["sudo"] = true.into();
        }
        draft.role(MEMBER)["users"][name] = entry;
        draft.secret_to_set(&secret, &format!("the password of {name}"));
    }
    Ok(())
}
