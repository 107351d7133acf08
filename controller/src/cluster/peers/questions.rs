//! Reaches a node through the controller that has its stream.

use std::{
    collections::HashMap,
    sync::{
        Arc, Mutex,
        atomic::{AtomicU64, Ordering},
    },
    time::Duration,
};

use muster_proto::{
    NodeName,
    v1::{Answer, Log, Question, news::Item},
};
use tokio::{sync::oneshot, time::timeout};

use crate::{
    cluster::{Cluster, logs, presence::PROBE_TIMEOUT},
    identity::NodeKey,
    sync::lock,
};

/// For the way there and back.
const SLACK: Duration = Duration::from_secs(5);

#[derive(Default)]
pub struct Questions {
    count: AtomicU64,
    /// By id, with the controller that was asked.
    open: Mutex<HashMap<u64, (u32, oneshot::Sender<Answer>)>>,
}

impl Questions {
    pub fn settle(&self, answer: Answer) {
        if let Some((_, asker)) = lock(&self.open).remove(&answer.id) {
            let _ = asker.send(answer);
        }
    }

    /// Also forgets the questions that nobody waits for any longer.
    pub fn give_up_on(&self, controller: u32) {
        lock(&self.open).retain(|_, (asked, asker)| *asked != controller && !asker.is_closed());
    }
}

impl Cluster {
    /// A stream that does not answer is ended.
    pub(in crate::cluster) async fn answers_elsewhere(&self, name: &NodeName, key: NodeKey) -> bool {
        let Some(host) = self.presence.host_elsewhere(name, Some(key)) else { return false };
        Box::pin(self.ask(host, name, false, PROBE_TIMEOUT)).await.has_answered
    }

    pub(in crate::cluster) async fn answers_anywhere(&self, name: &NodeName) -> bool {
        match (self.presence.live(name), self.presence.host_elsewhere(name, None)) {
            (Some(live), _) => live.answers().await,
            (None, Some(host)) => self.ask(host, name, false, PROBE_TIMEOUT).await.has_answered,
            (None, None) => false,
        }
    }

    pub(in crate::cluster) async fn log_from(&self, host: u32, name: &NodeName) -> Option<Log> {
        self.ask(host, name, true, logs::PATIENCE).await.log
    }

    /// Two machines with one key may reach two controllers at the same instant. One of them then gives way.
    pub(super) fn settle_rivalry(self: &Arc<Self>, other: u32, name: &NodeName, key: NodeKey) {
        if let Some(live) = self.presence.live(name).filter(|live| live.key == key && other < self.store.controller) {
            let (cluster, name) = (self.clone(), name.clone());
            tokio::spawn(async move {
                if cluster.ask(other, &name, false, PROBE_TIMEOUT).await.has_answered {
                    live.ended.notify_one();
                }
            });
        }
    }

    async fn ask(&self, to: u32, name: &NodeName, wants_log: bool, patience: Duration) -> Answer {
        let Questions { count, open } = &self.peers.questions;
        let (id, (asker, answer)) = (count.fetch_add(1, Ordering::Relaxed), oneshot::channel());
        lock(open).insert(id, (to, asker));
        self.tell(Item::Question(Question { to, id, name: name.to_string(), wants_log }));
        let answer = timeout(patience + SLACK, answer).await;
        lock(open).remove(&id);
        answer.ok().and_then(Result::ok).unwrap_or_default()
    }

    pub(super) async fn answer(self: Arc<Self>, asker: u32, question: Question) {
        let mut answer = Answer { to: asker, id: question.id, ..Answer::default() };
        match question.name.parse().ok().and_then(|name| self.presence.live(&name)) {
            Some(live) if question.wants_log => answer.log = logs::fetch(live).await,
            Some(live) if live.answers().await => answer.has_answered = true,
            Some(live) => live.ended.notify_one(),
            None => {}
        }
        self.tell(Item::Answer(answer));
    }
}
