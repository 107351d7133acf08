//! One cluster, open: everything that a node or an operator can ask of it. Each module here adds a few methods.

mod address;
mod apply;
mod assignment;
mod backups;
mod callers;
mod causes;
mod chores;
mod detail;
mod diagnosis;
mod doctor;
mod enrol;
mod events;
mod exports;
mod exposure;
mod formats;
mod history;
mod host_keys;
mod joins;
mod known_hosts;
mod lifecycle;
mod logs;
mod lost_time;
mod metrics;
mod migration;
mod moving;
mod operators;
mod peers;
mod plan;
mod presence;
mod refusals;
mod reports;
mod revision;
mod rollout;
mod roster;
mod secrets;
mod selection;
mod session;
mod shown;
mod status;
mod timeline;
mod untrusted;
mod upgrades;
mod views;
mod wave_rules;
mod world;

use std::{
    fs,
    path::{Path, PathBuf},
    sync::{Arc, atomic::AtomicBool},
    time::Duration,
};

use anyhow::{Context, Result, bail};
pub use backups::Proven;
pub use callers::Caller;
pub use moving::SshRoute;
use muster_proto::v1::{ApplyReply, ApplyRequest, Stamp};
pub use refusals::Allow;
pub use session::Session;
use tokio::sync::{Mutex, Notify, watch};
use world::World;

use crate::{
    audit::Actor,
    failure::refusal,
    identity::{ClusterKeys, MasterKey, random_bytes},
    inventory::Inventory,
    state::{DATABASE, KeyFile, MASTER_KEY, SYSTEM_STATE, write_private},
    store::{Duty, Move, Store},
    words,
};

/// How long a call that asks for news may be held.
const LONG_POLL: Duration = Duration::from_secs(2);
const KEYS_LABEL: &str = "the cluster's keys";
const BAD_KEY: &str = "the master key is of no use, and `muster doctor` says what to do";

/// What matters only to a daemon.
#[derive(Debug, Clone, Copy)]
pub struct Serving {
    pub node_certificate_lifetime: Duration,
    /// How long a node has to connect, after it enrols or the daemon starts, before it counts as offline.
    pub grace: Duration,
    pub keep_events: Duration,
}

pub struct Cluster {
    directory: PathBuf,
    store: Store,
    master_key: MasterKey,
    key_file: KeyFile,
    pub keys: ClusterKeys,
    serving: Option<Serving>,
    world: watch::Sender<Arc<World>>,
    /// Held while the world is read from the store, so that an older one never replaces a newer.
    reloading: Mutex<()>,
    /// The store has news that the world lacks.
    world_is_stale: Notify,
    /// Held for the length of each operator's change.
    operating: Mutex<()>,
    /// Counts whatever can change `muster status`.
    version: watch::Sender<u64>,
    presence: presence::Presence,
    peers: peers::Peers,
    /// It does the background work that one controller does for all.
    is_leading: AtomicBool,
    exports: exports::Exports,
    unstored: reports::Unstored,
    /// The latest stamp, and its sealed form.
    stamp: std::sync::Mutex<(Stamp, Vec<u8>)>,
    joins: joins::Joins,
    upgrades: std::sync::Mutex<upgrades::Waves>,
    audit: events::Audit,
    operator_removals: watch::Sender<()>,
    /// The last answer to a scrape, and when it was made.
    metrics: Mutex<Option<(std::time::Instant, String)>>,
}

impl Cluster {
    /// The caller holds the directory's lock.
    pub async fn open(directory: &Path, serving: Option<Serving>) -> Result<Arc<Self>> {
        let (store, master_key) = open_files(directory).await?;
        // With no daemon it would hear no news, and take every node for offline.
        if let Some(url) = store.url().filter(|_| serving.is_none())
            && store.member_count().await? > 0
        {
            let start = start_command(directory);
            bail!("other controllers serve {url}, and none runs here; run `{start}`, or use --controller");
        }
        let world = World::load(&store, None).await?;
        Self::assemble(directory, store, master_key, world, serving).await
    }

    /// Writes a new cluster and its first generation to an empty directory.
    pub async fn create(directory: &Path, inventory: Inventory, first: ApplyRequest) -> Result<ApplyReply> {
        write_private(&directory.join(MASTER_KEY), &random_bytes(MasterKey::BYTES)?)?;
        write_private(&directory.join(DATABASE), &[])?;
        let (store, master_key) = open_files(directory).await?;
        let name = inventory.cluster.clone();
        let sealed = master_key.seal(KEYS_LABEL, &ClusterKeys::generate(&name)?.to_bytes())?;
        store.write(move |db| Box::pin(async move { db.create_cluster(&name, &sealed).await })).await?;
        let cluster = Self::assemble(directory, store, master_key, World::unborn(inventory), None).await?;
        let reply = cluster.apply(Actor::here(), first).await?;
        cluster.store.checkpoint().await?;
        cluster.close().await;
        Ok(reply)
    }

