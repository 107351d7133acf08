//! Gives names and certificates to machines that have proved their keys.

use std::{net::IpAddr, sync::Arc};

use anyhow::{Context, Result, bail};
use muster_proto::{
    NodeName, plain_text,
    v1::{Credential, EnrolRequest},
};

use super::{Cluster, callers::held_row, lifecycle::release, world::World};
use crate::{
    audit::{Actor, Kind},
    clock,
    failure::refusal,
    identity::{
        NodeKey,
        enrolment::{Attempt, Denial, Grant, decide},
    },
    inventory::{EnrolPolicy, NameFrom, Pool},
    store::{Db, NodeRow},
};

/// The same for an unknown name, so that a stranger learns nothing.
const WRONG_TOKEN: &str = "the token is not valid for this name; the user data is outdated, or another cluster's";

/// A machine that has shown the token of a node or a pool.
struct Applicant {
    /// The node or the pool.
    name: NodeName,
    seed: Vec<u8>,
    key: NodeKey,
    hostname: String,
    source: IpAddr,
}

impl Cluster {
    pub async fn enrol(self: &Arc<Self>, request: EnrolRequest, key: NodeKey, source: IpAddr) -> Result<Credential> {
        let name: NodeName = request.name.parse().map_err(|_| refusal(WRONG_TOKEN))?;
        let seed = self.store.read().await?.token_seed(&name).await?;
        let is_known = seed.is_some();
        let Some(seed) = seed.filter(|seed| self.keys.is_token(&name, seed, &request.token).unwrap_or(false)) else {
            let detail = if is_known { "a wrong or outdated token" } else { "a name that is not in the inventory" };
            self.record_stranger(Actor::Machine(source).did(Kind::Refusal, &name, detail)).await;
            bail!(refusal(WRONG_TOKEN));
        };
        let applicant = Applicant { name: name.clone(), seed, key, hostname: request.hostname, source };
        let cluster = self.clone();
        match self.store.write(move |db| Box::pin(async move { cluster.admit(db, &applicant).await })).await {
            Ok(node) => {
                self.status_changed();
                self.credential(&node, &key)
            }
            Err(error) if error.is::<Denial>() => Err(self.refuse(&name, source, error.to_string()).await),
            Err(error) => Err(error),
        }
    }

    pub async fn renew(&self, name: &str, key: NodeKey) -> Result<Credential> {
        let mut db = self.store.read().await?;
        let name = name.parse().map_err(|_| refusal("that is not a node's name"))?;
        // A key that the controller has never seen is told nothing of the name.
        if db.node_with_key(&key).await?.is_none() && !db.is_banned(&key).await? {
            bail!(refusal(format!("this machine does not hold the name {name}")));
        }
        held_row(&mut db, &name, &key).await?;
        self.credential(&name, &key)
    }

    fn credential(&self, name: &NodeName, key: &NodeKey) -> Result<Credential> {
        let lifetime = self.serving.context("the controller is not serving")?.node_certificate_lifetime;
        let certificate = self.keys.root.certify_node(name, key, clock::now(), lifetime)?;
        let roots = vec![self.keys.root.certificate().to_vec()];
        Ok(Credential { name: name.to_string(), certificate, roots, renew_in_seconds: lifetime.as_secs() / 2 })
    }

    /// Runs as one write, so machines that race are judged one after another.
    async fn admit(&self, db: &mut Db, applicant: &Applicant) -> Result<NodeName> {
        let Applicant { name, seed, key, source, .. } = applicant;
        if db.token_seed(name).await?.as_ref() != Some(seed) {
            bail!(refusal(WRONG_TOKEN));
        }
        let world = self.world();
        world.require_readable()?;
        let (held, key_is_banned) = (db.node_with_key(key).await?, db.is_banned(key).await?);
        let (mut row, policy) = match world.inventory().pools.get(name) {
            Some(_) if key_is_banned => bail!(Denial::Banned),
            Some(pool) => {
                let own = held.clone().filter(|row| row.pool.as_deref() == Some(name.as_str()));
                let row = if let Some(row) = own { row } else { offer(db, &world, pool, applicant).await? };
                (row, EnrolPolicy { expires: None, reuse: true, allow_from: Some(pool.allow_from.clone()) })
            }
            None => {
                let known = db.node(name).await?.zip(world.inventory().node(name.as_str()));
                let (row, node) = known.context("the inventory is being applied")?;
                (row, world.resolver.access(node).enrol)
            }
        };
        // After a restore, the holder may be a machine that the backup does not know.
        let holder_is_offline = !world.paused && self.absence(&row).is_some();
        let attempt = Attempt { key: *key, key_is_banned, source: *source, holder_is_offline, now: clock::now() };
        if decide(&row.standing, &policy, &attempt)? != Grant::Repeat {
            if held.is_some() {
                bail!(Denial::KeyInUse);
            }
            release(db, &mut row, true, attempt.now).await?;
            row.standing.key = Some(*key);
            row.enrolled_at = Some(attempt.now);
            row.address = world.inventory().node(row.name.as_str()).filter(|node| node.ip.is_none()).map(|_| *source);
            db.put_node(&row).await?;
            db.clear_refusal(row.name.as_str()).await?;
            db.record(&Actor::Machine(*source).did(Kind::Enrol, &row.name, "")).await?;
            self.exports.note(&row.name, &Default::default());
        }
        self.presence.expect(&row.name);
        Ok(row.name)
    }
}

/// The name that a pool would give to a new machine.
async fn offer(db: &mut Db, world: &World, pool: &Pool, applicant: &Applicant) -> Result<NodeRow> {
    if !crate::inventory::admits(Some(&pool.allow_from), applicant.source) {
        bail!(Denial::Address);
    }
    if world.paused {
        bail!(Denial::Paused);
    }
    Ok(match pool.name_from {
        NameFrom::Controller => db.lowest_free_name(&pool.name).await?.ok_or(Denial::PoolFull)?,
        NameFrom::Hostname => {
            let row = if let Ok(claimed) = applicant.hostname.parse() { db.node(&claimed).await? } else { None };
            let row = row.filter(|row| row.pool.as_deref() == Some(pool.name.as_str()));
            row.ok_or_else(|| Denial::NotInPool(plain_text(&applicant.hostname, 64)))?
        }
    })
}
