//! How far a rotation of the keys has come, and what an older copy of the state still gives away.

use anyhow::Result;
use muster_inventory::SecretKind;
use muster_proto::{
    NodeName, nodeset,
    v1::{Leftovers, Rotation, RotationStage},
};

use crate::{
    core::View,
    identity::{Scope, operators::Operator},
    model::{NodeRow, Snapshot, selection::fold},
    rules::rotation::{Obstacle, has_followed, is_needed, obstacle},
    threads::heavy,
    words,
};

/// A node that is connected, or may yet turn out to be, is waited for.
fn is_awaited(view: &View, snapshot: &Snapshot, scope: Scope, row: &NodeRow) -> bool {
    row.enrolment.key.is_some() && (view.presence.absence(row).is_none() || is_needed(snapshot, scope, &row.name))
}

pub async fn rotation(view: &View) -> Result<Rotation> {
    let rows = view.read().await?.nodes().await?;
    describe(view, &view.snapshot(), rows.iter()).await
}

/// `None` if there is nothing to tell.
pub async fn for_status<'a>(
    view: &View,
    snapshot: &Snapshot,
    rows: impl Iterator<Item = &'a NodeRow>,
) -> Result<Option<Rotation>> {
    let rotation = describe(view, snapshot, rows).await?;
    let Rotation { nodes, operators, user_data, needs_backup, .. } = &rotation;
    let is_followed = nodes.is_empty() && operators.is_empty() && user_data.is_empty();
    Ok((rotation.stage() != RotationStage::Done || *needs_backup || !is_followed).then_some(rotation))
}

async fn describe<'a>(view: &View, snapshot: &Snapshot, rows: impl Iterator<Item = &'a NodeRow>) -> Result<Rotation> {
    let mut db = view.read().await?;
    let needs_backup = db.needs_backup().await?;
    let Some(latest) = snapshot.keys.rotation() else { return Ok(Rotation { needs_backup, ..Rotation::default() }) };
    let (operators, user_data) = (db.operators().await?, db.names_due_with_retired_tokens().await?);
    drop(db);
    let has_old_root = |operator: &&Operator| operator.roots_behind > 0 && view.clock.now() < operator.expires_at;
    Ok(heavy(|| {
        let behind: Vec<_> = rows.filter(|row| !has_followed(snapshot, row)).collect();
        let is_under_way = latest.stage != RotationStage::Done;
        let awaited = behind.iter().filter(|row| is_under_way && is_awaited(view, snapshot, latest.scope, row));
        Rotation {
            keys: latest.scope.word().into(),
            stage: latest.stage.into(),
            began_at: words::timestamp(latest.began_at),
            nodes: fold(behind.iter().map(|row| &row.name)),
            awaited: fold(awaited.map(|row| &row.name)),
            operators: operators.iter().filter(has_old_root).map(|operator| operator.name.to_string()).collect(),
            user_data: fold(&user_data),
            needs_backup,
        }
    }))
}

/// The nodes that the present stage waits for. Before a rotation begins, those that its first stage would.
pub async fn awaited_nodes(
    view: &View,
    snapshot: &Snapshot,
    scope: Scope,
) -> Result<Vec<(NodeName, Option<Obstacle>)>> {
    let mut db = view.read().await?;
    let (rows, reports) = (db.nodes().await?, db.reports(None).await?);
    drop(db);
    let has_old_agent = |row: &NodeRow| {
        let stream = row.enrolment.key.and_then(|key| view.presence.online(&row.name, key));
        let report = reports.get(row.name.as_str()).filter(|_| stream.is_some_and(|stream| stream.has_reported));
        report.is_some_and(|report| report.unpack().report.key_mark.is_none())
    };
    let has_begun = snapshot.keys.stage() != RotationStage::Done;
    let behind = rows.iter().filter(|row| !has_begun || !has_followed(snapshot, row));
    let awaited = behind.filter(|row| is_awaited(view, snapshot, scope, row));
    Ok(heavy(|| {
        awaited.map(|row| (row.name.clone(), obstacle(snapshot, scope, &row.name, has_old_agent(row)))).collect()
    }))
}

pub async fn leftovers(view: &View) -> Result<Leftovers> {
    let (known, snapshot) = (view.read().await?.secrets_in_old_state().await?, view.snapshot());
    let operators = view.read().await?.operators().await?;
    let secrets = |is_supplied: bool| {
        let declared = snapshot.inventory().secrets.iter();
        let of_kind = declared.filter(|(_, kind)| (**kind == SecretKind::Supplied) == is_supplied);
        of_kind.map(|(name, _)| name.to_string()).filter(|name| known.contains(name)).collect()
    };
    let directory = &snapshot.known_nodes().directory;
    let users = directory.users.iter().filter(|(_, user)| user.password_serial < directory.key_serial);
    Ok(Leftovers {
        generated_secrets: secrets(false),
        supplied_secrets: secrets(true),
        users: nodeset::fold(users.map(|(name, _)| name.as_str())),
        database: view.store.is_shared(),
        operators: operators.iter().map(|operator| operator.name.to_string()).collect(),
    })
}
