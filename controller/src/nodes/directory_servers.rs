//! What only the servers of a hosted directory may ask.

use anyhow::{Result, bail};
use muster_inventory::Inventory;
use muster_proto::{
    DnsName, NodeName,
    spec::HostedServer,
    v1::{DomainClaim, DomainGrant, DomainTask, FirstPassword, FirstPasswords, UserNames},
};

use super::callers::{Caller, authorise, held_row};
use crate::{
    audit::{Actor, EventKind},
    core::Core,
    failure::{bad_input, refusal},
    identity::random_bytes,
    rules::domain,
    store::Db,
    threads::heavy,
};

const FOUNDING_BYTES: usize = 8;

fn as_server<'a>(inventory: &'a Inventory, caller: &Caller) -> Result<(&'a DnsName, &'a HostedServer)> {
    let found = inventory.hosted_directory().and_then(|(domain, hosted)| {
        Some((domain, hosted.servers.iter().find(|server| server.node == *caller.name())?))
    });
    found.ok_or_else(|| refusal(format!("{} is not a server of a hosted directory", caller.name())))
}

async fn unheard_since_restore(db: &mut Db, inventory: &Inventory) -> Result<Vec<NodeName>> {
    let (Some((_, restored_at)), Some((_, hosted))) = (db.cluster().await?.lost_time, inventory.hosted_directory())
    else {
        return Ok(Vec::new());
    };
    let mut unheard = Vec::new();
    for HostedServer { node, .. } in &hosted.servers {
        let is_enrolled = db.node(node).await?.is_some_and(|row| row.enrolment.key.is_some());
        let reports = db.reports(Some(node.as_str())).await?;
        if is_enrolled && reports.values().all(|report| report.reported_at < restored_at) {
            unheard.push(node.clone());
        }
    }
    Ok(unheard)
}

pub async fn claim_domain(core: &Core, caller: &Caller, claim: DomainClaim) -> Result<DomainGrant> {
    authorise(core, caller).await?;
    core.catch_up().await?;
    let inventory = core.inventory();
    let (name, server) = as_server(&inventory, caller)?;
    if !claim.founding.is_empty() && hex::decode(&claim.founding).map(|it| it.len()) != Ok(FOUNDING_BYTES) {
        bail!(bad_input("that is not a founding which this controller gave"));
    }
    let (asker, listed, DomainClaim { domain: claimed, founding: copy, wants_certificate }) =
        (caller.clone(), inventory.clone(), claim);
    let decide = core.commit(move |db| {
        Box::pin(async move {
            held_row(db, asker.name(), &asker.certificate.key).await?;
            let before = db.domain().await?;
            if claimed != before.name {
                bail!(refusal(format!("the directory's domain is now {}", before.name)));
            }
            let (mut after, unheard) = (before.clone(), unheard_since_restore(db, &listed).await?);
            let (task, servers) = domain::claim(&mut after, asker.name(), &copy, &unheard);
            if after != before {
                db.put_domain(&after).await?;
                let what = match task {
                    DomainTask::Keep if after.founding != before.founding => "has the first copy of",
                    DomainTask::Keep => "has a copy of",
                    _ => "has lost its copy of",
                };
                db.record(&Actor::Machine(asker.address).event(
                    EventKind::Domain,
                    asker.name(),
                    format!("{what} {claimed}"),
                ))
                .await?;
            }
            Ok((task, servers, after.founding))
        })
    });
    let (task, mut servers, founding) = decide.await?;
    let founding = if task == DomainTask::Found { hex::encode(random_bytes(FOUNDING_BYTES)?) } else { founding };
    // A server that is still making its accounts cannot be joined yet.
    let is_up = |server: &NodeName| core.exports.serves_directory(server);
    let task = if task == DomainTask::Join && !servers.iter().any(is_up) { DomainTask::Wait } else { task };
    servers.retain(|server| task == DomainTask::Wait || is_up(server));
    let keys = core.keys();
    let mut grant = DomainGrant {
        task: task.into(),
        servers: servers.iter().map(ToString::to_string).collect(),
        admin_password: keys.directory_admin_password(name, &founding, keys.key_serial())?,
        key_serial: keys.key_serial(),
        identity: keys.directory_identity(name)?.into(),
        founding,
        ..DomainGrant::default()
    };
    if wants_certificate {
        let issued = keys.certify_directory_server(name, &server.dns_name)?;
        (grant.certificate, grant.private_key) = (issued.certificate, issued.private_key);
        grant.ca_certificate = keys.directory_ca(name, keys.key_serial())?;
    }
    Ok(grant)
}

pub async fn first_passwords(core: &Core, caller: &Caller, UserNames { names }: UserNames) -> Result<FirstPasswords> {
    authorise(core, caller).await?;
    let snapshot = core.snapshot();
    as_server(snapshot.inventory(), caller)?;
    let known = names.iter().filter_map(|name| snapshot.known_nodes().directory.users.get_key_value(name.as_str()));
    let users = known.map(|(name, user)| {
        let serial = user.password_serial;
        Ok(FirstPassword { name: name.to_string(), password: core.keys().first_password(name, serial)?, serial })
    });
    Ok(FirstPasswords { users: heavy(|| users.collect::<Result<_>>())? })
}
