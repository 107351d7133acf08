//! The commands that change nothing. They take no lock, so they work beside a running agent.

use std::fmt::Write;

use anyhow::{Context as _, Result};
use muster_proto::{plain_text, v1::Facts};
use serde_json::json;
use tokio::sync::watch;

use super::Format;
use crate::{
    desired::Desired,
    engine::Key,
    host::Host,
    plan::Context,
    state::{Ledger, Store},
    steps::{self, Preview},
};

pub fn status(host: &Host, output: Format) -> Result<bool> {
    let status = Store::inspect(host)?.status()?;
    output.print(&status, &status.to_string())?;
    Ok(status.is_ready())
}

pub fn plan(host: Host, output: Format) -> Result<bool> {
    let store = Store::inspect(&host)?;
    let (update, parts) = store.update()?.context("there is no spec here yet: `muster-agent run` fetches one")?;
    let generation = update.generation;
    let (ledger, desired) = (Ledger::load(&store)?.into(), Desired::new(update, parts)?.into());
    let (failed_trials, contact) = (Default::default(), watch::channel(None).1);
    let (cancellation, on_hold) = Default::default();
    let previews = steps::preview(&Context { host, ledger, desired, failed_trials, contact, cancellation, on_hold });

    let mut text = String::new();
    for Preview { name, item, state, detail, changes } in &previews {
        let key = Key::new(*name, item);
        if matches!(*state, "waiting" | "failed") {
            writeln!(text, "{key}: {state}: {}", plain_text(detail, 1000))?;
        }
        changes.iter().try_for_each(|change| writeln!(text, "{key}: {change}"))?;
    }
    let changes: usize = previews.iter().map(|preview| preview.changes.len()).sum();
    write!(text, "plan: generation {generation}, {changes} changes")?;
    output.print(&json!({"generation": generation, "changes": changes, "steps": previews}), &text)?;
    Ok(previews.iter().all(|preview| preview.state != "failed"))
}

pub fn facts(host: &Host, output: Format) -> Result<bool> {
    let facts = crate::facts::gather(host);
    let lines: Vec<_> =
        rows(&facts).iter().map(|(name, value)| format!("{name:<12} {}", plain_text(value, 200))).collect();
    output.print(&facts, &lines.join("\n"))?;
    Ok(true)
}

fn rows(facts: &Facts) -> Vec<(&'static str, String)> {
    let size = |bytes: u64| format!("{:.1} GiB", bytes as f64 / f64::from(1 << 30));
    let mut rows = vec![("hostname", facts.hostname.clone())];
    rows.extend(facts.os.iter().map(|os| ("os", os.name.clone())));
    rows.extend([
        ("kernel", format!("{} {}", facts.kernel, facts.arch)),
        ("cpus", format!("{} {}", facts.cpus, facts.cpu_model)),
        ("memory", size(facts.memory_bytes)),
        ("secure boot", if facts.secure_boot { "on" } else { "off" }.to_owned()),
    ]);
    rows.extend(facts.needs_reboot.then(|| ("needs reboot", facts.reboot_reason.clone())));
    rows.extend(
        facts
            .cloud
            .iter()
            .map(|it| ("cloud", format!("{} {} {} {}", it.name, it.instance_id, it.instance_type, it.zone))),
    );
    rows.extend(facts.disks.iter().map(|it| ("disk", format!("{} {} {}", it.name, size(it.size_bytes), it.model))));
    rows.extend(
        facts.interfaces.iter().map(|it| ("interface", format!("{} {} {}", it.name, it.mac, it.addresses.join(" ")))),
    );
    rows.extend(facts.mounts.iter().map(|it| ("mount", format!("{} from {} ({})", it.path, it.source, it.r#type))));
    rows.extend(
        facts.gpus.iter().map(|it| ("gpu", format!("{} {} {} {}", it.pci_address, it.vendor, it.pci_id, it.model))),
    );
    rows.extend(
        facts.infiniband.iter().map(|it| ("infiniband", format!("{}/{} {} {}", it.device, it.port, it.state, it.rate))),
    );
    rows
}
