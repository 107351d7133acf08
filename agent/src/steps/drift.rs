//! Which changes count as repairs: those to an item that was done before, for all that it is to be done for now.

use muster_proto::{StepName, parts::ROSTER};
use serde_json::json;

use super::fingerprint;
use crate::{engine::Key, plan::Context};

/// A digest of all that the item is done for. `None` for one whose work is never a repair.
pub fn basis(context: &Context, key: &Key) -> Option<String> {
    basis_in_boot(context, key, &context.host.boot_id())
}

pub fn basis_in_boot(context: &Context, key: &Key, boot_id: &str) -> Option<String> {
    let (desired, item) = (&context.desired, key.item.as_str());
    let spec = &desired.spec;
    let asked = match key.step {
        // The operator's programs run when they are due, and a directory's accounts change by themselves.
        StepName::Hooks | StepName::Checks | StepName::Samba => return None,
        // These read little else, so their drift shows even when a new generation finds it.
        StepName::Packages if spec.packages.contains_key(item) => json!(spec.packages.get(item)).to_string(),
        StepName::Kernel => json!(spec.kernel).to_string(),
        _ => hex::encode(&desired.assignment().digest),
    };
    let roster = desired.parts.0.get(ROSTER).filter(|_| desired.reads_roster(key.step));
    // Each boot has to bring the others back.
    let outlasts_boot = match key.step {
        StepName::Packages | StepName::Accounts => true,
        StepName::Files => !context.is_emptied_at_boot(item),
        _ => false,
    };
    let roster = roster.map(|roster| hex::encode(roster.digest())).unwrap_or_default();
    Some(fingerprint(&[asked.as_str(), &roster, if outlasts_boot { "" } else { boot_id }].join(" ")))
}
