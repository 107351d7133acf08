//! Decides which tasks run when, and what state each item shows. It does no I/O and is told the time.

mod item;
mod task;
#[cfg(test)]
mod tests;

use std::{
    collections::{BTreeMap, BTreeSet},
    time::{Duration, Instant},
};

use muster_proto::{
    StepName,
    v1::{StepReport, StepState},
};
pub use task::{
    Cancellation, Dependency, DependencyKind, JobResult, Kept, Key, Outcome, Task, Waiting, Work, after, needs,
    once_tried,
};

use self::item::{Item, Running};
use crate::backoff;

const FIRST_RETRY: Duration = Duration::from_secs(2);
const MAX_RETRY_WAITING: Duration = Duration::from_secs(20);
const MAX_RETRY_FAILED: Duration = Duration::from_secs(120);

/// Work to start now. Its result goes to [`Engine::finish`].
pub struct Job {
    pub step: StepName,
    pub items: Vec<String>,
    work: Work,
    cancellation: Cancellation,
}

impl Job {
    pub fn run(&self) -> JobResult {
        (self.work)(&self.items, self.cancellation.clone())
    }
}

enum Gate {
    Open,
    NotYet,
    Shut(Outcome),
}

#[derive(Default)]
pub struct Engine {
    tasks: Vec<Task>,
    items: BTreeMap<Key, Item>,
    /// A run that ends at its first failure has no use for retries.
    final_failures: bool,
    /// What the times in reports count from.
    epoch: Option<Instant>,
}

impl Engine {
    pub fn new(final_failures: bool) -> Self {
        Self { final_failures, ..Self::default() }
    }

    pub fn counting_from(self, epoch: Instant) -> Self {
        Self { epoch: Some(epoch), ..self }
    }

    /// Items that stay keep their state. One that is dropped while it runs is shown until it ends.
    pub fn set_tasks(&mut self, tasks: Vec<Task>) {
        let mut old = std::mem::take(&mut self.items);
        for task in &tasks {
            for key in task.keys() {
                let item = old.remove(&key).unwrap_or(Item { due: true, ..Item::default() });
                let leftover = task.leftovers.contains(&key.item);
                let optional = task.optional.contains(&key.item);
                self.items.insert(key, Item { leftover, optional, period: task.period, ..item });
            }
        }
        self.items.extend(old.into_iter().filter(|(_, item)| item.running.is_some()));
        self.tasks = tasks;
    }

    /// Forgets what was known of these items, because something else is now desired of them, and cancels their jobs.
    pub fn invalidate(&mut self, which: impl Fn(&Key) -> bool) {
        for (_, item) in self.items.iter_mut().filter(|(key, _)| which(key)) {
            (item.due, item.failures) = (true, 0);
            let hung = item.running.as_mut().is_some_and(|running| {
                running.cancellation.cancel();
                running.overdue_at.is_none()
            });
            if !hung {
                item.outcome = None;
            }
        }
    }

    /// Looks at every item again. Each shows its old state meanwhile.
    pub fn recheck(&mut self) {
        // Undoing an item causes a recheck, so one that is undone already must not come round again.
        let is_settled = |item: &Item| item.running.is_some() || item.is_undone();
        self.items.values_mut().filter(|item| !is_settled(item)).for_each(|item| item.due = true);
    }

    /// As [`Self::recheck`] for one step, whose items run again even if they are running now.
    pub fn recheck_step(&mut self, step: StepName) {
        self.items.iter_mut().filter(|(key, _)| key.step == step).for_each(|(_, item)| item.due = true);
    }

    /// The same for one item.
    pub fn recheck_item(&mut self, key: &Key) {
        self.items.entry(key.clone()).and_modify(|item| item.due = true);
    }

    pub fn retry_now(&mut self) {
        self.items
            .values_mut()
            .filter(|item| item.outcome.is_some() && !item.is_done())
            .for_each(|item| item.due = true);
    }

    pub fn start_jobs(&mut self, now: Instant) -> Vec<Job> {
        self.expire(now);
        let mut jobs = Vec::new();
        // Shutting one task's gate may decide another's.
        let mut again = true;
        while std::mem::take(&mut again) {
            for index in 0..self.tasks.len() {
                let task = &self.tasks[index];
                let items = || task.keys().filter_map(|key| Some((self.items.get(&key)?, key)));
                let due: Vec<_> = items().filter(|(item, _)| item.due).map(|(_, key)| key).collect();
                if due.is_empty() || items().any(|(item, _)| item.running.is_some()) {
                    continue;
                }
                match self.gate(task) {
                    Gate::NotYet => {}
                    Gate::Open => jobs.push(self.start(index, due, now)),
                    Gate::Shut(outcome) => {
                        for key in &due {
                            self.items.entry(key.clone()).and_modify(|item| (item.due, item.retry_at) = (false, None));
                            self.settle(key, Outcome { follows: true, ..outcome.clone() });
                        }
                        again = true;
                    }
                }
            }
        }
        jobs
    }

