//! What the ups and downs of one unit or mount amount to. It does no I/O and is told the time.

use std::time::{Duration, Instant};

use muster_proto::v1::StepState;

use crate::{backoff, engine::Kept};

/// What goes down sooner than this after its start has not started.
const YOUNG: Duration = Duration::from_secs(10);
/// Losses that are nearer than this count as a series, and so many of them as a failure.
const SERIES: (Duration, u32) = (Duration::from_secs(300), 3);
/// Bounds on how long it must then stay up.
const PROBATION: (Duration, Duration) = (Duration::from_secs(15), Duration::from_secs(600));
const REPAIR_DEADLINE: Duration = Duration::from_secs(5);
const REPAIR_DELAY: (Duration, Duration) = (Duration::from_secs(2), Duration::from_secs(60));
/// A restart that someone asked for is not shown if it is over by then.
const BRIEF: Duration = Duration::from_secs(2);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum State {
    Up,
    /// systemd has been asked to stop or start it.
    InJob,
    /// It has ended, and systemd is clearing up or waits to restart it.
    Ending,
    Down,
}

#[derive(Debug, Clone)]
pub struct Observation {
    pub state: State,
    /// Since it last came up.
    pub age: Option<Duration>,
    pub has_failed: bool,
    pub restarts: u32,
    pub last_words: String,
}

impl Observation {
    pub fn of(state: State) -> Self {
        Self { state, age: None, has_failed: false, restarts: 0, last_words: String::new() }
    }
}

#[derive(Default, Clone, Copy)]
enum Phase {
    #[default]
    Up,
    /// Someone has a reason to keep it down. With no excuse, systemd has a job for it.
    Paused {
        since: Instant,
        excuse: Option<&'static str>,
    },
    Lost {
        since: Instant,
        is_repairable: bool,
    },
}

#[derive(Default)]
pub struct Health {
    phase: Phase,
    up_since: Option<Instant>,
    /// Absent until it has been seen.
    pub restarts: Option<u32>,
    /// Of the present series.
    losses: u32,
    last_loss: Option<Instant>,
    longest_life: Duration,
    repairs: u32,
    next_repair: Option<Instant>,
    /// It counts as failed until it has stayed up for this long.
    probation: Option<Duration>,
    /// The first of the series, so that the report stays the same.
    last_words: String,
}

impl Health {
    /// `excuse` is why it may be down on purpose.
    pub fn see(&mut self, seen: &Observation, excuse: Option<&'static str>, now: Instant) {
        let began = seen.age.and_then(|age| now.checked_sub(age));
        let has_restarted = match self.restarts.replace(seen.restarts) {
            Some(before) => seen.restarts > before,
            // A loop that began before the agent did.
            None => {
                self.up_since = began;
                seen.restarts > 1 && seen.age.is_some_and(|age| age < YOUNG)
            }
        };
        let is_down = matches!(seen.state, State::Ending | State::Down);
        let was_excused = matches!(self.phase, Phase::Paused { excuse: Some(_), .. }) && !seen.has_failed;
        if !matches!(self.phase, Phase::Lost { .. }) && (has_restarted || is_down && excuse.is_none()) {
            if has_restarted || !was_excused {
                self.count_loss(now);
            }
            self.phase = Phase::Lost { since: now, is_repairable: false };
        }
        if self.last_words.is_empty() {
            self.last_words.clone_from(&seen.last_words);
        }
        self.phase = match (seen.state, self.phase) {
            (State::Up, before) => {
                self.up_since = began.or(if matches!(before, Phase::Up) { self.up_since } else { Some(now) });
                Phase::Up
            }
            (state, Phase::Lost { since, .. }) => Phase::Lost { since, is_repairable: state == State::Down },
            (_, Phase::Paused { since, .. }) => Phase::Paused { since, excuse },
            (_, Phase::Up) => Phase::Paused { since: now, excuse },
        };
    }

    fn count_loss(&mut self, now: Instant) {
        let life = self.up_since.map(|since| now.saturating_duration_since(since));
        let is_young = life.is_some_and(|life| life < YOUNG);
        let goes_on = self.probation.is_some() || self.last_loss.is_some_and(|last| now < last + SERIES.0);
        if !goes_on {
            (self.losses, self.repairs, self.longest_life) = Default::default();
        }
        if self.probation.is_none() {
            self.last_words.clear();
        }
        if goes_on || is_young {
            self.longest_life = self.longest_life.max(life.unwrap_or_default());
        }
        (self.losses, self.last_loss) = (self.losses.saturating_add(1), Some(now));
        if is_young || self.losses >= SERIES.1 || self.probation.is_some() {
            self.probation = Some(self.longest_life.saturating_mul(2).clamp(PROBATION.0, PROBATION.1));
        }
    }

    /// Returns whether to repair it now.
    pub fn advance(&mut self, now: Instant) -> bool {
        if self.probation_end().is_some_and(|end| end <= now) {
            (self.probation, self.repairs) = (None, 0);
        }
        let is_due = matches!(self.phase, Phase::Lost { is_repairable: true, .. })
            && self.next_repair.is_none_or(|at| at <= now);
        if is_due {
            self.repairs = self.repairs.saturating_add(1);
            self.next_repair = Some(now + backoff::delay(self.repairs, REPAIR_DELAY.0, REPAIR_DELAY.1));
        }
        is_due
    }

    fn probation_end(&self) -> Option<Instant> {
        if matches!(self.phase, Phase::Up) { Some(self.up_since? + self.probation?) } else { None }
    }

