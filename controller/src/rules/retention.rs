//! Which events have expired, judged so that a jump of the wall clock expires none.
//!
//! Either of two kinds of evidence is enough. `SeenIds` needs a daemon that has run for the whole time, and `Walk`
//! needs events that cover it.

use std::{
    collections::VecDeque,
    time::{Duration, Instant},
};

/// The most that the gap between two events counts for: a week, if they are kept for a year. A longer gap may be a
/// quiet time or a jump of the clock, and nothing tells which.
pub fn longest_gap(keep: Duration) -> Duration {
    (keep / 52).max(Duration::from_secs(1))
}

/// When this daemon first saw each id as the newest, by the monotonic clock.
#[derive(Default)]
pub struct SeenIds(VecDeque<(i64, Instant)>);

impl SeenIds {
    pub fn last_expired(&mut self, newest_id: i64, now: Instant, keep: Duration) -> Option<i64> {
        // Ids go down only if the database was put back, and then they will name other events.
        self.0.retain(|(id, _)| *id <= newest_id);
        if self.0.back().is_none_or(|(id, _)| *id != newest_id) {
            self.0.push_back((newest_id, now));
        }
        let expired = self.0.iter().take_while(|(_, seen)| now.saturating_duration_since(*seen) >= keep).count();
        self.0.drain(..expired.checked_sub(1)?);
        self.0.front().map(|(id, _)| *id)
    }
}

/// Goes back through the log from now, and adds up the gaps between events.
pub struct Walk {
    time: i64,
    longest_gap: i64,
    seconds_left: i64,
}

impl Walk {
    pub fn new(now: i64, keep: Duration) -> Self {
        let [keep, longest_gap] = [keep, longest_gap(keep)].map(|it| it.as_secs().try_into().unwrap_or(i64::MAX));
        // The margin is what a jump can add.
        Self { time: now, longest_gap, seconds_left: keep.saturating_add(longest_gap) }
    }

    /// Takes the time of the next older event. A jump back counts against a jump forward.
    pub fn is_expired(&mut self, time: i64) -> bool {
        let gap = self.time.saturating_sub(time).clamp(-self.longest_gap, self.longest_gap);
        (self.time, self.seconds_left) = (time, self.seconds_left.saturating_sub(gap));
        self.seconds_left < 0
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const DAY: i64 = 86_400;
    const YEAR: Duration = Duration::from_secs(365 * DAY.unsigned_abs());

    /// How many events stay, of those written on these days.
    fn kept(days: impl IntoIterator<Item = i64, IntoIter: DoubleEndedIterator>, today: i64) -> usize {
        let mut walk = Walk::new(today * DAY, YEAR);
        days.into_iter().rev().take_while(|day| !walk.is_expired(day * DAY)).count()
    }

    #[test]
    fn with_a_sound_clock_a_year_and_a_week_stay() {
        assert_eq!(kept(0..1000, 1000), 372);
    }

    #[test]
    fn a_quiet_log_is_pruned_in_the_end() {
        assert_eq!(kept((0..100).map(|month| month * 30), 3000), 53);
    }

    #[test]
    fn no_jump_expires_an_event_of_the_last_year() {
        assert_eq!(kept(0..1000, 1730), 366);
        assert_eq!(kept((0..1000).chain(1730..1830), 1830), 366);
        assert_eq!(kept((0..300).chain([-20_000]).chain(300..360), 360), 361);
        let two_controllers = (0..360).flat_map(|day| [day, day + 730]);
        assert_eq!(kept(two_controllers, 1090), 720);
        assert_eq!(kept([i64::MIN / DAY, i64::MAX / DAY], 0), 2);
    }

    #[test]
    fn what_a_daemon_has_seen_for_a_year_has_expired() {
        let (mut seen_ids, start) = (SeenIds::default(), Instant::now());
        let mut look = |id, half_years: u32| seen_ids.last_expired(id, start + YEAR / 2 * half_years, YEAR);
        assert_eq!([look(5, 0), look(8, 1), look(8, 2), look(9, 3)], [None, None, Some(5), Some(8)]);
        assert_eq!([look(2, 4), look(20, 5), look(20, 6)], [None, None, Some(2)]);
    }
}
