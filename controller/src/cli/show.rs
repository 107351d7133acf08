//! `muster show`: one node's state, its way from boot to ready, and what to type next.

use anyhow::Result;
use muster_proto::v1::{MaintenanceStage, Named, NodeDetail, NodeStatus, Span, StepReport, StepState};

use super::{
    Output, Target,
    screen::{BOLD, FAINT, PLAIN, Screen, node_style, step_style},
};
use crate::{
    summary::groups::{culprit, last_seen},
    words,
};

const BAR_CELLS: u64 = 30;
/// Of the items that are not done.
const ITEMS_SHOWN: usize = 12;

#[derive(clap::Args)]
pub struct Options {
    node: String,
    /// List every item of every step, including those that are done
    #[arg(long)]
    all: bool,
}

pub async fn run(target: &Target, Options { node, all }: Options, output: Output) -> Result<()> {
    let detail = target.call(async |client| client.get_node(Named { name: node }).await).await?;
    output.result(&detail, || describe(&detail, Screen::stdout(), all))
}

fn describe(detail: &NodeDetail, screen: Screen, shows_all: bool) -> String {
    let node = detail.status.clone().unwrap_or_default();
    let advice = detail.advice.iter().map(|line| screen.hanging("", line, BOLD)).collect();
    let parts = [
        enrolment(detail, &node, screen),
        timeline(detail, screen),
        items(&node, screen, shows_all),
        refusals(detail, screen),
        advice,
    ];
    parts.into_iter().filter(|part| !part.is_empty()).collect::<Vec<_>>().join("\n")
}

fn enrolment(detail: &NodeDetail, node: &NodeStatus, screen: Screen) -> String {
    let presence = match node.last_seen_at.as_deref().and_then(last_seen) {
        _ if node.online => "online".into(),
        Some(age) => format!("offline ({age})"),
        None => "offline".into(),
    };
    let sandbox = if node.sandbox { ", in a sandbox" } else { "" };
    let state = screen.paint(node_style(node.state()), node.state().word());
    let given = |text: String| (!text.is_empty()).then_some(text);
    let past_error = detail.last_error.as_ref().filter(|error| !node.cause.ends_with(*error));
    let fields = [
        ("cause", given(node.cause.clone())),
        ("waits for", node.root_cause.as_ref().map(culprit)),
        ("last error", past_error.zip(detail.last_error_at.as_ref()).map(|(error, at)| format!("{error} (at {at})"))),
        ("held since", node.hold.as_ref().map(|hold| hold.since.clone())),
        (
            "maintenance",
            node.maintenance
                .as_ref()
                .filter(|it| it.stage() != MaintenanceStage::Done)
                .map(|it| it.stage().word().to_owned()),
        ),
        ("name", Some(detail.fqdn.clone())),
        ("address", node.ip.clone()),
        ("roles", given(node.roles.join(", "))),
        ("pool", node.pool.clone()),
        ("claimed", node.claimed_at.clone()),
        (
            "generation",
            detail.reported_at.as_ref().map(|_| format!("{} of {}", node.generation, detail.current_generation)),
        ),
        ("token expires", detail.token_expires_at.clone()),
        ("enrolled", detail.enrolled_at.clone()),
        ("TPM", detail.tpm_key.clone()),
        ("reported", detail.reported_at.clone()),
    ];
    let fields: Vec<_> = fields.into_iter().filter_map(|(label, value)| Some((label, value?))).collect();
    let width = fields.iter().map(|(label, _)| label.len()).max().unwrap_or(0);
    let row = |(label, value): &(&str, String)| {
        screen.hanging(&format!("  {}  ", screen.paint(FAINT, format_args!("{label:width$}"))), value, PLAIN)
    };
    format!("{}: {state}, {presence}{sandbox}\n", screen.paint(BOLD, &node.name))
        + &fields.iter().map(row).collect::<String>()
}

