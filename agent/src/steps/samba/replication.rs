//! Sees to it that this server and each other one fetch one another's changes.

use anyhow::Result;
use muster_proto::{
    StepName,
    spec::{HostedServer, Samba},
};

use super::{
    copy::{self, guid_text, waiting},
    domain,
    master_roles::{self, Controller},
    own,
};
use crate::{
    engine::{Key, Outcome},
    host::{
        Command, network,
        samba::{Database, Record},
        systemd::systemctl,
    },
    plan::Plan,
    steps::{hosts, step},
};

const RPC_PORT: u16 = 135;

/// One value of `repsFrom` or `repsTo`, which [MS-DRSR] describes as REPS_FROM.
struct Link {
    failures: u32,
    has_worked: bool,
}

impl Link {
    fn find(domain: &Record, attribute: &str, guid: &[u8]) -> Option<Self> {
        let value = domain.values(attribute).iter().find(|value| value.windows(16).any(|bytes| bytes == guid))?;
        let failures = u32::from_le_bytes(*value.get(12..)?.first_chunk()?);
        Some(Self { failures, has_worked: value.get(16..24)? != [0; 8] })
    }
}

pub fn plan(plan: &mut Plan, samba: &Samba) -> Result<()> {
    let own = own(plan.spec, samba)?;
    let mut database = Database::open(plan.host, &samba.domain)?;
    let controllers = Controller::all(&mut database)?;
    let alias = |controller: &Controller| format!("{}._msdcs.{}", guid_text(&controller.guid), samba.domain);
    let listed: Vec<_> = (samba.hosted.servers.iter())
        .filter_map(|server| Some((server, controllers.iter().find(|it| it.name == server.computer_name.as_str())?)))
        .collect();

    // A domain controller that this node has never known as a server may be newer than its spec.
    let known: hosts::Aliases = plan.recall().unwrap_or_default();
    let mut aliases: hosts::Aliases =
        listed.iter().map(|(server, controller)| (alias(controller), server.node.clone())).collect();
    for controller in &controllers {
        let Some(node) = known.get(&alias(controller)).filter(|node| samba.hosted.server(node).is_none()) else {
            continue;
        };
        // It may still have changes to fetch.
        if answers(plan, node.as_str())? {
            aliases.insert(alias(controller), node.clone());
            plan.outcome = Outcome::warning(format!("{node} has left `servers`, and its Samba still runs"));
            continue;
        }
        let demote = Command::new(
            "samba-tool",
            ["domain", "demote", &format!("--remove-other-dead-server={}", controller.name)],
        );
        plan.call(format!("remove {node} from the domain controllers"), move |it| {
            copy::run(&it.host, "remove a former server", &demote)
        });
        plan.incomplete = true;
        return Ok(());
    }
    if aliases != known {
        plan.incomplete = true;
        return plan.memorise(&aliases);
    }
    if !step::plan(&hosts::STEP, plan.context, &Key::from(StepName::Hosts))?.changes().is_empty() {
        plan.call("name the servers in /etc/hosts", |context| {
            step::plan(&hosts::STEP, context, &Key::from(StepName::Hosts))?.apply(&mut 0).map(drop)
        });
    }
    master_roles::plan(plan, &mut database, samba, own, &listed)?;

    let domain = database.entry("", &["repsFrom", "repsTo"])?;
    listed
        .iter()
        .filter(|(server, _)| *server != own)
        .try_for_each(|(server, controller)| plan_link(plan, &domain, server, controller))
}

fn answers(plan: &Plan, server: &str) -> Result<bool> {
    Ok(network::connect(&network::addresses(plan.host, server)?, RPC_PORT).is_ok())
}

fn plan_link(plan: &mut Plan, domain: &Record, partner: &HostedServer, controller: &Controller) -> Result<()> {
    let ([from, to], node) =
        (["repsFrom", "repsTo"].map(|attribute| Link::find(domain, attribute, &controller.guid)), &partner.node);
    if from.as_ref().is_some_and(|from| from.has_worked && from.failures == 0) && to.is_some() {
        return Ok(());
    }
    if !answers(plan, partner.dns_name.as_str())? {
        plan.outcome = Outcome::warning(format!(
            "{node} does not answer, so the passwords that users change are not copied to it"
        ));
        return Ok(());
    }
    let first_changes = waiting("", format!("waits for the first changes from {node}; see `samba-tool drs showrepl`"));
    match from {
        None => {
            // Samba would look for new servers only every five minutes.
            let connect = Command::new("samba_kcc", [""; 0]);
            plan.call(format!("connect to {node}"), move |context| {
                copy::run(&context.host, "connect the servers", &connect)
            });
            plan.late_failure(first_changes);
        }
        Some(Link { has_worked: false, failures }) => {
            // For ten hours, Samba would go on offering its ticket for the machine that had this name before.
            if failures > 0 && domain::started_at(plan.host)? < controller.seen_at {
                plan.run(systemctl("restart", &[domain::UNIT]));
            }
            plan.late_failure(first_changes);
        }
        Some(_) if to.is_none() => {
            plan.late_failure(waiting(node.as_str(), format!("waits for {node} to fetch this server's changes")))
        }
        Some(_) => {
            plan.outcome =
                Outcome::warning(format!("the changes from {node} do not arrive; see `samba-tool drs showrepl`"))
        }
    }
    Ok(())
}
