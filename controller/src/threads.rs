//! Keeps long computations from holding up the nodes' streams.

use std::{future::poll_fn, pin::pin};

/// Hands this thread's other tasks to another thread while `work` runs.
pub fn heavy<T>(work: impl FnOnce() -> T) -> T {
    tokio::task::block_in_place(work)
}

/// As [`heavy`], for all that `work` does between its waits.
pub async fn all_heavy<T>(work: impl Future<Output = T>) -> T {
    let mut work = pin!(work);
    poll_fn(|context| heavy(|| work.as_mut().poll(context))).await
}

/// For work that comes by the thousand, where [`heavy`] would start a thread for many of the calls.
pub async fn aside<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> anyhow::Result<T> {
    Ok(tokio::task::spawn_blocking(work).await?)
}
