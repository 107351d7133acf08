//! Looks up users and groups. `getent` does it for those of a directory, so that a hung one costs only a deadline.

use std::os::unix::fs::MetadataExt;

use anyhow::{Context, Result};

use super::{Command, Host, Owner};

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct User {
    pub name: String,
    pub owner: Owner,
    pub home: String,
    pub shell: String,
}

pub struct Group {
    pub name: String,
    pub gid: u32,
    pub members: Vec<String>,
}

/// Fields of `/etc/shadow`, empty for a user who is not there.
pub struct Shadow {
    pub hash: String,
    /// In days since 1970.
    pub expires: String,
}

fn parse_user(line: &str) -> Option<User> {
    let fields: Vec<_> = line.trim_end().split(':').collect();
    let [name, _, uid, gid, _, home, shell] = fields[..] else { return None };
    let owner = Owner { uid: uid.parse().ok()?, gid: gid.parse().ok()? };
    Some(User { name: name.into(), owner, home: home.into(), shell: shell.into() })
}

fn parse_group(line: &str) -> Option<Group> {
    let fields: Vec<_> = line.trim_end().split(':').collect();
    let [name, _, gid, members] = fields[..] else { return None };
    Some(Group { name: name.into(), gid: gid.parse().ok()?, members: members.split(',').map(Into::into).collect() })
}

fn local_line(host: &Host, database: &str, name: &str) -> Result<Option<String>> {
    let table = host.read_text(&format!("/etc/{database}"))?;
    Ok(table.lines().find(|line| line.split(':').next() == Some(name)).map(str::to_owned))
}

fn any_line(host: &Host, database: &str, name: &str) -> Result<Option<String>> {
    if let Some(line) = local_line(host, database, name)? {
        return Ok(Some(line));
    }
    let output = host.output(&Command::new("getent", [database, "--", name]))?;
    Ok(output.status.success().then_some(output.stdout))
}

pub fn local_user(host: &Host, name: &str) -> Result<Option<User>> {
    Ok(local_line(host, "passwd", name)?.as_deref().and_then(parse_user))
}

/// Local or from a directory, by name or by number.
pub fn find(host: &Host, name: &str) -> Result<User> {
    any_line(host, "passwd", name)?.as_deref().and_then(parse_user).with_context(|| format!("no user is named {name}"))
}

pub fn local_users(host: &Host) -> Result<Vec<User>> {
    Ok(host.read_text("/etc/passwd")?.lines().filter_map(parse_user).collect())
}

pub fn local_groups(host: &Host) -> Result<Vec<Group>> {
    Ok(host.read_text("/etc/group")?.lines().filter_map(parse_group).collect())
}

pub fn shadow(host: &Host, name: &str) -> Result<Shadow> {
    let line = local_line(host, "shadow", name)?.unwrap_or_default();
    let field = |index| line.split(':').nth(index).unwrap_or_default().to_owned();
    Ok(Shadow { hash: field(1), expires: field(7) })
}

pub fn has_processes(host: &Host, uid: u32) -> bool {
    let processes = std::fs::read_dir(host.rooted("/proc")).into_iter().flatten().flatten();
    processes.filter_map(|entry| entry.metadata().ok()).any(|found| found.uid() == uid)
}

pub fn has_local_group(host: &Host, name: &str) -> Result<bool> {
    Ok(local_line(host, "group", name)?.is_some())
}

pub fn has_group(host: &Host, name: &str) -> Result<bool> {
    Ok(any_line(host, "group", name)?.is_some())
}

/// Each is a name or a number. Without a group it is the user's own, or for a bare number, that number.
pub fn owner(host: &Host, user: &str, group: Option<&str>) -> Result<Owner> {
    let mut owner = match (user.parse::<u32>(), group) {
        (Ok(uid), Some(_)) => Owner { uid, gid: uid },
        (number, _) => {
            let known = any_line(host, "passwd", user)?.as_deref().and_then(parse_user).map(|user| user.owner);
            known
                .or(number.ok().map(|uid| Owner { uid, gid: uid }))
                .with_context(|| format!("no user is named {user}"))?
        }
    };
    if let Some(group) = group {
        owner.gid = match group.parse() {
            Ok(gid) => gid,
            Err(_) => any_line(host, "group", group)?
                .and_then(|line| line.split(':').nth(2)?.parse().ok())
                .with_context(|| format!("no group is named {group}"))?,
        };
    }
    Ok(owner)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::Sandbox;

    #[test]
    fn owners_by_name_and_by_number() {
        let sandbox = Sandbox::new();
        sandbox.put("/etc/passwd", "munge:x:101:102::/nonexistent:/bin/false\n");
        sandbox.put("/etc/group", "adm:x:4:\n");
        let ids = |user, group| owner(&sandbox.host, user, group).map(|owner| (owner.uid, owner.gid)).unwrap();
        assert_eq!(
            [ids("munge", None), ids("munge", Some("adm")), ids("7", Some("8"))],
            [(101, 102), (101, 4), (7, 8)]
        );
    }

    #[test]
    fn fuzz_accounts() {
        muster_fuzz::text(&["ann:x:1000:100:Ann:/home/ann:/bin/sh\n", "hpc:x:100:ann,bob"], |line| {
            assert!(
                parse_user(line)
                    .is_none_or(|user| line.starts_with(&format!("{}:", user.name)) && parse_group(line).is_none())
            );
            assert!(parse_group(line).is_none_or(|group| line.starts_with(&format!("{}:", group.name))));
        });
    }
}
