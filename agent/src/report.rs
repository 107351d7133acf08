//! Keeps what the agent sends within the size that a controller reads.

use muster_proto::{
    MAX_REPORT_BYTES, plain_text,
    v1::{Facts, Report, StepState},
};
use prost::Message;

/// Leaves room for the envelope.
const BUDGET: usize = MAX_REPORT_BYTES - 1024;
const MAX_DETAIL_CHARS: usize = 1000;

/// Drops the least telling lines first, so that the report's verdict stays the same.
pub fn bounded_report(mut report: Report) -> Report {
    report.error = plain_text(&report.error, MAX_DETAIL_CHARS);
    for repair in &mut report.repairs {
        repair.item = plain_text(&repair.item, MAX_DETAIL_CHARS);
    }
    for step in &mut report.steps {
        step.detail = plain_text(&step.detail, MAX_DETAIL_CHARS);
    }
    if report.encoded_len() > BUDGET {
        // Other nodes wait for exports to be reported.
        report
            .steps
            .sort_by_key(|step| (step.state() != StepState::Failed, step.state().is_done(), step.name != "exports"));
    }
    while report.encoded_len() > BUDGET {
        report.steps.truncate(report.steps.len() * 9 / 10);
    }
    report
}

pub fn bounded_facts(mut facts: Facts) -> Facts {
    let mut limit = 4096;
    while facts.encoded_len() > BUDGET && limit > 0 {
        limit /= 2;
        facts.mounts.truncate(limit);
        facts.interfaces.truncate(limit);
        facts.interfaces.iter_mut().for_each(|interface| interface.addresses.truncate(limit));
        facts.disks.truncate(limit);
    }
    facts
}

#[cfg(test)]
mod tests {
    use muster_proto::{Progress, v1::StepReport};

    use super::*;

    #[test]
    fn a_huge_report_keeps_its_failure() {
        let step = |state: StepState| StepReport { item: "x".repeat(1000), state: state.into(), ..Default::default() };
        let mut steps = vec![step(StepState::Ok); 2000];
        steps.push(step(StepState::Failed));
        let report = bounded_report(Report { steps, ..Default::default() });
        assert!(report.encoded_len() < MAX_REPORT_BYTES);
        assert_eq!(report.progress(), Progress::Failed);
    }
}
