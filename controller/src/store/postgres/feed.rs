//! A controller's place among those that serve a database, and the news that passes between them.

use anyhow::{Context, Result, bail};
use base64::prelude::{BASE64_STANDARD, Engine};
use muster_proto::v1::{Bulletin, News, news::Item};
use prost::Message;
use tokio::sync::mpsc;

use super::{Lease, Server};

/// A transaction's notices arrive together and in order, once it commits.
pub const NOTIFY: &str = "SELECT pg_notify('muster', part) FROM unnest(string_to_array($1, ' ')) AS part";
pub const MEMBERS: &str = "SELECT objid::bigint FROM pg_locks
    WHERE locktype = 'advisory' AND classid = 1836413813 AND objsubid = 2 AND granted
    AND database = (SELECT oid FROM pg_database WHERE datname = current_database())";
/// A notice holds less than 8,000 bytes, and base64 adds a third.
const PART_BYTES: usize = 5700;

/// The parameter of `NOTIFY`. Each part says how many follow, which also keeps the server from folding equal ones.
pub fn in_parts(controller: u32, items: Vec<Item>) -> String {
    let news = items.into_iter().map(|item| News { item: Some(item) }).collect();
    let encoded = Bulletin { controller, news }.encode_to_vec();
    let parts = encoded.chunks(PART_BYTES);
    let following = (0..parts.len()).rev();
    let parts = parts.zip(following).map(|(part, following)| format!("{following}:{}", BASE64_STANDARD.encode(part)));
    parts.collect::<Vec<_>>().join(" ")
}

pub struct Feed {
    controller: u32,
    lease: Lease,
    notices: mpsc::UnboundedReceiver<String>,
    partial: Vec<u8>,
}

impl Feed {
    /// It hears all that commits from now on.
    pub async fn open(server: &Server, controller: u32) -> Result<Self> {
        let (sender, notices) = mpsc::unbounded_channel();
        let session = server.connect(Some(sender)).await?;
        session.client.batch_execute("LISTEN muster").await?;
        // The lock is shared, since the server may not have noticed yet that this controller's last session is dead.
        let lease = Lease::keep(session, &format!("SELECT pg_advisory_lock_shared(1836413813, {controller})")).await?;
        Ok(Self { controller, lease, notices, partial: Vec::new() })
    }

    /// Fails once news may have been missed. It can be cancelled.
    pub async fn hear(&mut self) -> Result<Bulletin> {
        loop {
            let notice = tokio::select! {
                notice = self.notices.recv() => notice.context("the database closed the connection")?,
                () = self.lease.lost() => bail!("the database does not answer"),
            };
            if let Some(bulletin) = self.piece_together(&notice)? {
                return Ok(bulletin);
            }
        }
    }

    /// All that has arrived so far.
    pub fn backlog(&mut self) -> Result<Vec<Bulletin>> {
        let notices: Vec<_> = (0..self.notices.len()).filter_map(|_| self.notices.try_recv().ok()).collect();
        notices.iter().filter_map(|notice| self.piece_together(notice).transpose()).collect()
    }

    fn piece_together(&mut self, notice: &str) -> Result<Option<Bulletin>> {
        let (following, part) = notice.split_once(':').context("a notice is malformed")?;
        BASE64_STANDARD.decode_vec(part, &mut self.partial).context("a notice is malformed")?;
        Ok((following == "0").then(|| Bulletin::decode(&*std::mem::take(&mut self.partial))).transpose()?)
    }

    pub async fn tell(&self, items: Vec<Item>) -> Result<()> {
        let parts = in_parts(self.controller, items);
        self.unless_lost(self.lease.session.client.execute(NOTIFY, &[&parts])).await.map(drop)
    }

    /// The controllers that are serving now, this one included.
    pub async fn members(&self) -> Result<Vec<u32>> {
        let rows = self.unless_lost(self.lease.session.client.query(MEMBERS, &[])).await?;
        rows.iter().map(|row| Ok(row.try_get::<_, i64>(0)?.try_into()?)).collect()
    }

    async fn unless_lost<T>(&self, call: impl Future<Output = Result<T, tokio_postgres::Error>>) -> Result<T> {
        tokio::select! {
            result = call => Ok(result?),
            () = self.lease.lost() => bail!("the database does not answer"),
        }
    }
}
