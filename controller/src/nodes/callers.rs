//! Whether a certificate still speaks for its node, and the record of those who are turned away.

use std::net::IpAddr;

use anyhow::{Result, bail};
use muster_proto::{KEY_PROOF_BYTES, NodeName};

use crate::{
    audit::{Actor, EventKind},
    core::Core,
    failure::refusal,
    identity::{NodeCertificate, NodeKey},
    model::{Denial, NodeRow, ProvenTpm, Reason, RefusalRow, TpmDenial},
    store::{Ban, Db},
};

/// A node whose certificate TLS has verified.
#[derive(Debug, Clone)]
pub struct Caller {
    pub certificate: NodeCertificate,
    pub address: IpAddr,
    /// What a quote on this connection signs.
    pub challenge: [u8; KEY_PROOF_BYTES],
}

impl Caller {
    pub fn name(&self) -> &NodeName {
        &self.certificate.name
    }
}

/// The name's row, if this key holds the name.
pub async fn held_row(db: &mut Db, name: &NodeName, key: &NodeKey) -> Result<NodeRow> {
    match db.node(name).await? {
        Some(row) if row.enrolment.key == Some(*key) => Ok(row),
        Some(row) if row.enrolment.revoked_at.is_some() => bail!(refusal(Denial::Revoked.to_string())),
        Some(_) if db.is_banned(key).await? => bail!(refusal(Denial::Banned.to_string())),
        Some(_) => bail!(refusal(format!("this machine no longer holds the name {name}"))),
        None => bail!(refusal(format!("{name} is not in the inventory"))),
    }
}

pub async fn authorise(core: &Core, caller: &Caller) -> Result<NodeRow> {
    let NodeCertificate { name, key, issued_at, .. } = &caller.certificate;
    let row = held_row(&mut core.read().await?, name, key).await;
    let snapshot = core.snapshot();
    // A connection can outlive the root that vouched for it.
    let is_lost = |(from, to)| (from..=to).contains(issued_at) && snapshot.keys.root_dropped_at() <= to;
    if row.is_err() && snapshot.lost_time.is_some_and(is_lost) {
        return adopt(core, caller.certificate.clone()).await;
    }
    row
}

/// A certificate from the time that a restore lost shows an enrolment that the backup does not know. The newest
/// such certificate has the name, unless an operator has acted on it since.
async fn adopt(core: &Core, certificate: NodeCertificate) -> Result<NodeRow> {
    let NodeCertificate { name, key, issued_at, .. } = certificate;
    let adopt = core.commit(move |db| {
        Box::pin(async move {
            if let Some(mut row) = db.node(&name).await?
                && row.enrolment.key != Some(key)
                && row.enrolment.revoked_at.is_none()
                && row.key_changed_at <= issued_at
                && !db.is_banned(&key).await?
            {
                if let Some(mut former) = db.node_with_key(&key).await?.filter(|row| row.key_changed_at <= issued_at) {
                    db.release(&mut former, Ban::Nothing, issued_at).await?;
                    db.put_node(&former).await?;
                }
                let ban = if row.pool.is_none() { Ban::Key } else { Ban::Nothing };
                db.release(&mut row, ban, issued_at).await?;
                row.enrolment.key = Some(key);
                row.enrolled_at = Some(issued_at);
                db.put_node(&row).await?;
            }
            held_row(db, &name, &key).await
        })
    });
    adopt.await
}

/// Or root on one machine could take every name whose user data it can read.
pub(super) async fn require_unused_tpm(db: &mut Db, tpm: &ProvenTpm, name: &NodeName) -> Result<()> {
    match db.node_with_tpm(&tpm.key).await?.filter(|other| other.name != *name) {
        Some(other) => bail!(Denial::Tpm(TpmDenial::InUse(other.name))),
        None => Ok(()),
    }
}

/// Returns the error to answer with. `name` is a node or a pool.
pub async fn refuse(core: &Core, name: &NodeName, source: IpAddr, reason: Reason) -> anyhow::Error {
    let row = RefusalRow { reason: reason.clone(), source: source.to_string(), refused_at: core.clock.now() };
    let event = Actor::Machine(source).event(EventKind::Refusal, name, &reason);
    let record = core.commit(move |db| {
        Box::pin(async move {
            if db.record_refusal(&event.subject, &row).await? {
                db.record(&event).await?;
            }
            Ok(())
        })
    });
    if let Err(error) = record.await {
        tracing::error!(%name, %source, "record a refusal of {name} from {source} ({reason}): {error:#}");
    }
    refusal(reason.to_string())
}
