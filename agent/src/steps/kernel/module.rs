//! One kernel module. One that the spec drops stays loaded, since something may have come to use it.

use anyhow::{Result, ensure};
use muster_proto::v1::StepState;

use crate::{
    engine::Outcome,
    host::{Command, Host},
    plan::{Context, Plan},
};

pub fn plan(plan: &mut Plan, name: &str) -> Result<()> {
    let Some(module) = plan.spec.kernel.modules.get(name) else {
        plan.remember(None);
        return Ok(());
    };
    if plan.host.is_container() {
        plan.outcome = Outcome::new(StepState::Skipped, "a container has its host's kernel");
        return Ok(());
    }
    // Of two values for one option, the later file's counts.
    let settings = format!("/etc/modprobe.d/zz-muster-{name}.conf");
    if module.blocked {
        // `blacklist` alone would still let it load by name, or for another module.
        plan.config(&settings, &format!("blacklist {name}\ninstall {name} /bin/false\n"))?;
        if plan.host.exists(&format!("/sys/module/{name}")) {
            plan.run(Command::new("modprobe", ["--remove", name]));
        }
        return Ok(());
    }
    if let Some(options) = &module.options {
        plan.config(&settings, &format!("options {name} {options}\n"))?;
    }
    plan.config(&format!("/etc/modules-load.d/muster-{name}.conf"), &format!("{name}\n"))?;
    let changed = plan.finish_files()?;
    let rehearsal = plan.host.output(&rehearse(name))?;
    let boot = Some(plan.host.boot_id());
    if !rehearsal.status.success() || !rehearsal.stdout.trim().is_empty() {
        let name = name.to_owned();
        plan.described_guard(format!("load {name}"), move |Context { host, .. }| load(host, &name));
        plan.remember(None);
    } else if module.options.is_some() && (changed || plan.note() == boot) {
        plan.outcome = Outcome::warning("it was loaded already, so its options apply after a reboot");
        plan.remember(boot);
    }
    Ok(())
}

/// It prints what it would load, which is nothing for a module that is loaded or built in.
fn rehearse(name: &str) -> Command {
    Command::new("modprobe", ["--dry-run", "--verbose", name])
}

fn load(host: &Host, name: &str) -> Result<()> {
    host.run(&Command::new("modprobe", [name]))?;
    // Hardened images have `install NAME /bin/true`.
    let left = host.run(&rehearse(name))?;
    let last = left.lines().last().unwrap_or_default().trim();
    let is_loaded = last.is_empty() || host.exists(&format!("/sys/module/{name}"));
    ensure!(is_loaded, "modprobe does not load {name}, because a file in modprobe.d has `{last}` for it");
    Ok(())
}
