//! A server of the cluster's own directory: a Samba domain controller, its accounts, and its link to the other servers.
//!
//! Samba serves no DNS. Nodes find the servers in `/etc/hosts`, so a server that is down slows no other look-up.

mod accounts;
mod changes;
#[cfg(test)]
mod changes_tests;
mod config;
mod copy;
mod domain;
mod master_roles;
mod replication;

use std::time::Duration;

use anyhow::{Context as _, Result, ensure};
use muster_proto::{
    Spec, StepName,
    spec::{HostedServer, Samba},
};

use super::{Step, time};
use crate::{
    engine::{Dependency, Key, after, needs},
    host::Family,
    plan::{Context, Plan},
};

pub const STEP: Step = Step {
    packages,
    period: |_, item| match item {
        // The controller may have been restored, and have forgotten who has the domain.
        Samba::DOMAIN => Some(Duration::from_secs(60)),
        Samba::REPLICATION => Some(Duration::from_secs(10)),
        _ => None,
    },
    parallel: true,
    unsafe_to_interrupt: true,
    ..Step::new(StepName::Samba, items, plan)
};

fn items(context: &Context) -> Vec<String> {
    let all = [Samba::DOMAIN, Samba::ACCOUNTS, Samba::REPLICATION];
    context.desired.spec.samba.iter().flat_map(|_| all).map(String::from).collect()
}

fn packages(context: &Context, item: &str, family: Family) -> Vec<&'static str> {
    if item != Samba::DOMAIN || family != Family::Debian {
        return Vec::new();
    }
    // Ubuntu 22.04 has no package for a domain controller.
    if context.host.read_text("/etc/os-release").is_ok_and(|text| text.contains("CODENAME=jammy")) {
        return vec!["samba", "samba-dsdb-modules", "samba-vfs-modules", "winbind"];
    }
    vec!["samba-ad-dc", "samba-ad-provision"]
}

pub fn dependencies(item: &str, of_path: impl Fn(&str) -> Vec<Dependency>) -> Vec<Dependency> {
    match item {
        // Its database may be meant for a disk of its own.
        Samba::DOMAIN => {
            [of_path("/var/lib/samba/private"), vec![after(StepName::Hosts), after(time::clock_key())]].concat()
        }
        _ => vec![needs(Key::new(StepName::Samba, Samba::DOMAIN))],
    }
}

/// For the firewall of a node that stops being a server, and must stay open until it has.
pub fn before_closing_ports(spec: &Spec) -> Option<Dependency> {
    spec.samba.is_none().then(|| after(Key::new(StepName::Samba, Samba::DOMAIN)))
}

/// For a server that users also log in to.
pub fn before_logins() -> [Dependency; 2] {
    [needs(Key::new(StepName::Samba, Samba::DOMAIN)), after(Key::new(StepName::Samba, Samba::ACCOUNTS))]
}

fn own<'a>(spec: &Spec, samba: &'a Samba) -> Result<&'a HostedServer> {
    samba.hosted.server(&spec.name).context("this node is not among the directory's servers")
}

fn plan(plan: &mut Plan) -> Result<()> {
    let item = plan.key.item.as_str();
    let Some(samba) = &plan.spec.samba else {
        if item == Samba::DOMAIN {
            return domain::plan_end(plan);
        }
        plan.remember(None);
        return Ok(());
    };
    ensure!(
        plan.host.family()? == Family::Debian,
        "a server of a hosted directory needs Debian or Ubuntu, since RHEL's Samba cannot be a domain controller; \
         launch this node from such an image, or name another in `directory.servers`"
    );
    match item {
        Samba::DOMAIN => domain::plan(plan, samba),
        Samba::ACCOUNTS => accounts::plan(plan, samba),
        _ => replication::plan(plan, samba),
    }
}
