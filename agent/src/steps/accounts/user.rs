//! A local user: the account, its groups, password, SSH keys and sudo. Its home is never moved or removed.

use std::collections::BTreeSet;

use anyhow::{Context as _, Result, bail, ensure};
use muster_proto::{SecretName, spec::User};
use serde::{Deserialize, Serialize};

use super::{KEYS_DIRECTORY, group, shell, sudo};
use crate::{
    engine::Key,
    host::{Command, users},
    plan::{Context, Plan, Undo},
    steps::{fingerprint, password},
};

/// If a directory has the gid, useradd looks for another, with a byte of memory for each id up to this one.
const SEARCHABLE_IDS: u32 = 1 << 24;

/// What Muster did to the account, and so has to undo.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
struct Note {
    made: bool,
    groups: BTreeSet<String>,
    /// A digest of the password that Muster set and of the hash that came of it.
    password: Option<String>,
    /// That hash, by which a new value of the secret is told from a password that the user has chosen.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    hash: Option<String>,
}

impl Note {
    fn of(context: &Context, key: &Key) -> Result<Self> {
        let text = context.ledger.read(|records| records.note(key));
        Ok(text.map(|text| serde_json::from_str(&text)).transpose()?.unwrap_or_default())
    }
}

pub fn plan(plan: &mut Plan, name: &str) -> Result<()> {
    let mut note = Note::of(plan.context, plan.key)?;
    let found = users::local_user(plan.host, name)?;
    let Some(user) = plan.spec.users.get(name) else { return plan_removal(plan, name, &note, found) };
    if let Some(uid) = found.as_ref().map(|found| found.owner.uid).filter(|uid| *uid != user.uid) {
        bail!(
            "{name} has the uid {uid} here, not {}; Muster never renumbers, since files would change hands",
            user.uid
        );
    }
    let Some(found) = found else { return plan_creation(plan, name, user) };

    let gid = plan_primary_group(plan, name, user)?;
    // A mistyped shell must not lock the user out. The packages step reports it, or sets it once it is there.
    let shell = if shell::is_missing(plan.context, &user.shell) { found.shell.clone() } else { user.shell.to_string() };
    let mut changes = Vec::new();
    for (option, now, wanted) in [
        ("--gid", found.owner.gid.to_string(), gid.to_string()),
        ("--home", found.home, user.home.to_string()),
        ("--shell", found.shell, shell),
    ] {
        changes.extend((now != wanted).then_some([option.to_owned(), wanted]).into_iter().flatten());
    }
    // A removal that could not finish has left it expired.
    if note.made && users::shadow(plan.host, name)?.expires == "1" {
        changes.push("--expiredate=".into());
    }
    if !changes.is_empty() {
        plan.run(Command::new("usermod", changes).args(["--", name]));
    }
    plan_access(plan, name, user)?;
    plan_memberships(plan, name, user.groups.iter().map(ToString::to_string).collect(), &mut note)?;
    match &user.password {
        Some(wanted) => plan_password(plan, name, &wanted.secret, note),
        None => plan_no_password(plan, name, note),
    }
}

fn plan_creation(plan: &mut Plan, name: &str, user: &User) -> Result<()> {
    if let Some(holder) = users::local_users(plan.host)?.iter().find(|other| other.owner.uid == user.uid) {
        bail!("the uid {} belongs to {} here", user.uid, holder.name);
    }
    // Each tool rewrites and syncs the whole database, so useradd does all that it can. The next round does the rest.
    let is_joinable = |group: &users::Group| {
        user.groups.iter().any(|wanted| wanted.as_str() == group.name) && !group.members.iter().any(|it| it == name)
    };
    let groups: Vec<_> = users::local_groups(plan.host)?.into_iter().filter(is_joinable).map(|it| it.name).collect();
    plan.memorise(&Note { made: true, groups: groups.iter().cloned().collect(), ..Note::default() })?;
    let uid = user.uid;
    let primary = if user.group.is_none() && uid < SEARCHABLE_IDS && group::is_missing(plan, name, uid)? {
        vec!["--user-group".into(), format!("--key=GID_MIN={uid}"), format!("--key=GID_MAX={uid}")]
    } else {
        vec!["--gid".into(), plan_primary_group(plan, name, user)?.to_string()]
    };
    // Without --no-log-init, a large uid makes lastlog a huge sparse file.
    let command = Command::new("useradd", ["--no-create-home", "--no-log-init", "--uid", &uid.to_string()])
        .args(group::past_directory(plan.spec))
        .args(primary)
        .args((!groups.is_empty()).then(|| format!("--groups={}", groups.join(","))))
        .args(["--home-dir", user.home.as_str(), "--shell", user.shell.as_str(), "--", name]);
    plan.run(command);
    plan.incomplete = true;
    Ok(())
}

