//! Makes and replaces the lasting SSH host keys.

use std::sync::Arc;

use anyhow::Result;
use muster_proto::v1::{Outcome, Selection};

use crate::{
    audit::{Actor, EventKind},
    core::{Core, View, revocation::retire_host_keys},
    identity::ssh,
    model::{
        HostKeyRow,
        selection::{Selected, fold},
    },
    rules::host_keys::{Owner, Owners},
    threads::heavy,
};

/// The keys that these owners lack, or will lack once theirs are retired, for `Transaction::fill_host_keys`.
pub(super) async fn make_host_keys(
    view: &View,
    owners: &Owners,
    will_retire: impl Fn(&str, &Owner) -> bool,
) -> Result<Vec<HostKeyRow>> {
    let has_rsa = view.read().await?.host_key_owners().await?;
    let lacks = |name: &String, owner: &Owner| {
        will_retire(name, owner) || has_rsa.get(name).is_none_or(|has_rsa| owner.wants_rsa && !has_rsa)
    };
    heavy(|| {
        let keys = view.keys();
        let lacking: Vec<_> = owners.0.iter().filter(|(name, owner)| lacks(name, owner)).collect();
        let mut rsa_keys = ssh::generate_rsa(lacking.iter().filter(|(_, owner)| owner.wants_rsa).count())?;
        let row = |(name, owner): (&String, &Owner)| {
            let rsa = if owner.wants_rsa { rsa_keys.pop() } else { None };
            let sealed_rsa = rsa.map(|key| keys.seal_rsa_key(name, &key)).transpose()?;
            Ok(HostKeyRow { owner: name.clone(), seed: keys.new_seed()?, sealed_rsa })
        };
        lacking.into_iter().map(row).collect()
    })
}

pub async fn rotate(core: &Arc<Core>, actor: Actor, selection: Selection) -> Result<Outcome> {
    core.exclusively(|core| async move {
        let snapshot = core.snapshot();
        let mut names = Selected::explicit(snapshot.inventory(), &selection)?.names(|_| true);
        let owners = heavy(|| {
            names.extend(Owners::of(&snapshot, &names).sharers(&snapshot));
            Owners::of(&snapshot, &names)
        });
        let fresh = make_host_keys(&core, &owners, |_, _| true).await?;
        let (view, nodes) = (core.view.clone(), fold(&names));
        let event = actor.event(EventKind::RotateHostKeys, &nodes, "");
        let write = core.commit(move |db| {
            Box::pin(async move {
                for row in &fresh {
                    let node = if let Ok(name) = row.owner.parse() { db.node(&name).await? } else { None };
                    let were_delivered = node.is_none_or(|row| row.enrolled_at.is_some());
                    retire_host_keys(db, &view.keys(), &row.owner, were_delivered).await?;
                    db.fill_host_keys(row).await?;
                }
                db.record(&event).await?;
                db.raise_revisions(&names).await
            })
        });
        write.await?;
        let note = "once `muster wait` passes, `muster export known-hosts` again: it marks the old keys as revoked";
        Ok(Outcome { nodes, exposure: None, notes: vec![note.into()] })
    })
    .await
}
