//! Reports that the store could not take. They are kept until it can, and the controller says so meanwhile.

use std::{collections::HashMap, sync::Mutex};

use muster_proto::{NodeName, lock};

use crate::{identity::NodeKey, model::ReportRow};

type Reports = HashMap<NodeName, (NodeKey, ReportRow)>;

#[derive(Default)]
pub struct Unstored {
    /// Each node's latest.
    reports: Mutex<Reports>,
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

    pub fn all(&self) -> Reports {
        lock(&self.reports).clone()
    }

    pub fn keep(&self, name: &NodeName, key: NodeKey, row: ReportRow, error: &anyhow::Error) {
        *lock(&self.cause) = error.root_cause().to_string();
        lock(&self.reports).insert(name.clone(), (key, row));
    }

    /// So that a retry never puts an older report over this one.
    pub fn supersede(&self, name: &NodeName, key: NodeKey, row: &ReportRow) {
        if let Some(older) = lock(&self.reports).get_mut(name) {
            *older = (key, row.clone());
        }
    }

    pub fn note_stored(&self, name: &NodeName, stored: &ReportRow) {
        let mut reports = lock(&self.reports);
        if reports.get(name).is_some_and(|(_, row)| row == stored) {
            reports.remove(name);
        }
    }
}
