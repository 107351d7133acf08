//! Whose word counts for a user's groups. Debian's NFS server asks its own accounts, in place of the client. One that has
//! not joined the directory knows none of its users, who would lose all groups but their first.

use anyhow::{Result, ensure};

use crate::{
    host::{Command, Host, systemd::systemctl},
    plan::Plan,
};

pub const ITEM: &str = "groups";
const FILE: &str = "/etc/nfs.conf.d/muster.conf";

fn asks_own_accounts(host: &Host) -> Result<bool> {
    let answer = host.output(&Command::new("nfsconf", ["--get", "mountd", "manage-gids"]))?.stdout;
    Ok(["y", "yes", "t", "true", "on", "1"].contains(&answer.trim().to_lowercase().as_str()))
}

pub fn plan(plan: &mut Plan) -> Result<()> {
    let spec = plan.spec;
    let is_the_operators = spec.files.keys().any(|path| path.as_str().starts_with("/etc/nfs.conf"));
    let applies = !spec.exports.is_empty() && spec.directory.is_none() && !is_the_operators;
    if applies && plan.host.has_program("nfsconf") && (plan.host.exists(FILE) || asks_own_accounts(plan.host)?) {
        plan.config(FILE, "[mountd]\nmanage-gids=n\n")?;
        plan.check(|context| {
            ensure!(!asks_own_accounts(&context.host)?, "a later file of /etc/nfs.conf.d turns manage-gids on again");
            Ok(())
        });
    }
    if plan.finish_files()? {
        // Without the server, whose restart would stall every client for the grace period.
        plan.run(systemctl("try-restart --job-mode=ignore-dependencies", &[super::MOUNTD]));
        plan.run(Command::new("exportfs", ["-f"]));
    }
    Ok(())
}
