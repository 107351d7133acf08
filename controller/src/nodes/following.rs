//! Notes how far one node has followed the rotations of the keys.

use anyhow::Result;
use muster_proto::v1::{Report, RootMark};

use super::callers::Caller;
use crate::{core::Core, model::NodeRow, rules::rotation::followed_mark};

pub struct Following {
    /// As the node's row has them, which spares a write for each report.
    root_mark: u32,
    key_mark: u32,
    /// What the node has, or was last told that it should have.
    told: u32,
}

impl Following {
    pub fn new(row: &NodeRow, held: u32) -> Self {
        Self { root_mark: row.root_mark, key_mark: row.key_mark, told: held }
    }

    /// What to tell the node, if its certificate or its roots are out of date.
    pub fn news(&mut self, core: &Core) -> Option<RootMark> {
        let mark = core.snapshot().keys.root_mark();
        (std::mem::replace(&mut self.told, mark) != mark).then_some(RootMark { mark })
    }

    pub async fn note_roots(&mut self, core: &Core, caller: &Caller, mark: u32) -> Result<()> {
        // Only the mark that is due is stored, so that a node cannot cause writes at will.
        if mark != self.root_mark && mark == core.snapshot().keys.root_mark() {
            let key = caller.certificate.key;
            core.commit(move |db| Box::pin(async move { db.put_root_mark(&key, mark).await })).await?;
            self.root_mark = mark;
            core.status_changed();
        }
        Ok(())
    }

    pub async fn note_report(&mut self, core: &Core, caller: &Caller, report: &Report) -> Result<()> {
        let due = core.snapshot().key_mark(caller.name());
        if self.key_mark != due && followed_mark(report) == Some(due) {
            let key = caller.certificate.key;
            core.commit(move |db| Box::pin(async move { db.put_key_mark(&key, due).await })).await?;
            self.key_mark = due;
        }
        Ok(())
    }
}
