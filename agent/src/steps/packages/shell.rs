//! The login shells of local users. They are items of this step, since accounts come before the packages that bring them.

use anyhow::{Result, ensure};

use crate::{
    host::{Command, users},
    plan::{Context, Plan},
    steps::accounts::shell::is_missing,
};

pub const PREFIX: &str = "shell ";

pub fn items(context: &Context) -> impl Iterator<Item = String> {
    let shells = context.desired.spec.users.values().map(|user| &user.shell).filter(|_| !context.host.is_sandbox());
    shells.filter(|shell| is_missing(context, shell)).map(|shell| format!("{PREFIX}{shell}"))
}

pub fn plan(plan: &mut Plan, shell: &str) -> Result<()> {
    let accounts = users::local_users(plan.host)?;
    for (name, user) in plan.spec.users.iter().filter(|(_, user)| user.shell.as_str() == shell) {
        ensure!(
            !is_missing(plan.context, &user.shell),
            "there is no program {shell}, which is the shell of {name}; correct it, or list its package"
        );
        if accounts.iter().any(|it| it.name == name.as_str() && it.owner.uid == user.uid && it.shell != shell) {
            plan.run(Command::new("usermod", ["--shell", shell, "--", name.as_str()]));
        }
    }
    Ok(())
}
