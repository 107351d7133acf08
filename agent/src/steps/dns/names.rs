//! The names that a working node needs, and that a change of its resolver must not take away.

use std::{collections::BTreeSet, net::IpAddr, time::Duration};

use anyhow::{Result, bail};
use muster_proto::spec::Source;

use crate::{
    host::{Command, Host, name_server},
    plan::Plan,
    state::Purpose,
    steps::{directory, joined, services},
};

const LOOKUP_DEADLINE: Duration = Duration::from_secs(20);

/// Of each list, one name is enough.
#[derive(Default)]
pub struct Needed {
    directory: Vec<String>,
    others: BTreeSet<Vec<String>>,
}

impl Needed {
    /// Those that resolve now, so that a resolver which is broken already can always be changed.
    pub fn now(plan: &Plan) -> Result<Self> {
        // A trial that was cut short has left the new settings in place, and they prove nothing.
        let is_resumed = !plan.context.ledger.snapshot(plan.key, Purpose::Untested)?.is_empty();
        let working = |mut names: Vec<String>| {
            names.retain(|name| name.parse::<IpAddr>().is_err() && !is_in_hosts(plan.host, name));
            if is_resumed || any_resolves(plan.host, &names) { names } else { Vec::new() }
        };
        let mut others = BTreeSet::new();
        if services::has_been_ready(plan.context) {
            let spec = plan.spec;
            others.insert(spec.controllers.iter().map(|endpoint| endpoint.host.to_string()).collect());
            others.extend(spec.time.iter().map(|time| time.servers.iter().map(ToString::to_string).collect()));
            let shares = spec.mounts.values().filter(|mount| matches!(mount.source, Source::Nfs(_) | Source::Smb(_)));
            others.extend(shares.map(|mount| Vec::from_iter(mount.source.server())));
        }
        Ok(Self {
            directory: working(directory::server_names(plan.context)),
            others: others.into_iter().map(working).filter(|names| !names.is_empty()).collect(),
        })
    }

    pub fn is_empty(&self) -> bool {
        self.directory.is_empty() && self.others.is_empty()
    }

    /// Asks the servers themselves for the directory, so that a mistake costs no login however often it is retried.
    /// Other names may be routed past them, to the servers of a link.
    pub fn ask_first(&self, servers: &[IpAddr]) -> Result<()> {
        // A short name is found only with the search domains.
        if servers.is_empty() || self.directory.is_empty() || self.directory.iter().any(|name| !name.contains('.')) {
            return Ok(());
        }
        // As for a resolver, the first server that answers has the last word.
        let is_known = |name: &String| servers.iter().find_map(|server| name_server::knows((*server, 53).into(), name));
        if !self.directory.iter().any(|name| is_known(name) == Some(true)) {
            bail!(
                "the directory ({}) cannot be found through {}, so the earlier name servers stay: check `dns.servers`",
                self.directory.join(", "),
                joined(servers, ", ")
            );
        }
        Ok(())
    }

    pub fn require(&self, host: &Host) -> Result<()> {
        let mut lists = [&self.directory].into_iter().chain(&self.others).filter(|names| !names.is_empty());
        // A resolver that has just restarted may lose the first question.
        match lists.find(|names| !any_resolves(host, names) && !any_resolves(host, names)) {
            Some(names) => bail!("with the new `dns`, this node cannot resolve {}", names.join(" or ")),
            None => Ok(()),
        }
    }
}

fn finds(host: &Host, arguments: &[&str]) -> bool {
    let getent = Command::new("getent", arguments.iter().copied()).deadline(LOOKUP_DEADLINE);
    host.output(&getent).is_ok_and(|output| output.status.success())
}

fn is_in_hosts(host: &Host, name: &str) -> bool {
    finds(host, &["--service=files", "hosts", "--", name])
}

fn any_resolves(host: &Host, names: &[String]) -> bool {
    names.iter().any(|name| finds(host, &["ahosts", "--", name]))
}
