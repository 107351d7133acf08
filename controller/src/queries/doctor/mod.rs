//! `muster doctor`: looks at what the controller depends on, from where it runs.

mod files;
pub mod machine;

use std::{collections::BTreeSet, sync::Arc};

use anyhow::Result;
pub use files::unopened;
use muster_inventory::Backend;
use muster_proto::{
    Endpoint,
    v1::{Checkup, Finding},
};
use tokio::task::JoinSet;

use self::{
    Verdict::{Fail, Good, Skip, Warn},
    files::{check_key, check_store},
};
use super::secrets::unset_secrets;
use crate::{
    agents::{ARCHITECTURES, Agents},
    core::View,
    dial::dial,
    directory::{self, Connection},
    words,
};

/// Kerberos gives up at five minutes.
const WORRYING_SKEW_MS: u64 = 60_000;
const FATAL_SKEW_MS: u64 = 300_000;

#[derive(Clone, Copy)]
enum Verdict {
    Good,
    Warn,
    Fail,
    Skip,
}

impl Verdict {
    fn of(self, check: &str, detail: impl Into<String>) -> Finding {
        let verdict = match self {
            Good => "ok",
            Warn => "warn",
            Fail => "fail",
            Skip => "skip",
        };
        Finding { check: check.into(), verdict: verdict.into(), detail: detail.into() }
    }
}

/// A check that cannot be made has failed, and the others still count.
fn or_failure(check: &str, outcome: Result<Finding>) -> Finding {
    outcome.unwrap_or_else(|error| Fail.of(check, format!("{error:#}")))
}

/// `login` logs in to the directory, if there is one to join. It is passed in because it may have to write.
pub async fn doctor(
    view: &Arc<View>,
    agents: &Agents,
    login: impl Future<Output = Result<Connection>>,
) -> Result<Checkup> {
    view.require_here()?;
    let last_applied = async {
        view.catch_up().await?;
        anyhow::Ok(view.read().await?.generations().await?.last().map_or(0, |last| last.applied_at))
    };
    let last_applied = last_applied.await;
    let (addresses, clock, directory) = tokio::join!(
        check_addresses(view),
        machine::clock(view.clock.now(), *last_applied.as_ref().unwrap_or(&0)),
        async { if last_applied.is_ok() { check_directory(view, login).await } else { Vec::new() } }
    );
    let mut findings = [vec![check_daemon(view)], addresses, vec![clock], directory].concat();
    let store = match last_applied {
        Ok(_) => {
            let agents = check_agents(view, agents).await;
            findings.extend(agents.unwrap_or_else(|error| vec![or_failure("agent", Err(error))]));
            findings.push(or_failure("secrets", check_secrets(view).await));
            check_store(view).await
        }
        Err(error) => {
            findings.extend(["directory", "agent", "secrets"].map(|check| Skip.of(check, "needs the database")));
            Err(error)
        }
    };
    findings.extend([
        machine::files(machine::file_limit(), view.inventory().nodes.len() as u64),
        or_failure("database", store),
        check_key(view),
        or_failure("state", machine::privacy(&view.directory)),
    ]);
    Ok(Checkup { findings })
}

fn check_daemon(view: &View) -> Finding {
    if !view.is_daemon() {
        Warn.of("controller", format!("not running; {}", view.how_to_start()))
    } else if view.snapshot().paused {
        Warn.of("controller", "paused after a restore; `muster apply` resumes it")
    } else {
        Good.of("controller", concat!("running, version ", env!("CARGO_PKG_VERSION")))
    }
}

async fn check_addresses(view: &Arc<View>) -> Vec<Finding> {
    let mut checks = JoinSet::new();
    for (place, endpoint) in view.inventory().controllers.iter().cloned().enumerate() {
        let view = view.clone();
        checks.spawn(async move { (place, check_address(&view, endpoint).await) });
    }
    let mut findings = checks.join_all().await;
    findings.sort_by_key(|(place, _)| *place);
    findings.into_iter().map(|(_, finding)| finding).collect()
}

async fn check_address(view: &View, endpoint: Endpoint) -> Finding {
    if !view.is_daemon() {
        return match tokio::net::lookup_host(endpoint.to_string()).await {
            Ok(_) => Skip.of("address", format!("{endpoint} can be tried once the controller runs")),
            Err(error) => Fail.of("address", format!("{endpoint} does not resolve: {error}")),
        };
    }
    match dial(&endpoint, view.keys().root.certificate(), None).await {
        Ok(_) => Good.of("address", format!("{endpoint} leads to this cluster's controller")),
        Err(error) => Fail.of("address", format!("{error:#}")),
    }
}

async fn check_directory(view: &View, login: impl Future<Output = Result<Connection>>) -> Vec<Finding> {
    let inventory = view.inventory();
    let Some(settings) = &inventory.directory else { return vec![Skip.of("directory", "the inventory has none")] };
    if let Backend::Ldap(ldap) = &settings.backend {
        let mut findings = Vec::new();
        for server in &ldap.servers {
            // Only nodes need to reach it.
            findings.push(match directory::connect(&server.host, server.port).await {
                Ok(_) => Good.of("directory", format!("{} answers on port {}", server.host, server.port)),
                Err(error) => Warn.of("directory", format!("{error:#}")),
            });
        }
        return findings;
    }
    let mut connection = match login.await {
        Ok(connection) => connection,
        Err(error) => return vec![Fail.of("directory", format!("{error:#}"))],
    };
    let server = connection.route.server.clone();
    let skew = connection.time_ms().await.map(|theirs| theirs.abs_diff(view.clock.now_ms()));
    let clocks = skew.map(|skew| {
        let verdict = match skew {
            ..WORRYING_SKEW_MS => Good,
            WORRYING_SKEW_MS..FATAL_SKEW_MS => Warn,
            FATAL_SKEW_MS.. => Fail,
        };
        verdict.of("clock", format!("{} s from that of {server}", skew / 1000))
    });
    clocks.into_iter().chain([Good.of("directory", format!("{server} accepts the join account"))]).collect()
}

async fn check_agents(view: &View, agents: &Agents) -> Result<Vec<Finding>> {
    let reports = view.read().await?.reports(None).await?;
    let in_use: BTreeSet<_> =
        reports.into_values().filter_map(|row| Some(row.unpack().report.agent?.architecture)).collect();
    let mut findings = Vec::new();
    for architecture in ARCHITECTURES {
        let path = agents.find(architecture).unwrap_or_default();
        let path = path.display();
        findings.extend(match agents.load(architecture).await {
            Ok(Some(program)) if program.runs_on(architecture) => {
                Some(Good.of("agent", format!("{architecture}: {path}")))
            }
            Ok(Some(_)) => Some(Fail.of("agent", format!("{path} is not a Linux program for {architecture}"))),
            Ok(None) if in_use.contains(architecture) => Some(
                Warn.of("agent", format!("nodes run on {architecture}, and there is no muster-agent-{architecture}")),
            ),
            Ok(None) => None,
            Err(error) => Some(Fail.of("agent", format!("read {path}: {error}"))),
        });
    }
    if findings.is_empty() {
        let detail = "there is none to hand out, so only images that have one will work; see `muster serve --agents`";
        findings.push(Warn.of("agent", detail));
    }
    Ok(findings)
}

async fn check_secrets(view: &View) -> Result<Finding> {
    Ok(match unset_secrets(view, &view.inventory()).await?.as_slice() {
        [] => Good.of("secrets", "all are set"),
        unset => Warn.of("secrets", format!("not set: {}; run `muster secret set NAME`", words::list(unset))),
    })
}
