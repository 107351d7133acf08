//! What a controller does with each piece of news from the others.

use std::sync::Arc;

use anyhow::{Context, Result};
use muster_proto::{
    NodeName, lock,
    v1::{Answer, Bulletin, NodeStream, Question, news::Item},
};

use crate::{
    core::{View, apply_heard, handover, relay, streams::answers_at},
    identity::NodeKey,
    model::{Effect, Online},
};

/// Returns whether a new controller has asked for this one's streams.
pub fn hear(view: &Arc<View>, Bulletin { controller, news }: Bulletin) -> Result<bool> {
    let mut is_asked = false;
    // A newer controller may say things that this one does not know.
    for item in news.into_iter().filter_map(|news| news.item) {
        if let Some(effect) = Effect::from_news(&item)? {
            apply_heard(view, controller, &effect);
        } else if controller != view.store.controller {
            is_asked |= matches!(&item, Item::Member(member) if member.is_new);
            hear_of_memory(view, controller, item)?;
        }
    }
    view.status_changed();
    Ok(is_asked)
}

fn hear_of_memory(view: &Arc<View>, controller: u32, item: Item) -> Result<()> {
    match item {
        Item::Member(member) => {
            let streams: Vec<_> = member.streams.into_iter().map(online).collect::<Result<_>>()?;
            streams.iter().for_each(|(name, online)| give_way_if_second(view, controller, name, online.key));
            view.presence.replace_elsewhere(controller, Some(streams.into_iter().collect()));
        }
        Item::Arrived(stream) => {
            let (name, online) = online(stream)?;
            give_way_if_second(view, controller, &name, online.key);
            view.presence.note_elsewhere(controller, name, Some(online));
        }
        Item::Left(name) => view.presence.note_elsewhere(controller, name.parse()?, None),
        Item::Question(question) if question.to == view.store.controller => {
            tokio::spawn(answer(view.clone(), controller, question));
        }
        Item::Answer(answer) if answer.to == view.store.controller => view.peers.deliver(answer),
        Item::Agents(agents) => drop(lock(&view.peers.agents).insert(controller, agents.sha256)),
        Item::Relay(item) if item.to == view.store.controller => {
            if let Err(error) = relay::hear(view, controller, &item.sealed) {
                tracing::warn!("ignoring a command from the database's news: {error:#}");
            }
        }
        Item::Question(_) | Item::Answer(_) | Item::Relay(_) | Item::UpgradeRequest(_) | Item::UpgradeWave(_) => {}
        // Of a kind that only a newer controller knows.
        Item::EventKind(_) => view.signals.audit_log.send_replace(()),
        Item::Addressed(_) | Item::Released(_) | Item::Revised(_) | Item::Reported(_) => {}
    }
    Ok(())
}

fn online(stream: NodeStream) -> Result<(NodeName, Online)> {
    let key = NodeKey::from_bytes(&stream.key).context("a key in the news is malformed")?;
    Ok((stream.name.parse()?, Online { key, fault: stream.fault, has_reported: stream.has_reported }))
}

/// Two machines with one key may reach two controllers at the same instant. The one with the higher id ends its stream.
fn give_way_if_second(view: &Arc<View>, other: u32, name: &NodeName, key: NodeKey) {
    if let Some(live) = view.presence.live(name).filter(|live| live.key == key && other < view.store.controller) {
        let (view, name) = (view.clone(), name.clone());
        tokio::spawn(async move {
            if answers_at(&view, other, &name).await {
                live.ended.notify_one();
            }
        });
    }
}

async fn answer(view: Arc<View>, asker: u32, question: Question) {
    let mut answer = Answer { to: asker, id: question.id, ..Answer::default() };
    match question.name.parse().ok().and_then(|name| view.presence.live(&name)) {
        Some(live) if question.wants_log => answer.log = live.fetch_log().await,
        Some(live) if live.answers().await => answer.has_answered = true,
        Some(live) => live.ended.notify_one(),
        None if question.handover.is_empty() => {}
        None => match handover::answer(&view, asker, &question.handover).await {
            Ok(sealed) => answer.handover = sealed,
            Err(error) => tracing::error!("follow a rotation of the keys: {error:#}"),
        },
    }
    view.peers.tell(Item::Answer(answer));
}
