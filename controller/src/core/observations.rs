//! Gathers what the store and the streams show of nodes, for `rules::status`.

use std::collections::{HashMap, HashSet};

use anyhow::Result;
use muster_proto::NodeName;

use super::view::View;
use crate::{
    model::{NodeRow, PackedReport, RefusalRow},
    rules::status::Observed,
};

pub struct Observations {
    pub rows: HashMap<NodeName, NodeRow>,
    pub reports: HashMap<String, PackedReport>,
    pub refusals: HashMap<String, RefusalRow>,
    /// They have a stream, and did not answer a probe.
    silent: HashSet<NodeName>,
}

impl Observations {
    pub async fn of_all(view: &View, silent: HashSet<NodeName>) -> Result<Self> {
        let mut db = view.read().await?;
        let rows = db.nodes().await?.into_iter().map(|row| (row.name.clone(), row)).collect();
        Ok(Self { rows, reports: db.reports(None).await?, refusals: db.refusals(None).await?, silent })
    }

    pub async fn of_one(view: &View, name: &NodeName) -> Result<Self> {
        let (mut db, only) = (view.read().await?, Some(name.as_str()));
        let rows = db.node(name).await?.into_iter().map(|row| (row.name.clone(), row)).collect();
        Ok(Self { rows, reports: db.reports(only).await?, refusals: db.refusals(only).await?, silent: HashSet::new() })
    }

    /// Once for each node, since it moves the report out. `None` for a name that has no row yet.
    pub fn take(&mut self, view: &View, name: &NodeName) -> Option<Observed<'_>> {
        let row = self.rows.get(name)?;
        let (stream, is_silent) =
            (row.enrolment.key.and_then(|key| view.presence.online(name, key)), self.silent.contains(name));
        Some(Observed {
            row,
            report: view
                .unstored
                .report(name, row.enrolment.key)
                .or_else(|| Some(self.reports.remove(name.as_str())?.unpack())),
            refusal: self.refusals.get(name.as_str()),
            absence: if stream.is_some() { None } else { view.presence.absence(row) },
            stream: stream.filter(|_| !is_silent),
            is_silent,
            left_at: view.presence.left_at(name),
            now: view.clock.now(),
            has_daemon: view.is_daemon(),
        })
    }
}
