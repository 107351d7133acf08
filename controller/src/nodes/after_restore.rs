//! A state that has gone back in time, by a restore or with its disk: how that is noticed, and what its nodes give back.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Mutex,
};

use anyhow::Result;
use aws_lc_rs::digest::{SHA256, digest};
use muster_proto::{
    NodeName, SecretName, lock, nodeset, plain_text,
    v1::{Hello, NodeHold, Stamp},
};
use prost::Message;

use crate::{
    audit::{Actor, EventKind},
    core::{
        Core,
        revocation::{self, record_for},
    },
    identity::ClusterKeys,
    model::{HoldRow, NodeRow},
    rules::lost_secrets::how_to_recover,
    store::{Db, Holding},
    words,
};

const STAMP_LABEL: &str = "a stamp";
/// Bounds what a lying node can make the store hold.
const MOST_SECRETS: usize = 1000;

/// The latest stamp, and its sealed form.
#[derive(Default)]
pub struct Stamps(Mutex<(Stamp, Vec<u8>)>);

impl Stamps {
    /// Sealed, so that no node can pause the cluster with one of its own making.
    pub fn sealed(&self, keys: &ClusterKeys, of_snapshot: &Stamp, of_assignment: &Stamp) -> Result<Vec<u8>> {
        let age = |stamp: &Stamp| (stamp.restored_at, stamp.event);
        let newer = std::cmp::max_by_key(of_snapshot, of_assignment, |stamp| age(stamp));
        let stamp = Stamp { revoked: of_snapshot.revoked.clone(), ..*newer };
        let mut latest = lock(&self.0);
        if age(&stamp) >= age(&latest.0) && stamp != latest.0 {
            let sealed = keys.stamp_key()?.seal(STAMP_LABEL, &stamp.encode_to_vec())?;
            *latest = (stamp, sealed);
        }
        Ok(latest.1.clone())
    }
}

/// Whether the state has never been where the stamp says. One from before the last restore is accounted for.
async fn is_forgotten(db: &mut Db, theirs: &Stamp) -> Result<bool> {
    let ours = db.stamp().await?;
    if theirs.restored_at != ours.restored_at {
        return Ok(theirs.restored_at > ours.restored_at);
    }
    let is_another = |time| time != theirs.happened_at;
    Ok(theirs.event > ours.event || db.time_of_event(theirs.event).await?.is_some_and(is_another))
}

/// Comes before the node is sent anything.
pub async fn compare_pasts(core: &Core, name: &NodeName, hello: &Hello) -> Result<()> {
    compare_stamps(core, name, hello).await?;
    let Some(hold) = &hello.hold else { return Ok(()) };
    hold_again(core, name, hold).await
}

/// A hold from the lost time stands, since ending it would undo someone's work. A node that lies holds only itself.
async fn hold_again(core: &Core, name: &NodeName, hold: &NodeHold) -> Result<()> {
    let snapshot = core.snapshot();
    let is_lost = |since: &i64| snapshot.lost_time.is_some_and(|(from, to)| (from..=to).contains(since));
    let Some(held_at) = words::seconds_of(&hold.since).filter(is_lost) else { return Ok(()) };
    if snapshot.holds.contains_key(name) {
        return Ok(());
    }
    let row = HoldRow {
        who: "a restore".into(),
        reason: plain_text(&format!("{}, as the node remembers from {}", hold.reason, hold.who), 300),
        // So that it is taken back only once.
        held_at: snapshot.lost_time.map_or(held_at, |(_, to)| to + 1),
        held_until: hold.until.as_deref().and_then(words::seconds_of),
    };
    let (name, event) = (name.clone(), Actor::Controller.event(EventKind::Hold, name, &row.reason));
    core.commit(move |db| Box::pin(async move { db.put_hold(&name, &row).await.and(db.record(&event).await) })).await
}

