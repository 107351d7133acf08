//! Runs all writes, one after another. Those that queue up share a commit, so a boot storm costs few syncs.

use std::{pin::Pin, sync::Arc};

use anyhow::{Context, Result, anyhow};
use muster_proto::v1::news::Item;
use tokio::{
    runtime::Handle,
    sync::{mpsc, oneshot},
};

use super::{Db, Transaction, db::Pool, postgres, value::values};
use crate::{clock::Clock, model::Effect};

const MAX_BATCH: usize = 512;
/// Other controllers wait for a batch. PostgreSQL also slows down past 64 savepoints in a transaction.
const MAX_SHARED_BATCH: usize = 60;

pub type Work<'a, T> = Pin<Box<dyn Future<Output = T> + Send + 'a>>;

/// Finishes a job, given the outcome of the commit and the job's effects.
type Reply = Box<dyn FnOnce(&Result<()>, &[Effect]) + Send>;
/// Returns whether its changes are to be kept.
type Job = Box<dyn for<'a> FnOnce(Result<&'a mut Transaction>) -> Work<'a, (bool, Reply)> + Send>;

pub struct Writer {
    jobs: mpsc::Sender<Option<Job>>,
}

struct Batches {
    transaction: Transaction,
    pool: Arc<Pool>,
    controller: u32,
    clock: Clock,
}

impl Writer {
    pub(super) fn start(db: Db, pool: Arc<Pool>, controller: u32, clock: Clock) -> Result<Self> {
        let (jobs, mut queue) = mpsc::channel(MAX_BATCH);
        let is_shared = db.is_shared();
        let mut batches = Batches { transaction: Transaction::on(db, 0), pool, controller, clock };
        let work = async move {
            let mut batch = Vec::new();
            while queue.recv_many(&mut batch, if is_shared { MAX_SHARED_BATCH } else { MAX_BATCH }).await > 0 {
                let stop = batch.iter().any(Option::is_none);
                batches.run(batch.drain(..).flatten().collect()).await;
                if stop {
                    break;
                }
            }
            // `stop` waits for the queue to go, so the connection must go first.
            drop(batches);
            drop(queue);
        };
        if is_shared {
            tokio::spawn(work);
        } else {
            // A sync blocks its thread.
            let runtime = Handle::current();
            std::thread::Builder::new().name("store".into()).spawn(move || runtime.block_on(work))?;
        }
        Ok(Self { jobs })
    }

    /// Runs `work` alone and all or nothing, and returns once the result is on disk. `after_commit` gets the effects in
    /// the order of the writes, even if the caller has gone.
    pub async fn write<T: Send + 'static, U: Send + 'static>(
        &self,
        work: impl for<'a> FnOnce(&'a mut Transaction) -> Work<'a, Result<T>> + Send + 'static,
        after_commit: impl FnOnce(&[Effect]) -> U + Send + 'static,
    ) -> Result<(T, U)> {
        let (sender, outcome) = oneshot::channel();
        let job: Job = Box::new(|transaction| {
            Box::pin(async move {
                let result = async { finish(transaction?, work).await }.await;
                let keep = result.is_ok();
                let reply: Reply = Box::new(move |commit, effects| {
                    let _ = sender.send(result.and_then(|value| copy(commit).map(|()| (value, after_commit(effects)))));
                });
                (keep, reply)
            })
        });
        self.jobs.send(Some(job)).await.ok().context("the store is closed")?;
        outcome.await.context("the store is closed")?
    }

    pub async fn stop(&self) {
        let _ = self.jobs.send(None).await;
        self.stopped().await;
    }

    pub async fn stopped(&self) {
        self.jobs.closed().await;
    }
}

/// The savepoint's end is part of the job, so that its failure cannot undo an earlier job that has succeeded.
async fn finish<T>(
    transaction: &mut Transaction,
    work: impl for<'a> FnOnce(&'a mut Transaction) -> Work<'a, Result<T>>,
) -> Result<T> {
    let result = match work(transaction).await {
        Ok(value) => transaction.run("RELEASE job", values![]).await.map(|()| value),
        failure => failure,
    };
    transaction.settle().await.and(result)
}

fn copy(outcome: &Result<()>) -> Result<()> {
    outcome.as_ref().copied().map_err(|error| anyhow!("write to the store: {error:#}"))
}

impl Batches {
    async fn run(&mut self, jobs: Vec<Job>) {
        if jobs.is_empty() {
            return;
        }
        let mut outcome = self.begin().await;
        let (transaction, mut replies) = (&mut self.transaction, Vec::new());
        for job in jobs {
            if outcome.is_ok() {
                outcome = transaction.run("SAVEPOINT job", values![]).await;
            }
            transaction.now = self.clock.now();
            let (keep, reply) = job(copy(&outcome).map(|()| &mut *transaction)).await;
            let effects = std::mem::take(&mut transaction.effects);
            replies.push((reply, if keep { effects } else { Vec::new() }));
            // A full disk can end the whole transaction. The savepoint is then gone, and this fails.
            if outcome.is_ok() && !keep {
                outcome = transaction.script("ROLLBACK TO job; RELEASE job").await;
            }
        }
        if outcome.is_ok() && transaction.is_shared() {
            let news: Vec<Item> = replies.iter().flat_map(|(_, effects)| effects).map(Effect::to_news).collect();
            if !news.is_empty() {
                outcome = transaction.run(postgres::NOTIFY, values![postgres::in_parts(self.controller, news)]).await;
            }
        }
        if outcome.is_ok() {
            outcome = transaction.script("COMMIT").await;
            if outcome.is_err() && transaction.is_shared() {
                self.pool.commits_in_doubt.send_modify(|count| *count += 1);
            }
        }
        if outcome.is_err() {
            let _ = transaction.settle().await;
            let _ = transaction.script("ROLLBACK").await;
        }
        replies.into_iter().for_each(|(reply, effects)| reply(&outcome, &effects));
    }

    async fn begin(&mut self) -> Result<()> {
        let db = &mut self.transaction.db;
        if !db.is_shared() {
            return db.begin_writing().await;
        }
        // The server may have restarted since the last batch.
        if db.begin_writing().await.is_err() {
            *db = Db::open(&self.pool.backend).await?;
            db.begin_writing().await?;
        }
        // A newer controller may have migrated the database meanwhile.
        db.known_schema_version().await.map(drop)
    }
}
