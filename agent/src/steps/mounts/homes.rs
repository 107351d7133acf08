//! The client's half of `homes`: a login asks the server for a home that root, being squashed, cannot make.

use anyhow::Result;
use muster_proto::Spec;

use crate::{
    host::Access,
    plan::{Block, Plan, Position, Undo},
};

pub const ITEM: &str = "homes";
const SCRIPT: &str = "/etc/muster/request-home";
const POINTS: &str = "/etc/muster/home-mounts";
/// Their shared session files belong to pam-auth-update or authselect. These do not.
const SERVICES: [&str; 3] = ["/etc/pam.d/sshd", "/etc/pam.d/login", "/etc/pam.d/su-l"];

pub fn points(spec: &Spec) -> impl Iterator<Item = &str> {
    spec.mounts.iter().filter(|(_, mount)| mount.homes).map(|(point, _)| point.as_str())
}

pub fn plan(plan: &mut Plan) -> Result<()> {
    let points: String = points(plan.spec).map(|point| format!("{point}\n")).collect();
    if points.is_empty() {
        return Ok(());
    }
    plan.config(POINTS, &points)?;
    plan.file(SCRIPT, include_str!("../../../../packaging/homes/request-home"), Access::root(0o755), Undo::Remove)?;
    // Being optional, it can refuse no one. Being first, it runs before pam_mkhomedir.
    // SELinux lets sshd run a shell, but no file of /etc.
    let text = format!("session optional pam_exec.so quiet type=open_session /bin/sh {SCRIPT} {POINTS}\n");
    // The policy may keep sshd itself from NFS. After pam_selinux, the script runs in the user's domain.
    let again = if plan.host.has_selinux() { text.as_str() } else { "" };
    for service in SERVICES {
        if plan.host.exists(service) {
            plan.block_and_ending(
                service,
                &Block { text: &text, position: Position::Top, displaces: &|_| false },
                again,
            )?;
        }
    }
    Ok(())
}
