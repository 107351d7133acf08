//! Gets this machine a copy of the domain, as the controller directs, and keeps Samba serving it.

use std::{
    thread,
    time::{Duration, Instant, SystemTime},
};

use anyhow::{Result, bail};
use muster_proto::{
    DnsName,
    spec::{HostedServer, Samba},
    v1::{DomainGrant, DomainTask},
};

use super::{
    config,
    copy::{self, Copy, Stage, waiting},
    own,
};
use crate::{
    host::{
        Command, Host, clock, network,
        samba::Database,
        systemd::{Unit, systemctl},
    },
    plan::Plan,
    steps::directory::kerberos,
};

pub const UNIT: &str = "samba-ad-dc.service";
/// The packages start these, and they would take the domain controller's ports.
const FILE_SERVER_UNITS: [&str; 3] = ["smbd.service", "nmbd.service", "winbind.service"];
const LDAP_PORT: u16 = 389;
/// Members move to the other servers at once, and those fetch changes every ten seconds.
const HANDOVER_MS: u64 = 30_000;
const RESTART_TURN: Duration = Duration::from_secs(30);
const START_DEADLINE: Duration = Duration::from_secs(180);

pub fn plan(plan: &mut Plan, samba: &Samba) -> Result<()> {
    let (host, own) = (plan.host, own(plan.spec, samba)?);
    let copy = Copy::find(host)?.filter(|copy| copy.domain == samba.domain && copy.stage != Stage::Begun);
    let is_claimed = copy.as_ref().is_some_and(|copy| copy.stage == Stage::Claimed);
    let lacks_certificate = copy.is_none() || !config::has_certificate(host);
    let wants_certificate = lacks_certificate || config::has_outdated_certificate(host, samba)?;
    let grant =
        match copy::claim(plan.context, samba, copy.as_ref().map_or("", |copy| &copy.founding), wants_certificate) {
            Ok(grant) => Some(grant),
            // A server must come up while the controller is away.
            Err(_) if is_claimed && !wants_certificate => None,
            Err(error) if is_claimed && !lacks_certificate => {
                plan.late_failure(error);
                None
            }
            Err(error) => return Err(error),
        };
    let units = Unit::find_all(host, &[&[UNIT][..], &FILE_SERVER_UNITS].concat())?;
    for unit in units.iter().skip(1).filter(|unit| unit.state.active || unit.state.enabled) {
        plan.run(systemctl("disable --now", &[&unit.id]));
    }
    let is_kept = grant.as_ref().is_none_or(|grant| grant.task() == DomainTask::Keep);
    if !is_kept && units.first().is_some_and(|unit| unit.state.active || unit.state.enabled) {
        plan.run(systemctl("disable --now", &[UNIT]));
    }
    config::plan(plan, samba, own, grant.as_ref())?;
    plan.keep(kerberos::CONFIG, false);
    plan.remember(None);
    match (copy, grant) {
        (Some(copy), _) if is_kept => {
            if !is_claimed {
                plan.call("record that the controller knows of this copy", move |context| {
                    Copy { stage: Stage::Claimed, ..copy }.record(&context.host)
                });
            }
            if units.first().is_some_and(|unit| unit.is_masked) {
                plan.run(systemctl("unmask", &[UNIT]));
            }
            let (changed, domain) = (plan.finish_files()?, samba.domain.clone());
            // Samba reads this anew each time, so a change of the servers needs no restart.
            kerberos::plan(plan, &domain)?;
            let is_running = units.first().is_some_and(|unit| unit.state.active);
            let only_certificate = changed && is_running && wants_certificate && config::is_current(host, samba, own)?;
            if only_certificate {
                plan_new_certificate(plan, samba, own);
            }
            plan.service(UNIT, changed && !only_certificate)?;
            plan.check(move |context| await_start(&context.host, &domain));
        }
        (Some(_), _) => {
            plan.call("put away a copy of the domain that the other servers do not share", |context| {
                copy::put_away(&context.host)
            });
            plan.incomplete = true;
        }
        (None, Some(grant)) => plan_copy(plan, samba, own, grant)?,
        (None, None) => bail!("there is neither a domain nor a word from the controller"),
    }
    Ok(())
}

