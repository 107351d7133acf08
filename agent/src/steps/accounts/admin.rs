//! The admin account: it exists, has a home that no mount covers, and may use sudo. It is never removed.
//!
//! sshd reads its keys from a file of the `ssh` step. The copy in its home is for when the spec no longer has this admin.

use anyhow::{Result, anyhow, ensure};
use muster_proto::spec::Admin;

use super::sudo;
use crate::{
    engine::Outcome,
    host::{
        Access, Command, Entry, Host,
        users::{self, User},
    },
    plan::{Context, HEADER, Plan, Undo, parent},
    steps::mounts,
};

/// The same as in user data.
pub const GROUP: &str = "users";

pub fn plan(plan: &mut Plan) -> Result<()> {
    let Some(admin) = &plan.spec.admin else { return Ok(()) };
    let Some(user) = users::local_user(plan.host, admin.user.as_str())? else { return plan_creation(plan, admin) };
    sudo::plan_rules(plan, "admin", &format!("\"{}\" ALL=(ALL) NOPASSWD:ALL\n", admin.user), Undo::Never)?;
    if plan_making_way(plan, &user)? {
        plan.incomplete = true;
        return Ok(());
    }
    if user.home != admin.home() && mounts::point_under(plan.spec, &user.home).is_some() {
        return plan_move(plan, admin, user);
    }

    let private = |mode| Access { mode, owner: Some(user.owner) };
    if plan.host.directory(&user.home)?.is_none() {
        plan.directory(&user.home, private(0o700))?;
    }
    plan.directory(&format!("{}/.ssh", user.home), private(0o700))?;
    // An empty list would lock the operator out.
    if !admin.ssh_keys.is_empty() {
        let (path, keys) = (format!("{}/.ssh/authorized_keys", user.home), keys(admin));
        if let Some(Entry::File { content, .. }) = plan.host.read(&path)?
            && !content.starts_with(HEADER.as_bytes())
            && String::from_utf8_lossy(&content).lines().any(|line| !keys.contains(line.trim()))
        {
            plan.file(&format!("{path}.before-muster"), content, private(0o600), Undo::Never)?;
        }
        plan.file(&path, format!("{HEADER}{keys}"), private(0o600), Undo::Never)?;
    }
    Ok(())
}

pub fn keys(admin: &Admin) -> String {
    admin.ssh_keys.iter().map(|key| format!("{key}\n")).collect()
}

fn plan_creation(plan: &mut Plan, admin: &Admin) -> Result<()> {
    if !users::has_local_group(plan.host, GROUP)? {
        plan.run(Command::new("groupadd", ["--system", GROUP]));
    }
    // RHEL 8's useradd makes no parent.
    plan.scaffold(parent(&admin.home()))?;
    let options = ["--create-home", "--home-dir", &admin.home(), "--gid", GROUP, "--shell", "/bin/bash"];
    plan.run(Command::new("useradd", options).args(["--uid", &free_id(plan)?.to_string(), "--", admin.user.as_str()]));
    // Its files need its ids.
    plan.incomplete = true;
    Ok(())
}

/// A number that neither the spec nor the machine uses, for a user or a group.
fn free_id(plan: &Plan) -> Result<u32> {
    let mut taken: Vec<_> = users::local_users(plan.host)?.iter().map(|user| user.owner.uid).collect();
    taken.extend(users::local_groups(plan.host)?.iter().map(|group| group.gid));
    taken.extend(plan.spec.users.values().map(|user| user.uid).chain(plan.spec.groups.values().map(|it| it.gid)));
    (Admin::UID..u32::MAX).find(|id| !taken.contains(id)).ok_or_else(|| anyhow!("no id is free"))
}

