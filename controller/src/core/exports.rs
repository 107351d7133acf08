//! Which paths each node has exported, and whether it serves the directory, so that a client can wait and be woken.

use std::collections::{BTreeSet, HashMap};

use muster_inventory::ExportNeed;
use muster_proto::{
    NodeName, StepName,
    spec::Samba,
    v1::{Report, StepReport, StepState, Wait},
};
use tokio::sync::watch;

use crate::model::selection::fold;

type Paths = HashMap<NodeName, BTreeSet<String>>;

/// Stands among the paths, none of which can be spelt so.
const DIRECTORY: &str = "the directory";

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
            let mut now: BTreeSet<_> = exported.map(|line| line.item.clone()).collect();
            if serves_directory(report, before.contains(DIRECTORY)) {
                now.insert(DIRECTORY.into());
            }
            let has_grown = !now.is_subset(&before);
            paths.extend((!now.is_empty()).then(|| (server.clone(), now)));
            has_grown
        });
    }

    pub fn serves_directory(&self, server: &NodeName) -> bool {
        self.0.borrow().get(server).is_some_and(|paths| paths.contains(DIRECTORY))
    }

    pub fn watch(&self) -> Watcher {
        Watcher(self.0.subscribe())
    }
}

/// One account that cannot be made must not keep every member out.
fn serves_directory(report: &Report, did_before: bool) -> bool {
    let step = StepName::Samba.to_string();
    match report.steps.iter().find(|line| line.name == step && line.item == Samba::ACCOUNTS).map(StepReport::state) {
        Some(StepState::Ok | StepState::Skipped | StepState::Failed) => true,
        Some(StepState::Pending | StepState::Running | StepState::Waiting) => did_before,
        Some(StepState::Blocked) | None => false,
    }
}

impl Watcher {
    pub fn waits(&mut self, needs: &[ExportNeed], directory_servers: &[NodeName]) -> Vec<Wait> {
        let paths = self.0.borrow_and_update();
        let unmet =
            needs.iter().filter(|need| !paths.get(&need.server).is_some_and(|paths| paths.contains(&need.export)));
        let wait = |ExportNeed { mount, server, export }: &ExportNeed| Wait {
            step: StepName::Mounts.to_string(),
            item: mount.to_string(),
            node: server.to_string(),
            reason: format!("{server} has not exported {export} yet"),
        };
        let is_served =
            directory_servers.iter().any(|server| paths.get(server).is_some_and(|it| it.contains(DIRECTORY)));
        let for_directory = directory_servers.first().filter(|_| !is_served).map(|first| Wait {
            step: StepName::Directory.to_string(),
            item: String::new(),
            node: first.to_string(),
            reason: format!("waits for the directory, which is not up yet on {}", fold(directory_servers)),
        });
        unmet.map(wait).chain(for_directory).collect()
    }

    pub async fn grown(&mut self) {
        let _ = self.0.changed().await;
    }
}
