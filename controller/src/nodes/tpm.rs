//! Checks that a key is in a TPM, moves a node's key into one, and judges the quote of a stream.

use std::net::IpAddr;

use anyhow::{Context, Result, bail};
use muster_inventory::{TpmKey, TpmPolicy};
use muster_proto::{
    NodeName, plain_text,
    v1::{Credential, Facts, Report, TpmChallenge, TpmClaim, TpmOffer, TpmQuote, TpmWanted},
};
use muster_tpm::{Challenge, Claim, Claimed, Quote};

use super::{
    Nodes,
    callers::{held_row, refuse, require_unused_tpm},
    enrol::{credential, require_holder},
};
use crate::{
    audit::{Actor, EventKind},
    core::View,
    failure::refusal,
    identity::NodeKey,
    model::{Denial, NodeRow, ProvenTpm, Snapshot},
    rules::tpm::{Attested, ExpectedBoot, Offer, faults},
    threads::heavy,
};

/// With the secret that its TPM must recover. Deriving that from the TLS session leaves nothing to remember.
fn check(view: &View, claim: TpmClaim, session: &[u8]) -> Result<(Claimed, [u8; 32])> {
    let TpmClaim { endorsement_key, attestation_key, node_key, certification, signature } = claim;
    let claim = Claim { endorsement_key, attestation_key, node_key, certification, signature };
    let claimed = claim.check().map_err(|why| refusal(format!("the TPM's claim is not valid: {why}")))?;
    let secret = view.keys().tpm_secret(&[session, &claim.endorsement_key, &claim.attestation_key, &claim.node_key])?;
    Ok((claimed, secret))
}

pub fn challenge(view: &View, claim: TpmClaim, session: &[u8]) -> Result<TpmChallenge> {
    let (claimed, secret) = check(view, claim, session)?;
    let Challenge { credential, secret } = claimed.challenge(&secret).map_err(|why| refusal(why.to_string()))?;
    Ok(TpmChallenge { credential, secret })
}

/// `key` is the one that the caller has proved.
pub fn offer(view: &View, sent: Option<TpmOffer>, key: &NodeKey, session: &[u8]) -> Result<Offer> {
    let Some(TpmOffer { claim, answer, fault }) = sent else { return Ok(Offer::AgentTooOld) };
    let Some(claim) = claim else {
        return Ok(if fault.is_empty() { Offer::NotAsked } else { Offer::Fault(plain_text(&fault, 300)) });
    };
    let (claimed, secret) = check(view, claim, session)?;
    if claimed.node_key != key.as_bytes()
        || aws_lc_rs::constant_time::verify_slices_are_equal(&secret, &answer).is_err()
    {
        bail!(refusal("the TPM has not answered its challenge for this key and this connection"));
    }
    Ok(Offer::Proven(ProvenTpm { key: TpmKey(claimed.endorsement_hash), attestation_key: claimed.attestation_key }))
}

fn policy_of(snapshot: &Snapshot, name: &NodeName) -> Option<TpmPolicy> {
    let (snapshot, node) = snapshot.assigned(snapshot.inventory().node(name.as_str())?);
    Some(snapshot.resolver.access(node).tpm)
}

