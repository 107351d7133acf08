//! `muster reboot` and `patch`. The controller does the work, so watching is optional.

use std::{
    ops::ControlFlow,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, bail};
use muster_proto::{
    nodeset,
    v1::{Maintenance, MaintenanceReport, MaintenanceRequest, NodeStatus, Nothing, Selection, StatusRequest},
};

use super::{Output, Target, changes::follow_up, values::duration, waves};
use crate::{
    client::watch::{News, watch},
    console,
    summary::{abbreviated, notices::describe_maintenance},
};

const LONGEST_ABSENCE: Duration = Duration::from_secs(900);

#[derive(clap::Args)]
pub struct Options {
    /// Nodesets, pools or @role
    #[arg(required_unless_present = "cancel")]
    nodes: Vec<String>,
    /// Take this many nodes at a time (a wave). Servers go alone
    #[arg(long, default_value = "1", value_name = "N|N%", value_parser = waves::size)]
    batch: (u32, bool),
    /// Halt if a wave is not ready this long after its drain and its upgrade
    #[arg(long, default_value = "15m", value_name = "D", value_parser = duration)]
    wave_timeout: Duration,
    /// How long a wave must stay ready before the next one starts [default: 5s for the first wave, then 2s]
    #[arg(long, value_name = "D", value_parser = duration)]
    settle: Option<Duration>,
    /// When halted waves go on, pass over the nodes that halted them
    #[arg(long, value_name = "halted", value_parser = ["halted"], hide_possible_values = true)]
    allow: Option<String>,
    /// Return once the waves have started. `muster status` shows them
    #[arg(long)]
    no_wait: bool,
    /// Stop the waves that are under way, whether of a reboot or a patch, and undrain its nodes
    #[arg(long, conflicts_with_all = ["nodes", "batch", "wave_timeout", "settle", "allow", "no_wait"])]
    cancel: bool,
}

pub async fn run(target: &Target, patches: bool, options: Options, output: Output) -> Result<()> {
    if options.cancel {
        return cancel(target, output).await;
    }
    let request = MaintenanceRequest {
        batch: Some(waves::batch(options.batch, options.wave_timeout, options.settle)),
        selection: Some(Selection { sets: options.nodes, is_single: false }),
        allow_halted: options.allow.is_some(),
        patches,
    };
    let reply = target.call(async |client| client.start_maintenance(request).await).await?;
    follow_up(None, &reply.notes);
    let begun = reply.maintenance.context("the controller has started no waves")?;
    if options.no_wait {
        return output.result(&begun, || describe_maintenance(&begun) + "\n");
    }
    let (ended, nodes) = follow(target, &begun).await?;
    conclude(&ended, &nodes, output)
}

fn conclude(ended: &Maintenance, nodes: &[NodeStatus], output: Output) -> Result<()> {
    let having = |holds: fn(&MaintenanceReport) -> bool| {
        let has = |node: &&NodeStatus| node.maintenance.as_ref().is_some_and(|it| it.id == ended.id && holds(it));
        nodeset::fold(nodes.iter().filter(has).map(|node| node.name.as_str()))
    };
    let sets = [
        ("rebooted", "Rebooted", having(|it| it.rebooted)),
        ("not_rebooted", "Needed no reboot", having(|it| it.changed && !it.rebooted)),
        ("passed_over", "Passed over", ended.passed_over.clone()),
        ("drained", "Still drained", having(MaintenanceReport::is_drained)),
    ];
    let mut json = serde_json::to_value(ended)?;
    sets.iter().for_each(|(key, _, set)| json[key] = set.as_str().into());
    if ended.state != Maintenance::DONE {
        output.json(&json)?;
        bail!(if ended.has_halted() {
            describe_maintenance(ended)
        } else {
            format!("the {} was cancelled", ended.task)
        });
    }
    let rows = sets
        .iter()
        .filter(|(.., set)| !set.is_empty())
        .map(|(_, label, set)| [format!("  {label}:"), abbreviated(set, 200)]);
    output.result(&json, || format!("Every wave is done.\n{}", console::table(rows)))
}

async fn cancel(target: &Target, output: Output) -> Result<()> {
    let cancelled = target.call(async |client| client.cancel_maintenance(Nothing {}).await).await?;
    let wave = cancelled.rollout.clone().unwrap_or_default();
    output
        .result(&cancelled, || format!("cancelled the {} at wave {} of {}\n", cancelled.task, wave.wave, wave.waves))?;
    console::note(
        "A node finishes any upgrade or reboot that it has begun. `muster status` shows any that stays drained.",
    );
    Ok(())
}

/// Until the waves are over, or have halted.
async fn follow(target: &Target, begun: &Maintenance) -> Result<(Maintenance, Vec<NodeStatus>)> {
    console::note(format_args!("The waves go on if you stop watching. `muster {} --cancel` stops them.", begun.task));
    let (mut heard, mut shown) = (Instant::now(), String::new());
    let hear = |news: News| {
        let (now, nodes) = news.ok().filter(|status| status.serving).map(|it| (it.maintenance, it.nodes)).unzip();
        let line = match now {
            Some(Some(now)) if now.id == begun.id && !now.is_running() => {
                return Ok(ControlFlow::Break((now, nodes.unwrap_or_default())));
            }
            Some(Some(now)) if now.id == begun.id => {
                heard = Instant::now();
                describe_maintenance(&now)
            }
            // Another controller may not have heard of these yet.
            Some(now) if now.as_ref().is_none_or(|now| now.id < begun.id) && heard.elapsed() < waves::PATIENCE => {
                shown.clone()
            }
            Some(_) => bail!("these waves are over, and `muster events --kind rollout` says how they ended"),
            // Its own node may be rebooting.
            None if heard.elapsed() < LONGEST_ABSENCE => "waiting for the controller".into(),
            None => {
                bail!("the controller is gone; the waves go on when it is back, and `muster status` then shows them")
            }
        };
        if line != shown {
            console::note(&line);
            shown = line;
        }
        Ok(ControlFlow::Continue(()))
    };
    watch(target, StatusRequest { without_steps: true, ..Default::default() }, hear).await
}
