//! `admit`: the way back for a machine whose user data was printed before a `rotate all`.

use std::sync::Arc;

use anyhow::{Result, bail};
use muster_proto::{
    NodeName, plain_text,
    v1::{AdmitRequest, Outcome},
};

use crate::{
    audit::{Actor, EventKind},
    core::Core,
    failure::bad_input,
    model::selection::find_node,
};

const FINGERPRINT_BYTES: usize = 16;

pub async fn admit(core: &Arc<Core>, actor: Actor, AdmitRequest { name, key }: AdmitRequest) -> Result<Outcome> {
    core.exclusively(move |core| async move {
        let inventory = core.inventory();
        let name: NodeName = match inventory.pools.get(name.as_str()) {
            Some(pool) => pool.name.clone(),
            None => find_node(&inventory, &name)?.name.clone(),
        };
        let Some(fingerprint) = hex::decode(&key).ok().filter(|bytes| bytes.len() == FINGERPRINT_BYTES).map(hex::encode) else {
            bail!(bad_input(format!(
                "`{}` is not a machine's key; that has 32 hexadecimal digits, and `muster-agent status` on the machine shows it",
                plain_text(&key, 80)
            )));
        };
        if core.read().await?.retired_seeds(&name).await?.is_empty() {
            bail!(bad_input(format!("{name} has no user data from before a `rotate all`, so its machine needs no admission")));
        }
        let is_taken = core.read().await?.node(&name).await?.is_some_and(|row| row.enrolment.key.is_some());
        let snapshot = core.snapshot();
        let is_reused = inventory.node(name.as_str()).is_some_and(|node| snapshot.resolver.access(node).enrol.reuse);
        let notes = Vec::from_iter((is_taken && !is_reused).then(|| format!("{name} is enrolled, so another machine also needs `muster reset {name}`")));
        let (nodes, event) = (name.to_string(), actor.event(EventKind::Admit, &name, format_args!("the key {fingerprint}")));
        let write = core.commit(move |db| {
            Box::pin(async move {
                db.admit_key(&name, &fingerprint).await?;
                db.clear_refusal(name.as_str()).await?;
                db.record(&event).await
            })
        });
        write.await.map(|()| Outcome { nodes, notes, exposure: None })
    })
    .await
}
