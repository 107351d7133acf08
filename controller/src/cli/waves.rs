//! `--batch`: its options, and the progress of a rollout. The controller does the work, so watching is optional.

use std::{
    ops::ControlFlow,
    time::{Duration, Instant},
};

use anyhow::{Result, bail};
use muster_proto::v1::{Batch, ClusterStatus, Rollout, StatusRequest};

use super::{Target, values::duration};
use crate::{
    client::watch::{News, watch},
    console,
    summary::notices::describe_rollout,
};

/// Enough for the controller to restart.
pub const PATIENCE: Duration = Duration::from_secs(60);

#[derive(clap::Args)]
#[group(skip)]
pub struct Options {
    /// Change this many nodes at a time (a wave), and halt if a wave breaks a node
    #[arg(long, value_name = "N|N%", value_parser = size)]
    batch: Option<(u32, bool)>,
    /// Halt if a wave is not ready after this long
    #[arg(long, default_value = "15m", value_name = "D", value_parser = duration, requires = "batch")]
    wave_timeout: Duration,
    /// How long a wave must stay ready before the next one starts [default: 5s for the first wave, then 2s]
    #[arg(long, value_name = "D", value_parser = duration, requires = "batch")]
    settle: Option<Duration>,
}

pub fn size(text: &str) -> Result<(u32, bool), String> {
    let (digits, is_percent) = text.strip_suffix('%').map_or((text, false), |digits| (digits, true));
    let size = digits.parse().ok().filter(|size| *size > 0 && (!is_percent || *size <= 100));
    size.map(|size| (size, is_percent)).ok_or_else(|| "write a number of nodes, or 1% to 100%".into())
}

impl Options {
    pub fn batch(&self) -> Option<Batch> {
        self.batch.map(|size| batch(size, self.wave_timeout, self.settle))
    }
}

pub fn batch((size, is_percent): (u32, bool), timeout: Duration, settle: Option<Duration>) -> Batch {
    let settle_ms = settle.map(|time| time.as_millis().try_into().unwrap_or(u64::MAX));
    Batch { size, is_percent, timeout_seconds: timeout.as_secs(), settle_ms }
}

/// Returns the rollout if it halts.
pub async fn follow(target: &Target, generation: u64) -> Result<Option<Rollout>> {
    let running = |status: &ClusterStatus| {
        status.rollout.clone().filter(|rollout| status.generation == generation && rollout.halted.is_empty())
    };
    let (mut heard, mut shown) = (None, String::new());
    let hear = |news: News| {
        if news.as_ref().is_ok_and(|status| status.serving) {
            heard = Some(Instant::now());
        }
        if heard.is_some_and(|heard| heard.elapsed() > PATIENCE) {
            bail!("the controller is gone; the waves go on when it is back, and `muster status` then shows them");
        }
        let Ok(status) = news else { return Ok(ControlFlow::Continue(())) };
        let Some(rollout) = running(&status).filter(|_| heard.is_some() && !status.paused) else {
            return Ok(ControlFlow::Break(status));
        };
        if shown != describe_rollout(&rollout) {
            shown = describe_rollout(&rollout);
            console::note(&shown);
        }
        Ok(ControlFlow::Continue(()))
    };
    let status = watch(target, StatusRequest { without_steps: true, ..Default::default() }, hear).await?;
    match &status.rollout {
        _ if status.generation != generation => bail!("generation {} has replaced this one", status.generation),
        Some(rollout) if !rollout.halted.is_empty() => return Ok(Some(rollout.clone())),
        Some(_) if status.paused => bail!("the controller is paused; `muster status` says why"),
        Some(_) => console::note("The waves start when the controller does."),
        None => console::note("Every wave is done."),
    }
    Ok(None)
}
