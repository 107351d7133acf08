//! Gives a pool's names to launches, and takes them back: `claim` and `release`.

use std::sync::Arc;

use anyhow::{Context, Result, bail};
use muster_inventory::user_data;
use muster_proto::{
    NodeName,
    v1::{Outcome, Selection, UserData},
};

use crate::{
    audit::{Actor, EventKind},
    core::{Core, revocation::record_for},
    failure::{bad_input, refusal},
    model::{Denial, NodeRow, selection::fold},
    rules::launchers::{claimable_names, require_claimable, require_not_held},
    store::{Ban, Db},
};

async fn rows(db: &mut Db, names: &[NodeName]) -> Result<Vec<NodeRow>> {
    let mut rows = Vec::new();
    for name in names {
        rows.push(db.node(name).await?.context("the inventory is being applied")?);
    }
    Ok(rows)
}

/// All or nothing.
pub async fn claim(
    core: &Arc<Core>,
    actor: Actor,
    selection: Selection,
) -> Result<impl Iterator<Item = Result<UserData>> + Send + use<>> {
    let claim = core.exclusively(move |core| async move {
        let snapshot = core.snapshot();
        snapshot.require_readable()?;
        let names = claimable_names(snapshot.inventory(), &selection)?;
        require_not_held(&snapshot, &names)?;
        if selection.is_single && names.len() != 1 {
            bail!(bad_input("give exactly one name"));
        } else if snapshot.paused {
            bail!(refusal(Denial::Paused.to_string()));
        }
        let keys = snapshot.keys.clone();
        let write = core.commit(move |db| {
            Box::pin(async move {
                let (mut rows, now) = (rows(db, &names).await?, db.now());
                require_claimable(&rows)?;
                for row in &mut rows {
                    (row.seed, row.enrolment.armed_at, row.claimed_at) = (keys.new_seed()?, Some(now), Some(now));
                    db.put_node(row).await?;
                    db.forget_retired_tokens(row.name.as_str()).await?;
                    db.clear_refusal(row.name.as_str()).await?;
                }
                record_for(db, &actor, EventKind::Claim, &names, "").await.map(|()| rows)
            })
        });
        Ok((snapshot.inventory().clone(), write.await?))
    });
    let ((inventory, rows), view) = (claim.await?, core.view.clone());
    Ok(rows.into_iter().map(move |NodeRow { name, seed, .. }| {
        let text = user_data::render(&inventory, &name, &view.keys().credentials(&name, &seed)?)?;
        Ok(UserData { name: name.to_string(), text, needs_reset: false })
    }))
}

/// A name that is free stays free, and one that is revoked stays revoked.
pub async fn release(core: &Arc<Core>, actor: Actor, selection: Selection) -> Result<Outcome> {
    core.exclusively(move |core| async move {
        let snapshot = core.snapshot();
        let names = claimable_names(snapshot.inventory(), &selection)?;
        require_not_held(&snapshot, &names)?;
        let write = core.commit(move |db| {
            Box::pin(async move {
                let (mut freed, mut revoked, now) = (Vec::new(), Vec::new(), db.now());
                for mut row in rows(db, &names).await? {
                    if row.enrolment.revoked_at.is_some() {
                        revoked.push(row.name);
                        continue;
                    }
                    freed.extend((!row.is_free()).then(|| row.name.clone()));
                    // Also for a free name: after a restore, a machine that the backup does not know may have it.
                    if db.release(&mut row, Ban::Key, now).await?.is_some() {
                        db.queue_disable(&row.name).await?;
                    }
                    db.put_node(&row).await?;
                    db.clear_refusal(row.name.as_str()).await?;
                }
                record_for(db, &actor, EventKind::Release, &freed, "").await?;
                let note = Some(fold(&revoked)).filter(|set| !set.is_empty());
                let note = note.map(|set| format!("{set} stays revoked until `muster reset '{set}'`"));
                Ok(Outcome { nodes: fold(&names), notes: note.into_iter().collect(), exposure: None })
            })
        });
        write.await
    })
    .await
}
