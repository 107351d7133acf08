//! Takes names away from machines: `reset` and `revoke`.

use std::{collections::BTreeSet, sync::Arc};

use anyhow::{Context, Result};
use muster_inventory::Pool;
use muster_proto::{
    NodeName,
    v1::{Outcome, ResetRequest, Selection},
};

use super::{REEXPORT, holds, host_keys::make_host_keys};
use crate::{
    audit::{Actor, EventKind},
    core::{
        Core, Keys,
        revocation::{self, record_for},
    },
    model::{
        Snapshot,
        selection::{Selected, fold},
    },
    queries::secrets::{exposure, presumed_given},
    rules::{holds::note_on_held, host_keys::Owners},
    store::{Ban, Transaction},
    threads::heavy,
    words,
};

const EXPOSED_DIRECTORY: &str = "a server of the directory knows all of its keys; if that machine was in the wrong hands, \
    rebuild all the servers at once, and run `muster user password --reset` for every user";

/// What a reset did to each name.
#[derive(Default)]
struct Reset {
    with_new_token: Vec<NodeName>,
    with_same_token: Vec<NodeName>,
    were_enrolled: Vec<NodeName>,
    /// They were reset under the same request id before.
    left_alone: Vec<NodeName>,
}

pub async fn reset(core: &Arc<Core>, actor: Actor, request: ResetRequest) -> Result<Outcome> {
    core.exclusively(move |core| async move {
        let ResetRequest { selection, new_token, request_id } = request;
        let snapshot = core.snapshot();
        let selected = Selected::explicit(snapshot.inventory(), &selection.unwrap_or_default())?;
        let known_nodes = snapshot.known_nodes();
        // A pool stands for its token and its revoked names here, and its members stay.
        let mut names = selected.names(|it| it.is_named || it.node.pool.is_none() || known_nodes.is_revoked(it.node));
        // Whoever had a revoked node's machine has its user data.
        let stolen =
            BTreeSet::from_iter(selected.names(|it| it.node.pool.is_none() && known_nodes.is_revoked(it.node)));
        let given = presumed_given(&core, &snapshot, if new_token { &names } else { &[] }).await?;
        let owners = heavy(|| Owners::of(&snapshot, &names));
        let fresh =
            make_host_keys(&core, &owners, |name, owner| (new_token || stolen.contains(name)) && !owner.is_shared);
        let fresh = fresh.await?;
        let pools = Vec::from_iter(Pool::with_tokens(selected.named_pools()));
        let names_a_pool = !pools.is_empty();
        if new_token {
            names.extend(pools.into_iter().cloned());
        }
        let view = core.view.clone();
        let write = core.commit(move |db| {
            Box::pin(async move {
                let mut done = Reset::default();
                db.add_given(&given).await?;
                for name in names {
                    if request_id.is_empty() || db.record_reset(&name, &request_id).await? {
                        let new_token = new_token || stolen.contains(&name);
                        reset_one(db, &view.keys(), name, new_token, &mut done).await?;
                    } else {
                        done.left_alone.push(name);
                    }
                }
                for row in &fresh {
                    db.fill_host_keys(row).await?;
                }
                record_for(db, &actor, EventKind::Reset, &done.with_new_token, "with a new token").await?;
                record_for(db, &actor, EventKind::Reset, &done.with_same_token, "").await?;
                Ok(done)
            })
        });
        let done = write.await?;
        Ok(Outcome {
            nodes: fold(done.with_new_token.iter().chain(&done.with_same_token)),
            notes: notes_on_reset(&snapshot, &done, new_token, names_a_pool).into_iter().collect(),
            exposure: if new_token { Some(exposure(&core, &snapshot, &done.were_enrolled).await?) } else { None },
        })
    })
    .await
}

async fn reset_one(db: &mut Transaction, keys: &Keys, name: NodeName, new_token: bool, done: &mut Reset) -> Result<()> {
    let now = db.now();
    if new_token { &mut done.with_new_token } else { &mut done.with_same_token }.push(name.clone());
    db.clear_refusal(name.as_str()).await?;
    let Some(mut row) = db.node(&name).await? else { return db.put_pool(&name, &keys.new_seed()?).await };
    if db.release(&mut row, Ban::Key, now).await?.is_some() {
        done.were_enrolled.push(name.clone());
    }
    row.enrolment.revoked_at = None;
    row.enrolment.armed_at = Some(now);
    if new_token {
        revocation::revoke_first_boot_key(db, keys, &row).await?;
        revocation::retire_host_keys(db, keys, name.as_str(), row.enrolled_at.is_some()).await?;
        row.seed = keys.new_seed()?;
        db.forget_printed(name.as_str()).await?;
        db.expose_secrets(&name).await?;
    }
    db.put_node(&row).await
}

