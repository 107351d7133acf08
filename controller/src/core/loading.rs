//! Reads a snapshot from the store.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use muster_inventory::{Inventory, Source};
use muster_proto::NodeName;

use super::master_keys::MasterKeys;
use crate::{
    model::{NodeRow, ReadInventory, RolloutKind, RolloutRow, Snapshot, StoredState, selection::fold},
    store::{Db, Reader},
    threads::heavy,
};

async fn stored_state(db: &mut Db) -> Result<StoredState> {
    // One reading, or a generation could be seen without the rollout that holds it back.
    let read = async |db: &mut Db| {
        let (cluster, rollout) = (db.cluster().await?, db.rollout(RolloutKind::Apply).await?);
        let (maintenance, agent_upgrade) =
            (db.rollout(RolloutKind::Maintenance).await?, db.rollout(RolloutKind::Agent).await?);
        let (known_nodes, directory) = (db.known_nodes().await?, db.directory().await?);
        let (holds, stamp) = (db.holds().await?, db.stamp().await?);
        Ok(StoredState { cluster, rollout, maintenance, agent_upgrade, holds, known_nodes, directory, stamp })
    };
    db.at_one_instant(read).await
}

/// Reads all that [`load`] does, and parses no inventory.
pub async fn prove_loadable(store: &Reader) -> Result<()> {
    let mut db = store.read().await?;
    let stored = stored_state(&mut db).await?;
    for generation in stored.rollout.iter().flat_map(RolloutRow::kept_generations).chain([stored.cluster.generation]) {
        db.source(generation).await.with_context(|| format!("read generation {generation}"))?;
    }
    Ok(())
}

pub async fn load(store: &Reader, masters: &MasterKeys, before: Option<&Snapshot>) -> Result<Snapshot> {
    let mut db = store.read().await?;
    let stored = stored_state(&mut db).await?;
    let keys = match before.filter(|before| before.sealed_keys == stored.cluster.sealed_keys) {
        Some(before) => before.keys.clone(),
        None => masters.open(&stored.cluster.sealed_keys)?.into(),
    };
    let cluster = &stored.cluster.name;
    let current = inventory_of(&mut db, cluster, stored.cluster.generation, before).await?;
    let mut earlier = Vec::new();
    for generation in stored.rollout.iter().flat_map(RolloutRow::kept_generations) {
        earlier.push((generation, inventory_of(&mut db, cluster, generation, before).await?));
    }
    drop(db);
    Ok(heavy(|| Snapshot::new(stored, current, earlier, &keys, before)))
}

async fn inventory_of(
    db: &mut Db,
    cluster: &NodeName,
    generation: u64,
    before: Option<&Snapshot>,
) -> Result<ReadInventory> {
    if let Some(known) = before.and_then(|before| before.inventory_of(generation)) {
        return Ok(known);
    }
    let source = db.source(generation).await.with_context(|| format!("read generation {generation}"))?;
    let problems = match heavy(|| source.parse()) {
        Ok(inventory) => return Ok(ReadInventory { inventory, unreadable: None }),
        Err(problems) => problems,
    };
    let first =
        problems.0.first().map(|it| format!("{}, line {}: {}", it.file, it.line, it.message)).unwrap_or_default();
    let why = format!("this release cannot read the inventory of generation {generation} ({first})");
    Ok(ReadInventory { inventory: remains(&source, cluster, &db.nodes().await?)?, unreadable: Some(why) })
}

/// Stands for an inventory that cannot be read, so that nodes keep their names and another can be applied.
fn remains(source: &Source, cluster: &NodeName, rows: &[NodeRow]) -> Result<Inventory> {
    let has_all =
        |part: &Inventory| part.cluster == *cluster && rows.iter().all(|row| part.node(row.name.as_str()).is_some());
    if let Some(part) = source.parse_in_part().filter(has_all) {
        return Ok(part);
    }
    let names = serde_json::json!({"cluster": cluster, "nodes": {fold(rows.iter().map(|row| &row.name)): {}}});
    Source::new(String::new(), names.to_string(), BTreeMap::new()).parse_in_part().context("list the stored nodes")
}
