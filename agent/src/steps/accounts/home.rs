//! The homes of local users. They are items of the `files` step, which follows the disks that they may lie on.

use anyhow::{Result, ensure};

use crate::{
    host::{Command, users},
    plan::{Context, Plan, parent},
    steps::mounts,
};

/// Those on a share are left to its server, where root may have no say.
pub fn items(context: &Context) -> impl Iterator<Item = String> {
    let spec = &context.desired.spec;
    let homes = spec.users.values().map(|user| &user.home).filter(|_| !context.host.is_sandbox());
    homes.filter(|home| !mounts::is_remote(spec, home.as_str())).map(ToString::to_string)
}

/// A directory that is there is left as it is.
pub fn plan(plan: &mut Plan, path: &str) -> Result<()> {
    let Some((name, user)) = plan.spec.users.iter().find(|(_, user)| user.home.as_str() == path) else { return Ok(()) };
    if plan.host.directory(path)?.is_some() {
        return Ok(());
    }
    let found = users::local_user(plan.host, name.as_str())?;
    ensure!(found.is_some_and(|found| found.owner.uid == user.uid && found.home == path), "{name} is not set up yet");
    plan.scaffold(parent(path))?;
    // PAM's own helper, which also copies /etc/skel.
    let (helper, path) = (Command::new("mkhomedir_helper", [name.as_str(), "0077"]), path.to_owned());
    plan.call(format!("make the home {path}"), move |Context { host, .. }| {
        host.run(&helper).and_then(|_| host.relabel(&path))
    });
    Ok(())
}
