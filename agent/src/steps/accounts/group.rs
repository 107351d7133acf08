//! A local group. Its note says that Muster made it: one that was there before is never removed.

use anyhow::{Result, bail, ensure};
use muster_proto::Spec;

use crate::{
    host::{Command, users},
    plan::Plan,
};

pub fn plan(plan: &mut Plan, name: &str) -> Result<()> {
    let Some(group) = plan.spec.groups.get(name) else { return plan_removal(plan, name) };
    if is_missing(plan, name, group.gid)? {
        plan.remember(Some("made".into()));
        plan.run(groupadd(plan.spec, name, group.gid));
    }
    Ok(())
}

/// Fails if the machine has the name with another number, or the number with another name.
pub fn is_missing(plan: &Plan, name: &str, gid: u32) -> Result<bool> {
    let groups = users::local_groups(plan.host)?;
    if let Some(found) = groups.iter().find(|group| group.name == name) {
        ensure!(
            found.gid == gid,
            "the group {name} has the gid {} here, not {gid}; Muster never renumbers, since files would change hands",
            found.gid
        );
        return Ok(false);
    }
    match groups.iter().find(|group| group.gid == gid) {
        Some(holder) => bail!("the gid {gid} belongs to the group {} here", holder.name),
        None => Ok(true),
    }
}

/// A hosted directory keeps the accounts that have left it, and the tools would refuse their names and ids. With any
/// prefix but `/` they look only at this machine's files. `apply` has seen to it that the ids agree.
pub fn past_directory(spec: &Spec) -> Option<&'static str> {
    spec.hosted_directory().map(|_| "--prefix=/.")
}

pub fn groupadd(spec: &Spec, name: &str, gid: u32) -> Command {
    Command::new("groupadd", past_directory(spec)).args(["--gid", &gid.to_string(), "--", name])
}

fn plan_removal(plan: &mut Plan, name: &str) -> Result<()> {
    let found = users::local_groups(plan.host)?.into_iter().find(|group| group.name == name);
    // A user of that name takes it over as their own.
    let is_taken_over = plan.spec.users.get(name).is_some_and(|user| user.group.is_none());
    if let Some(group) = found.filter(|_| plan.note().is_some() && !is_taken_over) {
        if let Some(user) = users::local_users(plan.host)?.iter().find(|user| user.owner.gid == group.gid) {
            bail!("{name} cannot go while it is the primary group of {}", user.name);
        }
        plan.run(Command::new("groupdel", ["--", name]));
    }
    plan.remember(None);
    Ok(())
}
