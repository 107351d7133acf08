//! Brings the other controllers on a database along in a rotation.
//!
//! A new master key travels encrypted to a key that is only in each one's memory. So the old master key does not open
//! it, even with a record of all that passed through the database.

use std::{sync::Arc, time::Duration};

use anyhow::{Context, Result, anyhow, ensure};
use muster_proto::v1::{Handover, Question};
use prost::Message;

use super::view::View;
use crate::identity::MasterKey;

/// To read the store, and to write a file.
const PATIENCE: Duration = Duration::from_secs(60);

/// Sealed, since whoever can connect to the database can send news.
fn label(from: u32, to: u32) -> String {
    format!("a handover from {from} to {to}")
}

/// Returns once every controller has read the store as it is now, and has `next_master_key` ready.
pub async fn tell_all(view: &View, next_master_key: Option<&MasterKey>) -> Result<()> {
    if !view.store.is_shared() || !view.is_daemon() {
        return Ok(());
    }
    let others = view.presence.other_controllers();
    ensure!(view.store.member_count().await? == others.len() + 1, "a controller is starting or stopping; try again");
    for other in others {
        let recipient = ask(view, other, &Handover::default()).await?.recipient;
        let Some(key) = next_master_key else { continue };
        let recipient: age::pq::Recipient = recipient.parse().map_err(|why| anyhow!("read a recipient: {why}"))?;
        let question = Handover { master_key: age::encrypt(&recipient, key.expose())?, ..Handover::default() };
        let answer = ask(view, other, &question).await?;
        ensure!(answer.master_key_sha256 == key.sha256(), "another controller has not taken the new master key");
    }
    Ok(())
}

async fn ask(view: &View, to: u32, question: &Handover) -> Result<Handover> {
    let (master, own) = (view.masters.current(), view.store.controller);
    let handover = master.seal(&label(own, to), &question.encode_to_vec())?;
    let answer = view.peers.ask(Question { to, handover, ..Question::default() }, PATIENCE).await;
    let opened = master.open(&label(to, own), &answer.handover).ok();
    let answer = Handover::decode(&*opened.context("another controller does not answer; see its log")?)?;
    ensure!(answer.error.is_empty(), "on another controller: {}", answer.error);
    Ok(answer)
}

pub async fn answer(view: &View, from: u32, sealed: &[u8]) -> Result<Vec<u8>> {
    view.reload().await?;
    let (master, own, identity) = (view.masters.current(), view.store.controller, &view.peers.identity);
    let question = Handover::decode(&*master.open(&label(from, own), sealed)?)?;
    let mut answer = Handover { recipient: identity.to_public().to_string(), ..Handover::default() };
    if !question.master_key.is_empty() {
        let key = Arc::new(MasterKey::new(&age::decrypt(identity, &question.master_key)?)?);
        answer.master_key_sha256 = key.sha256();
        answer.error = view.masters.prepare(key).err().map(|error| format!("{error:#}")).unwrap_or_default();
    }
    master.seal(&label(own, from), &answer.encode_to_vec())
}
