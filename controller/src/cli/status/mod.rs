//! `muster status`.

mod picture;
#[cfg(test)]
mod tests;

use std::ops::ControlFlow;

use anyhow::{Result, bail};
use clap::builder::PossibleValuesParser;
use muster_proto::v1::{ClusterStatus, Selection, StatusRequest};

use super::{
    Output, Target,
    screen::{BAD, Redrawn, Screen},
    values::SomeNodes,
};
use crate::{
    client::watch::{self, News},
    console,
    failure::bad_input,
    summary::{groups, notices},
};

pub use picture::Picture;

#[derive(clap::Args)]
pub struct Options {
    #[command(flatten)]
    nodes: SomeNodes,
    /// Show only nodes that have one of these roles
    #[arg(long, value_name = "ROLE", value_delimiter = ',')]
    role: Vec<String>,
    /// Show only nodes in one of these states
    #[arg(long, value_name = "STATE", value_delimiter = ',', value_parser = PossibleValuesParser::new(filters()))]
    only: Vec<String>,
    /// List every cause and every node, without shortening
    #[arg(long)]
    all: bool,
    /// Keep the display up to date until interrupted
    #[arg(short, long)]
    watch: bool,
}

fn filters() -> Vec<&'static str> {
    groups::ORDER.iter().map(|state| state.word()).chain(["offline", "held"]).collect()
}

pub async fn run(target: &Target, options: Options, output: Output) -> Result<()> {
    let Options { nodes, role, only, all, watch } = options;
    let typed = target.state.path().to_string_lossy();
    if filters().contains(&&*typed) && !target.state.path().exists() {
        bail!(bad_input(format!("--state names the state directory; for nodes in a state, write --only {typed}")));
    }
    let roles: Vec<String> = role.iter().map(|role| role.trim_start_matches('@').to_owned()).collect();
    let by_role = Selection { sets: roles.iter().map(|role| format!("@{role}")).collect(), is_single: false };
    let mut selection = Selection::from(nodes);
    if selection.sets.is_empty() {
        selection = by_role;
    } else if !roles.is_empty() {
        // Only the controller can tell a misspelt role from one that these nodes lack.
        let request = StatusRequest { selection: Some(by_role), without_steps: true, ..Default::default() };
        target.call(async |client| client.get_status(request).await).await?;
    }
    let request =
        StatusRequest { selection: Some(selection), without_steps: output == Output::Text, ..Default::default() };
    let narrow = |mut status: ClusterStatus| {
        status.nodes.retain(|node| {
            let is_in = |state: &String| {
                state == node.state().word()
                    || state == "offline" && groups::is_offline(node)
                    || state == "held" && node.hold.is_some()
            };
            let has = |role: &String| role == "all" || node.roles.contains(role);
            (only.is_empty() || only.iter().any(is_in)) && (roles.is_empty() || roles.iter().any(has))
        });
        status
            .pools
            .retain(|pool| only.is_empty() || status.nodes.iter().any(|it| it.pool.as_ref() == Some(&pool.name)));
        status
    };
    if watch {
        return keep_showing(target, request, narrow, all, output).await;
    }
    let status = narrow(target.call(async |client| client.get_status(request).await).await?);
    output.result(&status, || Picture { screen: Screen::stdout(), shows_all: all }.whole(&status))?;
    notices::caveat(&status).into_iter().for_each(console::note);
    Ok(())
}

async fn keep_showing(
    target: &Target,
    request: StatusRequest,
    narrow: impl Fn(ClusterStatus) -> ClusterStatus,
    shows_all: bool,
    output: Output,
) -> Result<()> {
    let (mut redrawn, mut last) = (Redrawn::default(), String::new());
    let show = |news: News| {
        let screen = if output == Output::Json { Screen::FILE } else { Screen::stdout() };
        let text = match news.map(&narrow) {
            Ok(status) if output == Output::Json => serde_json::to_string(&status)? + "\n",
            Ok(status) => {
                let ending = notices::caveat(&status).map(|caveat| caveat + "\n").unwrap_or_default();
                last = Picture { screen, shows_all: shows_all && !screen.is_terminal() }.whole(&status);
                [last.as_str(), &ending, if screen.is_terminal() { "" } else { "\n" }].concat()
            }
            Err(error) if screen.is_terminal() => {
                last.clone() + &screen.hanging("", &format!("out of date: {error}"), BAD)
            }
            Err(_) => return Ok(ControlFlow::Continue(())),
        };
        let is_read = redrawn.update(screen, text).map_or(Ok(true), console::deliver)?;
        Ok(if is_read { ControlFlow::Continue(()) } else { ControlFlow::Break(()) })
    };
    watch::watch(target, request, show).await
}
