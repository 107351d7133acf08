//! Streams the parts that are too long for an update, as fast as each node reads them.
//!
//! They have a call of their own because a stream keeps the largest buffer that it ever needed.

use std::time::Duration;

use anyhow::{Context, Result};
use muster_proto::{
    lock,
    parts::in_chunks,
    v1::{Part, Update},
};
use prost::Message;
use tokio::{
    sync::{Semaphore, mpsc},
    time::{sleep, timeout},
};

use crate::core::presence::Live;

const MAX_INLINE_BYTES: usize = 16 << 10;
const LARGE_BYTES: usize = 1 << 20;
/// Each fills the buffers of its connection.
const AT_ONCE: usize = 32;
/// A slow node goes on without its turn.
const LONGEST_TURN: Duration = Duration::from_secs(15);
const TIME_TO_ASK: Duration = Duration::from_secs(120);

/// Small transfers do not queue behind large ones.
pub struct Transfers {
    small: Semaphore,
    large: Semaphore,
}

pub struct Transfer {
    parts: Vec<Part>,
    chunks: mpsc::Sender<Part>,
}

fn size(parts: &[Part]) -> usize {
    parts.iter().map(Message::encoded_len).sum()
}

impl Transfer {
    /// Takes the parts out of an update that is too long, and leaves the way to them where `FetchParts` looks.
    pub fn split_off(update: &mut Update, live: &Live) -> Option<Self> {
        (size(&update.parts) > MAX_INLINE_BYTES).then(|| {
            update.parts_to_fetch = update.parts.len().try_into().unwrap_or(u32::MAX);
            let (chunks, to_fetch) = mpsc::channel(1);
            *lock(&live.parts_to_fetch) = Some(to_fetch);
            Self { parts: std::mem::take(&mut update.parts), chunks }
        })
    }
}

impl Default for Transfers {
    fn default() -> Self {
        Self { small: Semaphore::new(AT_ONCE), large: Semaphore::new(AT_ONCE) }
    }
}

impl Transfers {
    /// Returns once the node's call has taken the last chunk.
    pub async fn send(&self, Transfer { parts, chunks }: Transfer) -> Result<()> {
        const STOPPED: &str = "the node has stopped fetching its parts";
        let (turns, mut rest) = (if size(&parts) > LARGE_BYTES { &self.large } else { &self.small }, in_chunks(parts));
        // The first chunk needs no turn, and shows that the node is there. One that has lost power must take none.
        let is_asked_for = async {
            chunks.send(rest.next()?).await.ok()?;
            chunks.reserve().await.ok().map(drop)
        };
        timeout(TIME_TO_ASK, is_asked_for).await.ok().flatten().context(tonic::Status::cancelled(STOPPED))?;
        let turn = turns.acquire().await?;
        let send = async {
            for chunk in rest {
                chunks.send(chunk).await.ok()?;
            }
            chunks.reserve().await.ok().map(drop)
        };
        let give_way = async {
            sleep(LONGEST_TURN).await;
            drop(turn);
            std::future::pending().await
        };
        tokio::select! {
            sent = send => sent,
            never = give_way => never,
        }
        .context(tonic::Status::cancelled(STOPPED))
    }
}