async fn compare_stamps(core: &Core, name: &NodeName, hello: &Hello) -> Result<()> {
    let opened = core.snapshot().keys.stamp_key()?.open(STAMP_LABEL, &hello.stamp).ok();
    let Some(stamp) = opened.and_then(|bytes| Stamp::decode(&*bytes).ok()) else { return Ok(()) };
    if is_forgotten(&mut core.read().await?, &stamp).await? {
        let detail = format!("{name} remembers more than this state, which has gone back in time; it is paused");
        let stamp = stamp.clone();
        let write = core.commit(move |db| {
            Box::pin(async move {
                if is_forgotten(db, &stamp).await? {
                    let latest = stamp.restored_at.max(db.stamp().await?.restored_at);
                    // When the copy was made is not known.
                    let now = db.now();
                    db.mark_restored(0, now.max(latest + 1)).await?;
                    db.record(&Actor::Controller.event(EventKind::Restore, "", detail)).await?;
                }
                Ok(())
            })
        });
        write.await?;
        // Another stream, or another controller, may have been the one to notice.
        core.reload().await?;
    }
    let snapshot = core.snapshot();
    let is_lost = |(from, to): &(i64, i64)| stamp.restored_at < *to && stamp.happened_at >= *from;
    let Some((_, restored_at)) = snapshot.lost_time.filter(is_lost) else { return Ok(()) };
    revoke_again(core, name, &stamp).await?;
    if snapshot.secrets_in_doubt {
        note_lost_secrets(core, name, &hello.secret_digests, restored_at).await?;
    }
    Ok(())
}

/// A name that has changed hands since the stamp is left alone.
async fn revoke_again(core: &Core, witness: &NodeName, stamp: &Stamp) -> Result<()> {
    let (snapshot, time) = (core.snapshot(), stamp.happened_at);
    let names = nodeset::expand(&stamp.revoked).unwrap_or_default();
    let nodes = names.iter().filter_map(|name| snapshot.inventory().node(name));
    let trusted = nodes.filter(|node| !snapshot.known_nodes().is_revoked(node));
    let names: Vec<_> = trusted.map(|node| node.name.clone()).collect();
    if names.is_empty() {
        return Ok(());
    }
    let (view, detail) = (core.view.clone(), format!("recovered from {witness} after the restore"));
    let write = core.commit(move |db| {
        Box::pin(async move {
            let mut revoked = Vec::new();
            for name in names {
                let is_due = |row: &NodeRow| row.enrolment.revoked_at.is_none() && row.key_changed_at <= time;
                if let Some(mut row) = db.node(&name).await?.filter(is_due) {
                    revocation::revoke(db, &view.keys(), &mut row).await?;
                    db.put_node(&row).await?;
                    revoked.push(name);
                }
            }
            record_for(db, &Actor::Controller, EventKind::Revoke, &revoked, &detail).await
        })
    });
    write.await
}

async fn note_lost_secrets(
    core: &Core,
    name: &NodeName,
    held: &BTreeMap<String, Vec<u8>>,
    restored_at: i64,
) -> Result<()> {
    let (mut db, mut lost) = (core.read().await?, BTreeSet::new());
    let times = db.secret_times().await?;
    for (secret, theirs) in held.iter().take(MOST_SECRETS) {
        let Ok(secret) = secret.parse::<SecretName>() else { continue };
        let ours =
            db.sealed_secret(&secret).await?.map(|sealed| core.keys().open_secret(&secret, &sealed)).transpose()?;
        let is_set_since = times.get(secret.as_str()).is_some_and(|time| *time >= restored_at);
        if !is_set_since && ours.is_none_or(|value| digest(&SHA256, &value).as_ref() != theirs) {
            lost.insert(secret.to_string());
        }
    }
    let is_news = lost != db.secrets_of(Holding::Lost, name).await?;
    drop(db);
    if is_news {
        let name = name.clone();
        let write = core.commit(move |db| {
            Box::pin(async move {
                db.drop_holder(Holding::Lost, &name).await?;
                db.add_holder(Holding::Lost, &name, &lost).await
            })
        });
        write.await?;
    }
    Ok(())
}

/// Why this node must not be sent its spec: it came back after the controller had resumed.
pub async fn lost_secret_of(core: &Core, name: &NodeName) -> Result<Option<String>> {
    if !core.snapshot().secrets_in_doubt {
        return Ok(None);
    }
    let lost = core.read().await?.secrets_of(Holding::Lost, name).await?;
    Ok(lost.first().map(|secret| {
        format!(
            "it has a value of the secret {secret} that the restore lost; keep that with {}, or give it up with \
             `muster apply FILE --allow new-secrets`",
            how_to_recover(secret, "NODE")
        )
    }))
}
