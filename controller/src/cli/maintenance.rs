//! `muster reboot` and `patch`. The controller does the work, so watching is optional.

use std::{
    ops::ControlFlow,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, bail};
use muster_proto::v1::{Maintenance, MaintenanceRequest, Nothing, Selection, StatusRequest};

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
    /// Stop the reboot or patch that is under way, and undrain its nodes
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
    let ended = follow(target, &begun).await?;
    if ended.state != Maintenance::DONE {
        output.json(&ended)?;
        bail!(if ended.has_halted() {
            describe_maintenance(&ended)
        } else {
            format!("the {} was cancelled", ended.task)
        });
    }
    output.result(&ended, || match abbreviated(&ended.passed_over, 200).as_str() {
        "" => "Every wave is done.\n".into(),
        set => format!("Every wave is done. These were passed over: {set}\n"),
    })
}

async fn cancel(target: &Target, output: Output) -> Result<()> {
    let cancelled = target.call(async |client| client.cancel_maintenance(Nothing {}).await).await?;
    let wave = cancelled.rollout.clone().unwrap_or_default();
    output
        .result(&cancelled, || format!("cancelled the {} at wave {} of {}\n", cancelled.task, wave.wave, wave.waves))?;
    console::note(format_args!(
        "An upgrade or a reboot that has begun on {} goes on to its end. Each node is undrained once it is ready.",
        abbreviated(&wave.nodes, 200)
    ));
    Ok(())
}

/// Until the waves are over, or have halted.
async fn follow(target: &Target, begun: &Maintenance) -> Result<Maintenance> {
    console::note(format_args!("The waves go on if you stop watching. `muster {} --cancel` stops them.", begun.task));
    let (mut heard, mut shown) = (Instant::now(), String::new());
    let hear = |news: News| {
        let line = match news.ok().filter(|status| status.serving).map(|status| status.maintenance) {
            Some(Some(now)) if now.id == begun.id && !now.is_running() => return Ok(ControlFlow::Break(now)),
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
