//! Gives names and certificates to machines that have proved their keys.

use std::net::IpAddr;

use anyhow::{Context, Result, bail};
use muster_inventory::Pool;
use muster_proto::{
    NodeName, key_fingerprint,
    v1::{Credential, EnrolRequest},
};

use super::{
    Nodes,
    callers::{held_row, refuse, require_unused_tpm},
};
use crate::{
    audit::{Actor, EventKind},
    core::{Core, View},
    failure::refusal,
    identity::NodeKey,
    model::{Denial, NodeRow, Snapshot, TpmDenial},
    rules::{
        enrolment::{Attempt, Grant, PoolName, decide, not_in_pool, pool_name, pool_policy},
        tpm::{self, Offer},
    },
    store::{Ban, Db, Transaction},
};

/// The same for an unknown name, so that a stranger learns nothing.
const WRONG_TOKEN: &str = "the token is not valid for this name; the user data is outdated, or another cluster's";

/// A machine that has shown the token of a node or a pool.
struct Applicant {
    /// The node or the pool.
    name: NodeName,
    /// The name's present one, whichever token the machine has shown.
    seed: Vec<u8>,
    has_retired_token: bool,
    key: NodeKey,
    tpm: Offer,
    hostname: String,
    source: IpAddr,
}

pub async fn enrol(
    nodes: &Nodes,
    request: EnrolRequest,
    key: NodeKey,
    tpm: Offer,
    source: IpAddr,
) -> Result<Credential> {
    let core = &nodes.core;
    let name: NodeName = request.name.parse().map_err(|_| refusal(WRONG_TOKEN))?;
    let (seed, keys) = (core.read().await?.token_seed(&name).await?, core.keys());
    let opens = |seed: &Vec<u8>| keys.is_token(&name, seed, &request.token).unwrap_or(false);
    let (is_known, is_current) = (seed.is_some(), seed.as_ref().is_some_and(opens));
    let has_retired_token = !is_current && core.read().await?.retired_seeds(&name).await?.iter().any(opens);
    let Some(seed) = seed.filter(|_| is_current || has_retired_token) else {
        let detail = if is_known { "a wrong or outdated token" } else { "a name that is not in the inventory" };
        core.record_stranger(Actor::Machine(source).event(EventKind::Refusal, &name, detail)).await;
        bail!(refusal(WRONG_TOKEN));
    };
    let applicant =
        Applicant { name: name.clone(), seed, has_retired_token, key, tpm, hostname: request.hostname, source };
    let view = core.view.clone();
    match core.commit(move |db| Box::pin(async move { admit(db, &view, &applicant).await })).await {
        Ok(node) => credential(nodes, &node, &key),
        Err(error) => match error.downcast_ref::<Denial>() {
            Some(denial @ Denial::Tpm(TpmDenial::NotOffered)) => {
                bail!(tonic::Status::failed_precondition(denial.to_string()))
            }
            // Only the machine is told its key, so that an operator has to learn it from the right one.
            Some(denial @ Denial::Retired) => {
                let refused = refuse(core, &name, source, denial.into()).await;
                Err(refusal(format!("{refused}: `muster admit {name} {}`", key_fingerprint(key.as_bytes()))))
            }
            Some(denial) => Err(refuse(core, &name, source, denial.into()).await),
            None => Err(error),
        },
    }
}

pub async fn renew(nodes: &Nodes, name: &str, key: NodeKey) -> Result<Credential> {
    credential(nodes, &require_holder(&nodes.core, name, &key).await?.name, &key)
}

/// For a caller that has no certificate.
pub(super) async fn require_holder(core: &Core, name: &str, key: &NodeKey) -> Result<NodeRow> {
    let mut db = core.read().await?;
    let name = name.parse().map_err(|_| refusal("that is not a node's name"))?;
    // A key that the controller has never seen is told nothing of the name.
    if db.node_with_key(key).await?.is_none() && !db.is_banned(key).await? {
        bail!(refusal(format!("this machine does not hold the name {name}")));
    }
    held_row(&mut db, &name, key).await
}

pub(super) fn credential(nodes: &Nodes, name: &NodeName, key: &NodeKey) -> Result<Credential> {
    let (keys, lifetime) = (nodes.core.keys(), nodes.certificate_lifetime);
    Ok(Credential {
        name: name.to_string(),
        certificate: keys.root.certify_node(name, key, nodes.core.clock.now(), lifetime)?,
        roots: keys.trusted_roots().map(<[u8]>::to_vec).collect(),
        renew_in_seconds: lifetime.as_secs() / 2,
        root_mark: keys.root_mark(),
    })
}

