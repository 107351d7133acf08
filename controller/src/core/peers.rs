//! What this controller knows of the others on its database, and has yet to tell them. `background::peers` does the talking.

use std::{
    collections::HashMap,
    sync::{
        Mutex,
        atomic::{AtomicU64, Ordering},
    },
    time::Duration,
};

use muster_proto::{
    NodeName, lock,
    v1::{AgentDigests, Answer, Question, news::Item},
};
use tokio::{
    sync::{Notify, oneshot, watch},
    time::timeout,
};

/// For a question's way there and back.
const SLACK: Duration = Duration::from_secs(5);

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Contact {
    #[default]
    Lost,
    /// It hears the news, and has yet to learn the others' streams.
    Joining,
    InTouch,
    /// It would not hear of a revocation, so it serves nobody.
    CutOff,
}

pub struct Peers {
    is_shared: bool,
    /// A new master key is encrypted to it.
    pub identity: age::pq::Identity,
    pub contact: watch::Sender<Contact>,
    pub outbox: Mutex<Vec<Item>>,
    pub has_news: Notify,
    /// The digests of the agents that each controller hands out, this one included.
    pub agents: Mutex<HashMap<u32, Vec<String>>>,
    questions_asked: AtomicU64,
    /// By id, with the controller that was asked.
    open_questions: Mutex<HashMap<u64, (u32, oneshot::Sender<Answer>)>>,
}

impl Peers {
    pub fn new(is_shared: bool) -> Self {
        let (contact, outbox, has_news, agents, questions_asked, open_questions) = Default::default();
        let identity = age::pq::Identity::generate();
        Self { is_shared, identity, contact, outbox, has_news, agents, questions_asked, open_questions }
    }

    pub fn is_cut_off(&self) -> bool {
        *self.contact.borrow() == Contact::CutOff
    }

    /// For what is not in the store. It is lost if the database is down.
    pub fn tell(&self, item: Item) {
        if self.is_shared {
            lock(&self.outbox).push(item);
            self.has_news.notify_one();
        }
    }

    /// Returns whether each of `others` hands out the same agents as `own`.
    pub fn compare_agents(&self, own: u32, others: &[u32], sha256: Vec<String>) -> bool {
        let mut agents = lock(&self.agents);
        if agents.insert(own, sha256.clone()).as_ref() != Some(&sha256) {
            self.tell(Item::Agents(AgentDigests { sha256: sha256.clone() }));
        }
        others.iter().all(|other| agents.get(other) == Some(&sha256))
    }

    /// Asks the controller that has a node's stream for its log, or else whether it answers.
    pub async fn ask_about(&self, to: u32, name: &NodeName, wants_log: bool, patience: Duration) -> Answer {
        self.ask(Question { to, name: name.to_string(), wants_log, ..Question::default() }, patience).await
    }

    /// The answer is empty if none came.
    pub async fn ask(&self, question: Question, patience: Duration) -> Answer {
        let (id, (asker, answer)) = (self.questions_asked.fetch_add(1, Ordering::Relaxed), oneshot::channel());
        lock(&self.open_questions).insert(id, (question.to, asker));
        self.tell(Item::Question(Question { id, ..question }));
        let answer = timeout(patience + SLACK, answer).await;
        lock(&self.open_questions).remove(&id);
        answer.ok().and_then(Result::ok).unwrap_or_default()
    }

    pub fn deliver(&self, answer: Answer) {
        if let Some((_, asker)) = lock(&self.open_questions).remove(&answer.id) {
            let _ = asker.send(answer);
        }
    }

    /// Also forgets the questions that nobody waits for any longer.
    pub fn forget(&self, controller: u32) {
        lock(&self.open_questions).retain(|_, (asked, asker)| *asked != controller && !asker.is_closed());
        lock(&self.agents).remove(&controller);
    }
}
