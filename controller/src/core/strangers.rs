//! Limits how many refusals a minute reach the audit log.

use std::{
    collections::HashSet,
    sync::Mutex,
    time::{Duration, Instant},
};

use muster_proto::lock;

use crate::audit::{AuditEvent, EventKind};

const EVENTS_A_MINUTE: usize = 20;

/// When it began, and what has been recorded in it.
type Minute = (Instant, HashSet<String>);

#[derive(Default)]
pub struct Strangers {
    refusals: Mutex<Option<Minute>>,
    /// Apart, so that a stranger cannot hide what an operator tried.
    denials: Mutex<Option<Minute>>,
}

impl Strangers {
    pub fn has_room_for(&self, event: &AuditEvent, now: Instant) -> bool {
        let mut minute = lock(if event.kind == EventKind::Denial { &self.denials } else { &self.refusals });
        minute.take_if(|(since, _)| now.saturating_duration_since(*since) >= Duration::from_secs(60));
        let (_, seen) = minute.get_or_insert_with(|| (now, HashSet::new()));
        seen.len() < EVENTS_A_MINUTE && seen.insert(format!("{} {} {}", event.source, event.subject, event.detail))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::audit::Actor;

    #[test]
    fn refusals_cannot_crowd_out_a_denial() {
        let (strangers, actor, now) = (Strangers::default(), Actor::Machine([10, 0, 0, 1].into()), Instant::now());
        let refusal = |name| actor.event(EventKind::Refusal, name, "");
        assert_eq!((0..99).filter(|name| strangers.has_room_for(&refusal(*name), now)).count(), 20);
        assert!(strangers.has_room_for(&actor.event(EventKind::Denial, "Apply", ""), now));
        assert!(strangers.has_room_for(&refusal(99), now + Duration::from_secs(60)));
    }
}
