//! A node's way from boot to ready, as spans of time, from the moments that its report holds.

use muster_proto::{
    StepName,
    v1::{Report, Span, StepReport, StepState, Timeline},
};

/// An agent that starts later than this has been restarted, and the boot says nothing about its run.
const LONGEST_BOOT_MS: u64 = 3_600_000;
const MOST_TELLING: [StepState; 6] =
    [StepState::Failed, StepState::Waiting, StepState::Running, StepState::Blocked, StepState::Pending, StepState::Ok];

fn boot_ms(timeline: &Timeline) -> Option<u64> {
    timeline.uptime_at_start_ms.filter(|uptime| *uptime <= LONGEST_BOOT_MS)
}

/// How far the timeline had come when the report was sent.
pub fn length_ms(report: &Report) -> Option<u64> {
    report.timeline.map(|timeline| timeline.sent_ms.saturating_add(boot_ms(&timeline).unwrap_or(0)))
}

/// In the order that they began. What came after the node was first ready is no part of its boot.
pub fn spans(report: &Report) -> Vec<Span> {
    let Some(timeline) = report.timeline else { return Vec::new() };
    let offset = boot_ms(&timeline);
    let span = |name: &str, began_ms: u64, ended_ms: Option<u64>, state: StepState| {
        let shift = |time: u64| time.saturating_add(offset.unwrap_or(0));
        let ended_ms = ended_ms.map(|ended| shift(ended.max(began_ms)));
        Span { name: name.into(), began_ms: shift(began_ms), ended_ms, state: state.into() }
    };
    let in_boot = |time: &u64| timeline.ready_ms.is_none_or(|ready| *time <= ready);
    let step_span = |name: String| {
        let is_part = |item: &&StepReport| match timeline.ready_ms {
            Some(_) => item.done_ms.filter(in_boot).is_some(),
            None => true,
        };
        let items: Vec<_> = report.steps.iter().filter(|item| item.name == name).filter(is_part).collect();
        let has = |state: &StepState| items.iter().any(|item| item.state() == *state);
        let state = MOST_TELLING.into_iter().find(has)?;
        let began = items.iter().filter_map(|item| item.began_ms).min().unwrap_or(timeline.sent_ms);
        let ended = items.iter().try_fold(began, |latest, item| Some(latest.max(item.done_ms?)));
        Some(span(&name, began, ended, if timeline.ready_ms.is_some() { StepState::Ok } else { state }))
    };
    let mut spans: Vec<_> =
        offset.map(|_| Span { began_ms: 0, ..span("boot", 0, Some(0), StepState::Ok) }).into_iter().collect();
    spans.extend(timeline.connected_ms.filter(in_boot).map(|time| span("connect", 0, Some(time), StepState::Ok)));
    spans.extend(StepName::ALL.iter().filter_map(|step| step_span(step.to_string())));
    spans.extend(timeline.ready_ms.map(|time| span("ready", time, Some(time), StepState::Ok)));
    spans.sort_by_key(|span| span.began_ms);
    spans
}

/// The timeline of the node whose time to ready is the median. Medians of single steps would add up to a boot that no
/// node had, since a slow step may run on only a few.
pub fn typical(timelines: impl IntoIterator<Item = Vec<Span>>) -> Vec<Span> {
    let mut timelines: Vec<_> = timelines.into_iter().collect();
    timelines.sort_by_key(|spans| spans.iter().find(|span| span.name == "ready").map(|ready| ready.began_ms));
    let middle = timelines.len() / 2;
    timelines.into_iter().nth(middle).unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn told(uptime_at_start_ms: u64, ready_ms: Option<u64>, late: (StepState, Option<u64>)) -> Vec<String> {
        let item = |name: &str, state: StepState, began, done_ms| StepReport {
            name: name.into(),
            state: state.into(),
            began_ms: Some(began),
            done_ms,
            ..Default::default()
        };
        let steps = vec![
            item("files", StepState::Ok, 30, Some(40)),
            item("files", late.0, 50, late.1),
            item("hosts", StepState::Ok, 20, Some(25)),
            item("kernel", StepState::Skipped, 20, Some(20)),
        ];
        let timeline =
            Timeline { uptime_at_start_ms: Some(uptime_at_start_ms), connected_ms: Some(10), ready_ms, sent_ms: 99 };
        let spans = spans(&Report { steps, timeline: Some(timeline), ..Report::default() });
        let tell =
            |span: &Span| format!("{} {}..{:?} {}", span.name, span.began_ms, span.ended_ms, span.state().word());
        spans.iter().map(tell).collect()
    }

    #[test]
    fn a_step_spans_its_items_and_counts_from_the_boot() {
        assert_eq!(
            told(1000, None, (StepState::Failed, None)),
            [
                "boot 0..Some(1000) ok",
                "connect 1000..Some(1010) ok",
                "hosts 1020..Some(1025) ok",
                "files 1030..None failed"
            ]
        );
    }

    #[test]
    fn a_restart_has_no_boot_and_a_later_change_is_no_part_of_one() {
        assert_eq!(
            told(u64::MAX, Some(45), (StepState::Ok, Some(60))),
            ["connect 0..Some(10) ok", "hosts 20..Some(25) ok", "files 30..Some(40) ok", "ready 45..Some(45) ok"]
        );
    }

    #[test]
    fn a_slow_step_on_a_few_nodes_is_no_part_of_the_typical_boot() {
        let boot = |(step, ready_ms): (&str, u64)| {
            let span = |name: &str, began_ms| Span { name: name.into(), began_ms, ..Span::default() };
            vec![span(step, 0), span("ready", ready_ms)]
        };
        let boots = [("packages", 35_000), ("files", 210), ("files", 190), ("packages", 36_000), ("files", 200)];
        assert_eq!(typical(boots.map(boot)), boot(("files", 210)));
        assert_eq!(typical([]), []);
    }
}
