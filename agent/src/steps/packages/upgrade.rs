//! Upgrades every package of a node that has never been ready, and reboots it if anything changed.

use anyhow::{Result, bail};
use muster_proto::{StepName, spec::PackageUpgrade, v1::StepState};
use serde::{Deserialize, Serialize};

use crate::{
    engine::{Key, Outcome, Waiting},
    host::{packages::Manager, systemd::systemctl},
    plan::Plan,
    state::Ledger,
    steps::{fingerprint, services},
};

pub const ITEM: &str = "first-boot upgrade";

pub fn key() -> Key {
    Key::new(StepName::Packages, ITEM)
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Stage {
    /// With a digest of the packages before it.
    Begun(String),
    /// With the id of the boot in which it was done.
    Upgraded(String),
    Done,
}

/// For a machine that was in use before it became a node.
pub fn forgo(ledger: &Ledger) -> Result<()> {
    let done = serde_json::to_string(&Stage::Done)?;
    ledger.change(|records| records.set_note(&key(), Some(done)))
}

pub fn plan(plan: &mut Plan) -> Result<()> {
    if plan.spec.upgrade.packages != PackageUpgrade::FirstBoot {
        plan.remember(None);
        return Ok(());
    }
    let installed = || anyhow::Ok(fingerprint(&Manager::new(plan.host)?.list_installed()?));
    match plan.recall::<Stage>() {
        None if services::has_been_ready(plan.context) => {
            plan.outcome = Outcome::new(StepState::Skipped, "the node is past its first boot");
        }
        None => {
            plan.memorise(&Stage::Begun(installed()?))?;
            plan.incomplete = true;
        }
        Some(Stage::Begun(before)) => {
            let key = plan.key.clone();
            plan.call("upgrade every package", move |context| {
                super::upgrade_all(&context.host, &context.desired.spec)?;
                let is_same = fingerprint(&Manager::new(&context.host)?.list_installed()?) == before;
                let stage = if is_same { Stage::Done } else { Stage::Upgraded(context.host.boot_id()) };
                let note = serde_json::to_string(&stage)?;
                context.ledger.change(|records| records.set_note(&key, Some(note)))
            });
            plan.incomplete = true;
        }
        Some(Stage::Upgraded(boot)) if boot == plan.host.boot_id() => {
            // cloud-init marks a module as run before it runs it, so what a reboot cuts short is lost.
            if plan.host.exists("/run/cloud-init/status.json") && !plan.host.exists("/run/cloud-init/result.json") {
                bail!(Waiting::because("waits for cloud-init to finish, and will then reboot"));
            }
            plan.run(systemctl("reboot --no-block", &[]));
            plan.outcome = Outcome::waiting("", "reboots");
        }
        Some(Stage::Upgraded(_)) => plan.memorise(&Stage::Done)?,
        Some(Stage::Done) => {}
    }
    Ok(())
}
