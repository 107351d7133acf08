//! Keeps long computations from holding up the nodes' streams.

/// Hands this thread's other tasks to another thread while `work` runs.
pub fn heavy<T>(work: impl FnOnce() -> T) -> T {
    tokio::task::block_in_place(work)
}