fn plan_primary_group(plan: &mut Plan, name: &str, user: &User) -> Result<u32> {
    let Some(primary) = &user.group else {
        if group::is_missing(plan, name, user.uid)? {
            plan.run(group::groupadd(plan.spec, name, user.uid));
        }
        return Ok(user.uid);
    };
    let gid = plan.spec.groups.get(primary).with_context(|| format!("the spec has no group {primary}"))?.gid;
    ensure!(!group::is_missing(plan, primary.as_str(), gid)?, "its primary group {primary} could not be made");
    Ok(gid)
}

fn plan_access(plan: &mut Plan, name: &str, user: &User) -> Result<()> {
    if !user.ssh_keys.is_empty() {
        let keys: String = user.ssh_keys.iter().map(|key| format!("{key}\n")).collect();
        plan.config(&format!("{KEYS_DIRECTORY}/{name}"), &keys)?;
    }
    if user.sudo {
        let tag = if user.password.is_some() { "" } else { "NOPASSWD:" };
        sudo::plan_rules(plan, &format!("user-{name}"), &format!("\"{name}\" ALL=(ALL) {tag}ALL\n"), Undo::Restore)?;
    }
    // Now, so that no later failure leaves access that the spec has withdrawn.
    plan.release_other_files()
}

/// Memberships that Muster did not give stay.
fn plan_memberships(plan: &mut Plan, name: &str, wanted: BTreeSet<String>, note: &mut Note) -> Result<()> {
    let groups = users::local_groups(plan.host)?;
    let held: BTreeSet<_> = groups
        .iter()
        .filter(|group| group.members.iter().any(|member| member == name))
        .map(|group| &group.name)
        .collect();
    for group in note.groups.difference(&wanted).filter(|group| held.contains(group)) {
        plan.run(Command::new("gpasswd", ["--delete", name, "--", group]));
    }
    let (known, unknown): (Vec<_>, Vec<_>) =
        wanted.iter().partition(|wanted| groups.iter().any(|group| group.name == **wanted));
    let missing: Vec<_> = known.into_iter().filter(|group| !held.contains(group)).collect();
    note.groups.retain(|group| wanted.contains(group));
    note.groups.extend(missing.iter().map(|group| (*group).clone()));
    plan.memorise(&*note)?;
    for group in missing {
        plan.run(Command::new("gpasswd", ["--add", name, "--", group]));
    }
    if let Some(group) = unknown.first().map(|group| (*group).clone()) {
        plan.check(move |_| bail!("this machine has no group {group}; give it a `gid` in `groups`"));
    }
    Ok(())
}