/// All servers get theirs at once. Before 4.19 Samba has to restart for it, so they then take turns.
fn plan_new_certificate(plan: &mut Plan, samba: &Samba, own: &HostedServer) {
    let earlier = samba.hosted.servers.iter().take_while(|server| server.node != own.node).count();
    plan.call("have Samba read its new certificate", move |context| {
        if context.host.run(&Command::new("smbcontrol", ["ldap_server", "reload-certs"])).is_err() {
            thread::sleep(RESTART_TURN * u32::try_from(earlier)?);
            context.host.run(&systemctl("restart", &[UNIT]))?;
        }
        Ok(())
    });
}

fn plan_copy(plan: &mut Plan, samba: &Samba, own: &HostedServer, grant: DomainGrant) -> Result<()> {
    let answers = |server: &&HostedServer| {
        let addresses = network::addresses(plan.host, server.dns_name.as_str()).unwrap_or_default();
        network::connect(&addresses, LDAP_PORT).is_ok()
    };
    let mut others = samba.hosted.servers.iter().filter(|server| server.node != own.node);
    let (first, names) = (grant.servers.first().cloned().unwrap_or_default(), grant.servers.join(" or "));
    let (samba, own) = (samba.clone(), own.clone());
    match grant.task() {
        DomainTask::Found => {
            // It may have been reset by mistake, or be unknown to a restored controller.
            if let Some(HostedServer { node, .. }) = others.find(answers) {
                let reason = format!(
                    "{node} serves a directory already; it must enrol, or be destroyed, before a new one is made"
                );
                return Err(waiting(node.as_str(), reason));
            }
            plan.call(format!("make the domain {}", samba.domain), move |context| {
                copy::found(&context.host, &samba, &own, &grant)
            });
        }
        DomainTask::Join => {
            let Some(from) = others
                .filter(|server| grant.servers.iter().any(|it| it == server.node.as_str()))
                .find(answers)
                .cloned()
            else {
                let reason = format!(
                    "waits to copy the domain from {names}, which does not answer; if that machine is lost for good, run \
                     `muster reset {}`",
                    grant.servers.join(",")
                );
                return Err(waiting(&first, reason));
            };
            plan.call(format!("copy the domain from {}", from.node), move |context| {
                copy::join(&context.host, &samba, &from, &grant)
            });
        }
        DomainTask::Wait | DomainTask::Keep => {
            return Err(waiting(&first, format!("waits to copy the domain from {names}, where it is not up yet")));
        }
    }
    plan.incomplete = true;
    Ok(())
}

/// As LDAP writes a time, so that the two compare as text.
pub fn started_at(host: &Host) -> Result<String> {
    let age = clock::monotonic().saturating_sub(Unit::find(host, UNIT)?.active_at.unwrap_or_default());
    Ok(humantime::format_rfc3339_seconds(SystemTime::now() - age).to_string().replace(['-', ':', 'T'], ""))
}

/// systemd takes Samba for started before it listens.
fn await_start(host: &Host, domain: &DnsName) -> Result<()> {
    let began = Instant::now();
    loop {
        match Database::open(host, domain).and_then(|mut database| database.entry("", &["objectSid"])) {
            Err(_) if began.elapsed() < START_DEADLINE => thread::sleep(Duration::from_millis(500)),
            answer => return answer.map(drop),
        }
    }
}

/// The database stays, so that a rollback finds it. The item's note is when the node was told to stop.
pub fn plan_end(plan: &mut Plan) -> Result<()> {
    let state = Unit::find(plan.host, UNIT)?.state;
    if state.active {
        let (now, noted) = (clock::now_ms(), plan.recall::<i64>());
        if noted.is_none_or(|since| now.abs_diff(since) < HANDOVER_MS) {
            plan.memorise(&noted.unwrap_or(now))?;
            plan.late_failure(waiting(
                "",
                "serves a little longer, so that the other servers can fetch its last changes".into(),
            ));
            plan.incomplete = true;
            return Ok(());
        }
    }
    if state.active || state.enabled {
        plan.run(systemctl("disable --now", &[UNIT]));
        // Samba ends with an error when it is told to.
        plan.call("forget how Samba ended", |context| {
            context.host.output(&systemctl("reset-failed", &[UNIT])).map(drop)
        });
    }
    plan.remember(None);
    Ok(())
}
