//! `muster plan`.

use std::{collections::HashSet, path::Path};

use anyhow::{Result, ensure};
use ipnet::IpNet;
use muster_proto::{
    plain_text,
    v1::{Difference, PlanReply},
};
use prost::Message;
use similar::TextDiff;

use super::{Output, Target, apply};

const LONGEST_LINE: usize = 400;
const LONGEST_WHOLE_LIST: usize = 100;
/// In lines.
const LONGEST_DIFF: usize = 200;
const LONGEST_REPEATED_DIFF: usize = 20;

#[derive(Debug, thiserror::Error)]
#[error("the inventory would change the cluster")]
pub struct WouldChange;

pub async fn run(target: &Target, file: &Path, exit_code: bool, output: Output) -> Result<()> {
    let (request, _) = apply::load(file)?;
    let plan = target.call(async |client| client.plan(request).await).await?;
    output.result(&plan, || describe(&plan))?;
    ensure!(!(exit_code && changes_anything(&plan)), WouldChange);
    Ok(())
}

/// A new comment, or a role that no node has, does not count.
fn changes_anything(plan: &PlanReply) -> bool {
    let has_names = [&plan.added, &plan.removed, &plan.user_data].iter().any(|names| !names.is_empty());
    has_names || plan.groups.len() + plan.cluster.len() + plan.secrets.len() + plan.refusals.len() > 0
}

fn describe(plan: &PlanReply) -> String {
    let mut sections = Vec::new();
    let in_use = [("enrolled", &plan.removed_enrolled), ("user data printed", &plan.removed_printed)];
    let in_use = in_use.iter().filter(|(_, nodes)| !nodes.is_empty());
    let enrolled: &str =
        &in_use.map(|(why, nodes)| format!(" ({why}, so this needs --yes: {nodes})")).collect::<String>();
    let readdressed = ("give another address to", &plan.readdressed, "");
    for (verb, nodes, remark) in [("add", &plan.added, ""), ("remove", &plan.removed, enrolled), readdressed] {
        sections.extend((!nodes.is_empty()).then(|| format!("{verb} {nodes}{remark}\n")));
    }
    let mut shown = HashSet::new();
    let mut once = |change: &Difference| {
        let text = difference(change);
        match text.lines().count() > LONGEST_REPEATED_DIFF && !shown.insert(change.encode_to_vec()) {
            true => format!("{}: as above\n", text.lines().next().unwrap_or_default()),
            false => text,
        }
    };
    let mut section =
        |heading: String, changes: &[Difference]| heading + &changes.iter().map(&mut once).collect::<String>();
    sections.extend((!plan.cluster.is_empty()).then(|| section("change the cluster\n".into(), &plan.cluster)));
    sections.extend(plan.secrets.iter().map(|name| format!("store a new value of the secret {name}\n")));
    for group in &plan.groups {
        let example = group.example.as_ref().map(|node| format!(", as shown for {node}")).unwrap_or_default();
        let varied = group.varied.iter().map(|path| format!("  ! {} differs from node to node\n", visible(path)));
        sections
            .push(section(format!("change {}{example}\n", group.nodes), &group.changes) + &varied.collect::<String>());
    }
    if sections.is_empty() {
        sections.push("No node would change.\n".into());
    }
    sections.extend(plan.refusals.iter().map(|why| format!("`muster apply` would refuse: {why}\n")));
    let user_data = match plan.user_data.as_str() {
        "" => "No user data would differ.".into(),
        names => format!("The user data of {names} would differ. Existing machines need no rebuild."),
    };
    sections.push(format!("{user_data} This is against generation {}.\n", plan.generation));
    sections.join("\n")
}

fn difference(change: &Difference) -> String {
    let path = plain_text(&change.path.join(" "), LONGEST_LINE);
    let (before, after) = (change.before.as_deref(), change.after.as_deref());
    let sign = before.map_or('+', |_| if after.is_some() { '~' } else { '-' });
    if [before, after].iter().flatten().any(|text| text.contains('\n')) {
        let diff = TextDiff::from_lines(before.unwrap_or_default(), after.unwrap_or_default());
        let diff = diff.unified_diff().context_radius(2).to_string();
        let lines: String = diff.lines().take(LONGEST_DIFF).map(|line| format!("      {}\n", visible(line))).collect();
        let rest = match diff.lines().skip(LONGEST_DIFF).count() {
            0 => String::new(),
            more => format!("      and {more} more lines, which `-o json` has\n"),
        };
        return format!("  {sign} {path}\n{lines}{rest}");
    }
    if let Some(summary) = before.zip(after).and_then(|(before, after)| list_difference(before, after)) {
        return format!("  ~ {path}: {summary}\n");
    }
    let values: Vec<_> = [before, after].into_iter().flatten().map(visible).collect();
    format!("  {sign} {path}: {}\n", values.join(" -> "))
}

/// For lists of networks that are too long to show.
fn list_difference(before: &str, after: &str) -> Option<String> {
    let read = |json| serde_json::from_str::<Vec<IpNet>>(json).ok();
    let (old, new) = read(before).zip(read(after)).filter(|_| before.len().max(after.len()) > LONGEST_WHOLE_LIST)?;
    let only_in = |verb: &str, one: &[IpNet], other: &[IpNet]| {
        let other: HashSet<_> = other.iter().collect();
        let items: Vec<_> = one.iter().filter(|item| !other.contains(item)).map(ToString::to_string).collect();
        (!items.is_empty()).then(|| format!("{verb} {}", visible(&items.join(", "))))
    };
    let changes: Vec<_> = [only_in("adds", &new, &old), only_in("removes", &old, &new)].into_iter().flatten().collect();
    (!changes.is_empty()).then(|| changes.join("; "))
}

/// Keeps a line's indentation.
fn visible(line: &str) -> String {
    let indent = line.len() - line.trim_start_matches(' ').len();
    format!("{}{}", &line[..indent], plain_text(line, LONGEST_LINE))
}
