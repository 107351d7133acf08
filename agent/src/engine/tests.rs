//! The engine's ordering, blocking and retrying, on a clock that the tests move.

use StepName::{Dns, Files, Hostname, Mounts, Packages};
use StepState::{Blocked, Failed, Ok, Pending, Running, Waiting};

use super::*;

fn task(step: StepName) -> Task {
    Task::fixed(step, vec![String::new()], Outcome::ok())
}

fn depending(step: StepName, dependency: Dependency) -> Task {
    Task { dependencies: vec![dependency], ..task(step) }
}

struct Bench(Engine, Instant);

impl Bench {
    fn new(tasks: Vec<Task>) -> Self {
        let mut engine = Engine::new(false);
        engine.set_tasks(tasks);
        Self(engine, Instant::now())
    }

    fn start(&mut self) -> Vec<StepName> {
        self.0.start_jobs(self.1).iter().map(|job| job.step).collect()
    }

    fn finish(&mut self, step: StepName, state: StepState) -> bool {
        let result = JobResult { outcomes: vec![(String::new(), Outcome::new(state, ""))], changes: 0 };
        self.0.finish(step, &[String::new()], result, self.1)
    }

    fn states(&self) -> Vec<StepState> {
        self.0.steps().iter().map(StepReport::state).collect()
    }
}

#[test]
fn a_failure_blocks_only_what_needs_it_and_shows_while_it_is_retried() {
    let mut bench = Bench::new(vec![
        task(Hostname),
        task(Packages),
        depending(Mounts, needs(Packages)),
        depending(Files, after(Packages)),
    ]);
    assert_eq!(bench.start(), [Hostname, Packages]);
    bench.finish(Hostname, Ok);
    bench.finish(Packages, Failed);
    assert_eq!(bench.start(), [Files]);
    bench.finish(Files, Ok);
    assert_eq!(bench.states(), [Ok, Failed, Blocked, Ok]);
    assert_eq!(bench.0.steps()[2].detail, "needs packages (failed)");
    assert_eq!(bench.start(), []);

    bench.1 = bench.0.next_wake().unwrap();
    assert_eq!(bench.start(), [Packages]);
    assert_eq!(bench.states(), [Ok, Failed, Blocked, Ok]);
    bench.finish(Packages, Ok);
    assert_eq!(bench.start(), [Mounts]);
}

#[test]
fn waiting_spreads_down_a_chain() {
    let mut bench = Bench::new(vec![depending(Files, needs(Mounts)), depending(Mounts, after(Dns)), task(Dns)]);
    assert_eq!(bench.start(), [Dns]);
    bench.finish(Dns, Waiting);
    assert_eq!(bench.start(), []);
    assert_eq!(bench.states(), [Waiting; 3]);
}

#[test]
fn a_new_spec_does_not_wait_for_a_slow_step_or_trust_its_outcome() {
    let mut bench = Bench::new(vec![task(Hostname), task(Packages)]);
    bench.start();
    bench.finish(Hostname, Ok);
    bench.0.invalidate(|_| true);
    assert_eq!(bench.states(), [Pending, Running]);
    assert_eq!(bench.start(), [Hostname]);
    assert!(bench.finish(Packages, Ok));
    assert_eq!(bench.states(), [Running, Pending]);
    assert_eq!(bench.start(), [Packages]);
}

#[test]
fn a_recheck_keeps_the_order_and_the_shown_states() {
    let mut bench = Bench::new(vec![task(Mounts), depending(Files, needs(Mounts))]);
    for round in 0..2 {
        for step in [Mounts, Files] {
            assert_eq!(bench.start(), [step]);
            assert_eq!(bench.states() == [Ok, Ok], round == 1);
            bench.finish(step, Ok);
        }
        bench.0.recheck();
    }
}

#[test]
fn a_hung_task_fails_and_is_not_started_twice() {
    let mut bench = Bench::new(vec![task(Files)]);
    bench.start();
    bench.1 = bench.0.next_wake().unwrap();
    bench.0.invalidate(|_| true);
    assert_eq!(bench.start(), []);
    assert_eq!(bench.states(), [Failed]);
    assert!(bench.0.is_idle());
}

#[test]
fn an_item_that_is_dropped_while_it_runs_leaves_no_failure_behind() {
    let mut bench = Bench::new(vec![task(Packages)]);
    bench.start();
    bench.0.set_tasks(Vec::new());
    assert_eq!(bench.states(), [Running]);
    assert!(bench.finish(Packages, Failed));
    assert_eq!(bench.states(), []);
}

#[test]
fn a_new_wish_for_one_item_cancels_its_job_and_no_other_and_all_of_that_job_runs_again() {
    let files = Task::fixed(Files, vec!["a".into(), "b".into()], Outcome::ok());
    let Bench(mut engine, now) = Bench::new(vec![task(Packages), files]);
    let jobs = engine.start_jobs(now);
    engine.invalidate(|key| key.item == "a");
    assert_eq!(jobs.iter().map(|job| job.cancellation.is_cancelled()).collect::<Vec<_>>(), [false, true]);
    assert!(engine.finish(Files, &jobs[1].items, JobResult::default(), now));
    let again = engine.start_jobs(now).remove(0);
    assert!(again.items == ["a", "b"] && !again.cancellation.is_cancelled());
}

#[test]
fn times_count_from_the_agents_start_and_not_from_the_first_job() {
    let Bench(engine, started) = Bench::new(vec![task(Files)]);
    let mut bench = Bench(engine.counting_from(started), started + Duration::from_secs(3));
    bench.start();
    assert_eq!(bench.0.steps()[0].began_ms, Some(3000));
}
