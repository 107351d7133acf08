//! Which paths each node has exported, so that a mount can wait for its server and be woken.

use std::collections::{BTreeSet, HashMap};

use muster_inventory::ExportNeed;
use muster_proto::{
    NodeName, StepName,
    v1::{Report, StepState, Wait},
};
use tokio::sync::watch;

type Paths = HashMap<NodeName, BTreeSet<String>>;

#[derive(Default)]
pub struct Exports(watch::Sender<Paths>);

pub struct Watcher(watch::Receiver<Paths>);

impl Exports {
    pub fn note(&self, server: &NodeName, report: &Report) {
        let step = StepName::Exports.to_string();
        self.0.send_if_modified(|paths| {
            let before = paths.remove(server).unwrap_or_default();
            // An export that is being looked at again is still there.
            let exported = report.steps.iter().filter(|line| {
                let is_rechecked = matches!(line.state(), StepState::Pending | StepState::Running);
                line.name == step && (line.state().is_done() || is_rechecked && before.contains(&line.item))
            });
            let now: BTreeSet<_> = exported.map(|line| line.item.clone()).collect();
            let has_grown = !now.is_subset(&before);
            paths.extend((!now.is_empty()).then(|| (server.clone(), now)));
            has_grown
        });
    }

    pub fn watch(&self) -> Watcher {
        Watcher(self.0.subscribe())
    }
}

impl Watcher {
    pub fn waits(&mut self, needs: &[ExportNeed]) -> Vec<Wait> {
        let paths = self.0.borrow_and_update();
        let unmet =
            needs.iter().filter(|need| !paths.get(&need.server).is_some_and(|paths| paths.contains(&need.export)));
        let wait = |ExportNeed { mount, server, export }: &ExportNeed| Wait {
            step: StepName::Mounts.to_string(),
            item: mount.to_string(),
            node: server.to_string(),
            reason: format!("{server} has not exported {export} yet"),
        };
        unmet.map(wait).collect()
    }

    pub async fn grown(&mut self) {
        let _ = self.0.changed().await;
    }
}