    fn expire(&mut self, now: Instant) {
        let mut hung = Vec::new();
        for (key, item) in &mut self.items {
            item.due |= item.retry_at.take_if(|at| *at <= now).is_some();
            if let Some(running) = &mut item.running
                && let Some(at) = running.overdue_at.take_if(|at| *at <= now)
            {
                hung.push((key.clone(), humantime::format_duration(at - running.since)));
            }
        }
        for (key, patience) in hung {
            let detail = format!("no answer for {patience}; its filesystem may be unresponsive");
            self.settle(&key, Outcome::new(StepState::Failed, detail));
        }
    }

    fn gate(&self, task: &Task) -> Gate {
        let mut gate = Gate::Open;
        for dependency in &task.dependencies {
            let of_step = self.items.range(Key::from(dependency.on.step)..);
            let of_step = of_step.take_while(|(key, _)| key.step == dependency.on.step);
            let of_step = of_step.filter(|(_, item)| !(item.optional && dependency.on.item.is_empty()));
            for (key, item) in of_step.filter(|(key, _)| dependency.covers(key)) {
                match &item.outcome {
                    Some(outcome) if !outcome.state.is_done() && dependency.kind == DependencyKind::OnceTried => {}
                    Some(outcome) if outcome.state == StepState::Waiting => {
                        if !matches!(&gate, Gate::Shut(shut) if shut.state == StepState::Blocked) {
                            gate = Gate::Shut(Outcome::waiting(&outcome.waits_for, format!("waits for {key}")));
                        }
                    }
                    Some(outcome) if !outcome.state.is_done() => {
                        if dependency.kind == DependencyKind::Needs {
                            let detail = format!("needs {key} ({})", outcome.state.word());
                            gate = Gate::Shut(Outcome::new(StepState::Blocked, detail));
                        }
                    }
                    // Several items that each run often might never all rest at once.
                    Some(_) if item.period.is_some() || !item.due && item.running.is_none() => {}
                    _ => return Gate::NotYet,
                }
            }
        }
        gate
    }

    fn start(&mut self, index: usize, keys: Vec<Key>, now: Instant) -> Job {
        let (task, cancellation) = (&self.tasks[index], Cancellation::default());
        for key in &keys {
            if let Some(item) = self.items.get_mut(key) {
                (item.due, item.retry_at) = (false, None);
                item.began.get_or_insert(now);
                item.running = Some(Running {
                    since: now,
                    overdue_at: Some(now + task.patience),
                    cancellation: cancellation.clone(),
                });
            }
        }
        Job {
            step: task.step,
            items: keys.into_iter().map(|key| key.item).collect(),
            work: task.work.clone(),
            cancellation,
        }
    }

    /// Returns whether the job was outdated. It may then have left something that the tasks do not know of yet.
    pub fn finish(&mut self, step: StepName, items: &[String], result: JobResult, now: Instant) -> bool {
        let mut outcomes: BTreeMap<_, _> = result.outcomes.into_iter().collect();
        let (mut outdated, mut undid) = (false, false);
        let wanted = self.tasks.iter().filter(|task| task.step == step).flat_map(|task| &task.items);
        let mut dropped: BTreeSet<_> = items.iter().collect();
        wanted.for_each(|name| _ = dropped.remove(name));
        for name in items {
            let key = Key::new(step, name);
            let Some(item) = self.items.get_mut(&key) else { continue };
            let Some(running) = item.running.take() else { continue };
            if dropped.contains(name) {
                outdated = true;
                self.items.remove(&key);
                continue;
            }
            if running.cancellation.is_cancelled() {
                (outdated, item.due, item.outcome) = (true, true, None);
                continue;
            }
            undid |= item.leftover && result.changes > 0;
            let outcome = outcomes.remove(name);
            let outcome =
                outcome.unwrap_or_else(|| Outcome::new(StepState::Failed, "the step ended without an outcome"));
            if outcome.state.is_done() {
                (item.failures, item.retry_at) =
                    (0, outcome.recheck_in.or(item.period).map(|period| now + backoff::about(period)));
                item.done.get_or_insert(now);
                if result.changes > 0 {
                    item.duration = now - running.since;
                }
            } else {
                item.failures = item.failures.saturating_add(1);
                let failed = outcome.state == StepState::Failed;
                let cap = if failed { MAX_RETRY_FAILED } else { MAX_RETRY_WAITING };
                let retry = !(failed && self.final_failures);
                let delay = backoff::delay(item.failures, FIRST_RETRY, cap).min(item.period.unwrap_or(cap));
                item.retry_at = retry.then(|| now + delay);
            }
            self.settle(&key, outcome);
        }
        // What was undone may have covered something that another item keeps.
        if undid {
            self.recheck();
        }
        outdated
    }

