//! What a commit means for the memory of every controller, and its form between controllers.

use std::collections::HashSet;

use anyhow::{Context, Result};
use muster_proto::{
    NodeName, StepName,
    v1::{NodeStream, Report, Reported, StepReport, news::Item},
};

use crate::{audit::EventKind, identity::NodeKey};

/// The store's writes record these, and `core::effects` applies them.
#[derive(Debug, Clone, PartialEq)]
pub enum Effect {
    /// The audit log has a new event. Every change by an operator is stored with one.
    Event(EventKind),
    /// The node has a new learned address or family.
    Addressed(NodeName),
    /// The key no longer holds the name.
    Released(NodeName, NodeKey),
    /// The node's secrets or host keys have changed.
    Revised(NodeName),
    /// It has only the summary of the report.
    Reported(NodeName, Box<Report>),
}

impl Effect {
    pub fn reported(name: NodeName, report: &Report) -> Self {
        Self::Reported(name, gist(report).into())
    }

    pub fn to_news(&self) -> Item {
        match self {
            Self::Event(kind) => Item::EventKind(kind.word().into()),
            Self::Addressed(name) => Item::Addressed(name.to_string()),
            Self::Released(name, key) => Item::Released(NodeStream {
                name: name.to_string(),
                key: key.as_bytes().into(),
                ..NodeStream::default()
            }),
            Self::Revised(name) => Item::Revised(name.to_string()),
            Self::Reported(name, report) => {
                Item::Reported(Reported { name: name.to_string(), report: Some(Report::clone(report)) })
            }
        }
    }

    /// `None` for news that no commit caused, and for a kind of event that only a newer controller knows.
    pub fn from_news(item: &Item) -> Result<Option<Self>> {
        Ok(match item {
            Item::EventKind(word) => EventKind::named(word).map(Self::Event),
            Item::Addressed(name) => Some(Self::Addressed(name.parse()?)),
            Item::Released(stream) => {
                let key = NodeKey::from_bytes(&stream.key).context("a key in the news is malformed")?;
                Some(Self::Released(stream.name.parse()?, key))
            }
            Item::Revised(name) => Some(Self::Revised(name.parse()?)),
            Item::Reported(Reported { name, report }) => {
                Some(Self::Reported(name.parse()?, report.clone().unwrap_or_default().into()))
            }
            Item::Member(_)
            | Item::Arrived(_)
            | Item::Left(_)
            | Item::Question(_)
            | Item::Answer(_)
            | Item::Agents(_)
            | Item::Relay(_)
            | Item::UpgradeRequest(_)
            | Item::UpgradeWave(_) => None,
        })
    }
}

/// The exports, the directory, the agent, and enough of the rest to tell the node's progress.
fn gist(report: &Report) -> Report {
    let (awaited, mut kinds) = ([StepName::Exports, StepName::Samba].map(|step| step.to_string()), HashSet::new());
    let telling =
        report.steps.iter().filter(|line| kinds.insert((line.state, line.optional)) || awaited.contains(&line.name));
    let bare = |StepReport { name, item, state, optional, .. }: &StepReport| {
        let (name, item) = if awaited.contains(name) { (name.clone(), item.clone()) } else { Default::default() };
        StepReport { name, item, state: *state, optional: *optional, ..StepReport::default() }
    };
    let steps = telling.map(bare).collect();
    let Report { generation, needs_upgrade, .. } = *report;
    Report {
        generation,
        needs_upgrade,
        steps,
        error: report.error.clone(),
        agent: report.agent.clone(),
        ..Report::default()
    }
}

#[cfg(test)]
mod tests {
    use muster_proto::v1::StepState::{self, Failed, Ok, Running};

    use super::*;

    #[test]
    fn each_effect_survives_the_way_to_another_controller() {
        let (name, key): (NodeName, _) = ("n1".parse().unwrap(), NodeKey::from_bytes(&[4; 65]).unwrap());
        let events = EventKind::WORDS.iter().map(|word| Effect::Event(EventKind::named(word).unwrap()));
        let others = [
            Effect::Addressed(name.clone()),
            Effect::Released(name.clone(), key),
            Effect::Revised(name.clone()),
            Effect::reported(name, &Report { error: "broken".into(), ..Report::default() }),
        ];
        for effect in events.chain(others) {
            assert_eq!(Effect::from_news(&effect.to_news()).unwrap(), Some(effect));
        }
    }

    #[test]
    fn a_gist_keeps_the_progress_and_every_export() {
        let line = |name: &str, item: &str, state: StepState, optional| StepReport {
            name: name.into(),
            item: item.into(),
            state: state.into(),
            optional,
            ..StepReport::default()
        };
        for (last, optional) in [(Ok, false), (Running, false), (Failed, false), (Failed, true)] {
            let mut steps = vec![line("files", "/etc/motd", Ok, false); 20];
            steps.extend([line("exports", "/srv", Ok, false), line("mounts", "/home", last, optional)]);
            let report = Report { steps, ..Report::default() };
            let gist = gist(&report);
            assert_eq!(gist.progress(), report.progress());
            assert!(gist.steps.len() <= 3 && gist.steps.contains(&report.steps[20]), "{gist:?}");
        }
    }
}
