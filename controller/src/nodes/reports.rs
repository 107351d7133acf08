//! Stores what nodes report, and tries again where the store could not take it.

use std::sync::Arc;

use anyhow::Result;
use muster_proto::{
    NodeName,
    v1::{Facts, Report},
};

use super::callers::Caller;
use crate::{core::Core, identity::NodeKey, model::ReportRow, rules::diagnosis, store::Transaction};

async fn put(
    db: &mut Transaction,
    name: &NodeName,
    key: &NodeKey,
    ReportRow { report, reported_at }: &ReportRow,
) -> Result<()> {
    db.put_report((name, key), report, diagnosis::error_in(report), *reported_at).await.map(drop)
}

pub(super) async fn store(core: &Core, caller: &Caller, report: Report, facts: Option<Box<Facts>>) -> Result<()> {
    let (name, key) = (caller.name(), caller.certificate.key);
    let row = Arc::new(ReportRow { report, reported_at: core.clock.now() });
    core.unstored.supersede(name, key, &row);
    let (writer, written) = (name.clone(), row.clone());
    let write = core.commit(move |db| {
        Box::pin(async move {
            if let Some(facts) = facts {
                db.put_facts(&key, &facts).await?;
            }
            put(db, &writer, &key, &written).await
        })
    });
    let outcome = write.await;
    match &outcome {
        Ok(()) => core.unstored.note_stored(name, &row),
        Err(error) => {
            core.unstored.keep(name, key, Arc::unwrap_or_clone(row), error);
            core.status_changed();
        }
    }
    outcome
}

pub async fn store_unstored(core: &Core) -> Result<()> {
    if core.unstored.fault().is_none() {
        return Ok(());
    }
    let view = core.view.clone();
    let write = core.commit(move |db| {
        Box::pin(async move {
            let reports = view.unstored.all();
            for (name, (key, row)) in &reports {
                // The node may have gone on to another controller.
                let stored = db.reports(Some(name.as_str())).await?.remove(name.as_str());
                if !view.store.is_shared() || stored.is_none_or(|it| it.reported_at < row.reported_at) {
                    put(db, name, key, row).await?;
                }
            }
            Ok(reports)
        })
    });
    write.await?.iter().for_each(|(name, (_, row))| core.unstored.note_stored(name, row));
    core.status_changed();
    Ok(())
}