fn notes_on_reset(snapshot: &Snapshot, done: &Reset, new_token: bool, names_a_pool: bool) -> BTreeSet<String> {
    let mut notes = BTreeSet::new();
    notes.extend(note_on_held(snapshot, done.with_new_token.iter().chain(&done.with_same_token)));
    if !done.left_alone.is_empty() {
        notes.insert(format!("{} was reset under this id before, and is left alone", fold(&done.left_alone)));
    }
    if new_token {
        let renewed: BTreeSet<_> = done.with_new_token.iter().collect();
        notes.extend(renewed.iter().map(|name| {
            match snapshot.inventory().node(name.as_str()).and_then(|node| node.pool.as_deref()) {
                Some(pool) if !pool.has_token() => "the old user data is dead; `muster claim` gives new".into(),
                Some(Pool { name, .. }) if !renewed.contains(name) => {
                    format!("the token of {name} is unchanged; `muster reset {name} --new-token` replaces it")
                }
                _ => "the old user data is dead; `muster user-data` prints the new".into(),
            }
        }));
        return notes;
    }
    if names_a_pool {
        notes.insert("a pool's token keeps working without a reset; add --new-token to replace it".to_owned());
    }
    if !done.with_new_token.is_empty() {
        notes.insert(format!(
            "{} was revoked, so it has a new token; the old user data is dead, and `muster user-data` prints the new",
            fold(&done.with_new_token)
        ));
    }
    notes
}

pub async fn revoke(core: &Arc<Core>, actor: Actor, selection: Selection) -> Result<Outcome> {
    core.exclusively(move |core| async move {
        let snapshot = core.snapshot();
        let selected = Selected::explicit(snapshot.inventory(), &selection)?;
        let chosen: Vec<_> = selected.nodes.iter().map(|chosen| (chosen.node.name.clone(), chosen.is_named)).collect();
        let given = presumed_given(&core, &snapshot, &selected.names(|_| true)).await?;
        let view = core.view.clone();
        let write = core.commit(move |db| {
            Box::pin(async move {
                let (mut revoked, mut exposed) = (Vec::new(), Vec::new());
                db.add_given(&given).await?;
                for (name, is_named) in chosen {
                    let mut row = db.node(&name).await?.context("a node has no row")?;
                    // A pool's free names stay free, unless they are named one by one.
                    if row.pool.is_none() || row.enrolment.key.is_some() || row.claimed_at.is_some() || is_named {
                        if row.enrolled_at.is_some() {
                            exposed.push(name.clone());
                        }
                        revocation::revoke(db, &view.keys(), &mut row).await?;
                        db.put_node(&row).await?;
                        revoked.push(name);
                    }
                }
                record_for(db, &actor, EventKind::Revoke, &revoked, "").await?;
                Ok((revoked, exposed))
            })
        });
        let (revoked, exposed) = write.await?;
        let pools = revoked.iter().filter_map(|name| snapshot.inventory().node(name.as_str())?.pool.as_deref());
        let mut notes = Vec::from_iter(pools.map(note_on_revoked_member).collect::<BTreeSet<_>>());
        if exposed.iter().any(|name| snapshot.inventory().serves_directory(name)) {
            notes.push(EXPOSED_DIRECTORY.into());
        }
        if !revoked.is_empty() {
            notes.extend(holds::note_on_revocation(&core, &snapshot).await?);
        }
        if !exposed.is_empty() {
            notes.push(REEXPORT.into());
        }
        Ok(Outcome { nodes: fold(&revoked), notes, exposure: Some(exposure(&core, &snapshot, &exposed).await?) })
    })
    .await
}

fn note_on_revoked_member(pool: &Pool) -> String {
    let (name, inside) = (&pool.name, words::list(&pool.allow_from));
    match pool.has_token() {
        true => format!(
            "a revoked machine is still inside {inside}, which exports admit, and knows the token of {name}: destroy it, \
             and run `muster reset {name} --new-token`"
        ),
        false => format!("a revoked machine is still inside {inside}, which exports admit: destroy it"),
    }
}
