//! `muster doctor`: looks at what the controller depends on, from where it runs.

mod files;
pub mod machine;

use std::{collections::BTreeSet, sync::Arc, time::Instant};

use anyhow::Result;
use muster_proto::{
    Endpoint,
    v1::{Checkup, Finding},
};
use tokio::task::JoinSet;

use self::Verdict::{Fail, Good, Skip, Warn};
use super::Cluster;
use crate::{
    agents::{ARCHITECTURES, Agents},
    clock,
    dial::dial,
    directory,
    inventory::Backend,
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

impl Cluster {
    pub async fn doctor(self: &Arc<Self>, agents: &Agents) -> Result<Checkup> {
        self.require_here()?;
        let last_applied = async {
            self.catch_up().await?;
            anyhow::Ok(self.store.read().await?.generations().await?.last().map_or(0, |last| last.applied_at))
        };
        let last_applied = last_applied.await;
        let (addresses, clock, directory) = tokio::join!(
            self.check_addresses(),
            machine::clock(clock::now(), *last_applied.as_ref().unwrap_or(&0)),
            async { if last_applied.is_ok() { self.check_directory().await } else { Vec::new() } }
        );
        let mut findings = [vec![self.check_daemon()], addresses, vec![clock], directory].concat();
        let store = match last_applied {
            Ok(_) => {
                let agents = self.check_agents(agents).await;
                findings.extend(agents.unwrap_or_else(|error| vec![or_failure("agent", Err(error))]));
                findings.push(or_failure("secrets", self.check_secrets().await));
                self.check_store().await
            }
            Err(error) => {
                findings.extend(["directory", "agent", "secrets"].map(|check| Skip.of(check, "needs the database")));
                Err(error)
            }
        };
        findings.extend([
            machine::files(machine::file_limit(), self.inventory().nodes.len() as u64),
            or_failure("database", store),
            self.check_key(),
            or_failure("state", machine::privacy(&self.directory)),
        ]);
        Ok(Checkup { findings })
    }

    fn check_daemon(&self) -> Finding {
        match self.serving {
            None => Warn.of("controller", format!("not running; {}", self.how_to_start())),
            Some(_) if self.world().paused => {
                Warn.of("controller", "paused after a restore; `muster apply` resumes it")
            }
            Some(_) => Good.of("controller", concat!("running, version ", env!("CARGO_PKG_VERSION"))),
        }
    }

    async fn check_addresses(self: &Arc<Self>) -> Vec<Finding> {
        let mut checks = JoinSet::new();
        for (place, endpoint) in self.inventory().controllers.iter().cloned().enumerate() {
            let cluster = self.clone();
            checks.spawn(async move { (place, cluster.check_address(endpoint).await) });
        }
        let mut findings = checks.join_all().await;
        findings.sort_by_key(|(place, _)| *place);
        findings.into_iter().map(|(_, finding)| finding).collect()
    }

    async fn check_address(&self, endpoint: Endpoint) -> Finding {
        if self.serving.is_none() {
            return match tokio::net::lookup_host(endpoint.to_string()).await {
                Ok(_) => Skip.of("address", format!("{endpoint} can be tried once the controller runs")),
                Err(error) => Fail.of("address", format!("{endpoint} does not resolve: {error}")),
            };
        }
        match dial(&endpoint, self.keys.root.certificate(), None).await {
            Ok(_) => Good.of("address", format!("{endpoint} leads to this cluster's controller")),
            Err(error) => Fail.of("address", format!("{error:#}")),
        }
    }

    async fn check_directory(self: &Arc<Self>) -> Vec<Finding> {
        let inventory = self.inventory();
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
        let mut connection = match self.bind(&inventory, Instant::now()).await {
            Ok(connection) => connection,
            Err(error) => return vec![Fail.of("directory", format!("{error:#}"))],
        };
        let server = connection.route.server.clone();
        let skew = connection.time_ms().await.map(|theirs| theirs.abs_diff(clock::now_ms()));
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

    async fn check_agents(&self, agents: &Agents) -> Result<Vec<Finding>> {
        let reports = self.store.read().await?.reports(None).await?;
        let in_use: BTreeSet<_> =
            reports.into_values().filter_map(|row| Some(row.report.agent?.architecture)).collect();
        let mut findings = Vec::new();
        for architecture in ARCHITECTURES {
            let path = agents.find(architecture).unwrap_or_default();
            let path = path.display();
            findings.extend(match agents.load(architecture).await {
                Ok(Some(program)) if program.runs_on(architecture) => {
                    Some(Good.of("agent", format!("{architecture}: {path}")))
                }
                Ok(Some(_)) => Some(Fail.of("agent", format!("{path} is not a Linux program for {architecture}"))),
                Ok(None) if in_use.contains(architecture) => {
                    Some(Warn.of(
                        "agent",
                        format!("nodes run on {architecture}, and there is no muster-agent-{architecture}"),
                    ))
                }
                Ok(None) => None,
                Err(error) => Some(Fail.of("agent", format!("read {path}: {error}"))),
            });
        }
        if findings.is_empty() {
            let detail =
                "there is none to hand out, so only images that have one will work; see `muster serve --agents`";
            findings.push(Warn.of("agent", detail));
        }
        Ok(findings)
    }

    async fn check_secrets(&self) -> Result<Finding> {
        Ok(match self.unset_secrets(&self.inventory()).await?.as_slice() {
            [] => Good.of("secrets", "all are set"),
            unset => Warn.of("secrets", format!("not set: {}; run `muster secret set NAME`", words::list(unset))),
        })
    }
}