pub async fn move_key(
    nodes: &Nodes,
    name: &str,
    [old, new]: [NodeKey; 2],
    offer: Offer,
    source: IpAddr,
) -> Result<Credential> {
    let core = &nodes.core;
    // The reply to an earlier call may have been lost.
    let moved = require_holder(core, name, &new).await.ok().filter(|row| row.tpm.is_some());
    if let Some(row) = moved {
        return credential(nodes, &row.name, &new);
    }
    let name = require_holder(core, name, &old).await?.name;
    let (view, node) = (core.view.clone(), name.clone());
    let write = core.commit(move |db| {
        Box::pin(async move {
            let (mut row, now) = (held_row(db, &node, &old).await?, db.now());
            let policy = policy_of(&view.snapshot(), &node).context("the inventory is being applied")?;
            if !policy.is_required || row.tpm.is_some() {
                bail!(refusal(format!("the key of {node} is to stay where it is")));
            }
            let tpm = *offer.accepted(&policy).map_err(Denial::Tpm)?;
            require_unused_tpm(db, &tpm, &node).await?;
            if new != old && (db.is_banned(&new).await? || db.node_with_key(&new).await?.is_some()) {
                bail!(Denial::KeyInUse);
            }
            db.replace_key(&mut row, new, now).await?;
            db.put_node(&NodeRow { tpm: Some(tpm.into()), ..row }).await?;
            db.clear_refusal(node.as_str()).await?;
            view.presence.expect(&node);
            db.record(&Actor::Machine(source).event(EventKind::Enrol, &node, format!("moved into the TPM {}", tpm.key)))
                .await
        })
    });
    match write.await {
        Ok(()) => credential(nodes, &name, &new),
        Err(error) => match error.downcast_ref::<Denial>() {
            Some(denial) => Err(refuse(core, &name, source, denial.into()).await),
            None => Err(error),
        },
    }
}

/// Holds one stream's node to its `enrol.tpm`, and to what its quote has shown.
pub struct Attestation {
    attested: Option<Attested>,
    /// That of `policy`.
    generation: Option<u64>,
    policy: TpmPolicy,
    /// With its generation.
    boot: Option<(u64, ExpectedBoot)>,
    /// What the node has yet to be told.
    wish: Option<TpmWanted>,
}

impl Attestation {
    pub fn new(row: &NodeRow, quote: Option<TpmQuote>, session: &[u8]) -> Self {
        let attested = row.tpm.as_deref().map(|tpm| {
            let judge = |TpmQuote { attestation, signature, digests }| {
                let quote = Quote { attestation, signature, digests };
                quote.secure_boot(&tpm.attestation_key, session).map_err(|why| why.to_string())
            };
            Attested { tpm: *tpm, secure_boot: quote.map_or_else(|| Err("the node has sent no quote".into()), judge) }
        });
        Self { attested, generation: None, policy: TpmPolicy::default(), boot: None, wish: None }
    }

    fn follow(&mut self, snapshot: &Snapshot, name: &NodeName) {
        let generation = Some(snapshot.for_node(name).generation);
        if std::mem::replace(&mut self.generation, generation) == generation {
            return;
        }
        let before = std::mem::replace(&mut self.policy, policy_of(snapshot, name).unwrap_or_default());
        if self.attested.is_none() && (self.policy.is_required || before.is_required) {
            self.wish = Some(TpmWanted { is_wanted: self.policy.is_required });
        }
    }

    pub fn news(&mut self, snapshot: &Snapshot, name: &NodeName) -> Option<TpmWanted> {
        self.follow(snapshot, name);
        self.wish.take()
    }

    pub fn correct_facts(&self, facts: &mut Facts) {
        self.attested.iter().for_each(|attested| facts.secure_boot = attested.secure_boot == Ok(true));
    }

    /// `built` spares rendering the spec again. A node that is sent no spec has none.
    pub fn correct_report(
        &mut self,
        snapshot: &Snapshot,
        name: &NodeName,
        built: Option<(u64, ExpectedBoot)>,
        report: &mut Report,
    ) {
        self.follow(snapshot, name);
        let generation = snapshot.for_node(name).generation;
        self.boot = built.filter(|(of, _)| *of == generation).or(self.boot.filter(|(of, _)| *of == generation));
        if self.boot.is_none() && self.attested.is_some() && (report.generation == generation || snapshot.paused) {
            let resolved = heavy(|| snapshot.resolve_assigned(snapshot.inventory().node(name.as_str())?).ok());
            self.boot = Some((generation, resolved.map(|it| ExpectedBoot::of(&it.spec)).unwrap_or_default()));
        }
        let faults = faults(&self.policy, self.attested.as_ref(), self.boot.unwrap_or_default().1, report);
        report.steps.extend(faults);
    }
}
