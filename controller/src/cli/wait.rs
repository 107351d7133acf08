//! `muster wait`.

use std::{
    cell::Cell,
    collections::HashSet,
    io::{self, Write},
    ops::ControlFlow,
    time::Duration,
};

use anyhow::{Result, bail};
use muster_proto::{
    nodeset,
    v1::{ClusterStatus, NodeState, NodeStatus, PoolStatus, Rollout, StatusRequest},
};
use tokio::time::{Instant, sleep, sleep_until};

use super::{
    Output, Target,
    screen::{Redrawn, Screen},
    status::Picture,
    values::{SomeNodes, duration},
};
use crate::{
    client::watch::{News, RETRY, watch},
    console,
    failure::Silence,
    summary::{abbreviated, groups, notices},
};

/// However short the timeout, the controller gets this long for its first answer, and as long to confirm it.
const TIME_TO_ANSWER: Duration = Duration::from_secs(3);
const SHORTEST_PROBE: Duration = Duration::from_secs(1);

#[derive(clap::Args)]
pub struct Options {
    #[command(flatten)]
    nodes: SomeNodes,
    /// Give up after this long
    #[arg(long, default_value = "15m", value_name = "D", value_parser = duration)]
    timeout: Duration,
    /// Accept a node that is offline if its last report was ready
    #[arg(long)]
    allow_offline: bool,
}

/// What counts as ready.
#[derive(Clone, Copy, Default)]
pub struct Goal {
    allows_offline: bool,
}

pub async fn run(target: &Target, options: Options, output: Output) -> Result<()> {
    let (selection, goal) = (Some(options.nodes.into()), Goal { allows_offline: options.allow_offline });
    let request = StatusRequest { selection, without_steps: output == Output::Text, ..StatusRequest::default() };
    let status = follow(target, request, goal, options.timeout).await?;
    let held = nodeset::fold(status.nodes.iter().filter(|node| node.hold.is_some()).map(|node| node.name.as_str()));
    if !held.is_empty() {
        console::note(format_args!("Note: these are held, and are passed over: {}.", abbreviated(&held, 200)));
    }
    if goal.is_reached(&status) {
        output.result(&status, || Picture::on(Screen::stdout()).whole(&status))?;
        notices::caveat(&status).into_iter().for_each(console::note);
        return Ok(());
    }
    output.json(&status)?;
    let rows = Picture::on(Screen::stderr()).rows(groups::exact(goal.awaited(&status)), 1);
    let faults = goal.short_pools(&status).map(notices::describe_pool);
    let wave = open_wave(&status).map(|it| format!("  wave {} of {} has not passed yet\n", it.wave, it.waves));
    let halt = status.rollout.iter().filter(|it| !it.halted.is_empty()).map(|it| notices::describe_rollout(it) + "\n");
    let reasons: String =
        [rows].into_iter().chain(wave).chain(halt).chain(faults).chain(notices::caveat(&status)).collect();
    bail!("not ready after {}:\n{}", humantime::format_duration(options.timeout), reasons.trim_end())
}

impl Goal {
    fn accepts(self, node: &NodeStatus) -> bool {
        node.state() == NodeState::Ready && (node.online || self.allows_offline && !node.contested)
    }

    /// Nodes that are revoked, or off by design, hold nothing up, unless there are no others. Held nodes never do.
    fn awaited(self, status: &ClusterStatus) -> impl Iterator<Item = &NodeStatus> + Clone {
        let is_any_left = status.nodes.iter().any(|node| node.expected || self.accepts(node));
        let counts = move |node: &NodeStatus| node.expected || !is_any_left && node.state() != NodeState::Pending;
        status.nodes.iter().filter(move |node| counts(node) && !self.accepts(node) && node.hold.is_none())
    }

    fn short_pools(self, status: &ClusterStatus) -> impl Iterator<Item = &PoolStatus> {
        status.pools.iter().filter(move |pool| {
            let members = status.nodes.iter().filter(|node| node.pool.as_ref() == Some(&pool.name));
            members.filter(|node| self.accepts(node)).count() < pool.min as usize
        })
    }

    pub fn is_reached(self, status: &ClusterStatus) -> bool {
        let can_tell = (status.serving || self.allows_offline) && !status.paused && status.fault.is_empty();
        can_tell
            && self.awaited(status).next().is_none()
            && self.short_pools(status).next().is_none()
            && open_wave(status).is_none()
    }
}

/// The wave that these nodes are in, while it may yet halt.
fn open_wave(status: &ClusterStatus) -> Option<&Rollout> {
    let rollout = status.rollout.as_ref().filter(|rollout| status.serving && rollout.halted.is_empty())?;
    let names: HashSet<_> = nodeset::expand(&rollout.nodes).ok()?.into_iter().collect();
    status.nodes.iter().any(|node| names.contains(&node.name)).then_some(rollout)
}

/// Returns the status that was ready, or else the last before the time ran out.
pub async fn follow(target: &Target, request: StatusRequest, goal: Goal, timeout: Duration) -> Result<ClusterStatus> {
    let (started, mut redrawn) = (Instant::now(), Redrawn::default());
    let deadline = started + timeout;
    let mut show = |text| redrawn.update(Screen::stderr(), text).map(|text| io::stderr().write_all(text.as_bytes()));
    let mut last: News = Err(Silence.to_string());
    let has_heard = Cell::new(false);
    let expiry = async || {
        sleep_until(deadline).await;
        if !has_heard.get() {
            sleep_until(started + TIME_TO_ANSWER).await;
        }
    };
    let outcome = loop {
        let hear = |news: News| {
            has_heard.set(true);
            if news.as_ref().is_ok_and(|status| goal.is_reached(status)) {
                return Ok(ControlFlow::Break(news.ok()));
            }
            if let Ok(status) = &news {
                show(
                    Picture::on(Screen::stderr())
                        .progress(status.nodes.iter().filter(|node| node.expected && node.hold.is_none())),
                );
            }
            last = news;
            Ok(if Instant::now() < deadline { ControlFlow::Continue(()) } else { ControlFlow::Break(None) })
        };
        let watched = tokio::select! {
            watched = watch(target, request.clone(), hear) => watched,
            () = expiry() => Ok(None),
        };
        match watched {
            Ok(Some(status)) if !status.serving => break Ok(status),
            Ok(Some(_)) => {}
            Err(error) if !error.is::<Silence>() => break Err(error),
            Err(_) if Instant::now() < deadline => continue,
            _ => break last.map_err(anyhow::Error::msg),
        }
        last = confirm(target, &request, deadline).await;
        if last.as_ref().is_ok_and(|status| goal.is_reached(status)) || Instant::now() + RETRY >= deadline {
            break last.map_err(anyhow::Error::msg);
        }
        sleep(RETRY).await;
    };
    show(String::new());
    outcome
}

/// Has the controller ask every node whether it is still there.
async fn confirm(target: &Target, request: &StatusRequest, deadline: Instant) -> News {
    let patience = deadline.saturating_duration_since(Instant::now()).max(SHORTEST_PROBE);
    let request =
        StatusRequest { probe_ms: Some(patience.as_millis().try_into().unwrap_or(u32::MAX)), ..request.clone() };
    let call = target.call(async |client| client.get_status(request).await);
    let answer = tokio::time::timeout(patience + TIME_TO_ANSWER, call).await;
    answer.map_err(|_| Silence.to_string())?.map_err(|error| format!("{error:#}"))
}
