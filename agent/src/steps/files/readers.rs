//! Files that the machine's own programs must be told of, or must accept, lest the admin be locked out.

use anyhow::Result;

use crate::{
    host::systemd::is_unit_file,
    plan::Plan,
    steps::{
        accounts::sudo,
        ssh::{self, login},
    },
};

fn is_sudoers(path: &str) -> bool {
    path == "/etc/sudoers" || path.starts_with("/etc/sudoers.d/")
}

pub fn plan(plan: &mut Plan, path: &str) -> Result<()> {
    let is_read = is_unit_file(path) || login::is_gate(path);
    if !is_read || plan.host.is_sandbox() || !plan.finish_files()? {
        return Ok(());
    }
    if is_unit_file(path) {
        plan.reload_systemd();
    } else if ssh::is_read_by_sshd(path) {
        ssh::plan_tested_change(plan)?;
    } else {
        if is_sudoers(path)
            && plan.spec.files.get(path).is_some_and(|file| !file.absent)
            && plan.host.has_program("visudo")
        {
            let check = sudo::check(path);
            plan.guard(move |context| context.host.run(&check).map(drop));
        }
        let still_works = login::still_works(plan);
        plan.trial("try the admin's login", still_works, |_| Ok(()));
    }
    Ok(())
}
