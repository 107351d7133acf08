//! A state that leaves its machine: in a backup, or for the bastion.

use std::{fs, path::Path, sync::Arc};

use anyhow::{Context, Result, bail};
use muster_proto::{AccountName, Endpoint, NodeName, Secret};

use super::{Cluster, compute, host_keys::owner_name, selection::find_node};
use crate::{
    audit::{Actor, Deed, Kind},
    clock,
    failure::bad_input,
    identity::ssh,
    state::{DATABASE, MASTER_KEY, SNAPSHOT, archive, write_private},
    store::Move,
};

/// How to reach a node that hosts the controller, with keys that only this state has.
pub struct SshRoute {
    pub node: NodeName,
    pub address: String,
    pub ssh_port: Option<u16>,
    pub user: AccountName,
    pub private_key: Secret<String>,
    /// They speak of the node by its name.
    pub trust_ca: String,
    pub trust_first_boot: String,
    /// The port that nodes expect the controller on.
    pub port: u16,
    pub moved: Option<Move>,
    pub is_paused: bool,
    /// A new machine could enrol as the node.
    pub is_armed: bool,
}

impl Cluster {
    /// The whole state at one instant, as an archive that holds its key in the clear. That is the key in memory, which
    /// is known to open the database.
    pub async fn snapshot(self: &Arc<Self>, deed: Deed) -> Result<Vec<u8>> {
        self.key_file.repair(&self.master_key);
        self.record(deed).await?;
        let cluster = self.clone();
        let task = async move {
            let _alone = cluster.operating.lock().await;
            let (copy, taken_at) = (cluster.directory.join(SNAPSHOT), clock::now());
            let _ = fs::remove_file(&copy);
            write_private(&copy, &[])?;
            let copied = cluster.store.copy_to(&copy).await;
            let key = cluster.master_key.expose().to_vec();
            compute(move || {
                let database = copied.and_then(|()| Ok(fs::read(&copy)?));
                fs::remove_file(&copy)?;
                archive::pack(&[(MASTER_KEY, &key), (DATABASE, &database?)], taken_at)
            })
            .await
        };
        tokio::spawn(task).await?.context("copy the state")
    }

    /// Unpacks a snapshot into an empty directory and proves that it opens. A backup leaves the controller paused.
    pub async fn receive(directory: &Path, snapshot: &[u8], is_backup: bool) -> Result<(NodeName, u64, i64)> {
        let parts = archive::Parts::read(snapshot).map_err(|error| bad_input(format!("{error:#}")))?;
        parts.write_to(directory)?;
        let taken_at = parts.taken_at;
        let cluster = Self::open(directory, None).await?;
        let write = cluster.store.write(move |db| {
            Box::pin(async move {
                if is_backup {
                    db.mark_restored(taken_at, clock::now()).await?;
                    let detail = format!("from a backup of {}", crate::words::timestamp(taken_at));
                    db.record(&Actor::here().did(Kind::Restore, "", detail)).await?;
                }
                db.set_move(None).await
            })
        });
        write.await?;
        cluster.store.checkpoint().await?;
        cluster.close().await;
        Ok((cluster.inventory().cluster.clone(), cluster.world().generation, taken_at))
    }

    /// As `sha256sum` prints it. It tells whether another copy of the state has the same key.
    pub fn master_key_digest(&self) -> String {
        crate::words::sha256(self.master_key.expose())
    }

    pub async fn record_move(&self, node: &NodeName, is_done: bool) -> Result<()> {
        let moved = Move { node: node.to_string(), is_done };
        self.store.write(move |db| Box::pin(async move { db.set_move(Some(&moved)).await })).await?;
        self.reload().await
    }

    pub async fn ssh_route(&self, name: &str) -> Result<SshRoute> {
        let world = self.world();
        let inventory = world.inventory();
        let node = find_node(inventory, name)?;
        let name = &node.name;
        let is_there = |endpoint: &&Endpoint| inventory.node_at(&endpoint.host).is_some_and(|at| at.name == *name);
        let Some(endpoint) = inventory.controllers.iter().find(is_there) else {
            bail!(bad_input(format!(
                "{name} is not in `controller.addresses`, so no node would look for a controller there"
            )));
        };
        let admin = inventory.admin.as_ref().ok_or_else(|| bad_input("the inventory needs `admin`, to log in as"))?;
        let mut db = self.store.read().await?;
        let seed = db.token_seed(name).await?.context("a pool's member cannot host the controller")?;
        let standing = db.node(name).await?.context("a node has no row")?.standing;
        let mut uncertified = vec![self.keys.first_boot_key(name, &seed)?];
        // Commands follow the apply that ends a pause just as the agent puts these in place, ahead of their certificates.
        if world.paused
            && let Some(row) = db.host_keys(&owner_name(node, &world.resolver.access(node).host_keys)).await?
        {
            uncertified.extend(self.open_host_keys(&row, false)?);
        }
        let uncertified = uncertified.iter().map(|key| Ok(format!("{name} {}\n", ssh::public_text(key)?)));
        Ok(SshRoute {
            node: name.clone(),
            address: node.public_ip.or(node.ip).map_or_else(|| inventory.fqdn(node), |ip| ip.to_string()),
            ssh_port: inventory.ssh_port(node),
            user: admin.user.clone(),
            private_key: Secret::new(ssh::private_text(&self.keys.deploy_key)?),
            trust_ca: format!("@cert-authority {name} {}\n", ssh::public_text(&self.keys.ssh_ca.key)?),
            trust_first_boot: uncertified.collect::<Result<_>>()?,
            port: endpoint.port,
            moved: world.moved.clone(),
            is_paused: world.paused,
            is_armed: standing.armed_at.is_some() && standing.key.is_none() && standing.revoked_at.is_none(),
        })
    }
}