    /// No event tells of the end of an excuse.
    pub fn is_excused(&self) -> bool {
        matches!(self.phase, Phase::Paused { excuse: Some(_), .. })
    }

    /// When time alone next changes something.
    pub fn next_wake(&self, now: Instant) -> Option<Instant> {
        let times = match self.phase {
            Phase::Up => [self.probation_end(), None],
            Phase::Paused { since, .. } => [Some(since + BRIEF), None],
            Phase::Lost { since, .. } => [Some(since + REPAIR_DEADLINE), self.next_repair],
        };
        times.into_iter().flatten().filter(|time| *time > now).min()
    }

    /// What its item shows in place of `ok`.
    pub fn fault(&self, kept: &Kept, now: Instant) -> Option<(StepState, String)> {
        let (name, up, down) = match kept {
            Kept::Unit(name) => (name, "up", "has stopped"),
            Kept::Mount(path) | Kept::Automount(path) => (path, "mounted", "was unmounted"),
        };
        let words = if self.last_words.is_empty() { String::new() } else { format!(": {}", self.last_words) };
        Some(match self.phase {
            _ if self.probation.is_some() => (StepState::Failed, format!("{name} does not stay {up}{words}")),
            Phase::Up => return None,
            Phase::Paused { since, .. } if now < since + BRIEF => return None,
            Phase::Paused { excuse: Some(excuse), .. } => (StepState::Waiting, format!("{name} {down} while {excuse}")),
            Phase::Paused { .. } => (StepState::Running, format!("systemd is stopping or starting {name}")),
            Phase::Lost { since, .. } if now < since + REPAIR_DEADLINE => {
                (StepState::Running, format!("{name} {down}"))
            }
            Phase::Lost { .. } => (StepState::Failed, format!("{name} {down}, and is not back{words}")),
        })
    }
}

#[cfg(test)]
mod tests {
    use StepState::{Failed, Running, Waiting};

    use super::*;

    struct Bench {
        health: Health,
        now: Instant,
    }

    impl Bench {
        fn up_for(seconds: u64) -> Self {
            let mut bench = Self { health: Health::default(), now: Instant::now() };
            bench.comes_up(0);
            bench.after(seconds);
            bench
        }

        fn comes_up(&mut self, restarts: u32) {
            self.health.see(
                &Observation { age: Some(Duration::ZERO), restarts, ..Observation::of(State::Up) },
                None,
                self.now,
            );
        }

        /// Returns whether it is repaired at once.
        fn is(&mut self, state: State, excuse: Option<&'static str>) -> bool {
            self.health.see(&Observation::of(state), excuse, self.now);
            self.health.advance(self.now)
        }

        fn after(&mut self, seconds: u64) -> Option<StepState> {
            self.now += Duration::from_secs(seconds);
            self.health.advance(self.now);
            self.health.fault(&Kept::Unit("a.service".into()), self.now).map(|(state, _)| state)
        }
    }

    #[test]
    fn one_loss_is_repaired_and_fails_only_if_that_takes_long() {
        let mut bench = Bench::up_for(3600);
        assert_eq!(bench.health.next_wake(bench.now), None);
        assert!(bench.is(State::Down, None));
        assert_eq!([bench.after(0), bench.after(5)], [Some(Running), Some(Failed)]);
        bench.comes_up(0);
        assert_eq!((bench.after(0), bench.health.next_wake(bench.now)), (None, None));
    }

    #[test]
    fn what_keeps_dying_stays_failed_until_it_has_outlived_its_lives() {
        for (life, harmless_losses) in [(3, 0), (100, 2)] {
            let mut bench = Bench::up_for(life);
            for loss in 1..=10 {
                // systemd has restarted it before anyone looked.
                bench.comes_up(loss);
                let expected = (loss > harmless_losses).then_some(Failed);
                assert_eq!([bench.after(0), bench.after(life)], [expected; 2], "loss {loss}");
            }
            assert_eq!(bench.after(life.max(15)), None);
        }
    }

    #[test]
    fn repairs_of_what_keeps_dying_slow_down() {
        let mut bench = Bench::up_for(1);
        let mut repairs = 0;
        for _ in 0..600 {
            if bench.is(State::Down, None) {
                repairs += 1;
                bench.comes_up(0);
            }
            bench.now += Duration::from_secs(1);
        }
        assert!((10..30).contains(&repairs), "{repairs}");
    }

    #[test]
    fn a_restart_that_was_asked_for_is_no_loss() {
        let mut bench = Bench::up_for(1);
        for _ in 0..5 {
            assert!(!bench.is(State::InJob, None));
            assert_eq!([bench.after(1), bench.after(60)], [None, Some(Running)]);
            bench.comes_up(0);
            assert_eq!(bench.after(1), None);
        }
    }

    #[test]
    fn what_is_down_for_a_reason_is_left_until_that_has_passed() {
        let mut bench = Bench::up_for(1);
        assert!(!bench.is(State::Down, Some("packages are being installed")));
        assert_eq!(bench.after(60), Some(Waiting));
        assert!(bench.is(State::Down, None));
        bench.comes_up(0);
        assert_eq!(bench.after(0), None);
    }

    #[test]
    fn a_loop_is_known_at_first_sight() {
        let mut bench = Bench { health: Health::default(), now: Instant::now() };
        bench.comes_up(7);
        assert_eq!([bench.after(0), bench.after(15)], [Some(Failed), None]);
    }
}