fn timeline(detail: &NodeDetail, screen: Screen) -> String {
    let Some((from, first)) = detail.timeline_from.as_ref().zip(detail.timeline.first()) else { return String::new() };
    let origin = if first.name == "boot" { "the boot" } else { "the agent's start" };
    let total = detail.timeline_ms.max(1);
    let cell = |time: u64| (u128::from(time.min(total)) * u128::from(BAR_CELLS - 1) / u128::from(total)) as usize;
    let row = |span: &Span| {
        let has_begun = !matches!(span.state(), StepState::Pending | StepState::Blocked);
        let ended = span.ended_ms.unwrap_or(total).max(span.began_ms);
        let (start, length) =
            if has_begun { (cell(span.began_ms), cell(ended) - cell(span.began_ms) + 1) } else { (0, 0) };
        let mark = if span.name == "ready" { "◆" } else { "━" };
        let track = |cells: usize| screen.paint(FAINT, "·".repeat(cells));
        let style = step_style(span.state());
        let bar = [track(start), screen.paint(style, mark.repeat(length)), track(BAR_CELLS as usize - start - length)];
        let began = if has_begun { words::span(span.began_ms) } else { String::new() };
        let outcome = match span.ended_ms {
            _ if span.name == "ready" => String::new(),
            Some(ended) if span.state() == StepState::Ok => words::span(ended.saturating_sub(span.began_ms)),
            _ => screen.paint(style, span.state().word()),
        };
        format!("  {began:>8}  {:9}  {}  {outcome}", span.name, bar.concat()).trim_end().to_owned() + "\n"
    };
    format!("From {origin}, at {from}:\n") + &detail.timeline.iter().map(row).collect::<String>()
}

fn items(node: &NodeStatus, screen: Screen, shows_all: bool) -> String {
    let mut shown: Vec<_> =
        node.steps.iter().filter(|item| shows_all || item.warns || !item.state().is_done()).collect();
    let open = shown.iter().filter(|item| !item.state().is_done()).count();
    if !shows_all {
        shown.sort_by_key(|item| (item.state() != StepState::Failed, item.follows));
        shown.truncate(ITEMS_SHOWN);
    }
    let subject = |item: &StepReport| format!("{} {}", item.name, item.item).trim_end().to_owned();
    let widest = screen.width.map_or(48, |width| width / 3);
    let width =
        shown.iter().map(|item| subject(item).chars().count()).filter(|width| *width <= widest).max().unwrap_or(0);
    let row = |item: &&StepReport| {
        let word = if item.due { "due" } else { item.state().word() };
        let state = screen.paint(step_style(item.state()), format_args!("{word:7}"));
        let took = (item.duration_ms > 0 && item.detail.is_empty()).then(|| words::span(item.duration_ms.into()));
        screen.hanging(&format!("  {state}  {:width$}  ", subject(item)), took.as_ref().unwrap_or(&item.detail), PLAIN)
    };
    let rows: String = shown.iter().map(row).collect();
    if node.steps.len() == shown.len() {
        return rows;
    }
    let more =
        if open > shown.len() { format!("{} more are not done, and ", open - shown.len()) } else { String::new() };
    let summary = format!("{more}{} of {} items are done; --all lists them", node.steps.len() - open, node.steps.len());
    format!("{rows}  {}\n", screen.paint(FAINT, summary))
}

fn refusals(detail: &NodeDetail, screen: Screen) -> String {
    let rows = detail.refusals.iter().map(|event| (&event.time, format!("{} (from {})", event.detail, event.source)));
    let mut rows: Vec<_> = rows.collect();
    if rows.is_empty() {
        // Its events have passed their time.
        rows.extend(detail.refused_at.as_ref().zip(detail.refusal.clone()));
    }
    let rows: String = rows.iter().map(|(time, why)| screen.hanging(&format!("  {time}  "), why, PLAIN)).collect();
    if rows.is_empty() { rows } else { format!("Refused:\n{rows}") }
}
