//! Stores what nodes report. What the store cannot take is kept until it can, and the controller says so meanwhile.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex},
    time::Duration,
};

use anyhow::Result;
use muster_proto::{
    NodeName,
    v1::{Facts, Report, Reported, news::Item},
};

use super::{Caller, Cluster, diagnosis, peers::gist};
use crate::{
    clock,
    identity::NodeKey,
    store::{Db, ReportRow},
    sync::lock,
};

const RETRY: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct Unstored {
    /// Each node's latest.
    reports: Mutex<HashMap<NodeName, (NodeKey, ReportRow)>>,
    cause: Mutex<String>,
}

impl Unstored {
    pub fn fault(&self) -> Option<String> {
        let is_any = !lock(&self.reports).is_empty();
        is_any.then(|| format!("reports cannot be stored: {}", lock(&self.cause)))
    }

    pub fn report(&self, name: &NodeName, key: Option<NodeKey>) -> Option<ReportRow> {
        lock(&self.reports).get(name).filter(|(from, _)| Some(*from) == key).map(|(_, row)| row.clone())
    }

    fn settle(&self, name: &NodeName, stored: &ReportRow) {
        let mut reports = lock(&self.reports);
        if reports.get(name).is_some_and(|(_, row)| row == stored) {
            reports.remove(name);
        }
    }
}

async fn put(db: &mut Db, name: &NodeName, key: &NodeKey, ReportRow { report, reported_at }: &ReportRow) -> Result<()> {
    if db.put_report(key, report, diagnosis::error_in(report), *reported_at).await? {
        db.tell(|| Item::Reported(Reported { name: name.to_string(), report: Some(gist(report)) }));
    }
    Ok(())
}

impl Cluster {
    pub(super) fn note_report(&self, name: &NodeName, report: &Report) {
        self.exports.note(name, report);
        lock(&self.upgrades).note(name, report);
    }

    pub(super) async fn note_stored_reports(&self) -> Result<()> {
        let mut reports = self.store.read().await?.reports(None).await?;
        for node in &self.inventory().nodes {
            self.note_report(&node.name, &reports.remove(node.name.as_str()).map(|row| row.report).unwrap_or_default());
        }
        Ok(())
    }

    pub(super) async fn store_report(&self, caller: &Caller, report: Report, facts: Option<Box<Facts>>) -> Result<()> {
        let (name, key) = (caller.name(), caller.certificate.key);
        let row = Arc::new(ReportRow { report, reported_at: clock::now() });
        // So that a retry never puts an older report over this one.
        lock(&self.unstored.reports).entry(name.clone()).and_modify(|older| *older = (key, ReportRow::clone(&row)));
        let (writer, written) = (name.clone(), row.clone());
        let write = self.store.write(move |db| {
            Box::pin(async move {
                if let Some(facts) = facts {
                    db.put_facts(&key, &facts).await?;
                }
                put(db, &writer, &key, &written).await
            })
        });
        let outcome = write.await;
        match &outcome {
            Ok(()) => self.note_stored(name, &row),
            Err(error) => {
                *lock(&self.unstored.cause) = error.root_cause().to_string();
                lock(&self.unstored.reports).insert(name.clone(), (key, Arc::unwrap_or_clone(row)));
                self.status_changed();
            }
        }
        outcome
    }

    fn note_stored(&self, name: &NodeName, row: &ReportRow) {
        self.unstored.settle(name, row);
        if !self.store.is_shared() {
            self.note_report(name, &row.report);
        }
    }

    pub(super) async fn keep_reports_stored(self: Arc<Self>) {
        loop {
            tokio::time::sleep(RETRY).await;
            if self.unstored.fault().is_none() {
                continue;
            }
            let cluster = self.clone();
            let write = self.store.write(move |db| {
                Box::pin(async move {
                    let reports = lock(&cluster.unstored.reports).clone();
                    for (name, (key, row)) in &reports {
                        // The node may have gone on to another controller.
                        let stored = db.reports(Some(name.as_str())).await?.remove(name.as_str());
                        if !cluster.store.is_shared() || stored.is_none_or(|it| it.reported_at < row.reported_at) {
                            put(db, name, key, row).await?;
                        }
                    }
                    Ok(reports)
                })
            });
            if let Ok(reports) = write.await {
                reports.iter().for_each(|(name, (_, row))| self.note_stored(name, row));
                self.status_changed();
            }
        }
    }
}