/// A password that the user has chosen stays, until the secret gets a new value.
fn plan_password(plan: &mut Plan, name: &str, secret: &SecretName, note: Note) -> Result<()> {
    let password = match password(plan.context, secret) {
        Ok(password) => password,
        Err(error) => {
            // Not a wait, which would hold up every step that comes after the accounts.
            plan.check(move |_| bail!("{error}"));
            return Ok(());
        }
    };
    let seal = |password: &str, hash: &str| Some(fingerprint(&format!("{hash}\n{password}")));
    let hash = users::shadow(plan.host, name)?.hash;
    let was_set_as = note.hash.clone().unwrap_or_else(|| hash.clone());
    // With no hash at all, the account has no password or lets anyone in.
    if note.password == seal(&password, &was_set_as) && hash.contains('$') {
        if hash.starts_with('!') {
            plan.run(Command::new("usermod", ["--unlock", "--", name]));
        }
        return plan.memorise(&Note { hash: Some(was_set_as), ..note });
    }
    // Recorded first, so that it is taken away again even after a crash.
    plan.memorise(&Note { password: Some(String::new()), ..note.clone() })?;
    let (key, name) = (plan.key.clone(), name.to_owned());
    plan.call(format!("set the password of {name}"), move |Context { host, ledger, .. }| {
        // Naming a method keeps PAM out of it, and with PAM the directory and its quality rules.
        host.run(&Command::new("chpasswd", ["--crypt-method", "SHA512"]).input(format!("{name}:{password}\n")))?;
        let hash = users::shadow(host, &name)?.hash;
        let text = serde_json::to_string(&Note { password: seal(&password, &hash), hash: Some(hash), ..note })?;
        ledger.change(|records| records.set_note(&key, Some(text)))
    });
    Ok(())
}

fn plan_no_password(plan: &mut Plan, name: &str, note: Note) -> Result<()> {
    if note.password.is_some() {
        plan.run(Command::new("usermod", ["--password", "!", "--", name]));
    }
    plan.memorise(&Note { password: None, hash: None, ..note })
}

/// An account that was there before Muster loses only what Muster gave it.
fn plan_removal(plan: &mut Plan, name: &str, note: &Note, found: Option<users::User>) -> Result<()> {
    plan.release_other_files()?;
    let is_admin = plan.spec.admin.as_ref().is_some_and(|admin| admin.user.as_str() == name);
    if found.is_some() && note.made && !is_admin {
        // userdel refuses while the user has processes. Until they end, nobody new gets in.
        if users::shadow(plan.host, name)?.expires != "1" {
            plan.run(Command::new("usermod", ["--password", "!", "--expiredate", "1", "--", name]));
        }
        plan.run(Command::new("userdel", ["--", name]));
    } else if found.is_some() {
        let mut note = note.clone();
        plan_memberships(plan, name, BTreeSet::new(), &mut note)?;
        plan_no_password(plan, name, note)?;
    }
    plan.remember(None);
    Ok(())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::testing::Sandbox;

    fn changes(passwd: &str, group: &str) -> Result<Vec<String>> {
        let sandbox = Sandbox::new();
        sandbox.put("/etc/passwd", passwd);
        sandbox.put("/etc/group", group);
        let users = json!({"ann": {
            "uid": 5001, "groups": ["adm", "hpc", "typo"], "home": "/home/ann", "shell": "/bin/sh", "ssh_keys": [], "sudo": false,
        }});
        let (context, key) =
            (sandbox.context(json!({"users": users})), Key::new(muster_proto::StepName::Accounts, "user ann"));
        let mut planned = Plan::new(&context, &key);
        plan(&mut planned, "ann").map(|()| planned.changes())
    }

    #[test]
    fn an_id_that_the_machine_uses_otherwise_is_an_error() {
        let error = |passwd| changes(passwd, "").unwrap_err().to_string();
        assert!(error("ann:x:1000:1000::/home/ann:/bin/sh\n").contains("has the uid 1000 here, not 5001"));
        assert!(error("bo:x:5001:1000::/home/bo:/bin/sh\n").contains("belongs to bo"));
        assert!(changes("", "staff:x:5001:\n").unwrap_err().to_string().contains("belongs to the group staff"));
    }

    #[test]
    fn one_command_makes_a_user_with_the_groups_that_the_machine_has() {
        let [command] = &changes("", "adm:x:4:\nhpc:x:6000:bo\nother:x:6001:\n").unwrap()[..] else { panic!() };
        assert!(command.contains(" --user-group --key=GID_MIN=5001 --key=GID_MAX=5001 --groups=adm,hpc "), "{command}");
        let [command] = &changes("", "ann:x:5001:\n").unwrap()[..] else { panic!() };
        assert!(command.contains(" --uid 5001 --gid 5001 --home-dir "), "{command}");
    }
}
