//! What a controller does with each piece of news.

use std::{collections::HashSet, sync::Arc, time::Instant};

use anyhow::{Context, Result};
use muster_proto::{
    NodeName, StepName,
    v1::{Bulletin, NodeStream, Report, StepReport, news::Item},
};

use crate::{
    audit::Kind,
    cluster::{Cluster, presence::Online},
    identity::NodeKey,
    store::Feed,
    sync::lock,
};

/// All that `note_report` reads of a report.
pub fn gist(report: &Report) -> Report {
    let (exports, mut kinds) = (StepName::Exports.to_string(), HashSet::new());
    let telling = report.steps.iter().filter(|line| kinds.insert((line.state, line.optional)) || line.name == exports);
    let bare = |StepReport { name, item, state, optional, .. }: &StepReport| {
        let (name, item) = if *name == exports { (name.clone(), item.clone()) } else { Default::default() };
        StepReport { name, item, state: *state, optional: *optional, ..StepReport::default() }
    };
    let steps = telling.map(bare).collect();
    Report { steps, error: report.error.clone(), agent: report.agent.clone(), ..Report::default() }
}

fn online(stream: NodeStream) -> Result<(NodeName, Online)> {
    let key = NodeKey::from_bytes(&stream.key).context("a key in the news is malformed")?;
    Ok((stream.name.parse()?, Online { key, fault: stream.fault, has_reported: stream.has_reported }))
}

impl Cluster {
    pub(super) async fn hear(self: &Arc<Self>, feed: &Feed, Bulletin { controller, news }: Bulletin) -> Result<()> {
        // A newer controller may say things that this one does not know.
        for item in news.into_iter().filter_map(|news| news.item) {
            match item {
                // Also its own, so that all controllers take a node's reports in the order of their commits.
                Item::Reported(reported) => {
                    self.note_report(&reported.name.parse()?, &reported.report.unwrap_or_default());
                }
                Item::Released(stream) => {
                    let (name, online) = online(stream)?;
                    self.dismiss_one(&name, Some(&online.key));
                }
                _ if controller == self.store.controller => {}
                Item::Member(member) => {
                    let streams: Vec<_> = member.streams.into_iter().map(online).collect::<Result<_>>()?;
                    streams.iter().for_each(|(name, online)| self.settle_rivalry(controller, name, online.key));
                    self.presence.replace_elsewhere(controller, Some(streams.into_iter().collect()));
                    if member.is_new {
                        self.introduce(feed, false).await?;
                    }
                }
                item => self.hear_from(controller, item)?,
            }
        }
        self.status_changed();
        Ok(())
    }

    fn hear_from(self: &Arc<Self>, controller: u32, item: Item) -> Result<()> {
        match item {
            Item::EventKind(kind) => self.hear_of_event(&kind),
            Item::Addressed(_) => self.world_is_stale.notify_one(),
            Item::Revised(name) => self.refresh(&[name.parse()?]),
            Item::Arrived(stream) => {
                let (name, online) = online(stream)?;
                self.settle_rivalry(controller, &name, online.key);
                self.presence.note_elsewhere(controller, name, Some(online));
            }
            Item::Left(name) => self.presence.note_elsewhere(controller, name.parse()?, None),
            Item::Question(question) if question.to == self.store.controller => {
                tokio::spawn(self.clone().answer(controller, question));
            }
            Item::Answer(answer) if answer.to == self.store.controller => self.peers.questions.settle(answer),
            Item::Agents(agents) => drop(lock(&self.peers.agents).insert(controller, agents.sha256)),
            Item::UpgradeRequest(request) => {
                let names = request.names.iter().map(|name| name.parse()).collect::<Result<_, _>>()?;
                lock(&self.upgrades).request(names, request.attempt);
            }
            Item::UpgradeWave(wave) => {
                for (name, offer) in wave.offers {
                    let name = name.parse()?;
                    lock(&self.upgrades).give_turn(&name, offer, Instant::now());
                    self.presence.live(&name).inspect(|live| live.wake());
                }
            }
            Item::Reported(_) | Item::Released(_) | Item::Member(_) | Item::Question(_) | Item::Answer(_) => {}
        }
        Ok(())
    }

    /// Every change of an operator's is stored with its event.
    fn hear_of_event(self: &Arc<Self>, kind: &str) {
        let is = |kinds: &[Kind]| kinds.iter().any(|known| known.word() == kind);
        self.store.note_foreign_commit();
        if is(&[Kind::Apply, Kind::Rollout, Kind::Reset, Kind::Revoke, Kind::Forget, Kind::Restore]) {
            let cluster = self.clone();
            tokio::spawn(async move { cluster.reload().await.unwrap_or_else(|_| cluster.world_is_stale.notify_one()) });
        }
        if is(&[Kind::Apply, Kind::Revoke, Kind::SecretSet]) {
            self.joins.has_doomed.notify_one();
        }
        if is(&[Kind::OperatorRemove]) {
            self.operator_removals.send_replace(());
        }
    }
}

#[cfg(test)]
mod tests {
    use muster_proto::v1::StepState::{self, Failed, Ok, Running};

    use super::*;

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