/// The first account of a machine gets 1000, which the inventory may give to someone else. Returns whether it moves.
///
/// The note is the uid that the admin is giving up, until none of its files can pass to that uid's next owner.
fn plan_making_way(plan: &mut Plan, admin: &User) -> Result<bool> {
    let (spec, User { name, owner, home, .. }) = (plan.spec, admin.clone());
    let mut places: Vec<_> = ["/tmp", "/var/tmp", "/var/spool"].map(String::from).into();
    places.push(home);
    if let Some(old_uid) = plan.note().filter(|old_uid| *old_uid != owner.uid.to_string()) {
        plan.call(format!("give {name} its files"), move |Context { host, .. }| {
            hand_over(host, places, &old_uid, &owner.uid.to_string())
        });
        plan.remember(None);
        return Ok(true);
    }
    let others = || spec.users.iter().filter(|(other, _)| other.as_str() != name);
    let id = free_id(plan)?.to_string();
    if let Some((other, _)) = others().find(|(_, user)| user.uid == owner.uid) {
        let uid = owner.uid;
        ensure!(
            !users::has_processes(plan.host, uid),
            "{name} has the uid {uid}, which is meant for {other}. It moves once {name} has logged out"
        );
        plan.remember(Some(uid.to_string()));
        plan.call(format!("give {name} the uid {id}"), move |Context { host, .. }| {
            // It also fails where SELinux keeps it from the files of the home, which the next round sees to.
            let output = host.output(&Command::new("usermod", ["--uid", &id, "--", &name]))?;
            let has_moved = users::local_user(host, &name)?.is_some_and(|user| user.owner.uid != uid);
            ensure!(has_moved, "usermod: {}", output.complaint());
            Ok(())
        });
        return Ok(true);
    }
    let has_own_group = users::local_groups(plan.host)?.iter().any(|it| it.name == name && it.gid == owner.gid);
    let gives_gid = spec.groups.iter().any(|(group, it)| group.as_str() != name && it.gid == owner.gid)
        || others().any(|(_, user)| user.group.is_none() && user.uid == owner.gid);
    if has_own_group && gives_gid {
        plan.call(format!("give the group {name} the gid {id}"), move |Context { host, .. }| {
            hand_over(host, places, &format!(":{}", owner.gid), &format!(":{id}"))?;
            host.run(&Command::new("groupmod", ["--gid", &id, "--", &name])).map(drop)
        });
    }
    Ok(has_own_group && gives_gid)
}

fn hand_over(host: &Host, places: Vec<String>, from: &str, to: &str) -> Result<()> {
    let chown = Command::new("chown", ["--recursive", "--no-dereference", &format!("--from={from}"), to, "--"]);
    // Files in /tmp come and go while it runs, which it reports as a failure.
    host.output(&chown.args(places)).map(drop)
}

/// The image made the account, at a place that the spec mounts on. A dead server would hang each login there.
fn plan_move(plan: &mut Plan, admin: &Admin, user: User) -> Result<()> {
    let (home, name) = (admin.home(), user.name.clone());
    if plan.host.directory(&home)?.is_none() {
        plan.scaffold(parent(&home))?;
        let is_covered = plan.context.ledger.read(|records| {
            let mut points =
                mounts::points(plan.spec).filter(|it| std::path::Path::new(&user.home).starts_with(&it.item));
            points.any(|point| !records.files_of(&point).is_empty())
        });
        let from = if is_covered || plan.host.directory(&user.home)?.is_none() { "/etc/skel" } else { &user.home };
        let (from, to, owner) = (from.to_owned(), home.clone(), format!("{}:{}", user.owner.uid, user.owner.gid));
        plan.call(format!("copy {from} to {to}"), move |Context { host, .. }| {
            // It appears whole, or not at all.
            let draft = format!("{to}.muster");
            host.run(&Command::new(
                "cp",
                ["--archive", "--one-file-system", "--no-target-directory", "--", &from, &draft],
            ))?;
            host.run(&Command::new("chown", ["--recursive", "--no-dereference", &owner, "--", &draft]))?;
            host.run(&Command::new("chmod", ["0700", "--", &draft]))?;
            host.run(&Command::new("mv", ["--no-target-directory", "--", &draft, &to]))?;
            host.relabel_tree(&to)
        });
    }
    if users::has_processes(plan.host, user.owner.uid) {
        plan.outcome = Outcome::warning(format!("its home moves to {home} once {name} has logged out"));
    } else {
        plan.run(Command::new("usermod", ["--home", &home, "--", &name]));
        plan.incomplete = true;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use muster_proto::StepName;
    use serde_json::json;

    use super::*;
    use crate::testing::Sandbox;

    #[test]
    fn a_missing_admin_is_made_as_user_data_would() {
        let sandbox = Sandbox::new();
        sandbox.put("/etc/group", "users:x:100:\n");
        sandbox.put("/var/file", "");
        let admin = json!({"admin": {"user": "ops", "ssh_keys": ["ssh-ed25519 AAAA"]}});
        assert_eq!(
            sandbox.changes(admin, StepName::Accounts, plan),
            [
                "make /var/home a directory of mode 0755",
                "run `useradd --create-home --home-dir /var/home/ops --gid users --shell /bin/bash --uid 60900 -- ops`"
            ]
        );
    }
}
