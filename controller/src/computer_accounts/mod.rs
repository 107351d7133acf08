//! Prepares and disables nodes' accounts in the directory, a few at a time.

mod login;

use std::sync::Arc;

use anyhow::Result;
use muster_inventory::{Inventory, computer_name};
use muster_proto::{NodeName, v1::JoinTicket};
use tokio::sync::{Mutex, Semaphore};

use self::login::Logins;
use crate::{
    core::Core,
    directory::{Computer, Connection},
    identity::generate,
    store::AdvisoryLock,
};

const AT_ONCE: u32 = 8;

pub struct ComputerAccounts {
    core: Arc<Core>,
    slots: Semaphore,
    /// Held during a login, so that a wrong password is tried once.
    logins: Arc<Mutex<Logins>>,
}

impl ComputerAccounts {
    pub fn new(core: Arc<Core>) -> Self {
        Self { core, slots: Semaphore::new(AT_ONCE as usize), logins: Arc::default() }
    }

    pub async fn log_in(&self) -> Result<Connection> {
        self.log_in_asked_at(self.core.clock.instant()).await
    }

    /// Runs to its end even if the caller hangs up, so that a refusal is never missed.
    async fn log_in_asked_at(&self, asked: std::time::Instant) -> Result<Connection> {
        let (core, logins) = (self.core.clone(), self.logins.clone());
        tokio::spawn(async move { logins.lock().await.log_in(&core, asked).await }).await?
    }

    /// `note` stores that the node may have an account. It runs once the directory has been reached.
    pub async fn prepare(&self, name: &NodeName, note: impl Future<Output = Result<()>>) -> Result<JoinTicket> {
        let asked = self.core.clock.instant();
        let _slot = self.slots.acquire().await?;
        let _lock = self.core.store.lock(AdvisoryLock::PrepareAccount).await?;
        let mut connection = self.log_in_asked_at(asked).await?;
        note.await?;
        // The prefix meets any complexity rule, whatever the random part holds.
        let one_time_password = format!("Aa1-{}", generate::password(60)?);
        connection.prepare(&self.computer(&self.core.inventory(), name)?, &one_time_password).await?;
        let server = connection.route.server.to_string();
        tracing::info!(node = %name, server, "prepared a computer account for {name} on {server}");
        Ok(JoinTicket { server, one_time_password, time_ms: connection.time_ms().await.unwrap_or_default() })
    }

    /// Takes every slot, so that a rebuilt node's new account cannot be disabled in place of its old one.
    pub async fn disable_queued(&self) -> Result<()> {
        let (core, inventory) = (&self.core, self.core.inventory());
        let has_accounts = inventory.join_secret().is_some() || inventory.hosted_directory().is_some();
        if !has_accounts || core.read().await?.accounts_to_disable().await?.is_empty() {
            return Ok(());
        }
        let _slots = self.slots.acquire_many(AT_ONCE).await?;
        let _lock = core.store.lock(AdvisoryLock::DisableAccounts).await?;
        let mut connection = self.log_in().await?;
        let queued = core.read().await?.accounts_to_disable().await?;
        let mut outcome = Ok(());
        for name in queued {
            if let Err(error) = connection.disable(&self.computer(&inventory, &name)?).await {
                outcome = Err(error);
                continue;
            }
            tracing::info!(node = %name, "disabled a computer account, that of {name}");
            core.commit(move |db| Box::pin(async move { db.forget_computer_account(&name).await })).await?;
        }
        outcome
    }

    fn computer(&self, inventory: &Inventory, node: &NodeName) -> Result<Computer> {
        Ok(Computer {
            name: computer_name(node, &inventory.cluster)?,
            fqdn: format!("{node}.{}", inventory.domain),
            mark: format!("Muster node {node} of {} ({})", inventory.cluster, self.core.keys().fingerprint()),
        })
    }
}
