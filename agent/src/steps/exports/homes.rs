//! The server's half of `homes`: a place where clients leave requests, and the units that answer them.

use std::env;

use anyhow::{Context, Result, ensure};

use crate::{
    engine::Kept,
    host::{
        Access, Owner,
        homes::{DRAFTS, OFFICE, REQUESTS},
        systemd::{self, UNIT_DIRECTORY, systemctl},
    },
    plan::Plan,
    steps::{fingerprint, mounts::unit::value},
};

/// Whom the NFS server takes a client's root for. No ordinary user can leave a request.
const SQUASHED_ROOT: Owner = Owner { uid: 65534, gid: 65534 };

fn unit_name(plan: &Plan, kind: &str) -> String {
    format!("muster-homes-{}.{kind}", &fingerprint(&plan.key.item)[..8])
}

/// Comes before the export's other files. Returns whether anything changes.
pub fn plan_files(plan: &mut Plan, wanted: bool) -> Result<bool> {
    let before = plan.changes().len();
    let (path, watcher) = (plan.key.item.as_str(), unit_name(plan, "path"));
    if !wanted {
        if plan.host.exists(&format!("{UNIT_DIRECTORY}/{watcher}")) {
            plan.run(systemctl("stop", &[&watcher]));
        }
        return Ok(false);
    }
    let mode = plan.spec.exports.get(path).and_then(|export| export.mode);
    let is_roots = |found: Access| {
        mode.map_or(found.mode, |mode| mode.bits()) & 0o022 == 0 && found.owner.is_none_or(|owner| owner.uid == 0)
    };
    ensure!(
        plan.host.directory(path)?.is_none_or(is_roots),
        "`homes` needs {path} to be a directory that root owns and only root may write"
    );
    plan.directory(&format!("{path}/{OFFICE}"), Access::root(0o711))?;
    plan.directory(&format!("{path}/{DRAFTS}"), Access::root(0o700))?;
    plan.directory(&format!("{path}/{REQUESTS}"), Access { mode: 0o700, owner: Some(SQUASHED_ROOT) })?;

    let agent = env::current_exe().context("find the agent's own program")?.display().to_string();
    // The kernel adds this once the file has been replaced.
    let (agent, path) = (value(agent.trim_end_matches(" (deleted)"))?, value(path)?);
    let service = format!(
        "[Unit]\nDescription=Make the homes that clients ask for in {path}\nStartLimitIntervalSec=0\n\n\
         [Service]\nType=oneshot\nWorkingDirectory={path}\nExecStart=\"{agent}\" make-homes\n"
    );
    plan.config(&format!("{UNIT_DIRECTORY}/{}", unit_name(plan, "service")), &service)?;
    // By default the whole boot would wait for the directory's disk.
    let text = format!(
        "[Unit]\nDefaultDependencies=no\nConflicts=shutdown.target\nBefore=shutdown.target\n\n\
         [Path]\nDirectoryNotEmpty={path}/{REQUESTS}\n"
    );
    plan.unit(&watcher, &text, "multi-user.target")?;
    Ok(plan.changes().len() > before)
}

pub fn plan_service(plan: &mut Plan, changed: bool) -> Result<()> {
    let watcher = unit_name(plan, "path");
    if changed || !systemd::state(plan.host, &watcher)?.active {
        plan.reload_systemd();
        plan.run(systemctl("restart", &[&watcher]));
    }
    plan.watch(Kept::Unit(watcher));
    Ok(())
}
