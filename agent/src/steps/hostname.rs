//! The machine's short name. Its full name comes from `/etc/hosts`.

use std::time::Duration;

use anyhow::Result;
use muster_proto::StepName;

use super::{Step, one_item_if};
use crate::{
    host::{Access, Command},
    plan::{Context, Plan, Undo},
};

pub const STEP: Step = Step { works_in_sandbox: true, ..Step::new(StepName::Hostname, |_| one_item_if(true), plan) };

const FILE: &str = "/etc/hostname";

fn plan(plan: &mut Plan) -> Result<()> {
    let name = plan.spec.name.to_string();
    let is_stored = plan.spec.files.contains_key(FILE) || plan.host.read_text(FILE)?.trim() == name;
    if !plan.host.is_sandbox() && (!is_stored || plan.host.hostname() != name) {
        let name = name.clone();
        plan.call(format!("set the hostname to {name}"), move |Context { host, .. }| {
            // NetworkManager keeps setting the name that hostnamed last announced, and only this makes it announce one.
            let announce = Command::new("hostnamectl", ["--static", "set-hostname", &name]);
            if !is_stored && let Err(error) = host.run(&announce.deadline(Duration::from_secs(30))) {
                tracing::info!("hostname: hostnamed was not told: {error:#}");
            }
            host.set_hostname(&name)
        });
    }
    plan.file(FILE, format!("{name}\n"), Access::root(0o644), Undo::Never)
}
