//! What a controller keeps in memory of `muster run`: who waits for results, and how far its relays have come.

use std::{collections::HashMap, sync::Mutex};

use muster_proto::{NodeName, lock, v1::CommandOutput};
use tokio::sync::mpsc;

type Results = mpsc::UnboundedSender<(NodeName, CommandOutput)>;

#[derive(Default)]
pub struct Commands {
    /// Those that this controller has begun, by id.
    pub(super) awaited: Mutex<HashMap<u64, Results>>,
    pub(super) last_sent: Mutex<u64>,
    /// By controller.
    pub(super) last_heard: Mutex<HashMap<u32, u64>>,
}

impl Commands {
    /// Each request to a node brings at most one result.
    pub fn await_results(&self, id: u64) -> mpsc::UnboundedReceiver<(NodeName, CommandOutput)> {
        let ((sender, results), mut awaited) = (mpsc::unbounded_channel(), lock(&self.awaited));
        awaited.retain(|_, sender| !sender.is_closed());
        awaited.insert(id, sender);
        results
    }
}
