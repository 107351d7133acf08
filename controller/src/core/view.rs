//! The handle that cannot write: the store for reading, the keys, the current snapshot, and what is only in memory.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
    sync::{
        Arc, Mutex,
        atomic::{AtomicU64, Ordering},
    },
    time::Duration,
};

use anyhow::{Result, bail};
use muster_inventory::Inventory;
use tokio::sync::{Notify, Semaphore, watch};

use super::{
    commands::Commands, exports::Exports, keys::Keys, loading, master_keys::MasterKeys, peers::Peers,
    presence::Presence, unstored::Unstored,
};
use crate::{
    clock::Clock,
    failure::refusal,
    model::{Move, Snapshot},
    rules::upgrades::AgentUpgrades,
    state::start_command,
    store::{Db, Reader},
    words,
};

/// Each holds a copy of every node's report, and a thread.
const HEAVY_QUERIES_AT_ONCE: usize = 2;

/// The process that has the cluster open.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Host {
    /// It serves one operator, and no node.
    Command,
    /// A node has `grace` to connect, after it enrols or the daemon starts, before it counts as offline.
    Daemon { grace: Duration },
}

pub struct View {
    pub directory: PathBuf,
    pub store: Reader,
    pub masters: MasterKeys,
    pub clock: Clock,
    pub presence: Presence,
    pub peers: Peers,
    pub commands: Commands,
    pub exports: Exports,
    pub upgrades: Mutex<AgentUpgrades>,
    pub unstored: Unstored,
    pub signals: Signals,
    /// Audit events by kind, since the daemon started.
    pub event_counts: Mutex<BTreeMap<String, u64>>,
    pub heavy_queries: Semaphore,
    host: Host,
    snapshot: watch::Sender<Arc<Snapshot>>,
    /// Counts the commits that the snapshot should reflect.
    commits_due: AtomicU64,
    /// How many of them it does. Held during a load, so that an older snapshot never replaces a newer.
    commits_loaded: tokio::sync::Mutex<u64>,
}

/// What tasks and long calls wait for.
#[derive(Default)]
pub struct Signals {
    /// Counts whatever can change `muster status`.
    pub status: watch::Sender<u64>,
    pub audit_log: watch::Sender<()>,
    pub operator_removed: watch::Sender<()>,
    pub accounts_to_disable: Notify,
    pub reload_now: Notify,
    /// For addresses, which come in by the thousand.
    pub reload_soon: Notify,
}

impl View {
    pub(super) fn new(
        directory: &Path,
        store: Reader,
        masters: MasterKeys,
        snapshot: Snapshot,
        host: Host,
        clock: Clock,
    ) -> Self {
        let grace = if let Host::Daemon { grace } = host { grace } else { Duration::ZERO };
        Self {
            directory: directory.to_owned(),
            presence: Presence::new(grace, store.is_shared(), clock.clone()),
            peers: Peers::new(store.is_shared()),
            commands: Commands::default(),
            exports: Exports::default(),
            upgrades: Mutex::default(),
            unstored: Unstored::default(),
            signals: Signals::default(),
            event_counts: Mutex::default(),
            heavy_queries: Semaphore::new(HEAVY_QUERIES_AT_ONCE),
            snapshot: watch::Sender::new(snapshot.into()),
            commits_due: AtomicU64::default(),
            commits_loaded: Default::default(),
            store,
            masters,
            host,
            clock,
        }
    }

    pub async fn read(&self) -> Result<Db> {
        self.store.read().await
    }

    pub fn snapshot(&self) -> Arc<Snapshot> {
        self.snapshot.borrow().clone()
    }

    pub fn keys(&self) -> Keys {
        self.masters.with(self.snapshot().keys.clone())
    }

    pub fn snapshots(&self) -> watch::Receiver<Arc<Snapshot>> {
        self.snapshot.subscribe()
    }

    pub fn inventory(&self) -> Inventory {
        self.snapshot().inventory().clone()
    }

    pub fn status_changed(&self) {
        self.signals.status.send_modify(|version| *version += 1);
    }

    pub(super) fn mark_stale(&self) {
        self.commits_due.fetch_add(1, Ordering::SeqCst);
    }

    pub async fn reload(&self) -> Result<()> {
        self.mark_stale();
        self.reload_if_stale().await
    }

    /// A new generation, wave or revocation reaches every stream at once. Lesser news is gathered by a background task.
    pub async fn reload_if_stale(&self) -> Result<()> {
        let wanted = self.commits_due.load(Ordering::SeqCst);
        let mut loaded = self.commits_loaded.lock().await;
        if *loaded >= wanted {
            return Ok(());
        }
        let (due, old) = (self.commits_due.load(Ordering::SeqCst), self.snapshot());
        let new = Arc::new(loading::load(&self.store, &self.masters, Some(&old)).await?);
        self.snapshot.send_replace(new.clone());
        *loaded = due;
        if (new.progress(), new.paused, &new.sealed_keys) != (old.progress(), old.paused, &old.sealed_keys)
            || new.known_nodes().revoked != old.known_nodes().revoked
            || new.known_nodes().directory.founding != old.known_nodes().directory.founding
        {
            self.presence.each(|live| live.wake());
        } else if new.directory_serial() != old.directory_serial() {
            let servers = new.inventory().hosted_directory().into_iter().flat_map(|(_, hosted)| &hosted.servers);
            servers.filter_map(|server| self.presence.live(&server.node)).for_each(|live| live.wake());
        }
        new.newly_ordered(&old).filter_map(|name| self.presence.live(name)).for_each(|live| live.wake());
        self.status_changed();
        Ok(())
    }

    /// With several controllers, the apply that an operator has just made may not have been heard of here yet.
    pub async fn catch_up(&self) -> Result<()> {
        if !self.store.is_shared() {
            return Ok(());
        }
        let (mut db, snapshot) = (self.read().await?, self.snapshot());
        let (row, revoked) = (db.cluster().await?, db.revoked_count().await?);
        drop(db);
        let known = (snapshot.generation, snapshot.paused, snapshot.known_nodes().revoked.len() as u64);
        let is_current = (row.generation, row.paused, revoked) == known && row.sealed_keys == snapshot.sealed_keys;
        if is_current { Ok(()) } else { self.reload().await }
    }

    pub fn is_daemon(&self) -> bool {
        self.host != Host::Command
    }

    pub fn how_to_start(&self) -> String {
        words::how_to_start(start_command(&self.directory))
    }

    pub fn require_daemon(&self, to: &str) -> Result<()> {
        if !self.is_daemon() {
            bail!(refusal(format!("only a running controller can {to}; {}", self.how_to_start())));
        }
        Ok(())
    }

    /// For what acts on nodes at once.
    pub fn require_serving(&self, to: &str) -> Result<()> {
        self.require_daemon(to)?;
        if self.snapshot().paused {
            bail!(refusal(format!(
                "a controller that is paused after a restore cannot {to}; `muster apply` resumes it"
            )));
        }
        Ok(())
    }

    /// Fails once the state has been deployed elsewhere.
    pub fn require_here(&self) -> Result<()> {
        match &self.snapshot().moved {
            None => Ok(()),
            Some(Move { node, is_done: true }) => bail!(refusal(format!(
                "the controller has moved to {node}, and this copy is frozen; use `muster --controller ssh://{node}`"
            ))),
            Some(Move { node, .. }) => {
                bail!(refusal(format!("the controller is moving to {node}; finish with `muster deploy {node}`")))
            }
        }
    }
}
