//! What the unit tests share: a temporary root, and specs to run in it.

use std::{fs, os::unix::fs::DirBuilderExt, path::PathBuf, sync::Arc, time::Instant};

use anyhow::Result;
use muster_proto::{
    Spec,
    parts::Parts,
    spec::Directory,
    v1::{Assignment, Report, StepReport, Update},
};
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::sync::watch;

use crate::{
    desired::Desired,
    engine::{Engine, Key},
    host::Host,
    plan::{Context, Plan},
    state::{self, Ledger, Store},
    steps,
};

/// The spec of the node `n1`, with these keys added.
pub fn spec(keys: Value) -> Spec {
    let mut spec = json!({"name": "n1", "cluster": "lab", "domain": "lab.test", "controllers": []});
    spec.as_object_mut().unwrap().extend(keys.as_object().unwrap().clone());
    serde_json::from_value(spec).unwrap()
}

pub fn update(keys: Value) -> Update {
    let assignment = Assignment { spec: serde_json::to_string(&spec(keys)).unwrap(), ..Default::default() };
    Update { generation: 1, assignment: Some(assignment), ..Default::default() }
}

pub fn desired(mut update: Update) -> Result<Desired> {
    let parts = Parts::of_whole(update.assignment.take().unwrap(), update.roster.take())?;
    Desired::new(update, parts)
}

pub fn directory() -> Directory {
    let directory = json!({
        "type": "active-directory", "domain": "lab.test", "servers": ["dc1.lab.test", "dc2.lab.test"],
        "computer_name": "N1", "id_mapping": true, "home": "/home/%u", "qualified_names": false,
        "login_groups": ["Lab Users"], "sssd_options": {},
    });
    serde_json::from_value(directory).unwrap()
}

pub struct Sandbox {
    pub host: Host,
    root: TempDir,
}

pub struct Run {
    pub report: Report,
    pub changes: u32,
}

impl Run {
    pub fn step(&self, item: &str) -> &StepReport {
        self.report.steps.iter().find(|step| step.item == item).unwrap()
    }
}

impl Sandbox {
    pub fn new() -> Self {
        let root = tempfile::tempdir().unwrap();
        fs::set_permissions(&root, std::os::unix::fs::PermissionsExt::from_mode(0o755)).unwrap();
        Self { host: Host::sandbox(root.path()), root }
    }

    pub fn path(&self, path: &str) -> PathBuf {
        self.root.path().join(path.trim_start_matches('/'))
    }

    pub fn put(&self, path: &str, content: &str) {
        let path = self.path(path);
        fs::DirBuilder::new().recursive(true).mode(0o755).create(path.parent().unwrap()).unwrap();
        fs::write(path, content).unwrap();
    }

    pub fn get(&self, path: &str) -> Option<String> {
        fs::read_to_string(self.path(path)).ok()
    }

    pub fn context(&self, keys: Value) -> Arc<Context> {
        self.context_for(update(keys))
    }

    pub fn context_for(&self, update: Update) -> Arc<Context> {
        fs::create_dir_all(self.path(state::DIRECTORY)).unwrap();
        Arc::new(Context {
            host: self.host.clone(),
            ledger: Ledger::load(&Store::at(&self.host)).unwrap().into(),
            desired: desired(update).unwrap().into(),
            failed_trials: Arc::default(),
            contact: watch::channel(None).1,
            cancellation: Default::default(),
            on_hold: false,
        })
    }

    /// What a step plans for one item, even a step that a sandbox skips.
    pub fn changes(&self, keys: Value, key: impl Into<Key>, step: fn(&mut Plan) -> Result<()>) -> Vec<String> {
        let (context, key) = (self.context(keys), key.into());
        let mut plan = Plan::new(&context, &key);
        step(&mut plan).unwrap();
        plan.changes()
    }

    /// Runs every step as a newly started agent would, until only retries are left.
    pub fn converge(&self, update: Update) -> Run {
        let (mut engine, now, mut changes) = (Engine::new(true), Instant::now(), 0);
        engine.set_tasks(steps::tasks(&self.context_for(update)));
        loop {
            let jobs = engine.start_jobs(now);
            if jobs.is_empty() {
                return Run { report: Report { steps: engine.steps(), ..Default::default() }, changes };
            }
            for job in jobs {
                let result = job.run();
                changes += result.changes;
                engine.finish(job.step, &job.items, result, now);
            }
        }
    }
}
