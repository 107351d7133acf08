//! One open cluster. A [`View`] can read all of it, and a [`Core`] can also commit.

mod commands;
mod effects;
pub mod exports;
pub mod handover;
mod keys;
mod loading;
mod master_keys;
pub mod observations;
pub mod peers;
pub mod presence;
pub mod relay;
pub mod revocation;
mod strangers;
pub mod streams;
mod unstored;
mod view;

use std::{ops::Deref, path::Path, sync::Arc};

use anyhow::{Result, bail};
pub use effects::{apply_heard, catch_up_on_missed_effects, load_reports};
pub use keys::{Keys, open_cluster_keys, seal_cluster_keys};
pub use loading::prove_loadable;
pub use master_keys::{MasterKeys, WrongMasterKey, open_files};
use muster_inventory::Inventory;
use tokio::sync::Mutex;
pub use view::{Host, View};

use self::strangers::Strangers;
use crate::{
    audit::AuditEvent,
    clock::Clock,
    identity::ClusterKeys,
    model::{ReadInventory, Snapshot},
    state::start_command,
    store::{AdvisoryLock, Store, Transaction, Work, Writer},
    threads::all_heavy,
};

pub struct Core {
    pub view: Arc<View>,
    writer: Writer,
    /// Held for the length of each operator's change.
    changing: Mutex<()>,
    strangers: Strangers,
}

impl Deref for Core {
    type Target = View;

    fn deref(&self) -> &View {
        &self.view
    }
}

impl Core {
    /// For a command, while no daemon runs. The caller holds the directory's lock.
    pub async fn open(directory: &Path) -> Result<Arc<Self>> {
        Self::open_as(directory, Host::Command, Clock::default()).await
    }

    pub async fn open_as(directory: &Path, host: Host, clock: Clock) -> Result<Arc<Self>> {
        let (store, masters) = open_files(directory, &clock).await?;
        // With no daemon it would hear no news, and take every node for offline.
        if let Some(url) = store.reader.url().filter(|_| host == Host::Command)
            && store.reader.member_count().await? > 0
        {
            let start = start_command(directory);
            bail!("other controllers serve {url}, and none runs here; run `{start}`, or use --controller");
        }
        let snapshot = loading::load(&store.reader, &masters, None).await?;
        Ok(Self::new(directory, store, masters, snapshot, host, clock))
    }

    /// For a store that has its keys, and no generation yet.
    pub fn before_first_apply(
        directory: &Path,
        (store, masters): (Store, MasterKeys),
        keys: ClusterKeys,
        inventory: Inventory,
    ) -> Arc<Self> {
        let read = ReadInventory { inventory, unreadable: None };
        let snapshot = Snapshot::of_generation(0, read, Default::default(), &keys.into());
        Self::new(directory, store, masters, snapshot, Host::Command, Clock::default())
    }

    fn new(
        directory: &Path,
        store: Store,
        masters: MasterKeys,
        snapshot: Snapshot,
        host: Host,
        clock: Clock,
    ) -> Arc<Self> {
        let view = View::new(directory, store.reader, masters, snapshot, host, clock).into();
        Arc::new(Self { view, writer: store.writer, changing: Mutex::default(), strangers: Strangers::default() })
    }

    /// The one way to change the cluster. It returns once `work` is on disk, and this controller's memory agrees.
    pub async fn commit<T: Send + 'static>(
        &self,
        work: impl for<'a> FnOnce(&'a mut Transaction) -> Work<'a, Result<T>> + Send + 'static,
    ) -> Result<T> {
        let view = self.view.clone();
        let write = self.writer.write(work, move |committed| effects::apply_committed(&view, committed));
        let (value, needs_snapshot) = write.await?;
        // The change is stored by now, so a failure here must not pass for its own. A daemon tries again.
        if needs_snapshot && let Err(error) = Box::pin(self.reload_if_stale()).await {
            tracing::error!("read the store: {error:#}");
        }
        Ok(value)
    }

    /// For what changes nothing else. What cannot be recorded is not done.
    pub async fn record(&self, event: AuditEvent) -> Result<()> {
        self.commit(move |db| Box::pin(async move { db.record(&event).await })).await
    }

    /// For a refusal that anyone on the network can cause, as often as they like.
    pub async fn record_stranger(&self, event: AuditEvent) {
        if self.strangers.has_room_for(&event, self.clock.instant())
            && let Err(error) = self.record(event).await
        {
            tracing::error!("record a refusal: {error:#}");
        }
    }

    /// Runs an operator's change alone among all controllers, on a fresh snapshot, and to its end even if the operator
    /// hangs up.
    pub async fn exclusively<T: Send + 'static, F: Future<Output = Result<T>> + Send>(
        self: &Arc<Self>,
        change: impl FnOnce(Arc<Self>) -> F + Send + 'static,
    ) -> Result<T> {
        let core = self.clone();
        let task = async move {
            let _here = core.changing.lock().await;
            let _everywhere = core.store.lock(AdvisoryLock::Change).await?;
            core.reload().await?;
            core.require_here()?;
            change(core.clone()).await
        };
        tokio::spawn(all_heavy(task)).await?
    }

    /// No operator's change is under way here while this is held.
    pub async fn between_changes(&self) -> impl Drop {
        self.changing.lock().await
    }

    /// Ends only if the writer has, after which nothing can be stored.
    pub async fn writer_stopped(&self) {
        self.writer.stopped().await;
    }

    pub async fn close(&self) {
        self.masters.repair();
        self.writer.stop().await;
        self.store.close();
    }
}
