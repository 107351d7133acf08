//! `muster drift`.

use std::time::Duration;

use anyhow::{Result, bail};
use muster_proto::{
    nodeset,
    v1::{CommandOutcome, CommandVerb, Drift, DriftRequest, RepairGroup, RunRequest, Selection},
};

use super::{
    Output, Target,
    run::gather,
    screen::{BOLD, FAINT, PLAIN, Screen},
    values::{SomeNodes, duration},
};
use crate::{console, summary::abbreviated, words};

const REPAIRS_SHOWN: usize = 30;
const RECHECK_TIMEOUT_MS: u64 = 300_000;

#[derive(clap::Args)]
pub struct Options {
    #[command(flatten)]
    nodes: SomeNodes,
    /// Have the agents look now, and not at their next check. Those that are not held repair what they find
    #[arg(long)]
    now: bool,
    /// Show only repairs of the last D
    #[arg(long, value_name = "D", value_parser = duration)]
    since: Option<Duration>,
    /// List every repair and every node, without shortening
    #[arg(long)]
    all: bool,
}

pub async fn run(target: &Target, Options { nodes, now, since, all }: Options, output: Output) -> Result<()> {
    let selection =
        if nodes.is_empty() { Selection { sets: vec!["@all".into()], is_single: false } } else { nodes.into() };
    let unreached = if now { recheck(target, selection.clone()).await? } else { String::new() };
    let request = DriftRequest { selection: Some(selection), within_seconds: since.map(|since| since.as_secs()) };
    let drift = target.call(async |client| client.get_drift(request).await).await?;
    output.result(&drift, || describe(&drift, Screen::stdout(), all))?;
    let caveats = [
        ("more may be due on these, which are offline or still looking", &drift.out_of_date),
        ("these have a failed step, and so may have drift that is not repaired; see `muster status`", &drift.failed),
        ("these are revoked, so only their own disks have their repairs", &drift.revoked),
    ];
    for (caveat, set) in caveats.iter().filter(|(_, set)| !set.is_empty()) {
        console::note(format_args!("Note: {caveat}: {}.", abbreviated(set, 200)));
    }
    if !unreached.is_empty() {
        bail!("these did not look now: {}", abbreviated(&unreached, 200));
    }
    Ok(())
}

/// Returns the nodes that did not.
async fn recheck(target: &Target, selection: Selection) -> Result<String> {
    let request = RunRequest {
        selection: Some(selection),
        timeout_ms: RECHECK_TIMEOUT_MS,
        verb: CommandVerb::Recheck.into(),
        ..Default::default()
    };
    let groups = gather(target, request).await?.groups;
    let failed = groups.iter().filter(|group| group.output.outcome() != CommandOutcome::Ok);
    Ok(nodeset::fold(failed.flat_map(|group| &group.names).map(String::as_str)))
}

fn describe(drift: &Drift, screen: Screen, shows_all: bool) -> String {
    let set = |nodes: &str| if shows_all { nodes.to_owned() } else { abbreviated(nodes, 40) };
    let subject = |step: &str, item: &str| format!("{step} {item}").trim_end().to_owned();
    let hidden = if shows_all { 0 } else { drift.repairs.len().saturating_sub(REPAIRS_SHOWN) };
    let mut text =
        screen.paint(BOLD, if drift.repairs.is_empty() { "Nothing was repaired." } else { "Repaired:" }) + "\n";
    if hidden > 0 {
        text += &format!(
            "  {}\n",
            screen.paint(FAINT, format!("{}; --all lists them", words::count(hidden, "earlier repair")))
        );
    }
    for RepairGroup { nodes, step, item, what, count, first_at, last_at, kept } in &drift.repairs[hidden..] {
        let subject = subject(step, if what.contains(item) { "" } else { item });
        let again = if *count > 1 { format!(" ({count} times since {first_at})") } else { String::new() };
        text += &screen.hanging(&format!("  {last_at}  {}  ", set(nodes)), &format!("{subject}: {what}{again}"), PLAIN);
        let copies: Vec<_> = kept.iter().map(|(node, path)| format!("{node}:{path}")).collect();
        let shown = if shows_all { copies.len() } else { copies.len().min(1) };
        let more = if shown < copies.len() {
            format!(", and on {}", words::count(copies.len() - shown, "other node"))
        } else {
            String::new()
        };
        text.extend(copies[..shown].iter().map(|copy| screen.paint(FAINT, format!("    kept as {copy}{more}")) + "\n"));
    }
    if !drift.held.is_empty() {
        let heading = match drift.due.is_empty() {
            true => format!("Nothing is due on the held nodes, {}.", set(&drift.held)),
            false => "Due on held nodes:".into(),
        };
        text += &format!("\n{}\n", screen.paint(BOLD, heading));
    }
    for due in &drift.due {
        let lead = format!("  {}  ", set(&due.nodes));
        text += &screen.hanging(&lead, &format!("{}: {}", subject(&due.step, &due.item), due.changes), PLAIN);
    }
    text
}