/// Runs as one write, so machines that race are judged one after another.
async fn admit(db: &mut Transaction, view: &View, applicant: &Applicant) -> Result<NodeName> {
    let Applicant { name, seed, key, source, .. } = applicant;
    if db.token_seed(name).await?.as_ref() != Some(seed) {
        bail!(refusal(WRONG_TOKEN));
    }
    let snapshot = view.snapshot();
    snapshot.require_readable()?;
    let (held, key_is_banned) = (db.node_with_key(key).await?, db.is_banned(key).await?);
    let proven = applicant.tpm.proven();
    let (mut row, policy) = match snapshot.inventory().pools.get(name) {
        Some(_) if key_is_banned => bail!(Denial::Banned),
        Some(pool) => {
            // A machine with no disk has a new key at each boot, and is known by its TPM.
            let of_tpm = if let Some(tpm) = proven { db.node_with_tpm(&tpm.key).await? } else { None };
            let own = held.clone().or(of_tpm).filter(|row| row.pool.as_deref() == Some(name.as_str()));
            let row = if let Some(row) = own { row } else { offer(db, &snapshot, pool, applicant).await? };
            (row, pool_policy(pool))
        }
        None => {
            let known = db.node(name).await?.zip(snapshot.inventory().node(name.as_str()));
            let (row, node) = known.context("the inventory is being applied")?;
            (row, node.pool.as_deref().map_or_else(|| snapshot.resolver.access(node).enrol, pool_policy))
        }
    };
    // After a restore, the holder may be a machine that the backup does not know.
    let holder_is_offline = !snapshot.paused && view.presence.absence(&row).is_some();
    let attempt = Attempt { key: *key, key_is_banned, source: *source, holder_is_offline, now: db.now() };
    let node = snapshot.inventory().node(row.name.as_str()).context("the inventory is being applied")?;
    let tpm_policy = snapshot.resolver.access(node).tpm;
    if tpm::decide(decide(&row.enrolment, &policy, &attempt), &tpm_policy, &row, &applicant.tpm)? != Grant::Repeat {
        if held.is_some() {
            bail!(Denial::KeyInUse);
        }
        if let Some(tpm) = proven {
            require_unused_tpm(db, tpm, &row.name).await?;
        }
        let needs_admission = applicant.has_retired_token && !applicant.tpm.identifies(&tpm_policy, &row);
        if needs_admission && !db.is_admitted(name, &key_fingerprint(key.as_bytes())).await? {
            bail!(Denial::Retired);
        }
        // The claim stays, so that a lost reply can be asked for again.
        let claimed_at = row.claimed_at;
        db.release(&mut row, Ban::Key, attempt.now).await?;
        (row.enrolment.key, row.claimed_at, row.tpm) = (Some(*key), claimed_at, proven.copied().map(Box::new));
        row.enrolled_at = Some(attempt.now);
        // It has none of the older keys.
        (row.root_mark, row.key_mark) = (snapshot.keys.root_mark(), snapshot.key_mark(&row.name));
        row.address = node.ip.is_none().then_some(*source);
        db.put_node(&row).await?;
        db.clear_refusal(row.name.as_str()).await?;
        let detail = proven.map(|tpm| format!("with the TPM {}", tpm.key)).unwrap_or_default();
        db.record(&Actor::Machine(*source).event(EventKind::Enrol, &row.name, detail)).await?;
    }
    // Within the write, since the next machine in the same commit must not find this one offline.
    view.presence.expect(&row.name);
    Ok(row.name)
}

/// The name that a pool would give to a new machine.
async fn offer(db: &mut Db, snapshot: &Snapshot, pool: &Pool, applicant: &Applicant) -> Result<NodeRow> {
    Ok(match pool_name(pool, applicant.source, &applicant.hostname, snapshot.paused)? {
        PoolName::LowestFree => db.lowest_free_name(&pool.name).await?.ok_or(Denial::PoolFull)?,
        PoolName::Hostname(name) => {
            let row = db.node(&name).await?.filter(|row| row.pool.as_deref() == Some(pool.name.as_str()));
            row.ok_or_else(|| not_in_pool(&applicant.hostname))?
        }
    })
}