    /// Records an outcome. A change of state wakes the unfinished items that depend on it.
    fn settle(&mut self, key: &Key, outcome: Outcome) {
        let Some(item) = self.items.get_mut(key) else { return };
        if item.outcome.as_ref() != Some(&outcome) {
            match outcome.state {
                StepState::Failed => tracing::warn!("{key} failed: {}", outcome.detail),
                StepState::Waiting | StepState::Blocked => tracing::info!("{key}: {}", outcome.detail),
                _ => {}
            }
        }
        let state = outcome.state;
        if item.outcome.replace(outcome).is_some_and(|old| old.state == state) {
            return;
        }
        let dependents = self.tasks.iter().filter(|task| task.dependencies.iter().any(|on| on.covers(key)));
        for dependent in dependents.flat_map(Task::keys) {
            self.items.entry(dependent).and_modify(|item| item.due |= item.outcome.is_some() && !item.is_done());
        }
    }

    /// When [`Self::start_jobs`] has something to do without any other cause.
    pub fn next_wake(&self) -> Option<Instant> {
        let times =
            self.items.values().flat_map(|item| [item.retry_at, item.running.as_ref().and_then(|run| run.overdue_at)]);
        times.flatten().min()
    }

    /// Whether nothing runs, apart from what hangs.
    pub fn is_idle(&self) -> bool {
        self.items.values().all(|item| item.running.as_ref().is_none_or(|running| running.overdue_at.is_none()))
    }

    /// Whether an item is being run for the first time under this spec.
    pub fn is_changing(&self) -> bool {
        self.items.values().any(|item| item.running.is_some() && item.outcome.is_none())
    }

    /// Whether a job that is no longer wanted has yet to end.
    pub fn has_cancelled_jobs(&self) -> bool {
        self.items.values().flat_map(|item| &item.running).any(|running| running.cancellation.is_cancelled())
    }

    /// Each item, and whether it is as the spec has it.
    pub fn verdicts(&self) -> impl Iterator<Item = (&Key, bool)> {
        let is_right = |item: &Item| item.outcome.as_ref().is_some_and(|it| it.state.is_done() && !it.is_due);
        self.items.iter().map(move |(key, item)| (key, is_right(item)))
    }

    pub fn is_running(&self, key: &Key) -> bool {
        self.items.get(key).is_some_and(|item| item.running.is_some())
    }

    pub fn has(&self, key: &Key) -> bool {
        self.items.contains_key(key)
    }

    pub fn done(&self) -> impl Iterator<Item = (&Key, &Outcome)> {
        self.items
            .iter()
            .filter(|(_, item)| item.is_done())
            .filter_map(|(key, item)| Some((key, item.outcome.as_ref()?)))
    }

    pub fn steps(&self) -> Vec<StepReport> {
        let since_epoch = |time: Option<Instant>| (time? - self.epoch?).as_millis().try_into().ok();
        let line = |(key, item): (&Key, &Item)| {
            let unjudged = if item.running.is_some() { StepState::Running } else { StepState::Pending };
            let outcome = item.outcome.clone().unwrap_or(Outcome::new(unjudged, ""));
            StepReport {
                name: key.step.to_string(),
                item: key.item.clone(),
                state: if outcome.is_due { StepState::Pending } else { outcome.state }.into(),
                due: outcome.is_due,
                detail: outcome.detail,
                waits_for: outcome.waits_for,
                optional: item.optional,
                follows: outcome.follows,
                duration_ms: item.duration.as_millis().try_into().unwrap_or(u32::MAX),
                began_ms: since_epoch(item.began),
                done_ms: since_epoch(item.done),
                warns: outcome.warns,
            }
        };
        self.items.iter().filter(|(_, item)| !item.is_undone()).map(line).collect()
    }
}