    async fn assemble(
        directory: &Path,
        store: Store,
        master_key: MasterKey,
        world: World,
        serving: Option<Serving>,
    ) -> Result<Arc<Self>> {
        let sealed = store.read().await?.cluster().await?.sealed_keys;
        let grace = serving.map(|serving| serving.grace).unwrap_or_default();
        Ok(Arc::new(Self {
            directory: directory.to_owned(),
            keys: ClusterKeys::from_bytes(&master_key.open(KEYS_LABEL, &sealed).context(BAD_KEY)?)?,
            presence: presence::Presence::new(grace, store.is_shared()),
            store,
            master_key,
            key_file: KeyFile::in_directory(directory)?,
            serving,
            world: watch::Sender::new(Arc::new(world)),
            reloading: Mutex::default(),
            world_is_stale: Notify::new(),
            operating: Mutex::default(),
            version: watch::Sender::new(0),
            peers: peers::Peers::default(),
            is_leading: AtomicBool::new(false),
            exports: exports::Exports::default(),
            unstored: reports::Unstored::default(),
            stamp: Default::default(),
            joins: joins::Joins::default(),
            upgrades: Default::default(),
            audit: events::Audit::default(),
            operator_removals: watch::Sender::new(()),
            metrics: Mutex::default(),
        }))
    }

    pub async fn close(&self) {
        self.key_file.repair(&self.master_key);
        self.store.close().await;
    }

    pub fn inventory(&self) -> Inventory {
        self.world().inventory().clone()
    }

    fn world(&self) -> Arc<World> {
        self.world.borrow().clone()
    }

    /// Words the failure of what only a daemon can do.
    fn require_daemon(&self, to: &str) -> Result<()> {
        if self.serving.is_none() {
            bail!(refusal(format!("only a running controller can {to}; {}", self.how_to_start())));
        }
        Ok(())
    }

    fn how_to_start(&self) -> String {
        words::how_to_start(start_command(&self.directory))
    }

    /// For the reply to a change that nodes should hear of.
    pub async fn stopped_note(&self) -> Option<String> {
        let is_awaited = async || anyhow::Ok(self.store.read().await?.has_enrolled_nodes().await?);
        (self.serving.is_none() && is_awaited().await.unwrap_or(true))
            .then(|| format!("the controller is not running, so no node has this yet; {}", self.how_to_start()))
    }

    fn status_changed(&self) {
        self.version.send_modify(|version| *version += 1);
    }

    /// Fails once the state has been deployed elsewhere.
    pub fn require_here(&self) -> Result<()> {
        match &self.world().moved {
            None => Ok(()),
            Some(Move { node, is_done: true }) => bail!(refusal(format!(
                "the controller has moved to {node}, and this copy is frozen; use `muster --controller ssh://{node}`"
            ))),
            Some(Move { node, .. }) => {
                bail!(refusal(format!("the controller is moving to {node}; finish with `muster deploy {node}`")))
            }
        }
    }

    /// Runs an operator's change alone, and to its end even if the operator hangs up.
    async fn operate<T: Send + 'static, F: Future<Output = Result<T>> + Send>(
        self: &Arc<Self>,
        change: impl FnOnce(Arc<Self>) -> F + Send + 'static,
    ) -> Result<T> {
        let cluster = self.clone();
        let task = async move {
            let _alone = cluster.operating.lock().await;
            let _duty = cluster.store.hold(Duty::Change).await?;
            cluster.reload().await?;
            cluster.require_here()?;
            let value = change(cluster.clone()).await?;
            // The change is stored by now, so a failure here must not pass for its own.
            if cluster.reload().await.is_err() {
                cluster.world_is_stale.notify_one();
            }
            cluster.status_changed();
            Ok(value)
        };
        tokio::spawn(task).await?
    }
}

/// A deployed state belongs to systemd's service, and one that is served by hand would keep that from starting.
fn start_command(directory: &Path) -> &'static str {
    if directory == Path::new(SYSTEM_STATE) { "sudo systemctl start muster" } else { "muster serve" }
}

fn read_master_key(directory: &Path) -> Result<MasterKey> {
    let path = directory.join(MASTER_KEY);
    let master_key = fs::read(&path).map_err(Into::into).and_then(|bytes| MasterKey::new(&bytes));
    master_key.with_context(|| format!("read {}", path.display()))
}

async fn open_files(directory: &Path) -> Result<(Store, MasterKey)> {
    let (master_key, embedded) = (read_master_key(directory).context(BAD_KEY)?, directory.join(DATABASE));
    let store = match migration::stored_url(directory)? {
        None => Store::open(&embedded).await?,
        Some(url) if embedded.exists() => {
            bail!(refusal(format!("the cluster is moving to {url}; finish with `muster migrate --database URL`")))
        }
        Some(url) => Store::connect(&url).await?,
    };
    Ok((store, master_key))
}

/// Work that would hold up the streams on its thread.
async fn compute<T: Send + 'static>(work: impl FnOnce() -> Result<T> + Send + 'static) -> Result<T> {
    tokio::task::spawn_blocking(work).await?
}
