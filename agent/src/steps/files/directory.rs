//! A directory that the inventory names. One that Muster made goes only if it is empty.

use anyhow::Result;
use muster_proto::spec::File;

use super::{Note, owner};
use crate::{host::Access, plan::Plan};

/// What the inventory does not say stays as it is.
pub fn plan(plan: &mut Plan, path: &str, file: &File) -> Result<()> {
    let found = plan.host.directory(path)?;
    let mode = file.mode.map(|mode| mode.bits()).or(found.map(|found| found.mode)).unwrap_or(0o755);
    let mut owner = if file.owner.is_some() || file.group.is_some() { owner(plan.host, file)? } else { None };
    if let (Some(owner), Some(found), None) = (&mut owner, found.and_then(|found| found.owner), &file.owner) {
        owner.uid = found.uid;
    }
    let access = Access { mode, owner };
    if plan.note().is_none() && !found.is_some_and(|found| found.satisfies(access)) {
        plan.memorise(&found.map_or(Note::Nothing, Note::Directory))?;
    }
    plan.directory(path, access)
}

/// `before` is `None` for one that Muster made.
pub fn plan_release(plan: &mut Plan, path: &str, before: Option<Access>) -> Result<()> {
    match before {
        _ if plan.host.directory(path).ok().flatten().is_none() => {}
        Some(access) => plan.directory(path, access)?,
        None => plan.remove_if_empty(path),
    }
    Ok(())
}
