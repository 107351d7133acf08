//! `muster-agent run`.

use std::{path::PathBuf, time::Duration};

use anyhow::{Result, bail};
use serde::Serialize;

use super::{BadInput, Format};
use crate::{
    agent::{self, Ending, Options, Summary},
    host::Host,
    installation, settings,
    state::{Status, Store},
    upgrade,
};

#[derive(clap::Args)]
pub struct Arguments {
    /// Read the settings from this file, as `muster user-data` printed it
    #[arg(long, value_name = "FILE")]
    user_data: Option<PathBuf>,
    /// Apply the spec once, report to the controller, and exit
    #[arg(long)]
    once: bool,
    /// How long --once may take
    #[arg(long, value_name = "DURATION", value_parser = duration, default_value = "15m", requires = "once")]
    timeout: Duration,
    /// How often to check that the machine still matches its spec
    #[arg(long, value_name = "DURATION", value_parser = duration, default_value = "15m", env = "MUSTER_AGENT_RECHECK")]
    recheck: Duration,
    /// Let a sandbox run the programs of `muster run` and `drain`, as you and in DIR. It then exits in place of a reboot
    #[arg(long)]
    allow_commands: bool,
}

fn duration(text: &str) -> Result<Duration, &'static str> {
    let sensible = Duration::from_millis(1)..=Duration::from_secs(365 * 86_400);
    let parsed = humantime::parse_duration(text).ok().filter(|duration| sensible.contains(duration));
    parsed.ok_or("write a duration such as 90s or 15m, above zero and up to 365d")
}

#[derive(Serialize)]
struct Printed<'a> {
    #[serde(flatten)]
    status: &'a Status,
    changes: u32,
}

pub fn run(host: Host, arguments: Arguments, output: Format) -> Result<bool> {
    let host = if arguments.allow_commands { host.allowing_commands() } else { host };
    let settings = settings::load(&host, arguments.user_data.as_deref()).map_err(BadInput)?;
    if !host.is_sandbox() {
        installation::mend(&host);
    }
    let options = Options { once: arguments.once.then_some(arguments.timeout), recheck: arguments.recheck };
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let summary = runtime.block_on(agent::run(host.clone(), settings, options));
    // Dropping it would wait for a name lookup that hangs.
    runtime.shutdown_background();
    let Summary { ending, status, changes } = summary?;
    if let Ending::Upgrade(offer) = &ending {
        match upgrade::begin(&Store::at(&host), offer, status.is_ready())? {}
    }
    if !arguments.once {
        return Ok(true);
    }

    // Only a run that succeeds may end with the word "ready".
    let state = if status.is_ready() && !matches!(ending, Ending::Ready) { "unreported" } else { &status.state };
    let line = format!("{state}: generation {}, {changes} changes", status.generation);
    output.print(&Printed { status: &status, changes }, &line)?;
    match ending {
        Ending::Ready => Ok(true),
        Ending::Failed => bail!(cause(&status)),
        Ending::Held(hold) => bail!("{hold}; `muster-agent plan` shows what is due"),
        Ending::Refused(trouble) => bail!(trouble),
        Ending::TimedOut => {
            bail!("timed out after {}: {}", humantime::format_duration(arguments.timeout), cause(&status))
        }
        Ending::Signalled | Ending::Upgrade(_) | Ending::PackageChanged | Ending::Rebooted => {
            bail!("stopped by a signal")
        }
    }
}

/// Why the run did not succeed.
fn cause(status: &Status) -> String {
    let mut causes: Vec<_> = [&status.error].into_iter().filter(|error| !error.is_empty()).cloned().collect();
    let telling =
        ["failed", "waiting", "running"].into_iter().find(|state| status.steps.iter().any(|step| step.state == *state));
    let steps = status.steps.iter().filter(|step| Some(step.state.as_str()) == telling);
    causes.extend(steps.take(5).map(|step| format!("{} ({})", step.describe(), step.state)));
    match status.link.as_str() {
        "connected" if !causes.is_empty() => {}
        "connected" if status.steps.is_empty() => causes.push("the controller has sent no spec".into()),
        "connected" => causes.push("the controller has not confirmed the report".into()),
        "connecting" => causes.push("the controller has not answered".into()),
        link => causes.push(link.to_owned()),
    }
    causes.join("; ")
}
